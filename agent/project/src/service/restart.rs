//! `restart`, and `deploy.restart_policy`, which wins over it.

use covey_compose::Error;
use covey_shared::spec::Restart;

use super::Outline;
use crate::body::Body;
use crate::model::Key;

/// What a file may write, and the engine's word for it.
const POLICIES: &[(&str, (&str, Restart))] = &[
    ("no", ("no", Restart::No)),
    ("none", ("no", Restart::No)),
    ("on-failure", ("on-failure", Restart::OnFailure)),
    ("always", ("always", Restart::Always)),
    ("any", ("always", Restart::Always)),
    ("unless-stopped", ("unless-stopped", Restart::Always)),
];

pub fn read(key: &Key, outline: &mut Outline) -> Result<(), Error> {
    let (mut policy, mut attempts) = (None, None);
    if let Some(text) = key.at("restart").text() {
        let invalid = || key.at("restart").unexpected("\"no\", always, unless-stopped or on-failure[:COUNT]");
        let (name, count) = text.split_once(':').unwrap_or((text, "0"));
        policy = Some(POLICIES.iter().find(|(word, _)| *word == name).ok_or_else(invalid)?.1);
        attempts = Some(count.parse::<u32>().map_err(|_| invalid())?);
    }
    let long = key.at("deploy").at("restart_policy");
    if let Some(condition) = long.at("condition").choice(POLICIES)? {
        (policy, attempts) = (Some(condition), None);
    }
    if let Some(count) = long.at("max_attempts").count()? {
        (policy, attempts) = (policy.or(Some(("on-failure", Restart::OnFailure))), Some(count));
    }
    for name in ["delay", "window"] {
        long.at(name).skip("the engine restarts with its own back-off, as under Compose");
    }

    let Some((name, restart)) = policy else { return Ok(()) };
    let mut body = Body::default();
    body.set("Name", name);
    match attempts {
        Some(count @ 1..) if restart == Restart::OnFailure => _ = body.set("MaximumRetryCount", count),
        Some(1..) => key.note("the count of restarts is skipped: only `on-failure` has one"),
        _ => {}
    }
    outline.host.set("RestartPolicy", body);
    outline.service.restart = restart;
    Ok(())
}
