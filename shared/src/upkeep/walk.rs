//! One gateway's way through an upgrade: wait for its turn, drain, run its commands, prove healthy, come back.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Action, Ending, Equipment, Fault, Halt, Hold, Input, Orders, Passed, RETURN_PATIENCE, Scene, Services,
    Since, Stage, Status, Task, Upgrade, halt_among,
};
use crate::clock::Clock;
use crate::digest::Digest;
use crate::names::{ProjectName, ServiceName};
use crate::trust::{GatewayId, Signed};
use crate::units::Time;

/// How often commands may be cut short in one turn. It ends a loop of reboots.
const MOST_CUT_SHORT: u8 = 3;

/// On disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    pub orders: Option<Signed<Orders>>,
    passed: Option<Passed>,
    turn: Option<Turn>,
    halt: Option<Halt>,
}

/// It holds all that it needs, since a hook that has begun is seen through whatever becomes of the orders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Turn {
    /// How far the upgrade is once the turn has ended.
    end: Passed,
    round: u64,
    patience: Duration,
    stage: Stage,
    cut_short: u8,
    expected: Services,
}

#[derive(Default)]
pub struct Walk {
    pub stored: Stored,
    pub actions: Vec<Action>,
    /// The agent should hold the locks of the applications that stay here.
    pub wants_locks: bool,
    equipment: Option<Equipment>,
    hosted: BTreeSet<usize>,
    hold: Option<Hold>,
    timers: Timers,
    /// The gateway whose turn it is, while it is away.
    missing: Option<(GatewayId, Time)>,
}

/// Of the present stage. They start again with the agent.
#[derive(Default)]
struct Timers {
    since: Option<Time>,
    healthy_since: Option<Time>,
    stuck_since: Option<Time>,
    /// The command that the driver was asked for, and how it ended.
    run: Option<(Digest, Option<(Ending, Since)>)>,
}

enum Next {
    Wait(Option<Hold>),
    Enter(Stage),
    /// The same stage or an earlier one, after a command was cut short.
    Again(Stage),
    Fail(Fault),
    /// Back to work, with the turn still to come or taken away.
    Withdraw,
    Done,
}

impl Walk {
    pub fn learn(&mut self, input: Input) {
        match input {
            Input::Equipped(equipment) => self.equipment = Some(equipment),
            Input::Hosting(broker) => drop(self.hosted.insert(broker)),
            Input::Ended { run, ending, since } => {
                if let Some((_, ended)) = self.timers.run.as_mut().filter(|(asked, _)| *asked == run) {
                    *ended = Some((ending, since));
                }
            }
        }
    }

    /// The gateways that are still to be upgraded.
    fn ahead(&self) -> impl Iterator<Item = (usize, GatewayId)> {
        let upgrade = self.stored.orders.as_ref().and_then(|orders| orders.upgrade.as_ref());
        upgrade.into_iter().flat_map(|upgrade| upgrade.ahead(upgrade.passed([self.stored.passed])))
    }

    /// It needs no scene then.
    pub fn is_idle(&self) -> bool {
        self.stored.turn.is_none() && self.ahead().next().is_none()
    }

    /// Whether the service was ready here when the turn began.
    pub fn expects(&self, project: &ProjectName, service: &ServiceName) -> bool {
        let mut expected = self.stored.turn.iter().flat_map(|turn| &turn.expected);
        expected.any(|(of, name)| (of, name) == (project, service))
    }

    pub fn status(&self, me: GatewayId, connected_brokers: u32) -> Status {
        let (orders, stage) = (self.stored.orders.as_ref(), self.stored.turn.as_ref().map(|turn| turn.stage));
        let drain = orders.and_then(|orders| orders.drained.get(&me));
        let upgrade = orders.and_then(|orders| orders.upgrade.as_ref());
        Status {
            orders: orders.map(Signed::<Orders>::id),
            drained: drain.is_some(),
            urgent: drain.is_some_and(|drain| drain.urgent)
                || (stage == Some(Stage::Draining) && upgrade.is_some_and(|upgrade| upgrade.urgent)),
            due: stage.is_none() && self.ahead().take(2).any(|(_, gateway)| gateway == me),
            has_hook: self.equipment.is_some_and(|equipment| equipment.hook),
            hosted: self.hosted.len() as u32,
            brokers: if self.is_idle() { 0 } else { connected_brokers },
            passed: self.stored.passed,
            stage,
            hold: self.hold.clone().filter(|_| !self.is_idle()),
            halt: self.halt().filter(|_| !self.is_idle()).cloned(),
        }
    }

    fn halt(&self) -> Option<&Halt> {
        let round = self.stored.orders.as_ref()?.round;
        self.stored.halt.as_ref().filter(|halt| halt.round >= round)
    }

    /// Takes at most one step, since the scene may look different after it.
    pub fn step(&mut self, scene: &Scene, clock: &Clock) {
        let (Some(orders), Some(equipment)) = (self.stored.orders.clone(), self.equipment) else { return };
        if let Some(upgrade) = &orders.upgrade {
            let theirs = scene.others.iter().map(|record| record.upkeep.passed);
            self.stored.passed = Some(upgrade.passed(theirs.chain([self.stored.passed])));
            self.look_out(&orders, upgrade, scene, clock);
        }
        (self.hold, self.wants_locks) = (None, false);
        let Some(mut turn) = self.stored.turn.take() else { return self.begin(&orders, scene) };
        let since = *self.timers.since.get_or_insert(clock.now);
        let next = match turn.stage {
            Stage::Draining => self.drain(&turn, &orders, scene, since, clock),
            Stage::Running(task) => self.run(&turn, task, equipment, since, clock),
            Stage::Settling => self.settle(&turn, equipment, scene, since, clock),
            Stage::Returning => take_back(&turn, scene, since, clock),
            Stage::Failed if self.halt().is_some() => Next::Wait(None),
            // Its replicas stay away between two tries.
            Stage::Failed if self.is_my_turn(&turn, scene.me) => {
                (turn.round, turn.cut_short) = (orders.round, 0);
                turn.patience = orders.upgrade.as_ref().map_or(turn.patience, |upgrade| upgrade.patience);
                Next::Enter(Stage::Draining)
            }
            Stage::Failed => Next::Withdraw,
        };
        self.go(turn, next, &orders, scene.me);
    }

    fn go(&mut self, mut turn: Turn, next: Next, orders: &Orders, me: GatewayId) {
        let stage = match next {
            Next::Wait(hold) => {
                (self.hold, self.stored.turn) = (hold, Some(turn));
                return;
            }
            Next::Enter(stage) => Some(stage),
            Next::Again(stage) => {
                turn.cut_short += 1;
                Some(stage)
            }
            Next::Fail(fault) => {
                self.stored.halt = Some(Halt { round: orders.round, gateway: me, fault });
                Some(Stage::Failed)
            }
            Next::Withdraw => None,
            Next::Done => {
                let passed = [self.stored.passed, Some(turn.end)];
                self.stored.passed = orders.upgrade.as_ref().map(|upgrade| upgrade.passed(passed));
                None
            }
        };
        self.timers = Timers::default();
        self.stored.turn = stage.map(|stage| Turn { stage, ..turn });
    }

    /// Halts the upgrade if the gateway whose turn it is stays away. It then takes the operator to go on, even if that
    /// gateway comes back: whatever kept it may befall the next.
    fn look_out(&mut self, orders: &Orders, upgrade: &Upgrade, scene: &Scene, clock: &Clock) {
        let holder = self.ahead().next().map(|(_, gateway)| gateway);
        let gone = holder.filter(|id| *id != scene.me && scene.informed && scene.record(*id).is_none());
        let before = self.missing.take();
        let Some(gateway) = gone.filter(|_| self.halt().is_none()) else { return };
        let since = before.filter(|(id, _)| *id == gateway).map_or(clock.now, |(_, since)| since);
        match clock.reached(since + upgrade.patience) {
            true => self.stored.halt = Some(Halt { round: orders.round, gateway, fault: Fault::Gone }),
            false => self.missing = Some((gateway, since)),
        }
    }

    fn is_my_turn(&self, turn: &Turn, me: GatewayId) -> bool {
        self.stored.passed.is_some_and(|passed| passed.upgrade == turn.end.upgrade)
            && self.ahead().next().is_some_and(|(_, gateway)| gateway == me)
    }

    fn is_halted(&self, orders: &Orders, scene: &Scene) -> bool {
        self.halt().is_some() || halt_among(scene.others.iter().copied(), orders.round).is_some()
    }

    fn obstacle(&self, orders: &Signed<Orders>, upgrade: &Upgrade, scene: &Scene) -> Option<Hold> {
        (!scene.informed)
            .then_some(Hold::Contact)
            .or_else(|| scene.objection(orders.id(), upgrade, self.hosted.len() as u32))
            .or_else(|| (!scene.engine_is_up).then_some(Hold::Engine))
    }

    fn begin(&mut self, orders: &Signed<Orders>, scene: &Scene) {
        let mine = self.ahead().next().filter(|(_, id)| *id == scene.me && !self.is_halted(orders, scene));
        let Some(((position, _), upgrade)) = mine.zip(orders.upgrade.as_ref()) else { return };
        self.hold = self.obstacle(orders, upgrade, scene).or_else(|| scene.unrest.clone());
        self.stored.turn = self.hold.is_none().then(|| Turn {
            end: Passed { upgrade: upgrade.id, count: position + 1 },
            round: orders.round,
            patience: upgrade.patience,
            stage: Stage::Draining,
            cut_short: 0,
            expected: scene.ready.clone(),
        });
    }

    fn drain(
        &mut self,
        turn: &Turn,
        orders: &Signed<Orders>,
        scene: &Scene,
        since: Time,
        clock: &Clock,
    ) -> Next {
        let goes_on = self.is_my_turn(turn, scene.me) && !self.is_halted(orders, scene);
        let Some(upgrade) = orders.upgrade.as_ref().filter(|_| goes_on) else { return Next::Withdraw };
        if !self.equipment.is_some_and(|equipment| equipment.hook) {
            return Next::Fail(Fault::NoHook);
        }
        // Locks and rollouts take as long as their owners like. These are failures if they last.
        let stuck = scene
            .leaving
            .clone()
            .filter(|hold| matches!(hold, Hold::Fetch(..) | Hold::Replacement(..) | Hold::Stop(..)));
        self.timers.stuck_since = stuck.as_ref().map(|_| self.timers.stuck_since.unwrap_or(clock.now));
        if let Some((hold, since)) = stuck.zip(self.timers.stuck_since)
            && clock.reached(since + turn.patience)
        {
            return Next::Fail(Fault::Undrained(hold));
        }
        let jobs = || scene.jobs.clone().filter(|_| !clock.reached(since + upgrade.grace));
        match self.obstacle(orders, upgrade, scene) {
            // These can last, and the site may need the room meanwhile.
            Some(Hold::Away(_) | Hold::Window) => return Next::Withdraw,
            hold => match hold.or(scene.leaving.clone()).or(scene.unrest.clone()).or_else(jobs) {
                None => self.wants_locks = !upgrade.urgent,
                hold => return Next::Wait(hold),
            },
        }
        match scene.locked.clone().filter(|_| self.wants_locks) {
            None => Next::Enter(Stage::Running(Task::Hook)),
            hold => Next::Wait(hold),
        }
    }

    fn run(&mut self, turn: &Turn, task: Task, equipment: Equipment, since: Time, clock: &Clock) -> Next {
        self.wants_locks = task != Task::Check;
        let (_, ended) = self.timers.run.get_or_insert_with(|| {
            let run = Digest::of_json(&(turn.end, turn.round, task, turn.cut_short));
            self.actions.push(Action::Run { run, task });
            (run, None)
        });
        let Some((ending, meanwhile)) = ended.clone() else { return Next::Wait(None) };
        let rebooted = meanwhile == Since::Rebooted;
        let running = |task| Next::Enter(Stage::Running(task));
        match (task, ending) {
            (Task::Reboot, _) if rebooted => Next::Enter(Stage::Settling),
            // A soft reboot, or a restart of covey alone, leaves no other trace.
            (Task::Reboot, Ending::Succeeded | Ending::CutShort(_)) if meanwhile == Since::AgentRestarted => {
                Next::Enter(Stage::Settling)
            }
            (Task::Reboot, Ending::Succeeded | Ending::CutShort(_)) => {
                match clock.reached(since + turn.patience) {
                    true => Next::Fail(Fault::NoReboot),
                    false => Next::Wait(None),
                }
            }
            (Task::Hook, Ending::Succeeded) if equipment.reboot => running(Task::RebootIf),
            (Task::RebootIf, Ending::Succeeded) => running(Task::Reboot),
            (Task::Hook, Ending::Succeeded) | (Task::RebootIf, Ending::Exited(1, _)) => {
                Next::Enter(Stage::Settling)
            }
            // With no command for that, rebooting is the hook's own business.
            (Task::Hook, Ending::CutShort(_)) if rebooted && !equipment.reboot => {
                Next::Enter(Stage::Settling)
            }
            (Task::Check, Ending::Succeeded) => Next::Enter(Stage::Returning),
            (_, Ending::CutShort(_)) if turn.cut_short + 1 < MOST_CUT_SHORT => {
                Next::Again(if task == Task::Check { Stage::Settling } else { turn.stage })
            }
            (_, Ending::Exited(_, how) | Ending::Failed(how) | Ending::CutShort(how)) => {
                Next::Fail(Fault::Command(task, how))
            }
        }
    }

    /// The wait also covers a hook that has asked for a reboot and returned.
    fn settle(
        &mut self,
        turn: &Turn,
        equipment: Equipment,
        scene: &Scene,
        since: Time,
        clock: &Clock,
    ) -> Next {
        if let Some(ailment) = scene.ailment(&turn.expected) {
            self.timers.healthy_since = None;
            return bear(ailment, since + turn.patience, clock);
        }
        match clock.reached(*self.timers.healthy_since.get_or_insert(clock.now) + equipment.settle) {
            true => Next::Enter(Stage::Running(Task::Check)),
            false => Next::Wait(None),
        }
    }
}

/// A drained gateway may have had nothing to run, so only this shows that its engine can start containers.
fn take_back(turn: &Turn, scene: &Scene, since: Time, clock: &Clock) -> Next {
    match (scene.ailment(&turn.expected), scene.awaited.clone()) {
        (Some(ailment), _) => bear(ailment, since + turn.patience, clock),
        (None, Some(project)) if !clock.reached(since + RETURN_PATIENCE) => {
            Next::Wait(Some(Hold::Moves(project)))
        }
        (None, _) => Next::Done,
    }
}

fn bear(ailment: Hold, until: Time, clock: &Clock) -> Next {
    if clock.reached(until) { Next::Fail(Fault::Unhealthy(ailment)) } else { Next::Wait(Some(ailment)) }
}
