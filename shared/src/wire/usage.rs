//! Measurements. `None` is unknown, which is never taken for zero.

use serde::{Deserialize, Serialize};

use crate::units::{Bytes, Millicores, Resources};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Option<Millicores>,
    /// Without the file cache that the kernel could drop.
    pub memory: Option<Bytes>,
    /// Of the periods in which it ran, those in which it reached its CPU limit.
    pub throttled_permille: Option<u16>,
}

impl Usage {
    pub fn known(self) -> Option<Resources> {
        Some(Resources { cpu: self.cpu?, memory: self.memory? })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostUsage {
    /// Parts per thousand of the machine, which may be larger than the capacity in the settings.
    pub cpu_permille: Option<u16>,
    pub memory_permille: Option<u16>,
    pub memory_available: Option<Bytes>,
    pub disk_free: Option<Bytes>,
    pub disk_total: Option<Bytes>,
    pub frequency_mhz: Option<u32>,
    pub temperature_celsius: Option<i16>,
    pub received_per_second: Option<Bytes>,
    pub sent_per_second: Option<Bytes>,
}
