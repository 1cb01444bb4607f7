//! Devices: their credentials, their topics, and what they are told.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Ending, Outcome, Parcel, Rejection};
use crate::digest::Digest;
use crate::names::{DeviceName, JobId, ProjectName, ServiceName};
use crate::spec::Pass;
use crate::trust::Secret;
use crate::units::Time;

const ROOT: &str = "covey/devices";
/// Of standard error, in a reply.
const LAST_WORDS: usize = 512;

/// What a device is given. It follows from the operator's key and the device's name, so nothing is stored.
pub struct Credentials {
    pub password: String,
    pub pass: Pass,
}

impl Credentials {
    pub fn derive(salt: &[u8; 32], device: &DeviceName) -> Self {
        let word = |purpose: &str, length: usize| {
            let mut hex = Digest(Secret(*salt).derive(&format!("{purpose} of device {device}")).0).hex();
            hex.truncate(length);
            hex
        };
        let password = word("password", 32);
        Self {
            pass: Pass { mailbox: word("mailbox", 24), password: Digest::of(password.as_bytes()) },
            password,
        }
    }
}

impl Pass {
    pub fn admits(&self, password: &str) -> bool {
        Digest::of(password.as_bytes()) == self.password
    }

    /// All of a device's topics start with this.
    pub fn prefix(&self, device: &DeviceName) -> String {
        format!("{ROOT}/{device}/{}/", self.mailbox)
    }
}

/// How a request came, and so how its replies go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    /// The gateway's own port for devices.
    Door,
    /// By its place in the charter.
    Broker(usize),
}

/// The topic of a request: `covey/devices/DEVICE/MAILBOX/run/PROJECT/TEMPLATE[/ID]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub device: DeviceName,
    pub mailbox: String,
    pub project: ProjectName,
    pub template: ServiceName,
    pub id: Option<JobId>,
}

impl Address {
    /// `None` if nobody could be answered. An address whose id is bad comes without it, as an error.
    pub fn parse(topic: &str) -> Option<Result<Self, Self>> {
        let levels: Vec<_> = topic.strip_prefix(ROOT)?.splitn(7, '/').collect();
        let ["", device, mailbox, "run", project, template, ref id @ ..] = levels[..] else { return None };
        let (device, project, template) =
            (device.parse().ok()?, project.parse().ok()?, template.parse().ok()?);
        let address = Self { device, mailbox: mailbox.into(), project, template, id: None };
        Some(match id.first().map(|id| id.parse()).transpose() {
            Ok(id) => Ok(Self { id, ..address }),
            Err(_) => Err(address),
        })
    }

    /// `kind` is `run`, `status` or `result`.
    pub fn topic(&self, kind: &str) -> String {
        let Self { device, mailbox, project, template, id } = self;
        let id = id.as_ref().map(|id| format!("/{id}")).unwrap_or_default();
        format!("{ROOT}/{device}/{mailbox}/{kind}/{project}/{template}{id}")
    }
}

/// The JSON on a `status` topic.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum Reply {
    Refused { reason: String },
    Accepted { id: JobId, copies: u32 },
    Done { id: JobId },
    Failed { id: JobId, reason: String, exit_code: Option<i64>, stderr: String },
}

impl Reply {
    pub fn refused(why: &Rejection) -> Self {
        Self::Refused { reason: why.to_string() }
    }

    pub fn of(id: JobId, outcome: &Outcome) -> Self {
        let exit_code = if let Ending::Exited(code) = outcome.ending { Some(code) } else { None };
        if exit_code == Some(0) {
            return Self::Done { id };
        }
        let stderr = match &outcome.output[1] {
            Parcel::Inline(bytes) => {
                String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(LAST_WORDS)..])
            }
            Parcel::Stored(_) => "".into(),
        };
        Self::Failed { id, reason: format!("it {}", outcome.ending), exit_code, stderr: stderr.into() }
    }
}

/// Lets `count` through at once, and then as many in each period.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    paid_until: Time,
}

impl Allowance {
    pub fn take(&mut self, (count, period): (u32, Duration), now: Time) -> bool {
        let paid_until = self.paid_until.max(now) + period / count.max(1);
        let is_allowed = paid_until - now <= period;
        if is_allowed {
            self.paid_until = paid_until;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_answered_on_its_own_topics_and_no_other_topic_is_a_request() {
        for topic in ["covey/devices/cam/k/run/app/scan/7", "covey/devices/cam/k/run/app/scan"] {
            let address = Address::parse(topic).unwrap().unwrap();
            assert_eq!(address.topic("result"), topic.replace("/run/", "/result/"));
        }
        for id in ["", "a/b", "$(reboot)", ".."] {
            let bad = Address::parse(&format!("covey/devices/cam/k/run/app/scan/{id}")).unwrap();
            assert_eq!(bad.unwrap_err().topic("status"), "covey/devices/cam/k/status/app/scan");
        }
        for topic in ["covey/devices/cam/k/result/app/scan", "covey/devices/cam/k/run/app", "covey/devicesx"]
        {
            assert_eq!(Address::parse(topic), None);
        }
    }

    #[test]
    fn an_allowance_gives_a_burst_and_then_its_rate() {
        let (mut allowance, rate) = (Allowance::default(), (3, Duration::from_secs(30)));
        let mut taken = |at| (0..9).filter(|_| allowance.take(rate, Time(Duration::from_secs(at)))).count();
        assert_eq!([0, 9, 10, 30, 1000].map(&mut taken), [3, 0, 1, 2, 3]);
    }
}
