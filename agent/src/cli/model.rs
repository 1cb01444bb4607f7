//! `covey model`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use covey_shared::models::{Decision, Edition, LARGEST_MODEL, Message, Model, Task};
use covey_shared::trust::{GatewayId, Signed};
use covey_shared::wire::{self, Record};
use flate2::read::DeflateDecoder;
use tokio::time::Instant;

use super::{note, print, printable, report, table};
use crate::disk;
use crate::operator::Session;

const ASK_AGAIN: Duration = Duration::from_secs(4);
const TRIES: u32 = 5;
/// Twice what a gateway keeps.
const LARGEST_RECORD: usize = 8 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show which model each gateway runs, and how often a plain rule had to stand in
    List,
    /// Write the gateways' records of decisions and outcomes to a file, for `scripts/train --records`
    Collect {
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
    /// Sign a model, and have every gateway run it
    Deploy {
        /// peer, slack, scale, placement or rollout
        task: Task,
        /// An ONNX file from `scripts/train`, with its .check.json beside it
        file: PathBuf,
    },
    /// Go back to the model that is built into the gateways' covey
    Revert { task: Task },
}

impl Command {
    pub async fn run(self, mut session: Session) -> Result<()> {
        let model = if let Self::Deploy { task, file } = &self { Some(read(*task, file)?) } else { None };
        session.survey(&BTreeSet::new()).await?;
        match self {
            Self::List => print(list(&session)),
            Self::Collect { output } => collect(&mut session, &output).await,
            Self::Deploy { task, .. } | Self::Revert { task } => publish(&mut session, task, model).await,
        }
    }
}

fn read(task: Task, file: &Path) -> Result<Model> {
    let read = |path: &Path| {
        let mut bytes = Vec::new();
        let content =
            fs::File::open(path).and_then(|file| file.take(LARGEST_MODEL.0 + 1).read_to_end(&mut bytes));
        content.with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(bytes.len() as u64 <= LARGEST_MODEL.0, "{} is larger than {LARGEST_MODEL}", path.display());
        Ok(bytes)
    };
    let onnx = read(file)?;
    let check_vectors = String::from_utf8_lossy(&read(&file.with_extension("check.json"))?).into();
    let model = Model { onnx, check_vectors };
    covey_inference::accept(task, &model).with_context(|| format!("{} was not sent", file.display()))?;
    Ok(model)
}

fn list(session: &Session) -> String {
    let mut rows = Vec::new();
    for (task, report) in
        Task::ALL.into_iter().flat_map(|task| session.reports.values().map(move |it| (task, it)))
    {
        let model = match report.record.models.get(&task).map_or(&Ok(None), |held| &held.running) {
            Ok(None) => "built-in".into(),
            Ok(Some(model)) => model.short().to_string(),
            Err(why) => format!("built-in (it refused the signed one: {})", printable(why)),
        };
        let tally = report.insight.models.get(&task).copied().unwrap_or_default();
        rows.push([
            task.to_string(),
            report.record.member.name.to_string(),
            tally.asked.to_string(),
            tally.fallbacks.to_string(),
            model,
        ]);
    }
    rows.sort();
    table(["TASK", "GATEWAY", "ASKED", "FALLBACKS", "MODEL"], rows)
}

async fn publish(session: &mut Session, task: Task, model: Option<Model>) -> Result<()> {
    // Gateways that are away may hold a later one than any that is here.
    let key = format!("{task}-model");
    let held = session.records.values().filter_map(|record| Some(record.models.get(&task)?.id.0));
    let generation = held.fold(session.home.recall::<u64>(&key), u64::max).saturating_add(1);
    let edition = Edition { site: session.home.site.id(), task, generation, model };
    let edition = Signed::new(&edition, &session.home.identity).context("cannot sign the model")?;
    session.home.remember(&key, &generation);

    let has_it = |record: &&Record| record.models.get(&task).is_some_and(|held| held.id >= edition.id());
    for turn in 1..=TRIES {
        // Once one gateway has it, the others get it from that one.
        if !session.records.values().any(|record| has_it(&record)) {
            session.send(&wire::Message::Models(Message::Edition(edition.unchecked().clone())));
        }
        let deadline = Instant::now() + ASK_AGAIN * turn;
        while !session.records.values().all(|record| has_it(&record)) && session.listen(deadline).await {}
    }
    let held: Vec<_> =
        session.records.values().filter(has_it).map(|it| (&it.member.name, &it.models[&task])).collect();
    ensure!(
        !held.is_empty(),
        "not delivered: no gateway has confirmed it\n  help: see `covey model list`, and try again"
    );
    for (gateway, held) in &held {
        ensure!(held.id == edition.id(), "another {task} model was signed at the same time, and has won");
        if let Err(why) = &held.running {
            bail!(
                "{gateway} refused the model, and runs its built-in one: {}\n  help: `covey model revert {task}` has all gateways do so",
                printable(why)
            );
        }
    }
    let (count, all) = (held.len(), session.roster.ids().count());
    if count < all {
        note("the other gateways get it from their neighbours when they are back");
    }
    let model =
        edition.model.as_ref().map(|model| covey_shared::digest::Digest::of(&model.onnx).short().to_string());
    print(format_args!(
        "{count} of {all} gateways run the {task} model {}",
        model.as_deref().unwrap_or("that is built in")
    ))
}

async fn collect(session: &mut Session, output: &Path) -> Result<()> {
    let mut lines = Vec::new();
    for gateway in session.records.keys().copied().collect::<Vec<_>>() {
        let name = session.roster.name(&gateway);
        let record =
            fetch(session, gateway).await.with_context(|| format!("cannot get the decisions of {name}"))?;
        // A power cut may have torn a line.
        let whole = record
            .split(|byte| *byte == b'\n')
            .filter(|line| serde_json::from_slice::<Decision>(line).is_ok());
        let before = lines.len();
        lines.extend(whole.map(|line| [line, b"\n"].concat()));
        report(format_args!("{name}: {} decisions", lines.len() - before));
    }
    ensure!(
        !lines.is_empty(),
        "the gateways have recorded no decision\n  help: they record one for each job, and for each wave of a rollout"
    );
    disk::write_whole(output, |mut file| Ok(file.write_all(&lines.concat())?))?;
    print(format_args!("Wrote {} decisions to {}", lines.len(), output.display()))
}

async fn fetch(session: &mut Session, gateway: GatewayId) -> Result<Vec<u8>> {
    let (mut record, mut next, mut tries) = (Vec::new(), Some(0), 0);
    while let Some(wanted) = next {
        tries += 1;
        ensure!(tries <= TRIES, "it does not answer");
        session.send_to(gateway, &wire::Message::Models(Message::WantDecisions { offset: wanted }));
        let deadline = Instant::now() + ASK_AGAIN * tries;
        while next == Some(wanted) && session.listen(deadline).await {
            if let Some((from, Message::Decisions { offset, lines, next: after })) = session.of_models.take()
                && (from, offset) == (gateway, wanted)
            {
                DeflateDecoder::new(&lines[..]).take(LARGEST_RECORD as u64).read_to_end(&mut record)?;
                ensure!(
                    record.len() < LARGEST_RECORD && wanted < LARGEST_RECORD as u64,
                    "it sends more than a gateway keeps"
                );
                (next, tries) = (after.filter(|after| *after > wanted), 0);
            }
        }
    }
    Ok(record)
}
