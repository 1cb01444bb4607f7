//! The resolver that a network's containers have as their upstream.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use covey_shared::spec::Protocol;
use parking_lot::Mutex;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::forward::forward;
use super::namespace::Namespace;
use crate::listener::{Listener, bind};
use crate::neighbour::{read_message, write_message};
use crate::udp;

pub const PORT: u16 = 53;
const TTL_SECONDS: u32 = 5;
const MOST_FORWARDS: usize = 128;
const MOST_CONNECTIONS: usize = 32;
/// How long a TCP client has for each query and its answer.
const CONNECTION_WAIT: Duration = Duration::from_secs(10);

pub struct Resolver {
    zone: Arc<Zone>,
    _listeners: [Listener; 2],
}

struct Zone {
    /// `None` for a name on another network.
    names: Mutex<BTreeMap<String, Option<Ipv4Addr>>>,
    forwards: Arc<Semaphore>,
}

/// A reply that is ready, or a query for the gateway's own resolvers.
enum Verdict {
    Reply(Vec<u8>),
    Forward { permit: tokio::sync::OwnedSemaphorePermit, on_failure: Vec<u8> },
}

impl Resolver {
    pub fn start(namespace: &Namespace, address: Ipv4Addr) -> io::Result<Self> {
        let address = (address, PORT).into();
        let (udp, tcp) =
            namespace.within(|| Ok((bind(address, Protocol::Udp)?, bind(address, Protocol::Tcp)?)))?;
        let zone =
            Arc::new(Zone { names: Mutex::default(), forwards: Arc::new(Semaphore::new(MOST_FORWARDS)) });

        let udp = Listener::udp(udp, |socket| serve_datagrams(zone.clone(), socket))?;
        let (served, connections) = (zone.clone(), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
        let tcp = Listener::tcp(tcp, move |mut client, _| {
            let (zone, Ok(permit)) = (served.clone(), connections.clone().try_acquire_owned()) else {
                return;
            };
            tokio::spawn(async move {
                while let Ok(Ok(())) = timeout(CONNECTION_WAIT, serve_query(&zone, &mut client)).await {}
                drop(permit);
            });
        })?;
        Ok(Self { zone, _listeners: [udp, tcp] })
    }

    pub fn set_names(&self, names: BTreeMap<String, Option<Ipv4Addr>>) {
        *self.zone.names.lock() = names;
    }
}

async fn serve_datagrams(zone: Arc<Zone>, socket: Arc<UdpSocket>) {
    loop {
        let Ok((query, client)) = udp::receive(&socket).await else { continue };
        let Some(verdict) = zone.judge(&query) else { continue };
        let socket = socket.clone();
        tokio::spawn(
            async move { socket.send_to(&verdict.reply(&query, Protocol::Udp).await, client).await },
        );
    }
}

async fn serve_query(zone: &Zone, client: &mut TcpStream) -> io::Result<()> {
    let query = read_message(client).await?;
    let verdict = zone.judge(&query).ok_or(io::ErrorKind::InvalidData)?;
    write_message(client, &verdict.reply(&query, Protocol::Tcp).await).await
}

impl Verdict {
    async fn reply(self, query: &[u8], protocol: Protocol) -> Vec<u8> {
        match self {
            Self::Reply(reply) => reply,
            Self::Forward { permit: _permit, on_failure } => {
                forward(query, protocol).await.unwrap_or(on_failure)
            }
        }
    }
}

impl Zone {
    /// `None` for what is not a query.
    fn judge(&self, query: &[u8]) -> Option<Verdict> {
        let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        if query.has_flags(PacketFlag::RECURSION_DESIRED) {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        let ([question], OPCODE::StandardQuery) = (&query.questions[..], query.opcode()) else {
            *reply.rcode_mut() = RCODE::NotImplemented;
            return reply.build_bytes_vec().ok().map(Verdict::Reply);
        };
        reply.questions.push(question.clone());

        let known = self.names.lock().get(&question.qname.to_string().to_ascii_lowercase()).copied();
        let Some(address) = known.flatten() else {
            *reply.rcode_mut() = RCODE::ServerFailure;
            let on_failure = reply.build_bytes_vec().ok()?;
            return Some(match self.forwards.clone().try_acquire_owned() {
                Ok(permit) if known.is_none() => Verdict::Forward { permit, on_failure },
                // The engine then asks the container's next resolver.
                _ => Verdict::Reply(on_failure),
            });
        };
        reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
        if matches!(question.qtype, QTYPE::TYPE(TYPE::A) | QTYPE::ANY) {
            let record = RData::A(address.into());
            reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, record));
        }
        reply.build_bytes_vec_compressed().ok().map(Verdict::Reply)
    }
}
