//! What `covey jobs` and `covey jobs show` print.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use covey_shared::jobs::{Ending, Stage, View};
use covey_shared::placement::policy::Chooser;
use covey_shared::spec::Class;
use serde_json::{Value, json};

use crate::cli::{print, printable, table};
use crate::operator::Session;

/// Of those that have ended.
const LATEST: usize = 20;

#[derive(clap::Args)]
pub struct List {
    /// Every job that the gateways remember, not only the latest
    #[arg(long, short)]
    all: bool,
    #[arg(long)]
    json: bool,
}

impl List {
    pub async fn run(self, mut session: Session) -> Result<()> {
        session.survey(&BTreeSet::new()).await?;
        let mut views = session.list_jobs(if self.all { u32::MAX } else { LATEST as u32 }, None).await?;
        let has_ended = |view: &View| view.state.outcome().is_some();
        let mut surplus =
            views.iter().filter(|view| !self.all && has_ended(view)).count().saturating_sub(LATEST);
        views.retain(|view| {
            let goes = surplus > 0 && has_ended(view);
            surplus -= usize::from(goes);
            !goes
        });
        if self.json {
            let jobs: Vec<_> = views.iter().map(|view| as_json(&session, view)).collect();
            return print(serde_json::to_string_pretty(&json!({"jobs": jobs}))?);
        }
        let row = |view: &View| {
            [
                view.id.to_string(),
                printable(&view.work),
                view.device.as_ref().map_or("operator".into(), ToString::to_string),
                gateway(&session, view).unwrap_or_default(),
                view.age.map(short).unwrap_or_default(),
                standing(&session, view),
            ]
        };
        print(table(["JOB", "RUNS", "FOR", "GATEWAY", "AGE", "STATE"], views.iter().map(row)))
    }
}

fn gateway(session: &Session, view: &View) -> Option<String> {
    view.state.runner().map(|runner| session.roster.name(&runner))
}

fn short(time: Duration) -> String {
    match time.as_secs() {
        0..10 => format!("{:.1}s", time.as_secs_f32()),
        seconds @ 10..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}

fn standing(session: &Session, view: &View) -> String {
    let text = match &view.state.stage {
        Stage::Queued if !view.state.has_arrived => "receiving its input".into(),
        Stage::Queued => "queued".into(),
        Stage::Placed(berth) => {
            match session.records.get(&berth.runner).map(|record| record.jobs.run(view.key)) {
                None => "its gateway is away".into(),
                Some(Some(running)) if let Some(trouble) = &running.trouble => format!("held up: {trouble}"),
                Some(_) if berth.class == Class::Elastic => "running, elastic".into(),
                Some(_) => "running".into(),
            }
        }
        Stage::Ended(outcome) if outcome.ran.is_zero() => outcome.ending.to_string(),
        Stage::Ended(outcome) => format!("{} after {}", outcome.ending, short(outcome.ran)),
    };
    printable(&text)
}

fn as_json(session: &Session, view: &View) -> Value {
    let (state, outcome) = (&view.state, view.state.outcome());
    let exit_code =
        outcome.and_then(|end| if let Ending::Exited(code) = end.ending { Some(code) } else { None });
    json!({
        "id": view.id,
        "runs": view.work,
        "device": view.device,
        "state": match state.stage {
            Stage::Queued => "queued",
            Stage::Placed(_) => "running",
            Stage::Ended(_) if exit_code == Some(0) => "done",
            Stage::Ended(_) => "failed",
        },
        "detail": standing(session, view),
        "exit_code": exit_code,
        "seconds": outcome.map(|outcome| outcome.ran.as_secs_f64()),
        "gateway": gateway(session, view),
        "keepers": Vec::from_iter(state.keepers.iter().map(|keeper| session.roster.name(keeper))),
        "losses": state.losses,
        "evictions": state.evictions,
    })
}

pub fn describe(session: &Session, view: &View) -> String {
    let (state, name) = (&view.state, |id| session.roster.name(id));
    let asker = view.device.as_ref().map_or("an operator".into(), |device| format!("device {device}"));
    let mut lines = vec![
        format!("Job {} runs {} for {asker}.", view.id, printable(&view.work)),
        format!("State: {}", standing(session, view)),
        format!("Kept by: {}", Vec::from_iter(state.keepers.iter().map(name)).join(", ")),
    ];
    if state.losses + state.evictions > 0 {
        lines.push(format!("Runs lost: {}, evicted: {}", state.losses, state.evictions));
    }
    if state.outcome().is_none() && !view.refusals.is_empty() {
        lines.push(format!("No gateway can take it now:\n{}", session.reasons(&view.refusals)));
    } else if let Some((choice, gateway)) = state.choice.as_ref().zip(gateway(session, view)) {
        let by = if choice.by == Chooser::Model { "the placement model" } else { "the least estimated time" };
        lines.push(format!("Placed on {gateway}, by {by}:\n"));
        let rows = choice.verdicts.iter().map(|(gateway, verdict)| match verdict {
            Ok(score) => [name(gateway), format!("{:.2}", score.points), short(score.latency), String::new()],
            Err(why) => [name(gateway), String::new(), String::new(), printable(&why.to_string())],
        });
        lines.push(table(["GATEWAY", "SCORE", "ESTIMATE", "REFUSAL"], rows.collect::<BTreeSet<_>>()));
    }
    lines.join("\n")
}
