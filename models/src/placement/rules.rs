//! The baselines that need no training. Each returns an index into a question's offers.

use covey_shared::placement::policy::Candidate;
use rand::RngExt;

use super::site::{Offer, Question};
use crate::seed::Random;

pub type Rule = fn(&Question, &mut Random) -> usize;

/// EQ: Kubernetes' EqualPriority, under which all tie and one is drawn.
pub fn equal(question: &Question, random: &mut Random) -> usize {
    random.random_range(0..question.offers.len())
}

/// LA: Kubernetes' LeastAllocated.
pub fn least_allocated(question: &Question, _: &mut Random) -> usize {
    least(question, |gateway, _| (allocated(question, gateway), 0.0))
}

/// RO: the fewest bytes added to the network, and then the nearest gateway.
pub fn least_traffic(question: &Question, _: &mut Random) -> usize {
    least(question, |_, offer| (offer.absent, offer.upload))
}

/// Kubernetes' ImageLocality: the most of the image on the disk, and then LeastAllocated.
pub fn image_locality(question: &Question, _: &mut Random) -> usize {
    least(question, |gateway, offer| (-offer.present, allocated(question, gateway)))
}

/// The least latency by Eq. 5, with the simulator's own figure for each term.
pub fn greedy(question: &Question, _: &mut Random) -> usize {
    least(question, |gateway, offer| (latency(question, gateway, offer), 0.0))
}

/// What [`greedy`] expects of its choice, in seconds.
pub fn least_latency(question: &Question) -> f64 {
    let offers = question.candidates.iter().zip(&question.offers);
    offers.map(|(gateway, offer)| latency(question, gateway, offer)).fold(f64::INFINITY, f64::min)
}

fn latency(question: &Question, gateway: &Candidate, offer: &Offer) -> f64 {
    let duration = question.work.duration.unwrap_or_default().as_secs_f64();
    offer.upload + download(gateway) + duration / f64::from(gateway.speed.unwrap_or(1.0))
}

/// Eq. 3, in seconds.
pub fn download(gateway: &Candidate) -> f64 {
    let bytes = if gateway.missing.0 > 0 { gateway.missing + gateway.queued } else { gateway.missing };
    bytes.0 as f64 / gateway.link.map_or(1, |link| link.0) as f64
}

/// The shares of CPU and of memory in use once the task is there, added.
fn allocated(question: &Question, gateway: &Candidate) -> f64 {
    let (used, all) = (gateway.capacity - gateway.free + question.work.demand, gateway.capacity);
    f64::from(used.cpu.0) / f64::from(all.cpu.0) + used.memory.0 as f64 / all.memory.0 as f64
}

fn least(question: &Question, cost: impl Fn(&Candidate, &Offer) -> (f64, f64)) -> usize {
    let costs = question.candidates.iter().zip(&question.offers).map(|(gateway, offer)| cost(gateway, offer));
    costs.enumerate().reduce(|best, next| if next.1 < best.1 { next } else { best }).map_or(0, |(at, _)| at)
}
