//! A simulated operator, who knows what one gateway knows and signs what `covey deploy` and `covey move` would.

use anyhow::{Context, Result, anyhow};
use covey_shared::digest::Digest;
use covey_shared::names::ProjectName;
use covey_shared::placement::choose_homes;
use covey_shared::release::{Directions, Move, Papers, Release};
use covey_shared::spec::{
    Access, Blob, Compression, Delta, HostPort, Image, Layer, Order, Origin, Protocol, Restart, Scale,
    Service, Spec, Storage, Update,
};
use covey_shared::trust::Signed;
use covey_shared::units::Bytes;
use covey_shared::wire::{Audience, Dossier, Message};

use super::gateway::platform;
use super::{Event, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    Works,
    /// Before it opens its port.
    Crashes,
}

/// A project of a stateless service, `web`, and one with a volume, `db`.
#[derive(Clone, Copy, Debug)]
pub struct Blueprint {
    pub version: u32,
    pub behaviour: Behaviour,
    pub replicas: u32,
    pub order: Option<Order>,
    pub parallelism: Option<u32>,
    pub db_version: u32,
}

impl Default for Blueprint {
    fn default() -> Self {
        Self {
            version: 1,
            behaviour: Behaviour::Works,
            replicas: 1,
            order: None,
            parallelism: None,
            db_version: 1,
        }
    }
}

pub(super) fn project() -> Result<ProjectName> {
    Ok("app".parse()?)
}

/// From each service's committed layer to its new one.
fn deltas(papers: &Papers, spec: &Spec) -> Vec<Delta> {
    let delta = |(old, new): (&Image, &Image)| {
        let tar = Blob { digest: new.layers.first().filter(|_| old != new)?.diff_id, size: Bytes(1000) };
        let patch = Blob { digest: Digest::of_json(&(old, new)), size: Bytes(10) };
        Some(Delta { tar, bases: old.layers.clone(), patch, origin: new.origin.clone() })
    };
    papers
        .committed()
        .iter()
        .flat_map(|committed| committed.spec.images().zip(spec.images()))
        .filter_map(delta)
        .collect()
}

impl World {
    pub(super) fn service(&mut self, name: &str, behaviour: Behaviour) -> Service {
        let blob = |what: &str| Blob {
            digest: Digest::of(format!("{what} {name} {behaviour:?}").as_bytes()),
            size: Bytes(1000),
        };
        let layer =
            Layer { blob: blob("layer"), compression: Compression::Gzip, diff_id: blob("tar").digest };
        let origin = Origin::Registry { host: "registry".into(), repository: "app".into() };
        let image = Image { name: name.into(), origin, config: blob("config"), layers: vec![layer.clone()] };
        self.images.insert(image.tag(), (behaviour, vec![layer.diff_id]));
        Service {
            images: [(platform(), image)].into(),
            spread: true,
            exposed: [(80, Protocol::Tcp)].into(),
            ..Service::default()
        }
    }

    fn spec(&mut self, blueprint: Blueprint) -> Result<Spec> {
        let Blueprint { version, behaviour, replicas, order, parallelism, db_version } = blueprint;
        let web = Service {
            scale: Scale::Replicas(replicas),
            ports: vec![HostPort {
                address: None,
                port: 80,
                protocol: Protocol::Tcp,
                target: 80,
                host_mode: false,
                http: false,
            }],
            update: Update { order, parallelism, ..Update::default() },
            ..self.service(&format!("web:{version}"), behaviour)
        };
        let db = Service {
            storage: [(Storage::Volume("data".into()), Access::Write)].into(),
            restart: Restart::Always,
            ..self.service(&format!("db:{db_version}"), Behaviour::Works)
        };
        Ok(Spec { services: [("web".parse()?, web), ("db".parse()?, db)].into(), ..Spec::default() })
    }

    pub(super) fn papers_on(&self, node: usize) -> Option<&Papers> {
        Some(&self.nodes[node].stored()?.projects.values().next()?.papers)
    }

    /// Those of any gateway, which may be behind.
    fn some_papers(&mut self) -> Papers {
        let known: Vec<_> = (0..self.nodes.len()).filter(|node| !self.nodes[*node].is_dead).collect();
        let node = known[self.pick(known.len())];
        self.papers_on(node).cloned().unwrap_or_default()
    }

    /// Two calls with no time between them are two operators who deploy at once.
    pub fn deploy(&mut self, blueprint: Blueprint) -> Result<()> {
        let (papers, spec, project) = (self.some_papers(), self.spec(blueprint)?, project()?);
        let records: Vec<_> =
            self.nodes.iter().filter(|node| !node.is_dead).filter_map(|node| node.record.as_ref()).collect();
        let homes = choose_homes(&project, &spec, papers.all_homes(), &records, None)
            .map_err(|problem| anyhow!("{problem:?}"))?;
        let deltas = deltas(&papers, &spec);
        let release = Release {
            site: self.site.id(),
            project: project.clone(),
            generation: papers.target().map_or(1, |latest| latest.generation + 1),
            parent: papers.target().map(Signed::digest),
            spec,
            homes: homes.0,
            directions: papers.directions_generation(),
            vault: Vec::new(),
            deltas,
            is_rollback: false,
        };
        let releases = vec![Signed::new(&release, &self.operator)?.unchecked().clone()];
        self.offer(Dossier { releases, plan: None, ..papers.dossier(&project, &[]) })
    }

    /// Moves `db` to another gateway, if `covey move` would: its home must hold its data and the latest directions.
    pub fn move_data(&mut self) -> Result<()> {
        let papers = self.some_papers();
        let Some((_, release)) = papers.planned() else { return Ok(()) };
        let groups = release.spec.groups();
        let group = groups.first().context("there is no db")?;
        let from = papers.homes(release).home(group, 0).context("db has no home")?;
        let to = self.pick(self.nodes.len());
        let mut directions = papers.directions.as_deref().cloned().unwrap_or(Directions {
            patches: Vec::new(),
            site: self.site.id(),
            project: project()?,
            generation: 0,
            moves: Vec::new(),
            shifts: Vec::new(),
            paused: None,
            urgent: None,
        });
        let ledger = self
            .nodes
            .iter()
            .find(|node| node.id() == from)
            .and_then(|home| home.stored()?.projects.values().next());
        let is_at_home = ledger.is_some_and(|ledger| {
            ledger.papers.directions == papers.directions
                && directions.moves.last().is_none_or(|last| ledger.arrived.contains(&last.number))
        });
        let is_offered = self.queue.values().any(|event| matches!(event, Event::Offer(_)));
        let is_latest = (0..self.nodes.len())
            .filter_map(|node| self.papers_on(node))
            .all(|other| other.directions_generation() <= directions.generation);
        if !is_at_home || !is_latest || is_offered || self.nodes[to].id() == from || self.nodes[to].is_dead {
            return Ok(());
        }
        directions.generation += 1;
        directions.moves.push(Move {
            number: directions.generation,
            anchors: group.anchors(),
            from,
            to: self.nodes[to].id(),
            forced: false,
        });
        let directions = Some(Signed::new(&directions, &self.operator)?.unchecked().clone());
        self.offer(Dossier { project: project()?, releases: Vec::new(), directions, plan: None })
    }

    pub(super) fn offer(&mut self, dossier: Dossier) -> Result<()> {
        let is_news_to = |papers: &Papers| {
            let mut merged = papers.clone();
            merged.merge(&self.site, dossier.clone());
            (merged.target(), &merged.directions) != (papers.target(), &papers.directions)
        };
        let mut alive = (0..self.nodes.len()).filter(|node| !self.nodes[*node].is_dead);
        if alive.all(|node| self.papers_on(node).is_none_or(is_news_to)) {
            self.publish(None, Audience::All, &Message::Project(Box::new(dossier.clone())))?;
            self.within(2000..2001, Event::Offer(Box::new(dossier)));
        }
        Ok(())
    }
}
