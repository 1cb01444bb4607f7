//! `covey run`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use anyhow::{Context, Result, anyhow, ensure};
use covey_oci::Store;
use covey_project::Draft;
use covey_shared::jobs::{Ending, JobKey, Parcel, Task, Work};
use covey_shared::names::JobId;
use covey_shared::release::Release;
use covey_shared::spec::Terms;
use covey_shared::trust::Signed;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;

use super::options::Container;
use super::{Exit, INTERRUPTED, exit_as};
use crate::cli::{ReaderGone, note, print};
use crate::operator::Session;
use crate::operator::images::{Resolver, registries};
use crate::operator::jobs::{Follower, Until};
use crate::settings::Size;

#[derive(clap::Args)]
pub struct Run {
    /// The image, and what to run in it
    #[arg(value_names = ["IMAGE", "COMMAND"], num_args = 1.., trailing_var_arg = true, required_unless_present = "template")]
    words: Vec<String>,
    /// Run a job template of a deployed project, in place of an image
    #[arg(long, value_name = "PROJECT/NAME", conflicts_with = "words")]
    template: Option<String>,
    /// Read standard input to its end, and give it to the job
    #[arg(long, short)]
    interactive: bool,
    /// Print the job's id and return, once the site has accepted it
    #[arg(long, short)]
    detach: bool,
    /// An id that the site remembers does not run again, and gives its result [default: random]
    #[arg(long, visible_alias = "name")]
    id: Option<JobId>,
    /// Stop it after running this long [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = time)]
    timeout: Option<std::time::Duration>,
    /// Give up after waiting this long for a gateway [default: 24h]
    #[arg(long, value_name = "TIME", value_parser = time)]
    queue_timeout: Option<std::time::Duration>,
    /// How often to run it again when its gateway is lost [default: 3]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(..=i64::from(Terms::MOST_RETRIES)))]
    retries: Option<u32>,
    /// Stop it once it has written more, up to 1GiB [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    max_output: Option<Size<0>>,
    /// Never let it overflow to a cloud agent
    #[arg(long)]
    no_cloud: bool,
    /// Wait for no download window or monthly budget
    #[arg(long)]
    now: bool,
    /// A job's container is always removed
    #[arg(long, hide = true)]
    rm: bool,
    #[command(flatten)]
    container: Container,
}

fn time(text: &str) -> Result<std::time::Duration> {
    let time = humantime::parse_duration(text).ok().filter(|time| !time.is_zero() && *time <= Terms::LONGEST);
    time.context("write a time above zero and up to 30d, such as 90s")
}

/// Ctrl-C, and its like from a script.
struct Interrupts([Signal; 2]);

impl Interrupts {
    /// `None` if one came first.
    async fn unless<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            done = work => Some(done),
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
        }
    }
}

impl Run {
    pub async fn run(self, session: impl FnOnce() -> Result<Session>) -> Result<()> {
        let draft = self
            .words
            .split_first()
            .map(|(image, command)| self.container.draft(image, command))
            .transpose()?;
        ensure!(
            self.max_output.as_ref().is_none_or(|size| size.0 <= Parcel::LARGEST),
            "--max-output is at most 1GiB"
        );
        let mut session = session()?;
        // Other commands with this key hear the gateways ask for the input, and must not send it too.
        let folder = tempfile::Builder::new().prefix("job-").tempdir_in(session.home.folder())?;
        session.store = Store::open(folder.path())?;
        let mut interrupts = Interrupts([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]);
        let task =
            interrupts.unless(self.task(&mut session, draft)).await.ok_or(Exit(INTERRUPTED, None))??;

        let (id, key) = (task.id.clone(), JobKey::of_operator(&task.id));
        let known = match &self.id {
            Some(id) => session.list_jobs(u32::MAX, Some(id)).await?.into_iter().find(|view| view.key == key),
            None => None,
        };
        let view = match known {
            Some(view) => {
                note(format_args!("the site has job {id} already, so it does not run again"));
                view
            }
            None => match interrupts.unless(session.submit(task, self.id.is_none())).await {
                Some(view) => view?,
                None => {
                    session.withdraw(key).await;
                    return Err(Exit(INTERRUPTED, None).into());
                }
            },
        };
        self.attend(Follower::new(&mut session, view), &mut interrupts).await
    }

    async fn attend(&self, mut follower: Follower<'_>, interrupts: &mut Interrupts) -> Result<()> {
        let until = if self.detach { Until::Accepted } else { Until::Ended };
        let why_left = match interrupts.unless(follower.follow(until)).await {
            Some(Ok(())) if !self.detach => return exit_as(&follower.view),
            Some(Ok(())) => {
                let view = &follower.view;
                if view.state.outcome().is_some_and(|end| matches!(end.ending, Ending::Failed(_))) {
                    return exit_as(view);
                }
                return print(&view.id);
            }
            Some(Err(error)) if !error.is::<ReaderGone>() => return Err(error),
            Some(Err(reader_gone)) => reader_gone,
            None => Exit(INTERRUPTED, None).into(),
        };
        if !matches!(interrupts.unless(follower.follow(Until::Cancelled)).await, Some(Ok(()))) {
            note(format_args!("the job may still run; `covey jobs cancel {}` stops it", follower.view.id));
        }
        Err(why_left)
    }

    async fn task(
        &self,
        session: &mut Session,
        draft: Option<(covey_compose::Project, Draft)>,
    ) -> Result<Task> {
        let store = session.store.clone();
        let input = if self.interactive {
            spawn_blocking(move || read_input(&store)).await??
        } else {
            Parcel::default()
        };
        let (work, usual) = match draft {
            Some((project, draft)) => self.own_work(session, &project, draft).await?,
            None => template(session, self.template.as_deref().unwrap_or_default()).await?,
        };
        let terms = Terms {
            timeout: self.timeout.unwrap_or(usual.timeout),
            queue_timeout: self.queue_timeout.unwrap_or(usual.queue_timeout),
            retries: self.retries.unwrap_or(usual.retries),
            max_output: self.max_output.as_ref().map_or(usual.max_output, |size| size.0),
            cloud: usual.cloud && !self.no_cloud,
            urgent: self.now,
        };
        Ok(Task {
            id: self.id.clone().unwrap_or_else(|| JobId::random(&mut session.rng)),
            work,
            input,
            terms,
        })
    }

    async fn own_work(
        &self,
        session: &mut Session,
        project: &covey_compose::Project,
        draft: Draft,
    ) -> Result<(Work, Terms)> {
        session.survey(&BTreeSet::new()).await?;
        if let Some(gateway) = &self.container.on {
            let mut names = session.roster.members().map(|member| member.name.as_str());
            ensure!(
                names.any(|name| name == gateway),
                "there is no gateway {gateway:?}\n  help: `covey status` lists them"
            );
        }
        let platforms = session.roster.members().map(|member| member.platform.clone()).collect();
        let is_local =
            session.home.site.charter.brokers.iter().all(|broker| broker.address().0 == "127.0.0.1");
        let (store, registries) = (&session.store, &registries());
        let resolver =
            Resolver { project, store, registries, platforms: &platforms, prefers_local: is_local };
        let (name, request) = draft.images.first_key_value().context("the job has no image")?;
        let images = [(name.clone(), resolver.find(request).await?)].into();
        let mut spec = draft.finish(images, &session.home.salt())?.spec;
        spec.jobs.values_mut().for_each(|template| template.terms.cloud &= !self.no_cloud);
        let terms = spec.jobs.values().next().map(|template| template.terms).unwrap_or_default();
        let mut release = Release::of_job(session.home.site.id(), spec);
        release.vault = session.seal(&release, &BTreeMap::new())?;
        Ok((
            Work::Own(Signed::new(&release, &session.home.identity).context("the job cannot be sent")?),
            terms,
        ))
    }
}

async fn template(session: &mut Session, path: &str) -> Result<(Work, Terms)> {
    let (project, name) =
        path.split_once('/').with_context(|| format!("--template {path:?} is not PROJECT/NAME"))?;
    let (project, name) = (project.parse()?, name.parse()?);
    let papers = session.project(&project).await?;
    let (_, release) = papers.planned().with_context(|| format!("{project} is not deployed yet"))?;
    let template = release.spec.jobs.get(&name).ok_or_else(|| {
        let names: Vec<_> = release.spec.jobs.keys().map(ToString::to_string).collect();
        let help = match names.is_empty() {
            true => "give a service `x-covey: {job: true}`, and deploy".into(),
            false => format!("choose one of {}", names.join(", ")),
        };
        anyhow!("{project} has no job template {name}\n  help: {help}")
    })?;
    Ok((Work::Template { project, name, generation: release.generation }, template.terms))
}

fn read_input(store: &Store) -> Result<Parcel> {
    let (mut input, mut start) = (io::stdin().take(Parcel::LARGEST.0 + 1), Vec::new());
    (&mut input)
        .take(Parcel::LARGEST_INLINE as u64 + 1)
        .read_to_end(&mut start)
        .context("cannot read the input")?;
    if start.len() <= Parcel::LARGEST_INLINE {
        return Ok(Parcel::Inline(start));
    }
    let blob = store.insert(start.chain(input))?;
    ensure!(blob.size <= Parcel::LARGEST, "the input is larger than {}", Parcel::LARGEST);
    Ok(Parcel::Stored(blob))
}
