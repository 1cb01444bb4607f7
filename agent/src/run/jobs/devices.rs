//! Hears devices, on the gateway's own port and on outside brokers, and answers them the same way.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use covey_shared::jobs::{Address, Input, Parcel, Reply, Via};
use covey_shared::trust::{Broker, GatewayId, Site};
use futures_util::TryStreamExt;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::mqtt::Request;
use crate::mqtt::requests::Exchange;
use crate::run::Drivers;

const UNSENT_REPLIES: usize = 128;
const LISTEN_AGAIN: Duration = Duration::from_secs(5);

pub async fn serve(drivers: Arc<Drivers>, site: Site, me: GatewayId) {
    // A device that sends faster than the core takes it in is held up, and holds up nothing else.
    let (sender, mut arrivals) = mpsc::channel(1);
    for (index, broker) in site.charter.brokers.iter().enumerate() {
        if matches!(broker, Broker::Outside { .. }) {
            let doors = drivers.jobs.doors.subscribe();
            let (outbox, replies) = mpsc::channel(UNSENT_REPLIES);
            drivers.jobs.outboxes.lock().insert(index, outbox);
            tokio::spawn(
                Exchange { site: site.clone(), index, me, requests: sender.clone() }.keep(doors, replies),
            );
        }
    }
    tokio::spawn(keep_door(drivers.clone(), sender));
    while let Some(Request { topic, payload, via }) = arrivals.recv().await {
        drivers.tell_of_job(Input::Request { topic, payload, via }).await;
        tokio::task::yield_now().await;
    }
}

/// The port is open only while a release names a device.
async fn keep_door(drivers: Arc<Drivers>, requests: mpsc::Sender<Request>) {
    let (mut doors, port, mut has_warned) =
        (drivers.jobs.doors.subscribe(), drivers.settings.device_port(), false);
    while doors.wait_for(|doors| !doors.devices.is_empty()).await.is_ok() {
        let everywhere =
            [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()];
        match TcpListener::bind(&everywhere[..]).await {
            Ok(listener) => tokio::select! {
                () = drivers.jobs.door.serve(listener, doors.clone(), requests.clone()) => {}
                _ = doors.wait_for(|doors| doors.devices.is_empty()) => {}
            },
            Err(error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("cannot listen for devices on port {port}: {error}; it is tried again");
                }
                tokio::time::sleep(LISTEN_AGAIN).await;
            }
        }
    }
}

pub(super) async fn answer(
    drivers: &Drivers,
    (address, via): (Address, Via),
    result: Option<Parcel>,
    reply: Reply,
) -> Result<()> {
    let publish = |kind, payload: Vec<u8>| match via {
        Via::Door => drivers.jobs.door.publish(&address.topic(kind), payload.into()),
        Via::Broker(index) => {
            drivers
                .jobs
                .outboxes
                .lock()
                .get(&index)
                .map(|outbox| outbox.try_send((address.topic(kind), payload)));
        }
    };
    if let Some(result) = result {
        publish("result", drivers.unpack(&result).await?.try_collect::<Vec<_>>().await?.concat());
    }
    publish("status", serde_json::to_vec(&reply)?);
    Ok(())
}
