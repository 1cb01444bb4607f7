//! Where and when published ports listen.

use std::fs::File;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use covey_proxy::Proxy;
use covey_shared::routes::{Port, Route, Routes};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::isolation::{isolated, shell};
use crate::replicas::{Replica, assert_echoes, call, name_at};
use crate::site::{Site, free_address, key, local, soon};

fn table(routes: &[(&str, SocketAddr, &Replica)]) -> Routes {
    let route = |&(name, address, replica): &(&str, SocketAddr, &Replica)| {
        (key(name, Port::Published(address.port())), Route { listen: [address].into(), ..local(&[replica]) })
    };
    Routes { routes: routes.iter().map(route).collect(), ..Routes::default() }
}

#[tokio::test]
async fn a_dropped_port_is_free_when_update_returns_and_other_routes_are_undisturbed() {
    let (proxy, replica) = (Proxy::new(Site::default()), Replica::echo("a").await);
    let (kept, dropped) = (free_address(), free_address());
    proxy.update(table(&[("kept", kept, &replica), ("dropped", dropped, &replica)]));
    let (_, mut stream) = call(kept).await;
    assert_eq!(name_at(dropped).await, "a");

    proxy.update(table(&[("kept", kept, &replica)]));
    TcpListener::bind(dropped).unwrap();
    assert_echoes(&mut stream).await;
}

#[tokio::test]
async fn a_port_passes_from_one_service_to_another_in_one_update() {
    let (proxy, address) = (Proxy::new(Site::default()), free_address());
    let (a, b) = (Replica::echo("a").await, Replica::echo("b").await);
    proxy.update(table(&[("z", address, &a)]));
    proxy.update(table(&[("b", address, &b)]));
    assert!(proxy.unbound().borrow().is_empty());
    assert_eq!(name_at(address).await, "b");
}

#[tokio::test]
async fn a_taken_port_is_reported_and_bound_once_it_is_free() {
    let (proxy, replica, address) = (Proxy::new(Site::default()), Replica::echo("a").await, free_address());
    let holder = TcpListener::bind(address).unwrap();
    proxy.update(table(&[("web", address, &replica)]));
    let mut unbound = proxy.unbound();
    let reason = unbound.borrow()[&key("web", Port::Published(address.port()))].clone();
    assert!(reason.contains(&address.to_string()) && reason.contains("in use"), "{reason}");

    drop(holder);
    soon(unbound.wait_for(|unbound| unbound.is_empty())).await.unwrap();
    assert_eq!(name_at(address).await, "a");
}

#[test]
fn a_loopback_port_stays_on_loopback_and_an_unspecified_one_is_everywhere() {
    isolated(async {
        shell("ip address add 10.9.0.1/32 dev lo");
        let at = |address: &str| address.parse::<SocketAddr>().unwrap();
        let (proxy, replica) = (Proxy::new(Site::default()), Replica::echo("a").await);
        proxy.update(table(&[
            ("private", at("127.0.0.1:81"), &replica),
            ("public", at("0.0.0.0:80"), &replica),
        ]));
        for address in ["127.0.0.1:81", "127.0.0.1:80", "10.9.0.1:80", "[::1]:80"] {
            assert_eq!(name_at(at(address)).await, "a");
        }
        assert_eq!(TcpStream::connect("10.9.0.1:81").await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn a_listener_outlives_running_out_of_descriptors() {
    isolated(async {
        let replica = Replica::echo("a").await;
        let gateway = Site::default().gateway(local(&[&replica]));
        let mut client = TcpStream::from_std({
            let client = std::net::TcpStream::connect(gateway.address).unwrap();
            client.set_nonblocking(true).map(|()| client).unwrap()
        })
        .unwrap();
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
        let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(replica.connections(), 0);
        drop(hoard);
        assert_eq!(soon(client.read_u8()).await.unwrap(), b'a');
    });
}
