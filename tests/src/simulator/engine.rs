//! A simulated engine, and the applications in its containers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use covey_shared::digest::Digest;
use covey_shared::gateway::Input;
use covey_shared::names::ContainerId;
use covey_shared::pods::{Badge, Container, EngineView, State, Step};
use covey_shared::spec::Restart;

use super::operator::project;
use super::{Behaviour, Event, Sabotage, World};

#[derive(Default)]
pub(super) struct Engine {
    pub containers: BTreeMap<ContainerId, Container>,
    pub tags: BTreeMap<String, Vec<Digest>>,
    /// Those that the engine starts by itself at boot.
    restarts: BTreeSet<ContainerId>,
    /// What the volume holds.
    data: u64,
}

impl Engine {
    pub fn view(&self) -> Input {
        Input::Engine(Some(EngineView {
            containers: self.containers.values().cloned().collect(),
            tags: self.tags.keys().cloned().collect(),
            layers: self.tags.values().cloned().collect(),
        }))
    }

    pub fn running(&self, service: &str) -> impl Iterator<Item = &Container> {
        self.containers
            .values()
            .filter(move |it| it.state == State::Running && it.badge.pod.service.as_str() == service)
    }

    pub fn lose_power(&mut self) {
        self.containers
            .values_mut()
            .filter(|container| container.is_active())
            .for_each(|container| end(container, 255));
    }
}

pub(super) fn created(id: &ContainerId, name: String, badge: Badge) -> Container {
    let (id, address, last_words) = (id.clone(), Some([172, 18, 0, 2].into()), String::new());
    let (state, run, health, listening, unlocked) = (State::Created, 0, None, false, false);
    Container { id, name, badge, state, run, health, address, listening, unlocked, last_words }
}

fn end(container: &mut Container, code: i64) {
    (container.state, container.listening) = (State::Exited(code), false);
}

impl World {
    pub(super) fn start_engine(&mut self, node: usize) -> Result<()> {
        self.nodes[node].engine.restarts.clone().iter().try_for_each(|id| self.start_container(node, id))
    }

    fn start_container(&mut self, node: usize, id: &ContainerId) -> Result<()> {
        let engine = &mut self.nodes[node].engine;
        let Some(container) = engine.containers.get_mut(id).filter(|container| !container.is_active()) else {
            return Ok(());
        };
        (container.state, container.run) = (State::Running, container.run + 1);
        if container.badge.tied {
            ensure!(
                engine.data == self.latest_data,
                "the service with data started on gw{node} without what it last wrote"
            );
            self.latest_data += 1;
            engine.data = self.latest_data;
        }
        let application = Event::Application { node, container: id.clone(), run: container.run };
        self.within(100..3000, application);
        Ok(())
    }

    pub(super) fn in_container(&mut self, node: usize, id: &ContainerId, run: u64) -> Result<()> {
        let engine = &mut self.nodes[node].engine;
        let Some(container) = engine.containers.get_mut(id).filter(|it| it.run == run && it.is_active())
        else {
            return Ok(());
        };
        match self.images.get(&container.badge.image) {
            Some((Behaviour::Crashes, _)) => end(container, 1),
            _ => container.listening = true,
        }
        let view = engine.view();
        self.feed(node, vec![view])
    }

    pub(super) fn take_step(&mut self, node: usize, step: Step) -> Result<Vec<Input>> {
        let (subject, engine) = (step.subject(), &mut self.nodes[node].engine);
        let mut result = Ok(());
        match step {
            Step::Create { name, .. } | Step::Rename { name, .. }
                if engine.containers.values().any(|other| other.name == name) =>
            {
                result = Err(format!("the name {name} is in use"));
            }
            Step::Create { badge, .. } if !engine.tags.contains_key(&badge.image) => {
                result = Err("no such image".into())
            }
            Step::Create { name, badge, .. } => {
                let id: ContainerId = format!("c{}", self.scheduled).parse()?;
                self.scheduled += 1;
                let container = created(&id, name, *badge);
                engine.containers.insert(id, container);
            }
            Step::Start { container, pod } => {
                engine.restarts.extend((pod.service.restart == Restart::Always).then(|| container.clone()));
                self.start_container(node, &container)?;
            }
            Step::Stop(id) => {
                engine.restarts.remove(&id);
                engine.containers.get_mut(&id).into_iter().for_each(|container| end(container, 0));
            }
            Step::Remove(id) if engine.containers.get(&id).is_some_and(Container::is_active) => {
                result = Err("it is running".into())
            }
            Step::Remove(id) => drop(engine.containers.remove(&id)),
            Step::Rename { container, name } => {
                engine.containers.get_mut(&container).into_iter().for_each(|it| it.name = name.clone())
            }
            Step::Copy { from, number, .. } => {
                let (me, project) = (self.nodes[node].id(), project()?);
                let is_careless = self.sabotage == Some(Sabotage::Handover);
                let source = self
                    .neighbour(node, from.id)
                    .filter(|(_, agent)| is_careless || agent.core.cargo(&project, number, me).is_some());
                match source.map(|(source, _)| source.engine.data) {
                    Some(data) => self.nodes[node].engine.data = data,
                    None => result = Err("the old home does not answer".into()),
                }
            }
            Step::Tidy(_) | Step::Limit(..) | Step::Swap(_) | Step::Signal { .. } => {}
        }
        Ok(vec![self.nodes[node].engine.view(), Input::Done { project: project()?, subject, result }])
    }
}
