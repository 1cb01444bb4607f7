//! Containers' CPU and memory, read from cgroup v1 or v2. The engine's own statistics cost far more.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use covey_shared::names::ContainerId;
use covey_shared::units::{Bytes, Millicores};
use covey_shared::wire::Usage;

pub(super) const ROOT: &str = "/sys/fs/cgroup";

#[derive(Default)]
pub struct Cgroups {
    /// Each container's CPU time at the last sample.
    before: BTreeMap<ContainerId, (Instant, Duration)>,
    periods: BTreeMap<ContainerId, (u64, u64)>,
}

impl Cgroups {
    /// `processes` has a process of each running container. It blocks.
    pub fn sample(&mut self, processes: &BTreeMap<ContainerId, i64>) -> BTreeMap<ContainerId, Usage> {
        let before = std::mem::take(&mut self.before);
        let periods_before = std::mem::take(&mut self.periods);
        let usage = processes.iter().map(|(id, pid)| {
            let cgroup = Cgroup::of(id, *pid);
            let (spent, memory) = cgroup.read();
            let cpu = spent.zip(before.get(id)).and_then(|(spent, (then, earlier))| {
                Some(Millicores(
                    (spent.checked_sub(*earlier)?.div_duration_f64(then.elapsed()) * 1000.0).ceil() as u32,
                ))
            });
            self.before.extend(spent.map(|spent| (id.clone(), (Instant::now(), spent))));
            let periods = cgroup.periods().filter(|(all, _)| *all > 0);
            let throttled_permille = periods.zip(periods_before.get(id)).and_then(|(now, then)| {
                (now.1.checked_sub(then.1)? * 1000 / now.0.checked_sub(then.0)?.max(1)).try_into().ok()
            });
            self.periods.extend(periods.map(|periods| (id.clone(), periods)));
            (id.clone(), Usage { cpu, memory, throttled_permille })
        });
        usage.collect()
    }
}

/// One container's.
pub(super) struct Cgroup<'a> {
    pub root: &'a Path,
    /// As in /proc/PID/cgroup.
    pub membership: String,
    pub id: &'a ContainerId,
}

impl<'a> Cgroup<'a> {
    pub fn of(id: &'a ContainerId, pid: i64) -> Self {
        let membership = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        Self { root: Path::new(ROOT), membership, id }
    }

    /// CPU time so far, and memory without the file cache that the kernel could drop.
    fn read(&self) -> (Option<Duration>, Option<Bytes>) {
        let cpu = match self.folder("cpuacct") {
            Some(v1) => number(&v1, "cpuacct.usage").map(Duration::from_nanos),
            None => {
                self.folder("").and_then(|v2| field(&v2, "cpu.stat", "usage_usec")).map(Duration::from_micros)
            }
        };
        (cpu, self.working_set())
    }

    pub fn working_set(&self) -> Option<Bytes> {
        let (folder, file, cache) = match self.folder("memory") {
            Some(v1) => (v1, "memory.usage_in_bytes", "total_inactive_file"),
            None => (self.folder("")?, "memory.current", "inactive_file"),
        };
        Some(Bytes(number(&folder, file)?) - Bytes(field(&folder, "memory.stat", cache)?))
    }

    /// The periods in which it has run under a CPU limit, and those in which it reached the limit.
    fn periods(&self) -> Option<(u64, u64)> {
        let folder = self.folder("cpu").or_else(|| self.folder(""))?;
        field(&folder, "cpu.stat", "nr_periods").zip(field(&folder, "cpu.stat", "nr_throttled"))
    }

    /// Its folder under a controller, which is empty for v2.
    pub fn folder(&self, controller: &str) -> Option<PathBuf> {
        let path = self.membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(path)
        })?;
        // Its processes may be in a cgroup below its own, and the mount may show only a part of the tree.
        let own = Path::new(path).ancestors().find(|path| {
            path.file_name().is_some_and(|name| name.to_string_lossy().contains(self.id.as_str()))
        })?;
        let parts: Vec<_> = own.iter().skip(1).collect();
        (0..parts.len())
            .map(|skipped| self.root.join(controller).join(PathBuf::from_iter(&parts[skipped..])))
            .find(|folder| folder.is_dir())
    }
}

fn number(folder: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()
}

fn field(folder: &Path, file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(folder.join(file)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn with_files<T>(membership: &str, files: &[(&str, &str)], look: impl FnOnce(&Cgroup) -> T) -> T {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        look(&Cgroup { root: root.path(), membership: membership.into(), id: &"abc".parse().unwrap() })
    }

    fn read_from(membership: &str, files: &[(&str, &str)]) -> (Option<Duration>, Option<Bytes>) {
        with_files(membership, files, |cgroup| cgroup.read())
    }

    const V2: [(&str, &str); 3] = [
        ("system.slice/docker-abc.scope/cpu.stat", "usage_usec 2500\nuser_usec 9\n"),
        ("system.slice/docker-abc.scope/memory.current", "5000\n"),
        ("system.slice/docker-abc.scope/memory.stat", "active_file 7\ninactive_file 1000\n"),
    ];

    #[test]
    fn version_1_is_read() {
        let files = [
            ("cpuacct/docker/abc/cpuacct.usage", "2500000\n"),
            ("memory/docker/abc/memory.usage_in_bytes", "5000\n"),
            ("memory/docker/abc/memory.stat", "inactive_file 7\ntotal_inactive_file 1000\n"),
        ];
        let read = read_from("4:memory:/docker/abc\n3:cpu,cpuacct:/outer/docker/abc\n0::/\n", &files);
        assert_eq!(read, (Some(Duration::from_micros(2500)), Some(Bytes(4000))));
    }

    #[test]
    fn version_2_is_read() {
        let read = read_from("0::/system.slice/docker-abc.scope/init.scope\n", &V2);
        assert_eq!(read, (Some(Duration::from_micros(2500)), Some(Bytes(4000))));
    }

    #[test]
    fn a_missing_memory_controller_reads_as_unknown() {
        assert_eq!(
            read_from("0::/system.slice/docker-abc.scope\n", &V2[..1]),
            (Some(Duration::from_micros(2500)), None)
        );
    }

    #[test]
    fn a_process_of_another_container_is_not_read() {
        assert_eq!(
            read_from("0::/system.slice\n", &[("system.slice/cpu.stat", "usage_usec 1\n")]),
            (None, None)
        );
    }
}
