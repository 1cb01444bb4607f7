//! The gateway's CPU, memory, disk, frequency, temperature and link rates.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use covey_shared::units::{Bytes, Millicores, Resources};
use covey_shared::wire::HostUsage;
use sysinfo::{Components, CpuRefreshKind, MemoryRefreshKind, Networks, RefreshKind, System};

/// Their traffic is containers', and is counted again on the real link if it leaves the gateway.
const INNER_LINKS: [&str; 4] = ["lo", "docker", "br-", "veth"];

fn everything() -> RefreshKind {
    let cpu = CpuRefreshKind::nothing().with_usage().with_frequency();
    RefreshKind::nothing().with_cpu(cpu).with_memory(MemoryRefreshKind::nothing().with_ram())
}

pub fn capacity() -> Result<Resources> {
    let system = System::new_with_specifics(everything())?;
    Ok(Resources { cpu: Millicores(system.cpus().len() as u32 * 1000), memory: Bytes(system.total_memory()) })
}

pub struct Host {
    system: System,
    links: Networks,
    sensors: Components,
    disk: PathBuf,
    /// Rates are unknown until there is a sample to compare with.
    sampled: Option<Instant>,
}

impl Host {
    /// `disk` is any path on the disk to report.
    pub fn new(disk: &Path) -> Result<Self> {
        let sensors = Components::new_with_refreshed_list()?;
        Ok(Self {
            system: System::new()?,
            links: Networks::new()?,
            sensors,
            disk: disk.into(),
            sampled: None,
        })
    }

    /// What is free, and the whole.
    pub fn disk(&self) -> Option<(Bytes, Bytes)> {
        let disk = rustix::fs::statvfs(&self.disk).ok()?;
        Some((
            Bytes(disk.f_bavail.saturating_mul(disk.f_frsize)),
            Bytes(disk.f_blocks.saturating_mul(disk.f_frsize)),
        ))
    }

    /// It blocks.
    pub fn sample(&mut self) -> HostUsage {
        self.system.refresh_specifics(everything());
        self.links.refresh(true);
        self.sensors.iter_mut().for_each(sysinfo::Component::refresh);
        let seconds = self.sampled.replace(Instant::now()).map(|then| then.elapsed().as_secs_f64());
        let rate = |count: fn(&sysinfo::NetworkData) -> u64| {
            let outer = self.links.iter().filter(|(name, _)| {
                !INNER_LINKS.iter().any(|inner| name.to_string_lossy().starts_with(inner))
            });
            Some(Bytes((outer.map(|(_, link)| count(link)).sum::<u64>() as f64 / seconds?) as u64))
        };
        let (total, available) = (self.system.total_memory(), self.system.available_memory());
        let (disk_free, disk_total) = self.disk().unzip();
        let hottest = self
            .sensors
            .iter()
            .filter_map(sysinfo::Component::temperature)
            .filter(|t| t.is_finite())
            .reduce(f32::max);
        HostUsage {
            cpu_permille: seconds.map(|_| (self.system.global_cpu_usage() * 10.0) as u16),
            memory_permille: (total.saturating_sub(available) * 1000)
                .checked_div(total)
                .map(|share| share as u16),
            memory_available: (total > 0).then_some(Bytes(available)),
            disk_free,
            disk_total,
            frequency_mhz: self
                .system
                .cpus()
                .iter()
                .map(|cpu| cpu.frequency() as u32)
                .max()
                .filter(|mhz| *mhz > 0),
            temperature_celsius: hottest.map(|celsius| celsius.round() as i16),
            received_per_second: rate(sysinfo::NetworkData::received),
            sent_per_second: rate(sysinfo::NetworkData::transmitted),
        }
    }
}
