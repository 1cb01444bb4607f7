//! The paper's priority with its errors mended, and two terms that it lacks. Low is urgent.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::Bytes;

/// For how long a patch is expected to serve before the next one comes.
const SERVES_HOURS: f32 = 6.0;
/// In points. With it, a few kilobytes are not held for days because they promise no gain.
const LEAST_GAIN: f32 = 0.01;
/// So that ageing gets even a worthless patch through.
const MOST_LINK_RATIO: f32 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Weights {
    /// The paper's c1. The application's terms get the rest.
    pub system: f32,
    pub cpu: f32,
    pub memory: f32,
    pub storage: f32,
    pub throughput: f32,
    pub accuracy: f32,
    pub progress: f32,
    pub latency: f32,
    pub execution: f32,
    /// Of the bytes' price against the accuracy that they buy.
    pub link: f32,
    /// What a megabyte must buy, in points of accuracy for an hour.
    pub price: f32,
    /// Taken off for each hour of waiting.
    pub ageing: f32,
}

impl Default for Weights {
    fn default() -> Self {
        Self { link: 0.3, price: 4.0, ..Self::PAPER }
    }
}

impl Weights {
    /// The paper names no weights, so they are equal. Ageing keeps its loop from starving a patch.
    pub const PAPER: Self = Self {
        system: 0.5,
        cpu: 0.25,
        memory: 0.25,
        storage: 0.25,
        throughput: 0.25,
        accuracy: 0.25,
        progress: 0.25,
        latency: 0.25,
        execution: 0.25,
        link: 0.0,
        price: 0.0,
        ageing: 0.01,
    };
}

/// What an application says of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AppReport {
    pub accuracy: Option<f32>,
    pub progress: Option<f32>,
    pub expected_progress: Option<f32>,
    pub latency_ms: Option<f32>,
    pub execution_ms: Option<f32>,
}

impl AppReport {
    /// A figure that is off its scale is unknown.
    pub fn checked(self) -> Self {
        let share = |value: Option<f32>| value.filter(|value| (0.0..=1.0).contains(value));
        let time = |value: Option<f32>| value.filter(|value| value.is_finite() && *value > 0.0);
        Self {
            accuracy: share(self.accuracy),
            progress: share(self.progress),
            expected_progress: share(self.expected_progress),
            latency_ms: time(self.latency_ms),
            execution_ms: time(self.execution_ms),
        }
    }
}

/// A service on one gateway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// Its shares of the gateway's CPU, memory, storage and requests.
    pub shares: [f32; 4],
    pub report: AppReport,
    /// Over the gateway's applications.
    pub mean_execution_ms: Option<f32>,
}

/// A waiting patch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Case {
    pub accuracy: Option<f32>,
    pub latency: Option<Duration>,
    pub bytes: Bytes,
    /// With the patches that it replaced.
    pub waited: Duration,
    pub urgent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Colour {
    Green,
    Yellow,
    Blue,
    /// Held.
    Red,
}

/// The terms are weighed already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Priority {
    pub system: f32,
    pub application: f32,
    pub link: f32,
    pub age: f32,
    /// In points of accuracy.
    pub gain: Option<f32>,
    pub bytes: Bytes,
    pub urgent: bool,
}

impl Priority {
    /// The mean over the places where the patch would be applied. What is unknown counts as usual.
    pub fn of(case: &Case, places: &[Conditions], weights: &Weights) -> Self {
        let hours = case.waited.as_secs_f32() / 3600.0;
        let gain = mean(
            places.iter().map(|place| Some((case.accuracy? - place.report.checked().accuracy?) * 100.0)),
        );
        let system = [weights.cpu, weights.memory, weights.storage, weights.throughput];
        let system = |place: &Conditions| {
            place.shares.iter().zip(system).map(|(share, weight)| share.clamp(0.0, 1.0) * weight).sum::<f32>()
        };
        let application = |place: &Conditions| application(case, place, weights);
        // Waiting makes a gain worth more, since no better patch has come to take its place.
        let ratio = |gain: f32| {
            case.bytes.0 as f32 / 1e6 * weights.price
                / (if gain < 0.0 { 1e-9 } else { gain.max(LEAST_GAIN) } * (SERVES_HOURS + hours))
        };
        Self {
            system: weights.system * mean(places.iter().map(|place| Some(system(place)))).unwrap_or(0.0),
            application: (1.0 - weights.system)
                * mean(places.iter().map(|place| Some(application(place)))).unwrap_or(0.0),
            link: gain.map_or(0.0, |gain| weights.link * (ratio(gain).min(MOST_LINK_RATIO) - 1.0)),
            age: -weights.ageing * hours,
            gain,
            bytes: case.bytes,
            urgent: case.urgent,
        }
    }

    pub fn value(&self) -> f32 {
        self.system + self.application + self.link + self.age
    }

    pub fn colour(&self) -> Colour {
        match self.value() {
            _ if self.urgent => Colour::Green,
            ..=0.2 => Colour::Green,
            ..=0.5 => Colour::Yellow,
            ..=0.7 => Colour::Blue,
            _ => Colour::Red,
        }
    }
}

fn application(case: &Case, place: &Conditions, weights: &Weights) -> f32 {
    let report = place.report.checked();
    let ahead = |a: Option<f32>, b: Option<f32>| {
        a.zip(b).filter(|(a, b)| a + b > 0.0).map_or(0.0, |(a, b)| 2.0 * (a - b) / (a + b))
    };
    // The paper's ratios have no bound, and one wild report would hold a patch for weeks.
    let ratio = |a: Option<f32>, b: Option<f32>| {
        a.zip(b).map(|(a, b)| a / b).filter(|it| *it >= 0.0).map_or(1.0, |it| it.min(4.0))
    };
    let slowdown = ratio(case.latency.map(|latency| latency.as_secs_f32() * 1000.0), report.latency_ms);
    weights.accuracy * ahead(report.accuracy, case.accuracy)
        + weights.progress * ahead(report.progress, report.expected_progress)
        + weights.latency * slowdown
        + weights.execution * ratio(report.execution_ms.map(|time| time * slowdown), place.mean_execution_ms)
}

/// Of those that are known.
pub fn mean(values: impl Iterator<Item = Option<f32>>) -> Option<f32> {
    let (sum, count) = values
        .flatten()
        .filter(|it| it.is_finite())
        .fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

impl fmt::Display for Colour {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Green => "green",
            Self::Yellow => "yellow",
            Self::Blue => "blue",
            Self::Red => "red",
        })
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.urgent {
            return f.write_str("it is urgent");
        }
        match self.gain {
            Some(gain) => write!(f, "{gain:+.2} points of accuracy for {}", self.bytes)?,
            None => write!(f, "{} with no known gain", self.bytes)?,
        }
        let Self { system, application, link, age, .. } = self;
        write!(
            f,
            "; priority {:.2} (system {system:.2}, application {application:.2}, link {link:.2}, less {:.2} for its age)",
            self.value(),
            age.abs()
        )
    }
}
