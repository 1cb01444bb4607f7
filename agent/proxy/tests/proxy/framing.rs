//! Where HTTP messages end, and which connections outlast them.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::http1::handshake;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::yield_now;

use crate::replicas::Replica;
use crate::requests::{Wire, read_until};
use crate::site::{Site, local, remote, soon};

const GET: &str = "GET / HTTP/1.1\r\nHost: shop\r\n\r\n";
const CHUNKED_POST: &str = "POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

async fn say(stream: &mut TcpStream, text: &str) {
    stream.write_all(text.as_bytes()).await.unwrap();
}

async fn assert_hears(stream: &mut TcpStream, expected: &str) {
    let mut heard = vec![0; expected.len()];
    soon(stream.read_exact(&mut heard)).await.unwrap();
    assert_eq!(String::from_utf8_lossy(&heard), expected);
}

async fn rest(stream: &mut TcpStream) -> String {
    let mut text = String::new();
    soon(stream.read_to_string(&mut text)).await.unwrap();
    text
}

/// Sends `requests` to an echoing replica, in pieces of `piece` bytes, and gives the bodies of the responses.
async fn bodies(requests: &str, piece: usize) -> Vec<String> {
    let replica = Replica::web("a").await;
    let mut client = TcpStream::connect(Site::http().gateway(local(&[&replica])).address).await.unwrap();
    client.set_nodelay(true).unwrap();
    for piece in requests.as_bytes().chunks(piece) {
        client.write_all(piece).await.unwrap();
        yield_now().await;
    }
    let responses = rest(&mut client).await;
    let body = |response: &str| response.split_once("\r\n\r\n").unwrap().1.to_owned();
    responses.split("HTTP/1.1 ").skip(1).map(body).collect()
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order_however_they_are_cut() {
    let requests = format!(
        "{GET}{CHUNKED_POST}3;note=1\r\none\r\nA\r\n, and more\r\n0\r\nSum: 1\r\n\r\n\
         PUT / HTTP/1.1\nHost: shop\nContent-Length: 5\n\nthé!\r\n\
         GET / HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n"
    );
    for piece in [1, 2, 3, 7, 50, requests.len()] {
        assert_eq!(bodies(&requests, piece).await, ["a:", "a:one, and more", "a:thé!", "a:"]);
    }
}

#[tokio::test]
async fn a_malformed_chunk_gets_400_and_what_follows_is_never_a_request() {
    for chunks in ["\r\n\r\n", "x\r\n", "-1\r\n", "1\nA\r\n", "1\r\nAB\r\n", "10000000000000000\r\n"] {
        let answers = bodies(&format!("{CHUNKED_POST}{chunks}{GET}"), 1000).await;
        assert_eq!(answers, ["a chunk of the body is malformed\n"], "{chunks:?}");
    }
}

#[tokio::test]
async fn megabytes_pass_both_ways_directly_and_through_a_neighbour() {
    let (site, replica) = (Site::http(), Replica::web("a").await);
    let near = site.gateway(local(&[&replica]));
    let sent: Bytes = (0..8_000_000_u32).map(|index| (index % 251) as u8).collect();
    for address in [near.address, site.gateway(remote(&[&near])).address] {
        let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
        let (mut client, connection) = handshake(stream).await.unwrap();
        tokio::spawn(connection);
        for (name, value) in [("transfer-encoding", "chunked"), ("content-length", "8000000")] {
            let request = Request::post("/").header(name, value).body(Full::new(sent.clone())).unwrap();
            client.ready().await.unwrap();
            let response = soon(client.send_request(request)).await.unwrap();
            assert!(soon(response.into_body().collect()).await.unwrap().to_bytes()[2..] == sent);
        }
    }
}

#[tokio::test]
async fn both_connections_outlast_each_kind_of_response() {
    let head_only = "HEAD / HTTP/1.1\r\nHost: shop\r\n\r\n";
    let mut wire = Wire::new().await;
    for (request, response) in [
        (head_only, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"),
        (GET, "HTTP/1.1 204 No Content\r\n\r\n"),
        (GET, "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"),
        (GET, "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"),
        (GET, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nSum: 1\r\n\r\n"),
    ] {
        let (mut client, mut server, _) = wire.send(request).await;
        say(&mut server, response).await;
        assert_hears(&mut client, response).await;
        say(&mut client, GET).await;
        read_until(&mut server, "\r\n\r\n").await;
        say(&mut server, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok").await;
        assert_hears(&mut client, OK).await;
        assert_eq!(rest(&mut server).await, "");
    }
}

#[tokio::test]
async fn an_http_10_client_gets_no_chunks_and_stays_only_if_it_asks() {
    let request = "GET / HTTP/1.0\r\nHost: shop\r\nConnection: Keep-Alive\r\n\r\n";
    let mut wire = Wire::new().await;
    let (mut client, mut server, _) = wire.send(request).await;
    say(&mut server, &format!("HTTP/1.1 100 Continue\r\n\r\n{OK}")).await;
    assert_hears(&mut client, "HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok")
        .await;
    say(&mut client, request).await;
    read_until(&mut server, "\r\n\r\n").await;
    say(&mut server, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n").await;
    assert_eq!(rest(&mut client).await, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nok");

    let (mut client, mut server, head) = Wire::new().await.send("GET / HTTP/1.0\r\n\r\n").await;
    assert!(head.starts_with("GET / HTTP/1.0\r\n"), "{head}");
    say(&mut server, "HTTP/1.0 200 OK\r\n\r\nok").await;
    drop(server);
    assert_eq!(rest(&mut client).await, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nok");
}

#[tokio::test]
async fn the_replica_decides_whether_an_expected_body_is_sent() {
    let request = "PUT / HTTP/1.1\r\nHost: shop\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    let mut wire = Wire::new().await;
    let (mut client, mut server, _) = wire.send(request).await;
    say(&mut server, "HTTP/1.1 100 Continue\r\n\r\n").await;
    assert_hears(&mut client, "HTTP/1.1 100 Continue\r\n\r\n").await;
    say(&mut client, "body").await;
    assert_hears(&mut server, "body").await;
    say(&mut server, OK).await;
    assert_hears(&mut client, OK).await;

    say(&mut client, request).await;
    read_until(&mut server, "\r\n\r\n").await;
    say(&mut server, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").await;
    let refusal = "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
    assert_eq!(rest(&mut client).await, refusal);
    assert_eq!(rest(&mut server).await, "");
}

#[tokio::test]
async fn a_body_that_follows_its_response_is_still_a_body() {
    let mut wire = Wire::new().await;
    let (mut client, mut server, _) = wire.send("POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\n").await;
    say(&mut server, OK).await;
    assert_hears(&mut client, OK).await;
    say(&mut client, &format!("late{GET}")).await;
    assert_hears(&mut server, "lateGET / HTTP/1.1\r\n").await;
}

#[tokio::test]
async fn a_response_that_cannot_be_framed_becomes_502() {
    for response in [
        "hello\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\n\r\n",
    ] {
        let (mut client, mut server, _) = Wire::new().await.send("POST / HTTP/1.1\r\n\r\n").await;
        say(&mut server, response).await;
        assert!(rest(&mut client).await.starts_with("HTTP/1.1 502 "), "{response}");
    }
}

#[tokio::test]
async fn bytes_past_the_end_of_a_response_reach_no_client() {
    let mut wire = Wire::new().await;
    let (mut client, mut server, _) = wire.send(GET).await;
    say(&mut server, &format!("{OK}HTTP/1.1 500 Stray\r\n\r\n")).await;
    assert_hears(&mut client, OK).await;
    let (mut client, mut fresh, _) = wire.send(GET).await;
    say(&mut fresh, OK).await;
    assert_hears(&mut client, OK).await;
}
