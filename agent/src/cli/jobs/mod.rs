//! `covey run`, `covey jobs` and `covey device`.

mod device;
mod list;
mod options;
mod run;

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail};
use covey_shared::jobs::{Ending, View};
use covey_shared::names::{DeviceName, JobId};

pub use self::device::Device;
pub use self::run::Run;
use super::{note, print, printable};
use crate::operator::Session;
use crate::operator::jobs::{Follower, Until};

/// As `docker run`, `timeout` and a shell have them.
const TIMED_OUT: u8 = 124;
const OWN_ERROR: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
const INTERRUPTED: u8 = 130;
const KILLED: u8 = 137;

/// Ends the command with this code, after the error if there is one.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
pub struct Exit(pub u8, pub Option<anyhow::Error>);

/// A job's own codes must not be taken for covey's.
pub fn as_docker_would(outcome: Result<()>) -> Result<()> {
    outcome.map_err(|error| match error.is::<Exit>() || error.is::<super::ReaderGone>() {
        true => error,
        false => Exit(OWN_ERROR, Some(error)).into(),
    })
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Jobs {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: list::List,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say where a job ran or why it waits, with each gateway's score
    Show(Which),
    /// Wait for a job, print its output, and exit with its code
    #[command(name = "result")]
    Outcome(Which),
    /// Stop a job, or take it out of the queue
    Cancel(Which),
}

#[derive(clap::Args)]
struct Which {
    id: JobId,
    /// The device that gave the job this id
    #[arg(long, value_name = "NAME")]
    device: Option<DeviceName>,
}

impl Jobs {
    pub async fn run(self, mut session: Session) -> Result<()> {
        match self.command {
            None => self.list.run(session).await,
            Some(Command::Show(which)) => {
                let view = which.find(&mut session).await?;
                print(list::describe(&session, &view))
            }
            Some(Command::Outcome(which)) => as_docker_would(
                async {
                    let view = which.find(&mut session).await?;
                    let mut follower = Follower::new(&mut session, view);
                    follower.follow(Until::Ended).await?;
                    exit_as(&follower.view)
                }
                .await,
            ),
            Some(Command::Cancel(which)) => {
                let view = which.find(&mut session).await?;
                let mut follower = Follower::new(&mut session, view);
                follower.follow(Until::Cancelled).await?;
                match follower.view.state.outcome().map(|outcome| &outcome.ending) {
                    Some(Ending::Cancelled) | None => {}
                    Some(ending) => {
                        note(format_args!("it had ended already: it {}", printable(&ending.to_string())))
                    }
                }
                Ok(())
            }
        }
    }
}

impl Which {
    async fn find(&self, session: &mut Session) -> Result<View> {
        session.survey(&BTreeSet::new()).await?;
        let mut views = session.list_jobs(u32::MAX, Some(&self.id)).await?;
        if self.device.is_some() || views.iter().any(|view| view.device.is_none()) {
            views.retain(|view| view.device == self.device);
        }
        let (id, latest) = (&self.id, views.pop());
        if views.iter().any(|other| latest.as_ref().is_some_and(|latest| latest.device != other.device)) {
            bail!("several devices have a job {id}\n  help: choose one with --device");
        }
        latest.with_context(|| {
            format!("no live gateway remembers a job {id}\n  help: `covey jobs` lists the latest")
        })
    }
}

fn exit_as(view: &View) -> Result<()> {
    let ending = &view.state.outcome().context("the job has not ended")?.ending;
    let code = match ending {
        Ending::Exited(0) => return Ok(()),
        Ending::Exited(code) => return Err(Exit(u8::try_from(*code).unwrap_or(u8::MAX), None).into()),
        Ending::OutOfMemory => KILLED,
        Ending::TimedOut | Ending::Expired(_) => TIMED_OUT,
        Ending::Cancelled => INTERRUPTED,
        Ending::Failed(why) if Ending::blames_the_command(why) => {
            if why.contains("not found") || why.contains("no such file") { NOT_FOUND } else { CANNOT_EXECUTE }
        }
        Ending::Failed(_) | Ending::Lost | Ending::TooMuchOutput(_) => OWN_ERROR,
    };
    Err(Exit(code, Some(anyhow!("job {} {}", view.id, printable(&ending.to_string())))).into())
}
