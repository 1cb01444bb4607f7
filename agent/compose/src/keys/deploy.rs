//! A service's `deploy` section.

use super::scalars::*;
use super::*;

pub const DEPLOY: Shape = record(&[
    ("mode", &TEXT),
    ("replicas", &WHOLE.cast().if_written()),
    ("labels", &LABELS),
    ("update_config", &UPDATE),
    ("rollback_config", &UPDATE),
    ("resources", &record(&[("limits", &LIMITS), ("reservations", &RESERVATIONS)]).always()),
    ("restart_policy", &RESTART_POLICY),
    ("placement", &PLACEMENT.always()),
    ("endpoint_mode", &TEXT),
])
.or(NULL);

const UPDATE: Shape = record(&[
    ("parallelism", &COUNT.cast().if_written()),
    ("delay", &DURATION),
    ("failure_action", &TEXT),
    ("monitor", &DURATION),
    ("max_failure_ratio", &FLOAT.cast()),
    ("order", &one_of(&["start-first", "stop-first"])),
]);

const MEMORY: Shape = value(STRING, Read::Bytes);

const LIMITS: Shape = record(&[("cpus", &FLOAT), ("memory", &MEMORY), ("pids", &WHOLE)]);

const RESERVATIONS: Shape = record(&[
    ("cpus", &FLOAT),
    ("memory", &MEMORY),
    ("devices", &list(&DEVICE_REQUEST.requires(&["capabilities"]))),
    ("generic_resources", &list(&record(&[("discrete_resource_spec", &DISCRETE_RESOURCE)]))),
]);

pub const DEVICE_REQUEST: Shape = record(&[
    ("capabilities", &SET),
    ("driver", &TEXT),
    ("count", &WHOLE.read(Read::DeviceCount)),
    ("device_ids", &SET),
    ("options", &PAIRS),
]);

const DISCRETE_RESOURCE: Shape = record(&[("kind", &TEXT.always()), ("value", &ROUNDED.always())]);

const RESTART_POLICY: Shape = record(&[
    ("condition", &TEXT),
    ("delay", &DURATION.if_written()),
    ("max_attempts", &COUNT.cast().if_written()),
    ("window", &DURATION.if_written()),
]);

const PLACEMENT: Shape = record(&[
    ("constraints", &TEXTS),
    ("preferences", &list(&record(&[("spread", &TEXT)]))),
    ("max_replicas_per_node", &COUNT.cast()),
]);
