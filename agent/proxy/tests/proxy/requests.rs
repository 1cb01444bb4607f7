//! Routes that balance single HTTP requests.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use covey_shared::routes::{Route, Routes};
use futures_util::poll;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::replicas::{Replica, assert_echoes, dead};
use crate::site::{Gateway, PATIENCE, Site, local, remote, soon, until, web};

/// One connection, and no retries.
struct Client(SendRequest<Full<Bytes>>);

impl Client {
    async fn new(address: SocketAddr) -> Self {
        let (sender, connection) =
            handshake(TokioIo::new(TcpStream::connect(address).await.unwrap())).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// The status and the body.
    async fn send(&mut self, method: Method, body: &str) -> String {
        let request = Request::builder().method(method).header("host", "shop").body(body.to_owned().into());
        self.0.ready().await.unwrap();
        let response = soon(self.0.send_request(request.unwrap())).await.unwrap();
        let status = response.status().as_u16();
        let body = soon(response.into_body().collect()).await.unwrap().to_bytes();
        format!("{status} {}", String::from_utf8_lossy(&body))
    }
}

pub async fn read_until(stream: &mut TcpStream, end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(soon(stream.read_u8()).await.unwrap().into());
    }
    text
}

/// A replica on one gateway and a client on another, with the test playing both by hand.
pub struct Wire {
    home: Gateway,
    entry: Gateway,
    replica: Replica,
    accepted: mpsc::UnboundedReceiver<TcpStream>,
}

impl Wire {
    pub async fn new() -> Self {
        let (site, (sender, accepted)) = (Site::http(), mpsc::unbounded_channel());
        let replica = Replica::at(dead(), move |stream| {
            sender.send(stream).unwrap();
            std::future::ready(())
        })
        .await;
        let home = site.gateway(local(&[&replica]));
        Self { entry: site.gateway(remote(&[&home])), home, replica, accepted }
    }

    /// Gives the client's end, the replica's end, and the head as the replica got it.
    pub async fn send(&mut self, request: &str) -> (TcpStream, TcpStream, String) {
        let mut client = TcpStream::connect(self.entry.address).await.unwrap();
        client.write_all(request.as_bytes()).await.unwrap();
        let mut server = soon(self.accepted.recv()).await.unwrap();
        let head = read_until(&mut server, "\r\n\r\n").await;
        (client, server, head)
    }
}

fn sorted_lines(head: &str) -> Vec<&str> {
    let mut lines: Vec<_> = head.trim_end().lines().skip(1).collect();
    lines.sort_unstable();
    lines
}

#[tokio::test]
async fn one_connection_is_spread_over_replicas_on_pooled_connections_and_timed() {
    let (a, b) = (Replica::web("a").await, Replica::web("b").await);
    let gateway = Site::http().gateway(local(&[&a, &b]));
    let mut client = Client::new(gateway.address).await;
    for expected in ["200 a:", "200 b:"].repeat(5) {
        assert_eq!(client.send(Method::GET, "").await, expected);
    }
    assert!(a.connections() <= 1 && b.connections() <= 1);
    let stats = &gateway.proxy.stats()[&web()];
    assert_eq!((stats.requests, stats.latencies.iter().sum::<u64>(), stats.failed), (10, 10, 0));
    until(|| a.connections() + b.connections() == 0).await;
}

#[tokio::test]
async fn keep_alive_clients_lose_no_request_in_an_update_a_scale_down_or_a_move() {
    let site = Site::http();
    let (first, other) = (Replica::web("first").await, Replica::web("other").await);
    let (one, two) = (site.gateway(local(&[&first])), site.gateway(local(&[&other])));
    // Its table lags: it names both gateways throughout.
    let entry = site.gateway(remote(&[&one, &two]));

    let (answers, stop) = (Arc::new(Mutex::new(BTreeMap::<String, usize>::new())), CancellationToken::new());
    let mut clients = JoinSet::new();
    for address in [one.address, two.address, entry.address].repeat(4) {
        let (answers, stop) = (answers.clone(), stop.clone());
        clients.spawn(async move {
            let mut client = Client::new(address).await;
            while !stop.is_cancelled() {
                for (method, body) in [(Method::GET, ""), (Method::POST, "order")] {
                    let answer = client.send(method, body).await;
                    *answers.lock().entry(answer).or_default() += 1;
                }
            }
        });
    }
    let serves = async |name: &str| {
        until(|| answers.lock().get(&format!("200 {name}:order")).is_some_and(|count| *count > 50)).await;
    };
    let retire = async |gateway: &Gateway, route, replica: Replica| {
        gateway.route(route);
        soon(gateway.proxy.drain(&replica.container, PATIENCE * 2)).await;
    };

    serves("first").await;
    let updated = Replica::web("updated").await;
    retire(&one, local(&[&updated]), first).await;
    serves("updated").await;
    retire(&two, remote(&[&one]), other).await;
    // Stop first: for a moment the site has no replica at all.
    retire(&one, remote(&[&two]), updated).await;
    let moved = Replica::web("moved").await;
    two.route(local(&[&moved]));
    serves("moved").await;

    stop.cancel();
    clients.join_all().await;
    assert!(answers.lock().keys().all(|answer| answer.starts_with("200 ")), "{answers:?}");
}

#[tokio::test]
async fn a_post_goes_elsewhere_when_a_pooled_neighbour_has_died_in_silence() {
    let site = Site::http();
    let (a, b) = (Replica::web("a").await, Replica::web("b").await);
    let (lost, live) = (site.gateway(local(&[&a])), site.gateway(local(&[&b])));
    let entry = site.gateway(remote(&[&lost]));
    let mut client = Client::new(entry.address).await;
    for _ in 0..3 {
        assert_eq!(client.send(Method::POST, "1").await, "200 a:1");
    }
    assert_eq!(*lost.dials.lock(), 1);

    lost.power.cancel();
    entry.route(remote(&[&lost, &live]));
    for _ in 0..3 {
        assert_eq!(client.send(Method::POST, "2").await, "200 b:2");
    }
    assert_eq!(entry.proxy.stats()[&web()].requests, 0);
    assert_eq!(live.proxy.stats()[&web()].requests, 3);
}

#[tokio::test]
async fn only_a_request_that_is_safe_to_repeat_is_sent_again() {
    let hang_up = |mut stream| async move { drop(read_until(&mut stream, "\r\n\r\n").await) };
    let (broken, good) = (Replica::at(dead(), hang_up).await, Replica::web("good").await);
    let cases = [(Method::GET, "", "200 good:"), (Method::POST, "", "502"), (Method::PUT, "1", "502")];
    for (method, body, expected) in cases {
        let site = Site::http();
        let (sick, well) = (site.gateway(local(&[&broken])), site.gateway(local(&[&good])));
        for route in [local(&[&broken, &good]), remote(&[&sick, &well])] {
            let answer = Client::new(site.gateway(route).address).await.send(method.clone(), body).await;
            assert!(answer.starts_with(expected), "{method}: {answer}");
        }
    }
}

#[tokio::test]
async fn a_request_with_no_replica_gets_503_and_is_counted() {
    let gateway = Site::http().gateway(Route::default());
    assert_eq!(Client::new(gateway.address).await.send(Method::GET, "").await, "503 no replica is ready\n");
    assert_eq!(gateway.proxy.stats()[&web()].failed, 1);
}

#[tokio::test]
async fn an_open_connection_works_again_when_its_route_returns() {
    let replica = Replica::web("a").await;
    let gateway = Site::http().gateway(local(&[&replica]));
    let mut client = Client::new(gateway.address).await;
    client.send(Method::GET, "").await;
    gateway.proxy.update(Routes::default());
    gateway.route(local(&[&replica]));
    assert_eq!(client.send(Method::GET, "").await, "200 a:");
}

#[tokio::test]
async fn the_client_is_appended_once_and_headers_of_one_hop_are_removed() {
    let request = "GET /a?b=%20 HTTP/1.1\r\nHost: shop\r\nX-Forwarded-For: 10.1.1.1\r\nX-Forwarded-For: 10.2.2.2\r\n\
        Connection: keep-alive, X-Hop, Host\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nTE: gzip\r\nUpgrade: h2c\r\n\r\n";
    let mut wire = Wire::new().await;
    let (mut client, mut server, head) = wire.send(request).await;
    let forwarded = format!("X-Forwarded-For: 10.1.1.1, 10.2.2.2, {}", client.local_addr().unwrap().ip());
    assert!(head.starts_with("GET /a?b=%20 HTTP/1.1\r\n"));
    assert_eq!(sorted_lines(&head), ["Host: shop", &forwarded]);

    let response = "HTTP/1.0 200 Fine\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\nhi";
    server.write_all(response.as_bytes()).await.unwrap();
    drop(server);
    let head = read_until(&mut client, "\r\n\r\n").await;
    assert!(head.starts_with("HTTP/1.1 200 Fine\r\n"), "{head}");
    assert_eq!(sorted_lines(&head), ["Set-Cookie: a", "Set-Cookie: b", "Transfer-Encoding: chunked"]);
    assert_eq!(read_until(&mut client, "0\r\n\r\n").await, "2\r\nhi\r\n0\r\n\r\n");
}

#[tokio::test]
async fn bodies_stream_both_ways_and_a_drain_waits_for_the_last_chunk() {
    let mut wire = Wire::new().await;
    let request = "POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nup\r\n";
    let (mut client, mut server, _) = wire.send(request).await;
    read_until(&mut server, "up\r\n").await;
    server.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ndown\r\n").await.unwrap();
    read_until(&mut client, "down\r\n").await;

    wire.home.route(Route::default());
    let mut drain = pin!(wire.home.proxy.drain(&wire.replica.container, PATIENCE * 2));
    client.write_all(b"0\r\n\r\n").await.unwrap();
    read_until(&mut server, "0\r\n\r\n").await;
    assert!(poll!(&mut drain).is_pending());
    server.write_all(b"0\r\n\r\n").await.unwrap();
    read_until(&mut client, "0\r\n\r\n").await;
    soon(drain).await;
    assert_eq!(soon(server.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn a_response_that_is_cut_short_does_not_look_whole() {
    let (mut client, mut server, _) = Wire::new().await.send("GET / HTTP/1.1\r\nHost: shop\r\n\r\n").await;
    server.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n").await.unwrap();
    read_until(&mut client, "half\r\n").await;
    drop(server);
    assert_eq!(soon(client.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn a_client_that_gives_up_frees_its_replica() {
    let mut wire = Wire::new().await;
    let (client, mut server, _) = wire.send("GET / HTTP/1.1\r\nHost: shop\r\n\r\n").await;
    drop(client);
    assert_eq!(soon(server.read(&mut [0])).await.unwrap(), 0);
    soon(wire.home.proxy.drain(&wire.replica.container, PATIENCE * 2)).await;
}

#[tokio::test]
async fn a_websocket_passes_and_holds_up_a_drain() {
    let mut wire = Wire::new().await;
    let request =
        "GET / HTTP/1.1\r\nHost: shop\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let (mut client, mut server, head) = wire.send(request).await;
    assert!(head.contains("Connection: upgrade\r\n") && head.contains("Upgrade: websocket\r\n"), "{head}");
    let response =
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nearly";
    server.write_all(response.as_bytes()).await.unwrap();
    let head = read_until(&mut client, "\r\n\r\nearly").await;
    assert!(head.starts_with("HTTP/1.1 101") && head.contains("Upgrade: websocket\r\n"), "{head}");
    tokio::spawn(async move {
        let (mut from, mut to) = server.split();
        tokio::io::copy(&mut from, &mut to).await
    });

    wire.home.route(Route::default());
    let mut drain = pin!(wire.home.proxy.drain(&wire.replica.container, PATIENCE * 2));
    assert_echoes(&mut client).await;
    assert!(poll!(&mut drain).is_pending());
    drop(client);
    soon(drain).await;
}

#[tokio::test]
async fn what_is_not_a_usable_request_is_refused_before_any_replica() {
    let replica = Replica::web("a").await;
    let gateway = Site::http().gateway(local(&[&replica]));
    let endless = format!("{:a<65535}a", "GET / HTTP/1.1\r\nCookie: ");
    let post = |fields: &str| format!("POST / HTTP/1.1\r\nHost: shop\r\n{fields}\r\n\r\n");
    for (request, status) in [
        ("hello\r\n\r\n".to_owned(), 400),
        (endless, 431),
        (post(&["A: b"; 100].join("\r\n")), 431),
        ("CONNECT shop:80 HTTP/1.1\r\n\r\n".to_owned(), 501),
        ("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n".to_owned(), 400),
        (post("Host: other"), 400),
        (post("Content-Length: +1"), 400),
        (post("Content-Length: 1, 1"), 400),
        (post("Content-Length: 99999999999999999999"), 400),
        (post("Content-Length: 1\r\nContent-Length: 2"), 400),
        (post("Content-Length : 1"), 400),
        (post("A: b\r\n Content-Length: 1"), 400),
        (post("Content-Length: 1\r\nTransfer-Encoding: chunked"), 400),
        (post("Transfer-Encoding: gzip, chunked"), 501),
        (post("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked"), 501),
    ] {
        let mut client = TcpStream::connect(gateway.address).await.unwrap();
        client.write_all(request.as_bytes()).await.unwrap();
        let line = read_until(&mut client, "\r\n").await;
        assert!(line.starts_with(&format!("HTTP/1.1 {status}")), "{request:.80}: {line}");
    }
    assert_eq!(replica.connections(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_finishes_its_head_is_closed() {
    let gateway = Site::http().gateway(Route::default());
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
    assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
}
