//! Devices' requests on an outside broker. They have a connection of their own, since a packet that is too large
//! ends it, and that must not cut the gateway off from its site.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use covey_shared::jobs::{Doors, Via};
use covey_shared::trust::{GatewayId, Site};
use rumqttc::{AsyncClient, Event, Packet, QoS, SubscribeFilter, SubscribeReasonCode};
use tokio::sync::{mpsc, watch};

use super::{Request, connection};

/// A fifth of the keep-alive.
const HEARTBEAT: Duration = Duration::from_secs(12);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// AWS IoT takes no more in one packet.
const FILTERS_AT_ONCE: usize = 8;

/// It is connected only while there is something to subscribe to.
pub async fn listen(
    site: Site,
    (index, me): (usize, GatewayId),
    mut doors: watch::Receiver<Doors>,
    requests: mpsc::Sender<Request>,
) {
    let (mut pause, mut said) = (FIRST_PAUSE, String::new());
    while let Ok(filters) =
        doors.wait_for(|doors| !doors.filters.is_empty()).await.map(|now| now.filters.clone())
    {
        let error = tokio::select! {
            Err(error) = converse(&site, (index, me), &filters, &requests, &mut pause) => error.to_string(),
            _ = doors.wait_for(|doors| doors.filters != filters) => continue,
        };
        if said != error {
            tracing::warn!("cannot hear devices on an outside broker: {error}; it is tried again");
            said = error;
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn converse(
    site: &Site,
    (index, me): (usize, GatewayId),
    filters: &BTreeSet<String>,
    requests: &mpsc::Sender<Request>,
    pause: &mut Duration,
) -> Result<Infallible> {
    let broker = site.charter.brokers.get(index).context("there is no such broker")?;
    let options = connection::options(site, broker, &format!("covey{me}d"), HEARTBEAT)?;
    let (client, mut events) = AsyncClient::new(options, filters.len());
    for some in Vec::from_iter(filters).chunks(FILTERS_AT_ONCE) {
        client.try_subscribe_many(
            some.iter().map(|it| SubscribeFilter::new(it.to_string(), QoS::AtLeastOnce)),
        )?;
    }
    loop {
        match events.poll().await? {
            Event::Incoming(Packet::SubAck(answer)) => {
                let is_refused = answer.return_codes.contains(&SubscribeReasonCode::Failure);
                ensure!(!is_refused, "it does not let us subscribe to covey/devices/#");
                *pause = FIRST_PAUSE;
            }
            // A retained request would run again with each subscription.
            Event::Incoming(Packet::Publish(packet)) if !packet.retain => {
                let payload = Ok(packet.payload.into());
                requests.send(Request { topic: packet.topic, payload, via: Via::Broker(index) }).await?;
            }
            _ => {}
        }
    }
}
