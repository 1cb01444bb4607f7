//! Servers that stand in for containers. Dropping one kills it with all its connections.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use covey_shared::routes::Endpoint;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::site::{free_address, soon};

pub struct Replica {
    endpoint: Endpoint,
    open: Arc<()>,
    _task: AbortOnDropHandle<()>,
}

impl Deref for Replica {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

/// A replica that refuses connections.
pub fn dead() -> Endpoint {
    let address = free_address();
    Endpoint { container: format!("c{}", address.port()).parse().unwrap(), address }
}

impl Replica {
    pub async fn at<F>(endpoint: Endpoint, serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listener = TcpListener::bind(endpoint.address).await.unwrap();
        let open = Arc::new(());
        let counter = Arc::downgrade(&open);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (served, counted) = (serve(stream), counter.upgrade());
                connections.spawn(async move {
                    served.await;
                    drop(counted);
                });
            }
        });
        Self { endpoint, open, _task: AbortOnDropHandle::new(task) }
    }

    /// Says its name on a line, then echoes.
    pub async fn echo(name: &'static str) -> Self {
        Self::at(dead(), move |stream| echo(name, stream)).await
    }

    /// Answers with its name, a colon and the request's body.
    pub async fn web(name: &'static str) -> Self {
        let answer = move |request: Request<Incoming>| async move {
            let body = request.into_body().collect().await?.to_bytes();
            let body = Bytes::from([name.as_bytes(), b":", &body].concat());
            Ok::<_, hyper::Error>(Response::new(Full::new(body)))
        };
        Self::at(dead(), move |stream| async move {
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)).await;
        })
        .await
    }

    /// Answers each datagram with its name and the datagram.
    pub async fn udp(name: &'static str) -> Self {
        let endpoint = dead();
        let socket = UdpSocket::bind(endpoint.address).await.unwrap();
        let task = tokio::spawn(async move {
            let mut buffer = vec![0; 65_536];
            while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
                socket.send_to(&[name.as_bytes(), &buffer[..length]].concat(), client).await.unwrap();
            }
        });
        Self { endpoint, open: Arc::default(), _task: AbortOnDropHandle::new(task) }
    }

    pub fn connections(&self) -> usize {
        Arc::strong_count(&self.open) - 1
    }
}

pub async fn echo(name: &'static str, mut stream: TcpStream) {
    let _ = stream.write_all(format!("{name}\n").as_bytes()).await;
    let (mut from, mut to) = stream.split();
    let _ = tokio::io::copy(&mut from, &mut to).await;
}

/// Connects to an echoing replica. The name is empty if the connection was closed instead.
pub async fn call(address: SocketAddr) -> (String, TcpStream) {
    let mut stream = BufReader::new(soon(TcpStream::connect(address)).await.unwrap());
    let mut name = String::new();
    soon(stream.read_line(&mut name)).await.unwrap();
    (name.trim_end().to_owned(), stream.into_inner())
}

pub async fn name_at(address: SocketAddr) -> String {
    call(address).await.0
}

pub async fn assert_echoes(stream: &mut TcpStream) {
    stream.write_u32(0xc0ffee).await.unwrap();
    assert_eq!(soon(stream.read_u32()).await.unwrap(), 0xc0ffee);
}
