//! Four real cores with no projects, in virtual time, on models of the network, the disk and the upgrade commands.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use covey_shared::digest::Digest;
use covey_shared::gateway::{Action, Gateway, Input, Setup, Stored};
use covey_shared::models::Advisor;
use covey_shared::pods::EngineView;
use covey_shared::spec::Platform;
use covey_shared::trust::{Broker, GatewayId, Identity, Member, Signed, Site, Token};
use covey_shared::units::{Bytes, Time};
use covey_shared::upkeep::{self, Ending, Equipment, Orders, Since, Status, Task, Upgrade};
use covey_shared::wire::{Audience, Message, Profile};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;

use crate::Result;

pub const COUNT: usize = 4;
const STEP: Duration = Duration::from_millis(250);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub struct Node {
    identity: Identity,
    member: Member,
    disk: Stored,
    /// The agent, with its start and the number of brokers that it was told of.
    agent: Option<(Gateway, Duration, u32)>,
    inbox: Vec<(Duration, Input)>,
    /// When it starts again.
    pub back_at: Duration,
    boots: u32,
    /// Each command that was started, with its end and its boot.
    runs: BTreeMap<Digest, (Task, Duration, Ending, u32)>,
    awaited: Option<Digest>,
    /// From the start of its hook until its check or a failure, with those that its orders excused.
    down: Option<BTreeSet<GatewayId>>,
    pub hook_fails: bool,
    pub status: Status,
}

pub struct Model {
    pub rng: ChaCha20Rng,
    pub nodes: Vec<Node>,
    pub now: Duration,
    /// Messages are lost, repeated and late, agents crash and the network splits.
    pub is_stormy: bool,
    /// Records arrive saying that their gateway is not down.
    pub is_sabotaged: bool,
    /// The gateways whose hooks were started, in order.
    pub hooks: Vec<usize>,
    /// Messages other than beats, and writes to disk.
    pub activity: u64,
    pub orders: Option<Signed<Orders>>,
    pub site: Site,
    operator: Identity,
    /// Which side of a partition each is on.
    sides: [bool; COUNT],
}

impl Model {
    /// The first `hosts` gateways run the brokers.
    pub fn new(seed: u64, hosts: usize) -> Result<Self> {
        let mut rng = ChaCha20Rng::seed_from_u64(seed);
        let operator = Identity::generate(&mut rng);
        let brokers = (0..hosts).map(|host| Broker::BuiltIn { host: format!("gw{host}"), port: 7483 });
        let site = Site::found("shop".parse()?, brokers.collect(), &operator, &mut rng)?;
        let token = Token::issue(&site, &operator, 9, &mut rng);
        let mut nodes = Vec::new();
        for number in 0..COUNT {
            let identity = Identity::generate(&mut rng);
            let (enrolment, name) = (token.enrol(&identity), format!("gw{number}").parse()?);
            let member = Member { enrolment, name, platform: Platform("arm64".into()), cloud: false };
            let (disk, agent, inbox, back_at, boots, runs, awaited, down, hook_fails, status) =
                Default::default();
            nodes.push(Node {
                identity,
                member,
                disk,
                agent,
                inbox,
                back_at,
                boots,
                runs,
                awaited,
                down,
                hook_fails,
                status,
            });
        }
        let (now, is_stormy, is_sabotaged, hooks, activity, orders, sides) = Default::default();
        let mut model =
            Self { rng, nodes, now, is_stormy, is_sabotaged, hooks, activity, orders, site, operator, sides };
        model.run(seconds(8))?;
        Ok(model)
    }

    pub fn id(&self, node: usize) -> GatewayId {
        self.nodes[node].identity.public()
    }

    pub fn upgrade(&mut self, route: &[usize]) -> Upgrade {
        Upgrade {
            id: self.rng.random(),
            route: route.iter().map(|node| self.id(*node)).collect(),
            skipped: BTreeSet::new(),
            absent: BTreeSet::new(),
            sole_broker: None,
            grace: seconds(5),
            patience: seconds(40),
            urgent: false,
        }
    }

    /// Signs the next orders, and hands them to one gateway alone.
    pub fn order(&mut self, to: usize, change: impl FnOnce(&mut Orders)) -> Result<Signed<Orders>> {
        let mut orders = Orders::after(self.orders.as_deref(), &self.site);
        change(&mut orders);
        let signed = Signed::new(&orders, &self.operator)?;
        self.orders = Some(signed.clone());
        self.deliver(to, &signed);
        Ok(signed)
    }

    pub fn deliver(&mut self, to: usize, orders: &Signed<Orders>) {
        let message = Message::Upkeep(upkeep::Message::Orders(orders.unchecked().clone()));
        self.tell(to, Input::Message { from: self.operator.public(), message });
    }

    pub fn tell(&mut self, to: usize, input: Input) {
        self.nodes[to].inbox.push((self.now, input));
    }

    /// Ends the agent for a while, and with `reboot` its commands too.
    pub fn stop(&mut self, node: usize, length: Duration, reboot: bool) {
        let node = &mut self.nodes[node];
        (node.agent, node.awaited, node.back_at) = (None, None, self.now + length);
        node.boots += u32::from(reboot);
        for (_, end, ending, _) in node.runs.values_mut().filter(|(_, end, ..)| reboot && *end > self.now) {
            (*end, *ending) = (self.now, Ending::CutShort("was cut short".into()));
        }
    }

    pub fn run(&mut self, length: Duration) -> Result {
        for _ in 0..length.as_millis() / STEP.as_millis() {
            self.now += STEP;
            self.strike();
            (0..COUNT).try_for_each(|node| self.step(node))?;
        }
        Ok(())
    }

    fn strike(&mut self) {
        let (node, length) = (self.rng.random_range(0..COUNT), seconds(self.rng.random_range(1..15)));
        match self.rng.random_range(0..300) {
            _ if !self.is_stormy => self.sides = Default::default(),
            0 => self.stop(node, length, true),
            1 => self.stop(node, length, false),
            2 => self.sides = self.rng.random(),
            3..9 => self.sides = Default::default(),
            _ => {}
        }
    }

    fn brokers(&self, node: usize) -> u32 {
        let hosts = 0..self.site.charter.brokers.len();
        hosts
            .filter(|host| self.nodes[*host].agent.is_some() && self.sides[*host] == self.sides[node])
            .count() as u32
    }

    fn boot(&mut self, at: usize) -> Result {
        let node = &mut self.nodes[at];
        let setup = Setup {
            uplink_rate: None,
            site: self.site.clone(),
            identity: node.identity.clone(),
            member: node.member.clone(),
            profile: Profile::default(),
            heartbeat: seconds(1),
            monthly_budget: None,
            store_limit: Bytes::mib(1),
            speed: None,
            jobs: Vec::new(),
            seed: self.rng.random(),
        };
        let stored = serde_json::from_str(&serde_json::to_string(&node.disk)?)?;
        node.agent = Some((Gateway::new(setup, stored, Advisor::rules_only()), self.now, 0));
        node.inbox.clear();
        let equipment = Equipment { hook: true, reboot: true, settle: seconds(2) };
        self.tell(at, Input::Engine(Some(EngineView::default())));
        self.tell(at, Input::Upkeep(upkeep::Input::Equipped(equipment)));
        if at < self.site.charter.brokers.len() {
            self.tell(at, Input::Upkeep(upkeep::Input::Hosting(at)));
        }
        Ok(())
    }

    fn step(&mut self, at: usize) -> Result {
        if self.nodes[at].agent.is_none() && self.now >= self.nodes[at].back_at {
            self.boot(at)?;
        }
        let (brokers, now, node) = (self.brokers(at), self.now, &mut self.nodes[at]);
        let Some((core, started, told)) = &mut node.agent else { return Ok(()) };
        let mut inputs: Vec<_> =
            node.inbox.extract_if(.., |(due, _)| *due <= now).map(|(_, it)| it).collect();
        inputs.extend((std::mem::replace(told, brokers) != brokers).then_some(Input::Brokers(brokers)));
        if let Some(run) = node.awaited.take_if(|run| node.runs[run].1 <= now) {
            let (task, _, ending, boot) = node.runs[&run].clone();
            let since = if boot == node.boots { Since::Nothing } else { Since::Rebooted };
            if (task, &ending) == (Task::Check, &Ending::Succeeded) {
                node.down = None;
            }
            inputs.push(Input::Upkeep(upkeep::Input::Ended { run, ending, since }));
        }
        for action in core.handle(Time(now - *started), inputs).0 {
            let is_write = matches!(action, Action::Persist(_));
            self.perform(at, action)?;
            if is_write && self.is_stormy && self.rng.random_ratio(1, 30) {
                self.stop(at, seconds(1), false);
            }
            if self.nodes[at].agent.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn perform(&mut self, at: usize, action: Action) -> Result {
        match action {
            Action::Persist(stored) => {
                let has_failed = serde_json::to_value(&stored.upkeep)?["turn"]["stage"] == "Failed";
                self.nodes[at].down.take_if(|_| has_failed);
                (self.nodes[at].disk, self.activity) = (*stored, self.activity + 1);
            }
            Action::Send(audience, message) => self.send(at, audience, message),
            Action::Upkeep(upkeep::Action::Run { run, task }) => {
                self.nodes[at].awaited = Some(run);
                if !self.nodes[at].runs.contains_key(&run) {
                    self.start(at, run, task)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, at: usize, run: Digest, task: Task) -> Result {
        let length = seconds(self.rng.random_range(1..10));
        if task == Task::Hook && self.nodes[at].down.is_none() {
            let upgrade =
                self.nodes[at].disk.upkeep.orders.as_ref().and_then(|orders| orders.upgrade.as_ref());
            let excused = upgrade.map(|upgrade| upgrade.absent.clone()).unwrap_or_default();
            let is_down = |other: &usize| {
                let theirs = self.nodes[*other].down.as_ref();
                theirs.is_some_and(|theirs| {
                    !theirs.contains(&self.id(at)) && !excused.contains(&self.id(*other))
                })
            };
            if let Some(other) = (0..COUNT).find(is_down) {
                return Err(format!("at {:?}, gw{at} goes down while gw{other} is", self.now).into());
            }
            self.nodes[at].down = Some(excused);
            self.hooks.push(at);
        }
        let node = &mut self.nodes[at];
        let fails = task == Task::Hook && node.hook_fails;
        let ending = if fails { Ending::Exited(1, "exited with code 1".into()) } else { Ending::Succeeded };
        let end = self.now + if task == Task::Hook { length } else { STEP };
        node.runs.insert(run, (task, end, ending, node.boots));
        if task == Task::Reboot {
            self.stop(at, length, true);
        }
        Ok(())
    }

    fn send(&mut self, from: usize, audience: Audience, mut message: Message) {
        self.activity += u64::from(!matches!(message, Message::Beat(_)));
        if let Message::Record(record) | Message::Hello { record, .. } = &mut message {
            self.nodes[from].status = record.upkeep.clone();
            record.upkeep.stage.take_if(|_| self.is_sabotaged);
        }
        for to in 0..COUNT {
            let is_addressed = match audience {
                Audience::All => to != from,
                Audience::Watchers => true,
                Audience::One(reader) => reader == self.id(to),
            };
            let copies =
                if self.is_stormy { [0, 1, 1, 1, 1, 1, 1, 1, 1, 2][self.rng.random_range(0..10)] } else { 1 };
            let is_reached = is_addressed && self.brokers(from) > 0 && self.sides[from] == self.sides[to];
            for _ in (0..copies).filter(|_| is_reached) {
                let is_late = self.is_stormy && self.rng.random_ratio(1, 10);
                let due = self.now + seconds(if is_late { self.rng.random_range(1..20) } else { 0 });
                let input = Input::Message { from: self.id(from), message: message.clone() };
                self.nodes[to].inbox.push((due, input));
            }
        }
    }
}
