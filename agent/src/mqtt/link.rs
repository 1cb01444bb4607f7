//! Sealed messages to and from the site, over all of its brokers at once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use covey_shared::digest::Digest;
use covey_shared::trust::{GatewayId, Identity, PublicKey, Site};
use covey_shared::wire::{Audience, BadPacket, Envelope, Message};
use parking_lot::Mutex;
use rand::Rng;
use rand_chacha::ChaCha20Rng;
use rumqttc::{AsyncClient, QoS};
use tokio::sync::mpsc;

use super::connection;
use crate::random;

/// Enough to recognise the copy that comes through a slower broker.
const REMEMBERED: usize = 512;

#[derive(Debug)]
pub enum Arrival {
    /// A broker has come or gone.
    Broker {
        index: usize,
        trouble: Option<String>,
        connected: u32,
    },
    Message {
        from: PublicKey,
        message: Message,
    },
    /// Somebody asks for a piece of a blob, through this broker.
    WantPiece {
        from: PublicKey,
        blob: Digest,
        offset: u64,
        broker: usize,
    },
    /// A covey with another wire version is on the site.
    Unreadable(BadPacket),
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    envelope: Envelope,
    state: Mutex<State>,
}

pub(super) type Piece = (u64, Vec<u8>);

struct State {
    rng: ChaCha20Rng,
    clients: BTreeMap<usize, AsyncClient>,
    filters: BTreeSet<String>,
    unconnected: Option<(String, mpsc::Sender<Arrival>)>,
    seen: VecDeque<Digest>,
    pulls: BTreeMap<(PublicKey, Digest), mpsc::Sender<Piece>>,
}

impl Link {
    /// `instance` tells apart the commands that use one key at once; the default is random.
    pub fn open(
        site: &Site,
        identity: &Identity,
        instance: Option<u32>,
    ) -> Result<(Self, mpsc::Receiver<Arrival>)> {
        let mut rng = random::rng()?;
        // MQTT promises only 23 characters.
        let client_id = format!(
            "covey{:.8}{:08x}",
            identity.public().to_string(),
            instance.unwrap_or_else(|| rng.next_u32())
        );
        let envelope = Envelope::new(site, identity.clone());
        let filters = envelope.filters(std::iter::empty()).into_iter().collect();
        let ((arrivals, receiver), (clients, seen, pulls)) = (mpsc::channel(256), Default::default());
        let state = State { rng, clients, filters, seen, pulls, unconnected: Some((client_id, arrivals)) };
        Ok((Self(Arc::new(Shared { envelope, state: Mutex::new(state) })), receiver))
    }

    /// Keeps connecting for as long as the receiver lives. A second call does nothing.
    pub fn connect(&self, site: &Site, heartbeat: Duration) -> Result<()> {
        let Some((client_id, arrivals)) = self.0.state.lock().unconnected.take() else { return Ok(()) };
        for (index, broker) in site.charter.brokers.iter().enumerate() {
            let options = connection::options(site, broker, &client_id, heartbeat)?;
            tokio::spawn(connection::keep(self.clone(), index, options, arrivals.clone()));
        }
        Ok(())
    }

    /// A message that cannot leave now is dropped. Every message is repeated or repaired.
    pub fn send(&self, audience: Audience, message: &Message) {
        self.send_through(|_, _| true, audience, message);
    }

    /// `chosen` gets each connected broker's index and its rank among them.
    pub(super) fn send_through(
        &self,
        chosen: impl Fn(usize, usize) -> bool,
        audience: Audience,
        message: &Message,
    ) {
        let state = &mut *self.0.state.lock();
        let (topic, payload) = self.0.envelope.seal(audience, message, &mut state.rng);
        // Our own broadcasts come back, and only a beat's echo tells us anything.
        if audience == Audience::All {
            state.remember(&payload);
        }
        for (_, (_, client)) in
            state.clients.iter().enumerate().filter(|(rank, (index, _))| chosen(**index, *rank))
        {
            let _ = client.try_publish(&topic, QoS::AtMostOnce, false, payload.clone());
        }
    }

    pub fn watch(&self, gateways: BTreeSet<GatewayId>) {
        let wanted: BTreeSet<_> = self.0.envelope.filters(gateways.into_iter()).into_iter().collect();
        let mut state = self.0.state.lock();
        for client in state.clients.values() {
            let added = wanted
                .difference(&state.filters)
                .all(|filter| client.try_subscribe(filter, QoS::AtMostOnce).is_ok());
            state.filters.difference(&wanted).for_each(|filter| drop(client.try_unsubscribe(filter)));
            if !added {
                tracing::debug!("a broker is too far behind to take a subscription");
            }
        }
        state.filters = wanted;
    }

    pub(super) fn connected(&self) -> usize {
        self.0.state.lock().clients.len()
    }

    /// Subscribes before anything can be published, so that no answer is missed.
    pub(super) fn attach(&self, index: usize, client: AsyncClient) {
        let mut state = self.0.state.lock();
        let filters =
            state.filters.iter().map(|filter| rumqttc::SubscribeFilter::new(filter.clone(), QoS::AtMostOnce));
        let _ = client.try_subscribe_many(filters);
        state.clients.insert(index, client);
    }

    pub(super) fn detach(&self, index: usize) {
        self.0.state.lock().clients.remove(&index);
    }

    pub(super) fn expect_pieces(
        &self,
        holder: PublicKey,
        blob: Digest,
        room: usize,
    ) -> mpsc::Receiver<Piece> {
        let (sender, receiver) = mpsc::channel(room);
        let pulls = &mut self.0.state.lock().pulls;
        pulls.retain(|_, pull| !pull.is_closed());
        pulls.insert((holder, blob), sender);
        receiver
    }

    pub(super) fn receive(&self, broker: usize, topic: &str, payload: &[u8]) -> Option<Arrival> {
        let mut state = self.0.state.lock();
        if state.seen.contains(&fingerprint(payload)) {
            return None;
        }
        let (from, message) = match self.0.envelope.open(topic, payload) {
            Ok(opened) => opened,
            Err(why) => return matches!(why, BadPacket::Version(_)).then_some(Arrival::Unreadable(why)),
        };
        state.remember(payload);
        match message {
            Message::Piece { blob, offset, bytes } => {
                let _ = state.pulls.get(&(from, blob))?.try_send((offset, bytes));
                None
            }
            Message::WantPiece { blob, offset } => Some(Arrival::WantPiece { from, blob, offset, broker }),
            message => Some(Arrival::Message { from, message }),
        }
    }
}

impl State {
    fn remember(&mut self, payload: &[u8]) {
        if self.seen.len() == REMEMBERED {
            self.seen.pop_front();
        }
        self.seen.push_back(fingerprint(payload));
    }
}

/// A payload starts with a random nonce.
fn fingerprint(payload: &[u8]) -> Digest {
    Digest(payload.first_chunk().copied().unwrap_or_default())
}
