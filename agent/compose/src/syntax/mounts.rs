//! The short forms of `volumes` and `devices`.

use super::paths;
use crate::error::{Fault, Result};
use crate::reader::Reader;
use crate::tree::Node;

/// Splits `[SOURCE:]TARGET[:OPTIONS]`, leaving empty what is not there.
pub fn split_volume(spec: &str) -> Result<[&str; 3]> {
    let mut parts = Vec::new();
    let mut start = 0;
    for (offset, _) in spec.match_indices(':').filter(|_| spec.len() > 2) {
        if !is_drive(&spec[start..offset]) {
            parts.push(&spec[start..offset]);
            start = offset + 1;
        }
    }
    parts.push(&spec[start..]);
    let invalid = |what: &str, help| Err(Fault::new(format!("volume {spec:?} has {what}"), help));
    match parts[..] {
        _ if parts.contains(&"") => {
            invalid("an empty part", "write SOURCE:TARGET, and check that its variables are set")
        }
        [target] => Ok(["", target, ""]),
        [source, target] => Ok([source, target, ""]),
        [source, target, options] => Ok([source, target, options]),
        _ => invalid("too many colons", "use the long form, with `type:`, `source:` and `target:`"),
    }
}

/// Compose takes any single letter before a colon for a Windows drive.
fn is_drive(text: &str) -> bool {
    let mut chars = text.chars();
    chars.next().is_some_and(char::is_alphabetic) && chars.next().is_none()
}

pub fn volume(short: &Node, spec: &str, reader: &mut Reader) -> Result<Node> {
    let [source, target, options] = split_volume(spec)?;
    let on_drive = |path: &str| path.split_once(':').is_some_and(|(drive, _)| is_drive(drive));
    let is_bind = source.starts_with(['.', '/', '~']) || source.starts_with(r"\\") || on_drive(source);
    let kind = if is_bind { "bind" } else { "volume" };
    let mut mount = Node::mapping(short.at).with("type", kind).with("target", paths::clean(target));
    if !source.is_empty() {
        mount.insert("source", Node { value: source.into(), at: short.at, written: short.written.clone() });
    } else if on_drive(target) {
        reader.warn(short.at, format!("{spec:?} is read as one Windows path; give the volume a longer name"));
    }
    let (mut bind, mut volume) = (Node::mapping(short.at), Node::mapping(short.at));
    for option in options.split(',') {
        match option {
            "ro" => mount.set("read_only", true),
            "rw" => drop(mount.remove("read_only")),
            "nocopy" => volume.set("nocopy", true),
            "z" | "Z" => bind.set("selinux", option),
            "private" | "rprivate" | "shared" | "rshared" | "slave" | "rslave" => {
                bind.set("propagation", option)
            }
            "" | "cached" | "delegated" | "consistent" => {}
            _ => reader.warn(short.at, format!("volume option {option:?} is unknown and has no effect")),
        }
    }
    if is_bind {
        bind.set("create_host_path", true);
    }
    for (key, settings) in [("bind", bind), ("volume", volume)] {
        if settings.entries().next().is_some() || (key == kind && spec.len() > 2) {
            mount.insert(key, settings);
        }
    }
    Ok(mount)
}

pub fn device(short: &Node, spec: &str) -> Result<Node> {
    let (source, target, permissions) = match spec.split(':').collect::<Vec<_>>()[..] {
        [source] => (source, "", "rwm"),
        [source, target] => (source, target, "rwm"),
        [source, target, permissions] => (source, target, permissions),
        _ => {
            let help =
                "for a path with colons use the long form, with `source:`, `target:` and `permissions:`";
            return Err(Fault::new(format!("device {spec:?} has too many colons"), help));
        }
    };
    let target = if target.is_empty() { source } else { target };
    Ok(Node::mapping(short.at).with("source", source).with("target", target).with("permissions", permissions))
}
