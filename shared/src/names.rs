//! Names that users choose. Each is safe in a path, a label and a terminal, because each is checked when made.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const LONGEST: usize = 128;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{name:?} cannot name a {kind}: use up to {LONGEST} ASCII letters, digits, '_', '-' and '.', not dots alone"
)]
pub struct BadName {
    kind: &'static str,
    name: String,
}

macro_rules! name {
    ($name:ident, $kind:literal) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadName;
            fn try_from(name: String) -> Result<Self, BadName> {
                if is_plain(&name) { Ok(Self(name)) } else { Err(BadName { kind: $kind, name }) }
            }
        }

        impl FromStr for $name {
            type Err = BadName;
            fn from_str(name: &str) -> Result<Self, BadName> {
                name.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(SiteName, "site");
name!(GatewayName, "gateway");
name!(ProjectName, "project");
name!(ServiceName, "service");
name!(ContainerId, "container");
name!(DeviceName, "device");
name!(JobId, "job");

impl ProjectName {
    /// What the containers of jobs are filed under. Compose allows no project this name.
    pub fn of_jobs() -> Self {
        Self(".jobs".into())
    }
}

impl ServiceName {
    pub fn of_job(key: &crate::jobs::JobKey) -> Self {
        Self(key.to_string())
    }
}

impl JobId {
    pub fn random(rng: &mut impl rand::Rng) -> Self {
        Self(format!("{:016x}", rng.next_u64()))
    }
}

fn is_plain(name: &str) -> bool {
    name.len() <= LONGEST
        && name.bytes().any(|byte| byte != b'.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}
