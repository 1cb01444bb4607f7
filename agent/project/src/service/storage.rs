//! What a path on the gateway is: the system's own, hardware, or a place for data.

use std::path::Path;

/// Mounted to look at the gateway as a whole. What lies below them may still be data.
const SYSTEM_PATHS: &[&str] = &["/", "/etc", "/run", "/var/log"];

/// The system's own, with everything below them.
const SYSTEM_TREES: &[&str] = &[
    "/boot",
    "/dev",
    "/etc/group",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/localtime",
    "/etc/machine-id",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/resolv.conf",
    "/etc/ssl/certs",
    "/etc/timezone",
    "/lib/firmware",
    "/lib/modules",
    "/proc",
    "/run/containerd",
    "/run/dbus",
    "/run/docker.sock",
    "/run/log/journal",
    "/run/systemd",
    "/run/udev",
    "/sys",
    "/usr/lib/firmware",
    "/usr/lib/modules",
    "/usr/share/zoneinfo",
    "/usr/src",
    "/var/lib/dbus",
    "/var/lib/docker",
    "/var/log/journal",
];

/// Under `/dev`, and the same on every gateway.
const NOT_HARDWARE: &[&str] =
    &["/dev/shm", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/log"];

pub fn is_data(path: &Path) -> bool {
    let linked = path.strip_prefix("/var/run").map(|rest| Path::new("/run").join(rest));
    let path = linked.as_deref().unwrap_or(path);
    let is_system = SYSTEM_PATHS.iter().any(|system| path == Path::new(system))
        || SYSTEM_TREES.iter().any(|tree| path.starts_with(tree));
    !is_system || path.starts_with("/dev/shm")
}

pub fn is_hardware(path: &Path) -> bool {
    path.starts_with("/dev") && !NOT_HARDWARE.iter().any(|tree| path.starts_with(tree))
}
