//! Slack that comes and goes, and guests that take it or leave. It can be played on from any moment, to see
//! what a choice costs later guests. Amounts are in units, and times in steps.

use covey_shared::slack::peer::{Guest, Host, STEP, UNIT, units};
use covey_shared::units::{Bytes, Millicores, Resources};
use rand::RngExt;

use super::workload::Episode;
use crate::seed::Random;
use crate::slack::generator::Dice;

/// A rigid pod with its slack, or an elastic one with its demand.
#[derive(Clone, Copy)]
struct Pod {
    amount: [f32; 2],
    starts: f32,
    /// Infinite for a pod with no end.
    ends: f32,
}

/// Pods are in the order of their starts.
pub struct Market {
    hosts: Vec<Pod>,
    guests: Vec<Pod>,
    /// As on a real gateway, a guest's end frees its host's slack, and a host's end unseats its guests.
    /// In the paper a loan is for good.
    is_real: bool,
}

impl Market {
    /// The paper's pods, each started on arrival.
    pub fn paper(rate: f64, random: &mut Random) -> Self {
        let (mut hosts, mut guests) = (Vec::new(), Vec::new());
        for pod in Episode::draw(rate, 2000, random).pods {
            let (starts, ends) = (pod.arrives as f32, (pod.arrives + pod.steps) as f32);
            match pod.elastic {
                true => guests.push(Pod { amount: units(pod.demand), starts, ends }),
                false => hosts.push(Pod { amount: units(pod.slack), starts, ends }),
            }
        }
        hosts.retain(|host| host.amount != [0.0; 2]);
        Self { hosts, guests, is_real: false }
    }

    /// 2 to 20 hosts at a time with up to 8 cores and 8 GiB of slack, and guests that live seconds to
    /// hours and ask for a third to twice of all that.
    pub fn real(random: &mut Random) -> Self {
        let dice = &mut Dice(random);
        let (size, life, count) =
            (dice.between(3.0, 100.0), dice.between(2.0, 2000.0), dice.between(2.0, 21.0));
        let (part, load) = (dice.between(0.15, 1.0), dice.between(0.3, 2.0));
        let gap = life * part / load / count.floor();
        let mut now = 0.0;
        let mut guest = |_| {
            now += dice.wait(gap);
            let life = if dice.0.random_bool(0.03) { f64::INFINITY } else { life * dice.between(0.2, 3.0) };
            Pod::draw(size * part, now, life, dice)
        };
        let guests = (0..200).map(&mut guest).collect();
        let (mut hosts, lasting) = (Vec::new(), dice.0.random_range(0.2..1.0));
        for _ in 0..count as usize {
            let (mut starts, lasts) = (0.0, dice.0.random_bool(lasting));
            while starts < now {
                let life = if lasts { f64::INFINITY } else { life * dice.between(0.5, 10.0) };
                hosts.push(Pod::draw(size, starts, life, dice));
                starts += life;
            }
        }
        hosts.sort_by(|a, b| a.starts.total_cmp(&b.starts));
        Self { hosts, guests, is_real: true }
    }

    /// For how many guests a choice still matters. A loan that is for good matters for longer.
    pub fn lookahead(&self) -> usize {
        if self.is_real { 25 } else { 120 }
    }

    /// A guest's size against the mean guest's.
    pub fn weight(&self, guest: &Guest) -> f32 {
        let all: f32 = self.guests.iter().flat_map(|guest| guest.amount).sum();
        units(guest.demand).iter().sum::<f32>() * self.guests.len() as f32 / all
    }

    pub fn open(&self) -> Play<'_> {
        let mut play = Play {
            market: self,
            turn: 0,
            started: 0,
            hosts: Vec::new(),
            loans: Vec::new(),
            seated: 0,
            moves: 0,
        };
        play.catch_up();
        play
    }
}

impl Pod {
    fn draw(size: f64, starts: f64, life: f64, dice: &mut Dice) -> Self {
        let size = size * dice.between(0.3, 2.0);
        let amount = [0, 1].map(|_| (size * dice.between(0.5, 1.6)) as f32);
        Self { amount, starts: starts as f32, ends: (starts + life) as f32 }
    }

    fn fits_in(&self, host: &Self) -> bool {
        self.amount[0] <= host.amount[0] && self.amount[1] <= host.amount[1]
    }

    /// As the agent would see it at `now`.
    fn seen(&self, now: f32) -> (Resources, Option<std::time::Duration>) {
        let cpu = Millicores((self.amount[0] * UNIT.cpu.0 as f32) as u32);
        let amount = Resources { cpu, memory: Bytes((self.amount[1] * UNIT.memory.0 as f32) as u64) };
        (amount, self.ends.is_finite().then(|| STEP.mul_f32(self.ends - now)))
    }
}

/// A market at the moment when a guest arrives.
#[derive(Clone)]
pub struct Play<'a> {
    market: &'a Market,
    turn: usize,
    started: usize,
    /// The running hosts by their number, with what they have left.
    hosts: Vec<(usize, Pod)>,
    /// Each guest with its host's number.
    loans: Vec<(usize, Pod)>,
    /// Guests that got a seat, less those that lost it and found no other.
    pub seated: i32,
    /// Guests that outlived their host.
    pub moves: u32,
}

impl Play<'_> {
    pub fn turns_left(&self) -> usize {
        self.market.guests.len() - self.turn
    }

    /// This turn's guest, and the hosts with room for it, each with its place for [`Self::play`].
    pub fn offer(&self) -> Option<(Guest, Vec<usize>, Vec<Host>)> {
        let guest = self.market.guests.get(self.turn)?;
        let roomy = self.hosts.iter().enumerate().filter(|(_, (_, host))| guest.fits_in(host));
        let seen = roomy.map(|(at, (_, host))| (at, host.seen(guest.starts)));
        let (places, hosts) = seen.map(|(at, (slack, remaining))| (at, Host { slack, remaining })).unzip();
        let (demand, life) = guest.seen(guest.starts);
        Some((Guest { demand, life }, places, hosts))
    }

    /// Seats this turn's guest, or turns it away, and goes on to the next.
    pub fn play(&mut self, place: Option<usize>) {
        if let Some(place) = place {
            self.lend(place, self.market.guests[self.turn]);
            self.seated += 1;
        }
        self.turn += 1;
        self.catch_up();
    }

    /// The place that a quick rule gives this turn's guest.
    pub fn tightest(&self) -> Option<usize> {
        self.tightest_for(self.market.guests.get(self.turn)?)
    }

    fn tightest_for(&self, guest: &Pod) -> Option<usize> {
        let roomy = self.hosts.iter().enumerate().filter(|(_, (_, host))| guest.fits_in(host));
        let order = |host: &Pod| (host.amount[0] + host.amount[1], host.ends);
        roomy
            .reduce(|best, next| if order(&next.1.1) < order(&best.1.1) { next } else { best })
            .map(|it| it.0)
    }

    fn lend(&mut self, place: usize, guest: Pod) {
        let (number, host) = &mut self.hosts[place];
        host.amount = [0, 1].map(|at| host.amount[at] - guest.amount[at]);
        if self.market.is_real {
            self.loans.push((*number, guest));
        }
    }

    fn catch_up(&mut self) {
        let Some(now) = self.market.guests.get(self.turn).map(|guest| guest.starts) else { return };
        while let Some(&host) = self.market.hosts.get(self.started).filter(|host| host.starts <= now) {
            self.hosts.push((self.started, host));
            self.started += 1;
        }
        self.hosts.retain(|(_, host)| host.ends > now);
        let hosts = &self.market.hosts;
        let over = |(number, guest): &mut (usize, Pod)| guest.ends.min(hosts[*number].ends) <= now;
        for (number, guest) in self.loans.extract_if(.., over).collect::<Vec<_>>() {
            if let Some((_, host)) = self.hosts.iter_mut().find(|(it, _)| *it == number) {
                host.amount = [0, 1].map(|at| host.amount[at] + guest.amount[at]);
            } else if guest.ends > hosts[number].ends {
                self.moves += 1;
                match self.tightest_for(&guest) {
                    Some(place) if guest.ends > now => self.lend(place, guest),
                    Some(_) => {}
                    None => self.seated -= 1,
                }
            }
        }
    }
}
