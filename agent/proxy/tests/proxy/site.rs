//! Gateways in one process, linked in memory.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use covey_proxy::{Io, Neighbours, Proxy};
use covey_shared::routes::{Endpoint, Neighbour, Port, Route, RouteKey, Routes};
use covey_shared::trust::PublicKey;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{BufWriter, copy_bidirectional, duplex};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// Longer than anything here takes. It turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.unwrap()
}

pub async fn until(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

/// An address that no other test or process uses.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    let [_, a, b, c] = std::process::id().to_be_bytes();
    ([127, a | 0x80, b, c], NEXT.fetch_add(1, Ordering::Relaxed)).into()
}

pub fn key(service: &str, port: Port) -> RouteKey {
    RouteKey {
        project: "shop".parse().unwrap(),
        to: covey_shared::routes::Destination::Service(service.parse().unwrap()),
        port,
    }
}

pub fn web() -> RouteKey {
    key("web", Port::Published(80))
}

pub fn local(replicas: &[&Endpoint]) -> Route {
    Route { local: replicas.iter().copied().cloned().collect(), ..Route::default() }
}

pub fn remote(gateways: &[&Gateway]) -> Route {
    Route { remote: gateways.iter().map(|gateway| gateway.neighbour).collect(), ..Route::default() }
}

#[derive(Clone, Default)]
pub struct Site {
    gateways: Arc<Mutex<BTreeMap<Neighbour, Gateway>>>,
    http: bool,
}

#[derive(Clone)]
pub struct Gateway {
    pub proxy: Proxy,
    pub address: SocketAddr,
    pub neighbour: Neighbour,
    /// Once cancelled, nothing passes to or from it, and nothing says so.
    pub power: CancellationToken,
    pub distance: Arc<Mutex<Duration>>,
    pub dials: Arc<Mutex<usize>>,
    http: bool,
}

impl Site {
    pub fn http() -> Self {
        Self { http: true, ..Self::default() }
    }

    pub fn gateway(&self, route: Route) -> Gateway {
        let address = free_address();
        let gateway = Gateway {
            proxy: Proxy::new(self.clone()),
            address,
            neighbour: Neighbour { id: PublicKey([0; 32]), address },
            power: CancellationToken::new(),
            distance: Arc::default(),
            dials: Arc::default(),
            http: self.http,
        };
        gateway.route(route);
        self.gateways.lock().insert(gateway.neighbour, gateway.clone());
        gateway
    }
}

impl Gateway {
    /// Makes this the one route in its table.
    pub fn route(&self, route: Route) {
        let route = Route { listen: [self.address].into(), http: self.http, ..route };
        self.proxy.update(Routes { routes: [(web(), route)].into(), ..Routes::default() });
    }
}

impl Neighbours for Site {
    fn dial(&self, neighbour: Neighbour) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
        let Gateway { proxy, power, distance, dials, .. } = self.gateways.lock()[&neighbour].clone();
        *dials.lock() += 1;
        let distance = *distance.lock();
        let ((near, mut left), (mut right, far)) = (duplex(4096), duplex(4096));
        tokio::spawn(async move {
            sleep(distance).await;
            if power.is_cancelled()
                || power.run_until_cancelled(copy_bidirectional(&mut left, &mut right)).await.is_none()
            {
                std::future::pending::<()>().await;
            }
        });
        // Like TLS, these pass nothing on until they are flushed.
        tokio::spawn(async move { proxy.serve_neighbour(Box::new(BufWriter::new(far))).await });
        Box::pin(async { Ok(Box::new(BufWriter::new(near)) as Box<dyn Io>) })
    }
}
