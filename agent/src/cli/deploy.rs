//! `covey deploy`.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use covey_compose::Project;
use covey_project::Draft;
use covey_shared::placement::{Fact, facts_of, has_data, is_eligible};
use covey_shared::release::Release;
use covey_shared::spec::Copies;
use covey_shared::trust::Member;
use covey_shared::units::Bytes;
use covey_shared::wire::Record;

use super::compose::Source;
use super::{note, print, report};
use crate::deltas::Effort;
use crate::operator::deltas::Policy;
use crate::operator::follow::Patience;
use crate::operator::images::{Resolver, registries};
use crate::operator::{Session, preview, problems};

#[derive(Default, clap::Args)]
pub struct Deploy {
    #[command(flatten)]
    pub source: Source,
    /// Run a copy of the project on every gateway
    #[arg(long)]
    pub each: bool,
    /// The gateway for services that need a home and have none yet
    #[arg(long, value_name = "GATEWAY", conflicts_with = "each")]
    pub on: Option<String>,
    /// Print what would start, stop and be downloaded, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Where deltas come from
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    pub deltas: Policy,
    #[command(flatten)]
    pub effort: Effort,
    /// Write the release to a file for `covey import`, and leave the site alone
    #[arg(long, short, value_name = "BUNDLE", conflicts_with_all = ["dry_run", "detach"])]
    pub output: Option<PathBuf>,
    /// What `covey report` wrote on a gateway [default: the site as it was last heard of]
    #[arg(long, value_name = "FILE", requires = "output")]
    pub report: Option<PathBuf>,
    /// Wait for no maintenance window, application's lock or monthly budget
    #[arg(long)]
    pub now: bool,
    #[command(flatten)]
    pub patience: Patience,
}

impl Deploy {
    /// All that needs no site, so that a bad file is refused first.
    pub fn read(&self) -> Result<(Project, Draft)> {
        let project = self.source.load()?;
        let draft = covey_project::draft(&project, self.each)?;
        draft.notes.iter().for_each(note);
        Ok((project, draft))
    }

    /// `is_local` says that the site is this machine.
    pub async fn run(
        &self,
        (file, draft): (Project, Draft),
        mut session: Session,
        is_local: bool,
    ) -> Result<()> {
        let name = draft.name.clone();
        match self.output {
            Some(_) => session.imagine(self.report.as_deref())?,
            None => session.survey(&BTreeSet::new()).await?,
        }
        let registries = registries();
        let told = self.on.as_deref().map(|gateway| session.host_named(gateway)).transpose()?;
        let is_wanted = |member: &&Member| !member.cloud || draft.has_templates();
        let platforms =
            session.roster.members().filter(is_wanted).map(|member| member.platform.clone()).collect();
        let resolver = Resolver {
            project: &file,
            store: &session.store,
            registries: &registries,
            platforms: &platforms,
            prefers_local: is_local,
        };
        let images = resolver.resolve(&draft.images).await?;
        let packed = draft.finish(images, &session.home.salt())?;

        if self.output.is_none() {
            // A build may have taken long, so the site is looked at only now.
            let under_compose = Fact::ComposeProject(name.to_string());
            session
                .survey(&facts_of(&packed.spec).into_iter().chain([under_compose.clone()]).collect())
                .await?;
            if let Some(Record { member, .. }) =
                session.records.values().find(|record| record.facts.contains(&under_compose))
            {
                let help =
                    format!("run `docker compose -p {name} down` there, which keeps its named volumes");
                bail!("Docker Compose has containers of {name} on {}\n  help: {help}", member.name);
            }
            session.read_papers(&[name.clone()].into()).await?;
        } else if session.assume_facts(&name, &packed.spec) {
            note(
                "new devices, external networks and external volumes are taken to be on every gateway; --on chooses a home",
            );
        }
        let was_each = session.papers_of(&name).target().is_some_and(|latest| latest.spec.each);
        ensure!(
            !was_each || self.each,
            "{name} runs on every gateway, and this would stop all copies but one\n  help: add --each, or first `covey remove {name}`"
        );
        let planned = session.next_release(&name, packed.spec, told);
        let (mut release, placement) =
            planned.map_err(|problem| problems::explain(problem, &name, &session.roster, Some(&file)))?;
        self.remark_on_homes(&session, &release);
        remark_on_templates(&session, &release);
        release.vault = session.seal(&release, &packed.secrets)?;
        session.add_deltas(&mut release, &placement, (self.deltas, self.effort), &registries).await;
        let release = session.sign(&release, self.now)?;
        if self.dry_run {
            return print(preview::describe(&session, &release, &placement));
        }

        for (_, path) in packed.blobs.iter().filter(|(blob, _)| session.store.path(&blob.digest).is_none()) {
            session.store.insert(File::open(path)?)?;
        }
        if let Some(path) = &self.output {
            session.write_bundle(path, &release, &registries).await?;
            session.clear_out_blobs();
            let size = Bytes(std::fs::metadata(path)?.len());
            return print(format_args!(
                "{name}: wrote {} to {} ({size}); run `covey import` on it on any gateway",
                release.id(),
                path.display()
            ));
        }
        report(format_args!(
            "Deploying {} of {name} to site {}",
            release.id(),
            session.home.site.charter.name
        ));
        let outcome = session.roll_out(&release, &self.patience).await;
        session.clear_out_blobs();
        outcome
    }

    /// Where the choice of a home may not be the one that the operator has in mind.
    fn remark_on_homes(&self, session: &Session, release: &Release) {
        let papers = session.papers_of(&release.project);
        let (before, homes) = (papers.all_homes(), papers.homes(release));
        for (name, service) in papers.committed().iter().flat_map(|committed| &committed.spec.services) {
            if !service.container.anonymous_volumes.is_empty() && !release.spec.services.contains_key(name) {
                note(format_args!(
                    "{name} is gone from the file; its anonymous volumes stay, and do not pass to a new name"
                ));
            }
        }
        for group in release.spec.groups().iter().filter(|group| group.copies == Copies::Homed(1)) {
            let Some(home) = homes.home(group, 0) else { continue };
            let (service, at) = (group.name, session.roster.name(&home));
            let moving = format!("`covey move {}/{service} GATEWAY` moves it", release.project);
            let devices: Vec<_> = group
                .services
                .iter()
                .flat_map(|(_, service)| &service.devices)
                .cloned()
                .map(Fact::Device)
                .collect();
            let candidates = session
                .gateways()
                .into_iter()
                .filter(|record| devices.iter().all(|device| record.facts.contains(device)));
            match (before.home(group, 0), &self.on) {
                (Some(_), Some(on)) if session.gateway_named(on).ok() != Some(home) => {
                    note(format_args!("{service} stays at its home, {at}; {moving}"))
                }
                (None, Some(_))
                    if let Some(other) = session
                        .records
                        .values()
                        .find(|other| other.id() != home && has_data(group, other)) =>
                {
                    note(format_args!(
                        "{} has volumes of {service}, and {at} does not get their data",
                        other.member.name
                    ));
                }
                (None, None) if !devices.is_empty() && candidates.count() > 1 => {
                    note(format_args!(
                        "several gateways have the devices of {service}, and {at} becomes its home; {moving}"
                    ));
                }
                _ => {}
            }
        }
    }
}

/// Not an error, since the gateway that can run one may be away, or yet to join.
fn remark_on_templates(session: &Session, release: &Release) {
    for (name, template) in &release.spec.jobs {
        let refusals =
            session.gateways().into_iter().map(|record| is_eligible(&template.group(name), record).err());
        if let Some([first, ..]) = refusals.collect::<Option<Vec<_>>>().as_deref() {
            note(format_args!("no live gateway can run jobs of {name}: {first}"));
        }
    }
}
