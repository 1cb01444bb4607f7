//! The keys of a service.

use super::deploy::{DEPLOY, DEVICE_REQUEST};
use super::scalars::*;
use super::*;

pub static SERVICE: Shape = record(&[
    ("profiles", &NAMES),
    ("annotations", &LABELS),
    ("attach", &FLAG.if_written()),
    ("build", &BUILD),
    ("develop", &record(&[("watch", &list(&WATCH))]).or(NULL)),
    ("blkio_config", &BLOCK_IO),
    ("cap_add", &NAMES),
    ("cap_drop", &NAMES),
    ("cgroup_parent", &TEXT),
    ("cgroup", &one_of(&["host", "private"])),
    ("cpu_count", &WHOLE.cast().rule(Rule::NotNegative)),
    ("cpu_percent", &WHOLE.read(Read::Float).cast().rule(Rule::Between(0, 100))),
    ("cpu_period", &ROUNDED.cast()),
    ("cpu_quota", &ROUNDED.cast()),
    ("cpu_rt_period", &ROUNDED.cast()),
    ("cpu_rt_runtime", &ROUNDED.cast()),
    ("cpus", &FLOAT.cast()),
    ("cpuset", &TEXT),
    ("cpu_shares", &ROUNDED.cast()),
    ("command", &COMMAND.merge(Merge::Replace)),
    ("configs", &list(&FILE_REFERENCE).by(Identity::Target(""))),
    ("container_name", &TEXT.rule(Rule::ContainerName)),
    ("credential_spec", &record(&[("config", &TEXT), ("file", &TEXT), ("registry", &TEXT)])),
    ("depends_on", &named(&DEPENDENCY).short(Short::Dependencies)),
    ("deploy", &DEPLOY),
    ("device_cgroup_rules", &SET),
    ("devices", &list(&DEVICE).by(Identity::Device)),
    ("dns", &JOINED.short(Short::FilledList)),
    ("dns_opt", &NAMES.merge(Merge::AsLists)),
    ("dns_search", &JOINED),
    ("domainname", &TEXT),
    ("entrypoint", &COMMAND.merge(Merge::Replace)),
    ("provider", &PROVIDER),
    ("environment", &VARIABLES),
    ("env_file", &files(&ENV_FILE).by(Identity::EnvFile)),
    ("expose", &list(&SCALAR).by(Identity::Exposed)),
    ("extends", &record(&[("file", &TEXT.place(Place::Local)), ("service", &TEXT)]).or(STRING)),
    ("external_links", &SET),
    ("extra_hosts", &HOSTS),
    ("group_add", &list(&TEXT.or(NUMBER)).rule(Rule::Distinct)),
    ("gpus", &GPUS),
    ("hostname", &TEXT),
    ("healthcheck", &HEALTH_CHECK),
    ("image", &TEXT),
    ("init", &FLAG.cast().if_written()),
    ("ipc", &TEXT),
    ("isolation", &TEXT),
    ("labels", &LABELS),
    ("label_file", &files(&TEXT.place(Place::Local))),
    ("links", &NAMES),
    ("logging", &record(&[("driver", &TEXT), ("options", &mapping(&SCALAR.or(NULL)))]).merge(Merge::Logging)),
    ("mem_limit", &BYTES.or(NUMBER)),
    ("mem_reservation", &BYTES),
    ("memswap_limit", &BYTES.or(NUMBER)),
    ("mem_swappiness", &BYTES),
    ("mac_address", &TEXT),
    ("models", &named(&record(&[("endpoint_var", &TEXT), ("model_var", &TEXT)]))),
    ("network_mode", &TEXT),
    ("networks", &named(&ATTACHMENT)),
    ("oom_kill_disable", &FLAG.cast()),
    ("oom_score_adj", &WHOLE.cast().rule(Rule::Between(-1000, 1000))),
    ("pid", &TEXT.or(NULL)),
    ("pids_limit", &ROUNDED.cast()),
    ("platform", &TEXT),
    ("ports", &list(&PORT).by(Identity::Port).short(Short::Ports)),
    ("privileged", &FLAG.cast()),
    ("pull_policy", &TEXT.rule(Rule::PullPolicy)),
    ("pull_refresh_after", &TEXT.read(Read::Ignored)),
    ("read_only", &FLAG.cast()),
    ("restart", &TEXT),
    ("runtime", &TEXT),
    ("scale", &WHOLE.cast().if_written()),
    ("secrets", &list(&FILE_REFERENCE).by(Identity::Target("/run/secrets"))),
    ("security_opt", &SET),
    ("shm_size", &BYTES.or(NUMBER)),
    ("stdin_open", &FLAG.cast()),
    ("stop_grace_period", &DURATION.if_written()),
    ("stop_signal", &TEXT),
    ("storage_opt", &mapping(&TEXT.or(INTEGER | NULL))),
    ("sysctls", &LABELS),
    ("tmpfs", &JOINED),
    ("tty", &FLAG.cast()),
    (
        "ulimits",
        &mapping(&ulimit(&[("soft", &WHOLE.cast()), ("hard", &WHOLE.cast())]).cast().merge(Merge::Replace)),
    ),
    ("use_api_socket", &STRICT_FLAG),
    ("user", &TEXT),
    ("userns_mode", &TEXT),
    ("uts", &TEXT),
    ("volumes", &list(&MOUNT).by(Identity::Mount)),
    ("volumes_from", &SET),
    ("working_dir", &TEXT),
    ("post_start", &list(&HOOK)),
    ("pre_stop", &list(&HOOK)),
]);

/// One value or several, to which a later file adds.
const JOINED: Shape = ONE_OR_SET.merge(Merge::AsLists).by(Identity::Name);

/// A mapping from names to settings, or a list of just the names.
const fn named(settings: &'static Shape) -> Shape {
    mapping(settings).or_list(&TEXT).rule(Rule::Names).short(Short::Names).merge(Merge::AsLongForms)
}

const fn files(file: &'static Shape) -> Shape {
    list(file).or(STRING).short(Short::List).merge(Merge::AsLists)
}

const fn ulimit(keys: &'static [(&'static str, &'static Shape)]) -> Shape {
    record(keys).or(INTEGER).requires(&["soft", "hard"]).read(Read::Ulimit)
}

const BUILD: Shape = record(&[
    ("context", &TEXT.place(Place::BuildContext)),
    ("dockerfile", &TEXT),
    ("dockerfile_inline", &TEXT),
    ("entitlements", &TEXTS),
    ("args", &VARIABLES),
    ("provenance", &value(STRING | BOOL, Read::Spelling)),
    ("sbom", &value(STRING | BOOL, Read::Spelling)),
    ("ssh", &paths(&SCALAR.or(BOOL | NULL).place(Place::Engine)).read(Read::SshKeys)),
    ("labels", &LABELS),
    ("cache_from", &TEXTS),
    ("cache_to", &TEXTS),
    ("no_cache", &FLAG),
    (
        "additional_contexts",
        &paths(&TEXT.place(Place::BuildContext)).merge(Merge::AsLists).by(Identity::Name),
    ),
    ("pull", &FLAG),
    ("extra_hosts", &HOSTS),
    ("isolation", &TEXT),
    ("network", &TEXT),
    ("target", &TEXT),
    ("secrets", &list(&FILE_REFERENCE)),
    ("shm_size", &BYTES),
    ("tags", &TEXTS.by(Identity::Name)),
    (
        "ulimits",
        &mapping(&ulimit(&[
            ("soft", &value(INTEGER, Read::Integer)),
            ("hard", &value(INTEGER, Read::Integer)),
        ])),
    ),
    ("platforms", &TEXTS),
    ("privileged", &FLAG),
])
.or(STRING)
.short(Short::Key("context"))
.merge(Merge::AsLongForms);

const fn paths(path: &'static Shape) -> Shape {
    Shape { entries: Some(path), ..PAIRS.short(Short::Pairs) }
}

const WATCH: Shape = record(&[
    ("path", &TEXT.place(Place::Watched).always()),
    ("action", &one_of(&["rebuild", "sync", "restart", "sync+restart", "sync+exec"])),
    ("target", &TEXT),
    ("exec", &HOOK.always()),
    ("include", &ONE_OR_SET),
    ("ignore", &ONE_OR_SET),
    ("initial_sync", &STRICT_FLAG),
])
.requires(&["path", "action"]);

const HOOK: Shape = record(&[
    ("command", &COMMAND),
    ("user", &TEXT),
    ("privileged", &FLAG),
    ("working_dir", &TEXT),
    ("environment", &PAIRS.read(Read::Variables)),
])
.requires(&["command"]);

const BLOCK_IO: Shape = record(&[
    ("weight", &COUNT),
    (
        "weight_device",
        &list(&record(&[("path", &BLOCK_DEVICE), ("weight", &COUNT.always().json_name("Weight"))]).closed()),
    ),
    ("device_read_bps", &THROTTLES),
    ("device_read_iops", &THROTTLES),
    ("device_write_bps", &THROTTLES),
    ("device_write_iops", &THROTTLES),
])
.closed();

const BLOCK_DEVICE: Shape = TEXT.always().json_name("Path");
const THROTTLES: Shape =
    list(&record(&[("path", &BLOCK_DEVICE), ("rate", &BYTES.always().json_name("Rate"))]).closed());

const FILE_REFERENCE: Shape = record(&[
    ("source", &TEXT),
    ("target", &TEXT),
    ("uid", &TEXT),
    ("gid", &TEXT),
    ("mode", &WHOLE.read(Read::FileMode).if_written()),
])
.or(STRING)
.short(Short::Key("source"));

const DEPENDENCY: Shape = record(&[
    ("condition", &one_of(&["service_started", "service_healthy", "service_completed_successfully"])),
    ("restart", &FLAG),
    ("required", &STRICT_FLAG.always()),
])
.requires(&["condition"]);

const DEVICE: Shape = record(&[("source", &TEXT), ("target", &TEXT), ("permissions", &TEXT)])
    .requires(&["source"])
    .or(STRING)
    .short(Short::Device);

const PROVIDER: Shape = record(&[
    ("type", &TEXT.json_name("driver")),
    ("options", &mapping(&list(&SCALAR.or(BOOL)).or(STRING | NUMBER | BOOL).read(Read::List))),
])
.requires(&["type"]);

const ENV_FILE: Shape =
    record(&[("path", &TEXT.place(Place::Local)), ("required", &FLAG.if_written()), ("format", &TEXT)])
        .requires(&["path"])
        .closed()
        .or(STRING)
        .short(Short::Key("path"));

const HOSTS: Shape =
    mapping(&TEXTS.or(STRING)).or_list(&TEXT).rule(Rule::Distinct).read(Read::Hosts).merge(Merge::AsSets);

const GPUS: Shape =
    list(&DEVICE_REQUEST.rule(Rule::Open)).or(STRING).rule(Rule::OneOf(&["all"])).short(Short::Gpus);

const HEALTH_CHECK: Shape = record(&[
    ("test", &TEXTS.or(STRING).read(Read::HealthTest).merge(Merge::Replace)),
    ("timeout", &DURATION.if_written()),
    ("interval", &DURATION.if_written()),
    ("retries", &COUNT.or(NUMBER).cast().if_written()),
    ("start_period", &DURATION.if_written()),
    ("start_interval", &DURATION.if_written()),
    ("disable", &FLAG.cast()),
]);

const ATTACHMENT: Shape = record(&[
    ("aliases", &NAMES),
    ("driver_opts", &OPTIONS),
    ("gw_priority", &value(NUMBER, Read::Integer)),
    ("interface_name", &TEXT),
    ("ipv4_address", &TEXT),
    ("ipv6_address", &TEXT),
    ("link_local_ips", &NAMES),
    ("mac_address", &TEXT),
    ("priority", &value(NUMBER, Read::Integer)),
])
.or(NULL);

const PORT: Shape = record(&[
    ("name", &TEXT),
    ("mode", &TEXT),
    ("host_ip", &TEXT),
    ("target", &COUNT.cast()),
    ("published", &TEXT.or(INTEGER)),
    ("protocol", &TEXT),
    ("app_protocol", &TEXT),
])
.or(STRING | INTEGER);

const MOUNT: Shape = record(&[
    ("type", &one_of(&["bind", "volume", "tmpfs", "cluster", "npipe", "image"])),
    ("source", &TEXT),
    ("target", &TEXT),
    ("read_only", &FLAG.cast()),
    ("consistency", &TEXT),
    ("bind", &BIND),
    ("volume", &record(&[("labels", &PAIRS), ("nocopy", &FLAG.cast()), ("subpath", &TEXT)])),
    ("tmpfs", &record(&[("size", &BYTES.rule(Rule::NotNegative)), ("mode", &COUNT.or(NUMBER))])),
    ("image", &record(&[("subpath", &TEXT)])),
])
.requires(&["type"])
.or(STRING)
.short(Short::Mount)
.place(Place::Mount);

const BIND: Shape = record(&[
    ("selinux", &one_of(&["z", "Z"])),
    ("propagation", &TEXT),
    ("create_host_path", &FLAG),
    ("recursive", &one_of(&["enabled", "disabled", "writable", "readonly"])),
]);
