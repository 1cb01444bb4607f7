//! Runs the proxy on one thread in front of one backend, for measuring it.
//!
//!     forward LISTEN BACKEND [--http]

use std::error::Error;
use std::io;

use covey_proxy::{Io, Neighbours, Proxy};
use covey_shared::routes::{Endpoint, Neighbour, Port, Route, RouteKey, Routes};
use futures_util::future::BoxFuture;

struct Alone;

impl Neighbours for Alone {
    fn dial(&self, _: Neighbour) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
        Box::pin(async { Err(io::ErrorKind::HostUnreachable.into()) })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (listen, backend, http) = match &arguments[..] {
        [listen, backend] => (listen, backend, false),
        [listen, backend, flag] if flag == "--http" => (listen, backend, true),
        _ => return Err("usage: forward LISTEN BACKEND [--http]".into()),
    };
    let listen: std::net::SocketAddr = listen.parse()?;
    let key = RouteKey {
        project: "bench".parse()?,
        to: covey_shared::routes::Destination::Service("web".parse()?),
        port: Port::Published(listen.port()),
    };
    let local = vec![Endpoint { container: "backend".parse()?, address: backend.parse()? }];
    let route = Route { listen: [listen].into(), http, local, ..Route::default() };

    let proxy = Proxy::new(Alone);
    proxy.update(Routes { routes: [(key, route)].into(), ..Routes::default() });
    if let Some(reason) = proxy.unbound().borrow().values().next() {
        return Err(reason.clone().into());
    }
    std::future::pending().await
}
