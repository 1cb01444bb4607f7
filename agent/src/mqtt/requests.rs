//! Devices' requests on an outside broker, and the replies. They have a connection of their own, since a packet
//! that is too large ends it, and that must not cut the gateway off from its site.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use covey_shared::jobs::{Doors, Via};
use covey_shared::trust::{GatewayId, Site};
use rumqttc::{AsyncClient, Event, EventLoop, Packet, QoS, SubscribeFilter, SubscribeReasonCode};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::{Request, connection};

/// A fifth of the keep-alive.
const HEARTBEAT: Duration = Duration::from_secs(12);
/// After its last reply, for a gateway that listens for nothing.
const LINGER: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// AWS IoT takes no more in one packet.
const FILTERS_AT_ONCE: usize = 8;

/// A topic and its payload.
pub type Publication = (String, Vec<u8>);

pub struct Exchange {
    pub site: Site,
    /// The broker's place in the charter.
    pub index: usize,
    pub me: GatewayId,
    pub requests: mpsc::Sender<Request>,
}

impl Exchange {
    /// It is connected only while there is something to subscribe to, or to say.
    pub async fn keep(self, mut doors: watch::Receiver<Doors>, mut replies: mpsc::Receiver<Publication>) {
        let (mut pause, mut said) = (FIRST_PAUSE, String::new());
        loop {
            let first = tokio::select! {
                Ok(_) = doors.wait_for(|doors| !doors.filters.is_empty()) => None,
                Some(reply) = replies.recv() => Some(reply),
                else => return,
            };
            let filters = doors.borrow().filters.clone();
            let ended = tokio::select! {
                ended = self.converse(&filters, (first, &mut replies), &mut pause) => ended,
                _ = doors.wait_for(|doors| doors.filters != filters) => continue,
            };
            let Err(error) = ended.map_err(|error| error.to_string()) else { continue };
            if said != error {
                tracing::warn!("cannot talk to devices on an outside broker: {error}; it is tried again");
                said = error;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn converse(
        &self,
        filters: &BTreeSet<String>,
        (mut next, replies): (Option<Publication>, &mut mpsc::Receiver<Publication>),
        pause: &mut Duration,
    ) -> Result<()> {
        let broker = self.site.charter.brokers.get(self.index).context("there is no such broker")?;
        let options = connection::options(&self.site, broker, &format!("covey{}d", self.me), HEARTBEAT)?;
        let (client, mut events) = AsyncClient::new(options, 1);
        events.network_options.set_tcp_nodelay(true);
        let speak = async {
            for some in Vec::from_iter(filters).chunks(FILTERS_AT_ONCE) {
                let some: Vec<_> =
                    some.iter().map(|it| SubscribeFilter::new(it.to_string(), QoS::AtLeastOnce)).collect();
                client.subscribe_many(some).await?;
            }
            loop {
                if let Some((topic, payload)) = next {
                    client.publish(topic, QoS::AtLeastOnce, false, payload).await?;
                }
                next = timeout(LINGER, replies.recv()).await.ok().flatten();
                if next.is_none() && (filters.is_empty() || replies.is_closed()) {
                    return anyhow::Ok(());
                }
            }
        };
        tokio::select! {
            spoken = speak => spoken,
            Err(error) = self.listen(&mut events, pause) => Err(error),
        }
    }

    async fn listen(&self, events: &mut EventLoop, pause: &mut Duration) -> Result<Infallible> {
        loop {
            match events.poll().await? {
                Event::Incoming(Packet::SubAck(answer)) => {
                    let is_refused = answer.return_codes.contains(&SubscribeReasonCode::Failure);
                    ensure!(!is_refused, "it does not let us subscribe to covey/devices/#");
                    *pause = FIRST_PAUSE;
                }
                // A retained request would run again with each subscription.
                Event::Incoming(Packet::Publish(packet)) if !packet.retain => {
                    let (payload, via) = (Ok(packet.payload.into()), Via::Broker(self.index));
                    self.requests.send(Request { topic: packet.topic, payload, via }).await?;
                }
                _ => {}
            }
        }
    }
}
