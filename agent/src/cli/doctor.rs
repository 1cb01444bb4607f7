//! `covey doctor`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use covey_shared::trust::{Identity, Site};
use covey_shared::units::Bytes;
use tokio::time::{Instant, timeout_at};

use super::print;
use crate::engine::Engine;
use crate::mqtt::{Arrival, Link};
use crate::operator::home::Home;
use crate::resources::Host;
use crate::run::state;
use crate::settings::Settings;

const LITTLE_DISK: Bytes = Bytes::mib(500);
const BROKER_PATIENCE: Duration = Duration::from_secs(10);
const MEMORY_CGROUP: &str = "the kernel has no memory cgroup, so containers' memory is unknown, their limits do nothing, and no slack is lent\n  \
    help: on Raspberry Pi OS, add `cgroup_enable=memory cgroup_memory=1` to the line in /boot/firmware/cmdline.txt, and reboot";

#[derive(Default)]
struct Findings {
    faults: usize,
}

impl Findings {
    fn add(&mut self, subject: &str, finding: Result<String>) -> Result<()> {
        self.faults += usize::from(finding.is_err());
        print(finding.map_or_else(
            |fault| format!("FAULT {subject}: {fault:#}"),
            |fine| format!("ok    {subject}: {fine}"),
        ))
    }
}

fn warn(subject: &str, warning: impl std::fmt::Display) -> Result<()> {
    print(format_args!("warn  {subject}: {warning}"))
}

pub async fn run(only_models: bool, settings: Settings) -> Result<()> {
    let mut findings = Findings::default();
    if !only_models {
        match settings.with_file() {
            Ok(settings) => machine(&settings, &mut findings).await?,
            Err(fault) => findings.add("settings", Err(fault))?,
        }
    }
    for check in covey_inference::check() {
        findings.add(&format!("{} model", check.model.name()), check.outcome.map_err(anyhow::Error::msg))?;
    }
    ensure!(findings.faults == 0, "{} of the checks failed", findings.faults);
    Ok(())
}

async fn machine(settings: &Settings, findings: &mut Findings) -> Result<()> {
    let (folder, sites) = (settings.state_dir()?, Home::names().unwrap_or_default());
    let enrolled = state::enrolled(&folder).and_then(|enrolled| state::stored(&folder).map(|_| enrolled));
    let is_only_operator = matches!(enrolled, Ok(None)) && !sites.is_empty();
    match Engine::connect(settings.docker_host()).await {
        Ok(engine) => {
            findings
                .add("engine", Ok(format!("version {} on {}", engine.info.version, engine.info.platform)))?;
            match engine.info.limits_memory {
                true => findings.add("cgroups", Ok("memory is accounted for".into()))?,
                false => warn("cgroups", MEMORY_CGROUP)?,
            }
        }
        Err(_) if is_only_operator => {
            warn("engine", "none answers; an operator needs one only for `build:`")?
        }
        Err(fault) => findings.add("engine", Err(fault))?,
    }
    let mut reached = None;
    match enrolled {
        Ok(Some(enrolled)) => {
            findings.add(
                "gateway",
                settings.name().map(|name| format!("{name}, of site {}", enrolled.site.charter.name)),
            )?;
            reached = Some(enrolled.site.id());
            brokers(&enrolled.site, &enrolled.identity, findings).await?;
        }
        Ok(None) => findings.add("gateway", Ok(format!("{} has joined no site", folder.display())))?,
        Err(fault) => findings.add("gateway", Err(fault))?,
    }
    let disk = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("/"));
    match Host::new(disk)?.disk().map(|(free, _)| free) {
        Some(free) if free >= LITTLE_DISK => findings.add("disk", Ok(format!("{free} free")))?,
        Some(free) => warn(
            "disk",
            format_args!(
                "only {free} is free at {}; an update needs room for its layers twice",
                disk.display()
            ),
        )?,
        None => warn("disk", format_args!("cannot tell how much is free at {}", disk.display()))?,
    }
    for name in &sites {
        match Home::open(Some(name)) {
            Ok(home) if reached == Some(home.site.id()) => {}
            Ok(home) => brokers(&home.site, &home.identity, findings).await?,
            Err(fault) => findings.add("keys", Err(fault))?,
        }
    }
    Ok(())
}

async fn brokers(site: &Site, identity: &Identity, findings: &mut Findings) -> Result<()> {
    let (link, mut arrivals) = Link::open(site, identity, None)?;
    link.connect(site, BROKER_PATIENCE)?;
    let mut outcomes = vec![None; site.charter.brokers.len()];
    let deadline = Instant::now() + BROKER_PATIENCE;
    while outcomes.contains(&None)
        && let Ok(Some(arrival)) = timeout_at(deadline, arrivals.recv()).await
    {
        if let Arrival::Broker { index, trouble, .. } = arrival
            && let Some(outcome) = outcomes.get_mut(index)
        {
            *outcome = Some(trouble.map_or(Ok("it takes our login".to_owned()), Err));
        }
    }
    for (broker, outcome) in site.charter.brokers.iter().zip(outcomes) {
        let outcome = outcome.unwrap_or_else(|| Err("it does not answer".into()));
        findings.add(
            &format!("broker {broker} of site {}", site.charter.name),
            outcome.map_err(anyhow::Error::msg),
        )?;
    }
    Ok(())
}
