//! Holds elastic containers to their caps, in their cgroups. The engine would write each change to disk.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use covey_shared::names::ContainerId;
use covey_shared::slack::Cap;
use covey_shared::units::Bytes;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::cgroups::{Cgroup, ROOT};

/// The parent of elastic containers. It is at the top, since a cgroup yields only to its siblings.
pub const ELASTIC_CGROUP: &str = "covey_elastic";
const PERIOD_MICROS: u64 = 100_000;
/// Above the working set, so that lowering a cap kills nothing.
const BREATH: Bytes = Bytes::mib(2);

/// It blocks.
pub fn cap(id: &ContainerId, pid: i64, most: Cap) -> Result<()> {
    apply(&Cgroup::of(id, pid), most)
}

fn apply(cgroup: &Cgroup, most: Cap) -> Result<()> {
    let quota = most.quota.map(|cpu| (u64::from(cpu.0) * PERIOD_MICROS / 1000).to_string());
    match (cgroup.folder("cpu"), cgroup.folder("")) {
        (Some(v1), _) => {
            write(&v1, "cpu.cfs_period_us", PERIOD_MICROS)?;
            write(&v1, "cpu.cfs_quota_us", quota.unwrap_or("-1".into()))?;
        }
        (None, Some(v2)) => {
            write(&v2, "cpu.max", format!("{} {PERIOD_MICROS}", quota.unwrap_or("max".into())))?
        }
        (None, None) => {}
    }
    if let Some((cores, folder)) = most.cores.zip(cgroup.folder("cpuset").or_else(|| cgroup.folder(""))) {
        // The last ones, since the first takes a Raspberry Pi's interrupts.
        let allowed = sched_getaffinity(None)?;
        let last = (0..CpuSet::MAX_CPU).rev().filter(|core| allowed.is_set(*core)).take(cores as usize);
        write(&folder, "cpuset.cpus", Vec::from_iter(last.map(|core| core.to_string())).join(","))?;
    }
    if let Some(used) = cgroup.working_set() {
        let memory = if most.memory < used { used + BREATH } else { most.memory }.0.min(i64::MAX as u64);
        // Swapping would only move the pressure to the SD card.
        match (cgroup.folder("memory"), cgroup.folder("")) {
            (Some(v1), _) => {
                write(&v1, "memory.swappiness", 0).and(write(&v1, "memory.limit_in_bytes", memory))?
            }
            (None, Some(v2)) => write(&v2, "memory.swap.max", 0).and(write(&v2, "memory.max", memory))?,
            (None, None) => {}
        }
    }
    Ok(())
}

/// An idle cgroup runs only when nothing else can, and gives way at once. A weight alone lets it finish its slice.
pub fn set_idle(is_idle: bool) -> Result<()> {
    let parents = ["cpu", ""].map(|version| {
        ["", "slice"].map(|driver| Path::new(ROOT).join(version).join(ELASTIC_CGROUP).with_extension(driver))
    });
    parents.as_flattened().iter().try_for_each(|parent| weigh(parent, is_idle))
}

fn weigh(parent: &Path, is_idle: bool) -> Result<()> {
    write(parent, "cpu.idle", u8::from(is_idle))?;
    // Kernels before 5.15 have only weights. Later ones refuse a weight for an idle cgroup.
    if !is_idle || !parent.join("cpu.idle").exists() {
        write(parent, "cpu.shares", if is_idle { 2 } else { 100 })?;
        write(parent, "cpu.weight", if is_idle { 1 } else { 10 })?;
    }
    Ok(())
}

/// A file that is not there belongs to another version or kernel, or to a container that has just ended. A
/// limit that is busy was outgrown since the last sample, and the next one will show that.
fn write(folder: &Path, file: &str, value: impl ToString) -> Result<()> {
    let path = folder.join(file);
    let file = fs::OpenOptions::new().write(true).truncate(true).open(&path);
    match file.and_then(|mut file| io::Write::write_all(&mut file, value.to_string().as_bytes())) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ResourceBusy) => Ok(()),
        written => written.with_context(|| format!("cannot write {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use covey_shared::units::Millicores;

    use super::super::cgroups::tests::with_files;
    use super::*;

    #[test]
    fn version_2_is_capped_but_never_below_the_working_set() {
        let files = [
            ("covey_elastic.slice/cpu.idle", "0"),
            ("covey_elastic.slice/docker-abc.scope/cpu.max", "max 100000"),
            ("covey_elastic.slice/docker-abc.scope/memory.max", "max"),
            ("covey_elastic.slice/docker-abc.scope/memory.current", "73400320"),
            ("covey_elastic.slice/docker-abc.scope/memory.stat", "inactive_file 10485760\n"),
        ];
        with_files("0::/covey_elastic.slice/docker-abc.scope\n", &files, |cgroup| {
            let read = |at: usize| fs::read_to_string(cgroup.root.join(files[at].0)).unwrap();
            for (cap, written) in [(100, 100), (20, 62)] {
                apply(cgroup, Cap { quota: Some(Millicores(250)), cores: None, memory: Bytes::mib(cap) })
                    .unwrap();
                weigh(&cgroup.root.join("covey_elastic.slice"), true).unwrap();
                assert_eq!(
                    [read(0), read(1), read(2)],
                    ["1", "25000 100000", &Bytes::mib(written).0.to_string()]
                );
            }
        });
    }
}
