//! The gateway's place on the network: its address, its port for neighbours, and the broker if it is a host.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use covey_shared::gateway::Input;
use covey_shared::names::GatewayName;
use covey_shared::trust::{Broker, Site};
use covey_shared::upkeep;
use tokio::net::{TcpListener, lookup_host};
use tokio::time::sleep;

use super::{Drivers, neighbours};
use crate::mqtt::built_in;
use crate::peers::listen_address;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub fn start(drivers: &Arc<Drivers>, site: &Site, name: GatewayName) {
    let brokers = site.charter.brokers.iter().cloned().enumerate();
    for broker in brokers.filter(|(_, broker)| matches!(broker, Broker::BuiltIn { .. })) {
        tokio::spawn(host_if_ours(drivers.clone(), broker, site.broker_login(), name.clone()));
    }
    tokio::spawn(keep_address(drivers.clone(), site.charter.brokers.clone()));
}

/// Such a site is one machine.
fn is_loopback(broker: &Broker) -> bool {
    let (host, _) = broker.address();
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

async fn resolve(broker: &Broker) -> Vec<SocketAddr> {
    lookup_host(broker.address()).await.map(Iterator::collect).unwrap_or_default()
}

/// The address may come late, from DHCP, so this never gives up.
async fn host_if_ours(
    drivers: Arc<Drivers>,
    (index, broker): (usize, Broker),
    login: (String, String),
    name: GatewayName,
) {
    let (host, port) = broker.address();
    let (mut pause, mut has_warned) = (FIRST_PAUSE, false);
    loop {
        let own =
            resolve(&broker).await.into_iter().filter(|address| UdpSocket::bind((address.ip(), 0)).is_ok());
        let everywhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, port));
        let listen = match own.min_by_key(SocketAddr::is_ipv6) {
            // Debian gives its own hostname a loopback address.
            Some(own) if own.ip().is_loopback() && !is_loopback(&broker) => Some(everywhere),
            Some(own) => Some(listen_address(own)),
            None => host.trim_end_matches(".local").eq_ignore_ascii_case(name.as_str()).then_some(everywhere),
        };
        if let Some(listen) = listen {
            drivers.tell(Input::Upkeep(upkeep::Input::Hosting(index))).await;
            let login = login.clone();
            let ended = tokio::task::spawn_blocking(move || built_in::serve(listen, login)).await;
            if let (Ok(Err(error)), false) = (ended, std::mem::replace(&mut has_warned, true)) {
                tracing::warn!("the built-in broker is not running: {error:#}; it is tried again");
            }
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn keep_address(drivers: Arc<Drivers>, brokers: Vec<Broker>) {
    let (port, mut is_listening, mut has_warned) = (drivers.settings.peer_port(), false, false);
    loop {
        let address = match drivers.settings.address {
            Some(address) => Some(address),
            None => find_address(&brokers).await,
        };
        let address = address.map(|address| SocketAddr::new(address, port));
        if let Some(address) = address.filter(|_| !is_listening) {
            match TcpListener::bind(listen_address(address)).await {
                Ok(listener) => {
                    tokio::spawn(neighbours::serve(drivers.clone(), listener));
                    is_listening = true;
                }
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!("cannot listen for neighbours on port {port}: {error}; it is tried again");
                }
                Err(_) => {}
            }
        }
        if let Some(address) = address.filter(|_| is_listening) {
            drivers.tell(Input::Address(address)).await;
        }
        tokio::select! {
            () = drivers.reconnected.notified() => {}
            () = sleep(FIRST_PAUSE * 5), if !is_listening => {}
        }
    }
}

/// The address from which the gateway reaches a broker. Connecting a UDP socket sends nothing.
async fn find_address(brokers: &[Broker]) -> Option<IpAddr> {
    if brokers.iter().all(is_loopback) {
        return Some(Ipv4Addr::LOCALHOST.into());
    }
    let mut targets = Vec::new();
    // A built-in broker is on the site's own network, where an outside one may be behind a modem.
    for built_in in [true, false] {
        for broker in brokers.iter().filter(|broker| matches!(broker, Broker::BuiltIn { .. }) == built_in) {
            let mut addresses = resolve(broker).await;
            addresses.sort_by_key(SocketAddr::is_ipv6);
            targets.extend(addresses);
        }
    }
    // An address for documentation stands for the default route.
    targets.push((Ipv4Addr::new(192, 0, 2, 1), 9).into());
    targets.into_iter().filter(|target| !target.ip().is_loopback()).find_map(|target| {
        let socket = UdpSocket::bind(SocketAddr::new(listen_address(target).ip(), 0)).ok()?;
        socket.connect(target).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
    })
}
