//! Routes that balance whole connections.

use std::pin::pin;
use std::time::Duration;

use covey_shared::routes::{Route, Routes};
use futures_util::poll;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::net::TcpStream;

use crate::replicas::{Replica, assert_echoes, call, dead, echo, name_at};
use crate::site::{PATIENCE, Site, local, remote, soon, until};

#[tokio::test]
async fn a_refused_connect_tries_local_then_standby_then_a_neighbour() {
    let site = Site::default();
    let (new, old, far) =
        (Replica::echo("new").await, Replica::echo("old").await, Replica::echo("far").await);
    let neighbour = site.gateway(local(&[&far]));
    let route = |local, standby| Route { local, standby, ..remote(&[&neighbour]) };

    let gateway = site.gateway(route(vec![dead(), new.clone()], vec![old.clone()]));
    assert_eq!(name_at(gateway.address).await, "new");
    gateway.route(route(vec![dead()], vec![old.clone()]));
    assert_eq!(name_at(gateway.address).await, "old");
    gateway.route(route(vec![dead()], vec![dead()]));
    assert_eq!(name_at(gateway.address).await, "far");
}

#[tokio::test]
async fn a_client_goes_to_the_replica_with_least_in_flight() {
    let (a, b) = (Replica::echo("a").await, Replica::echo("b").await);
    let gateway = Site::default().gateway(local(&[&a]));
    let mut open = vec![call(gateway.address).await, call(gateway.address).await];
    gateway.route(local(&[&a, &b]));
    for _ in 0..2 {
        open.push(call(gateway.address).await);
    }
    assert_eq!(open.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["a", "a", "b", "b"]);
}

#[tokio::test]
async fn megabytes_and_a_half_close_pass_both_directly_and_through_a_neighbour() {
    let site = Site::default();
    let replica = Replica::echo("a").await;
    let near = site.gateway(local(&[&replica]));
    let far = site.gateway(remote(&[&near]));
    let sent: Vec<_> = (0..8_000_000_u32).map(|index| (index % 251) as u8).collect();
    for address in [near.address, far.address] {
        let (mut from, mut to) = call(address).await.1.into_split();
        let mut received = Vec::new();
        let send = async { to.write_all(&sent).await.and(to.shutdown().await) };
        soon(async { tokio::try_join!(send, from.read_to_end(&mut received)) }).await.unwrap();
        assert!(received == sent);
    }
}

#[tokio::test]
async fn last_words_and_the_close_behind_them_both_arrive() {
    let farewell = |mut stream: TcpStream| async move {
        let mut said = Vec::new();
        stream.read_to_end(&mut said).await.unwrap();
        stream.write_all(&said).await.unwrap();
    };
    let (site, replica) = (Site::default(), Replica::at(dead(), farewell).await);
    let near = site.gateway(local(&[&replica]));
    for address in [near.address, site.gateway(remote(&[&near])).address] {
        let (mut client, mut heard) = (TcpStream::connect(address).await.unwrap(), String::new());
        client.write_all(b"bye").await.unwrap();
        client.shutdown().await.unwrap();
        soon(client.read_to_string(&mut heard)).await.unwrap();
        assert_eq!(heard, "bye");
    }
}

#[tokio::test]
async fn a_drain_waits_for_connections_that_a_neighbour_brought() {
    let site = Site::default();
    let (old, new) = (Replica::echo("old").await, Replica::echo("new").await);
    let home = site.gateway(local(&[&old]));
    let entry = site.gateway(remote(&[&home]));
    let (_, mut stream) = call(entry.address).await;

    home.route(local(&[&new]));
    let mut drain = pin!(home.proxy.drain(&old.container, PATIENCE * 2));
    assert!(poll!(&mut drain).is_pending());
    assert_eq!(name_at(entry.address).await, "new");
    assert_echoes(&mut stream).await;
    assert!(poll!(&mut drain).is_pending());
    drop(stream);
    soon(drain).await;
}

#[tokio::test]
async fn a_drain_ends_at_its_limit_and_leaves_the_connection_alone() {
    let replica = Replica::echo("a").await;
    let gateway = Site::default().gateway(local(&[&replica]));
    let (_, mut stream) = call(gateway.address).await;
    gateway.proxy.update(Routes::default());
    soon(gateway.proxy.drain(&replica.container, Duration::from_millis(20))).await;
    assert_echoes(&mut stream).await;
}

#[tokio::test]
async fn a_neighbour_without_a_replica_refuses_and_never_forwards() {
    let site = Site::default();
    let (hidden, listed) = (Replica::echo("hidden").await, Replica::echo("listed").await);
    let beyond = site.gateway(local(&[&hidden]));
    let (emptied, good) = (site.gateway(remote(&[&beyond])), site.gateway(local(&[&listed])));
    let entry = site.gateway(remote(&[&emptied, &good]));
    assert_eq!(name_at(entry.address).await, "listed");
    assert_eq!((*emptied.dials.lock(), *beyond.dials.lock()), (1, 0));
}

#[tokio::test]
async fn a_silently_dead_neighbour_is_raced_and_then_passed_over() {
    let site = Site::default();
    let replica = Replica::echo("a").await;
    let (lost, live) = (site.gateway(local(&[&replica])), site.gateway(local(&[&replica])));
    lost.power.cancel();
    let entry = site.gateway(remote(&[&lost, &live]));
    for _ in 0..40 {
        assert_eq!(name_at(entry.address).await, "a");
    }
    assert!((1..10).contains(&*lost.dials.lock()));
}

#[tokio::test]
async fn near_neighbours_share_the_clients_and_a_far_one_is_spared() {
    let site = Site::default();
    let replica = Replica::echo("a").await;
    let [far, near, also_near] = [200, 30, 30].map(|distance| {
        let gateway = site.gateway(local(&[&replica]));
        *gateway.distance.lock() = Duration::from_millis(distance);
        gateway
    });
    let entry = site.gateway(remote(&[&far, &near, &also_near]));
    for _ in 0..30 {
        name_at(entry.address).await;
    }
    let [far, near, also_near] = [far, near, also_near].map(|gateway| *gateway.dials.lock());
    assert!(far < 5 && near > 0 && also_near > 0, "{far} {near} {also_near}");
}

#[tokio::test]
async fn a_client_is_held_until_the_table_gains_a_replica_or_one_starts_to_listen() {
    let site = Site::default();
    let home = site.gateway(Route::default());
    let entry = site.gateway(remote(&[&home]));

    let held = tokio::spawn(name_at(entry.address));
    until(|| *home.dials.lock() > 0).await;
    let added = Replica::echo("added").await;
    entry.route(local(&[&added]));
    assert_eq!(held.await.unwrap(), "added");

    let (late, dials) = (dead(), *home.dials.lock());
    entry.route(Route { local: vec![late.clone()], ..remote(&[&home]) });
    let held = tokio::spawn(name_at(entry.address));
    until(|| *home.dials.lock() > dials).await;
    let _late = Replica::at(late, |stream| echo("late", stream)).await;
    assert_eq!(held.await.unwrap(), "late");
}

#[tokio::test]
async fn a_client_that_nothing_answers_is_closed() {
    let gateway = Site::default().gateway(local(&[&dead()]));
    assert_eq!(name_at(gateway.address).await, "");
}

#[tokio::test]
async fn a_greeting_of_an_unknown_kind_is_closed_without_an_answer() {
    let gateway = Site::default().gateway(Route::default());
    let (mut near, far) = duplex(64);
    near.write_all(&[0, 2, 99, 0]).await.unwrap();
    soon(gateway.proxy.serve_neighbour(Box::new(far))).await;
    assert_eq!(near.read(&mut [0]).await.unwrap(), 0);
}
