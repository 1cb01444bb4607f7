//! What runs in the container, as whom, and with which privileges.

use covey_compose::Error;
use covey_shared::units::Bytes;
use serde_json::{Value, json};

use super::Outline;
use crate::body::Body;
use crate::declared;
use crate::model::Key;
use crate::shipping;

const LARGEST_SECCOMP_PROFILE: Bytes = Bytes(256 << 10);

const CONFIG: &[(&str, &str)] = &[
    ("command", "Cmd"),
    ("hostname", "Hostname"),
    ("domainname", "Domainname"),
    ("user", "User"),
    ("tty", "Tty"),
    ("stdin_open", "OpenStdin"),
    ("working_dir", "WorkingDir"),
    ("stop_signal", "StopSignal"),
];

const HOST: &[(&str, &str)] = &[
    ("annotations", "Annotations"),
    ("init", "Init"),
    ("privileged", "Privileged"),
    ("read_only", "ReadonlyRootfs"),
    ("runtime", "Runtime"),
    ("storage_opt", "StorageOpt"),
    ("sysctls", "Sysctls"),
    ("userns_mode", "UsernsMode"),
];

pub fn read(key: &Key, Outline { config, host, .. }: &mut Outline) -> Result<(), Error> {
    config.copy(key, CONFIG);
    config.set("AttachStdout", true).set("AttachStderr", true);
    // An empty entrypoint clears the image's.
    if key.at("entrypoint").is_set() {
        config.insist("Entrypoint", key.at("entrypoint").texts());
    }
    if key.at("working_dir").text().is_some_and(|path| !path.starts_with('/')) {
        return Err(key.at("working_dir").unexpected("an absolute path"));
    }
    config.set("StopTimeout", key.at("stop_grace_period").duration()?.map(|period| period.as_secs()));
    config.set("Env", environment(&key.at("environment"))?);
    config.set("Labels", declared::labels(&key.at("labels"))?);
    if key.at("labels").names().any(|name| name.starts_with("io.balena.") || name.starts_with("io.resin.")) {
        key.note("balena's labels are set on the container but grant nothing; add the mounts that it needs");
    }
    note_swarm_template(&key.at("hostname"));

    host.copy(key, HOST);
    for (name, field) in [("cap_add", "CapAdd"), ("cap_drop", "CapDrop")] {
        host.set_sorted(field, key.at(name).texts().into_iter().map(capability));
    }
    host.set_sorted("GroupAdd", key.at("group_add").texts());
    host.set("CgroupnsMode", key.at("cgroup").one_of(&["host", "private"])?);
    host.set("Isolation", key.at("isolation").one_of(&["default"])?);
    host.set("UTSMode", key.at("uts").one_of(&["host"])?);
    if key.at("uts").is_set() {
        key.at("hostname").forbid("cannot be set together with `uts: host`", "remove one of them")?;
    }
    host.set("LogConfig", Body::copied(&key.at("logging"), &[("driver", "Type"), ("options", "Config")]));
    security_options(&key.at("security_opt"), host)
}

/// The spelling that Docker's client sends.
fn capability(name: &str) -> String {
    let name = name.to_ascii_uppercase();
    if name == "ALL" || name.starts_with("CAP_") { name } else { format!("CAP_{name}") }
}

/// A name with no value makes the engine drop the image's variable of that name.
fn environment(key: &Key) -> Result<Vec<String>, Error> {
    let variable = |(name, value): (&str, Key)| {
        if name.is_empty() {
            return Err(key.refuse("has a variable with no name", "name it or remove it"));
        }
        note_swarm_template(&value);
        Ok(value.text().map_or_else(|| name.to_owned(), |value| format!("{name}={value}")))
    };
    key.entries().into_iter().map(variable).collect()
}

fn note_swarm_template(key: &Key) {
    let is_template =
        |rest: &str| [".Node.", ".Service.", ".Task."].iter().any(|s| rest.trim().starts_with(s));
    if key.text().is_some_and(|text| text.split("{{").skip(1).any(is_template)) {
        key.note("Swarm's templates, such as {{.Node.ID}}, stay as plain text");
    }
}

fn security_options(key: &Key, host: &mut Body) -> Result<(), Error> {
    let mut options = Vec::new();
    for item in key.items() {
        let option = item.text().unwrap_or_default();
        match option.split_once('=').or_else(|| option.split_once(':')) {
            Some(("systempaths", "unconfined")) => {
                host.insist("MaskedPaths", json!([])).insist("ReadonlyPaths", json!([]));
            }
            Some(("seccomp", path)) if !["unconfined", "builtin"].contains(&path) => {
                options.push(format!("seccomp={}", seccomp_profile(&item, path)?));
            }
            None if option != "no-new-privileges" => return Err(item.unexpected("NAME=VALUE")),
            _ => options.push(option.to_owned()),
        }
    }
    host.set_sorted("SecurityOpt", options);
    Ok(())
}

/// The engine wants the profile itself, so it travels in the request.
fn seccomp_profile(key: &Key, path: &str) -> Result<Value, Error> {
    let (bytes, _) = shipping::read_file(key, &key.project().directory.join(path), LARGEST_SECCOMP_PROFILE)?;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(json).map_err(|error| {
        key.refuse(format_args!("names {path:?}, which is not JSON: {error}"), "correct the profile")
    })
}
