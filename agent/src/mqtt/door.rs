//! The gateway's port for devices. It speaks MQTT 3.1.1 and routes nothing: a device's requests go to the core,
//! and it hears only its own replies. The built-in broker cannot keep a client to its own topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use covey_shared::jobs::{Doors, Via};
use covey_shared::names::DeviceName;
use covey_shared::spec::{Opening, Pass};
use covey_shared::units;
use parking_lot::Mutex;
use rumqttc::{
    ConnAck, ConnectReturnCode, Packet, Protocol, PubAck, PubComp, PubRec, Publish, QoS, SubAck,
    SubscribeReasonCode, UnsubAck,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::Request;

/// For a login, and for a write.
const PATIENCE: Duration = Duration::from_secs(10);
/// For a device that asks for no keep-alive.
const LONGEST_SILENCE: Duration = Duration::from_secs(3600);
const MOST_STRANGERS: usize = 64;
/// Of one device. A further one ends its oldest, which may have gone without a word.
const MOST_CONNECTIONS: usize = 8;
const MOST_FILTERS: usize = 32;
const UNSENT_REPLIES: usize = 256;
/// For all but a payload.
const SMALL_PACKET: usize = 2048;
const LARGEST_PACKET: usize = Opening::LARGEST_PAYLOAD.0 as usize + SMALL_PACKET;

type Reply = (String, Bytes);

/// Each device's connections, by the prefix of its topics. Cheap to clone.
#[derive(Clone, Default)]
pub struct Door(Arc<Mutex<BTreeMap<String, Vec<mpsc::Sender<Reply>>>>>);

impl Door {
    pub async fn serve(
        &self,
        listener: TcpListener,
        doors: watch::Receiver<Doors>,
        requests: mpsc::Sender<Request>,
    ) {
        let strangers = Arc::new(Semaphore::new(MOST_STRANGERS));
        while let Ok(permit) = strangers.clone().acquire_owned().await {
            let Ok((socket, from)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (door, doors, requests) = (self.clone(), doors.clone(), requests.clone());
            let visit = async move {
                socket.set_nodelay(true)?;
                let mut line = Line { socket, buffer: BytesMut::new(), to_skip: 0 };
                let (device, pass, silence) = timeout(PATIENCE, line.greet(&doors)).await??;
                drop(permit);
                let prefix = pass.prefix(&device);
                let replies = door.join(&prefix);
                let guest = Guest { line, prefix, filters: BTreeSet::new(), requests };
                guest.converse(replies, silence, doors, |now| now.devices.get(&device) != Some(&pass)).await
            };
            tokio::spawn(async move {
                visit.await.inspect_err(|error| tracing::debug!("device at {from}: {error:#}"))
            });
        }
    }

    fn join(&self, prefix: &str) -> mpsc::Receiver<Reply> {
        let ((sender, replies), mut guests) = (mpsc::channel(UNSENT_REPLIES), self.0.lock());
        let connections = guests.entry(prefix.into()).or_default();
        connections.retain(|connection| !connection.is_closed());
        connections.push(sender);
        connections.drain(..connections.len().saturating_sub(MOST_CONNECTIONS));
        replies
    }

    /// A connection that is too far behind misses it.
    pub fn publish(&self, topic: &str, payload: Bytes) {
        for (_, connections) in self.0.lock().iter().filter(|(prefix, _)| topic.starts_with(*prefix)) {
            connections
                .iter()
                .for_each(|connection| _ = connection.try_send((topic.into(), payload.clone())));
        }
    }
}

struct Line {
    socket: TcpStream,
    buffer: BytesMut,
    /// Of a payload that is too large.
    to_skip: usize,
}

enum Heard {
    Packet(Packet),
    /// A publication without its payload, and that payload's size.
    Oversize(Publish, usize),
}

impl Line {
    /// It can be cancelled.
    async fn read(&mut self, largest: usize) -> Result<Heard> {
        loop {
            let skipped = self.to_skip.min(self.buffer.len());
            self.buffer.advance(skipped);
            self.to_skip -= skipped;
            match Packet::read(&mut self.buffer, largest) {
                Ok(packet) => return Ok(Heard::Packet(packet)),
                Err(rumqttc::Error::InsufficientBytes(_)) => {}
                Err(rumqttc::Error::PayloadSizeLimitExceeded(length)) if largest == LARGEST_PACKET => {
                    if self.buffer.len() >= SMALL_PACKET {
                        return self.behead(length);
                    }
                }
                Err(error) => return Err(error.into()),
            }
            self.buffer.reserve(16 << 10);
            ensure!(self.socket.read_buf(&mut self.buffer).await? > 0, "it has hung up");
        }
    }

    /// Reads a packet of `length` bytes as if it ended early, and skips the rest.
    fn behead(&mut self, length: usize) -> Result<Heard> {
        const KEPT: usize = 1024;
        let header = 2 + self.buffer.iter().skip(1).take_while(|byte| **byte >= 0x80).count();
        let mut head = BytesMut::from(&[self.buffer[0], 0x80 | (KEPT % 128) as u8, (KEPT / 128) as u8][..]);
        head.extend_from_slice(self.buffer.get(header..header + KEPT).context("it is malformed")?);
        let Packet::Publish(packet) = Packet::read(&mut head, KEPT)? else { bail!("a packet is too large") };
        self.to_skip = header + length;
        let size = length - (KEPT - packet.payload.len());
        Ok(Heard::Oversize(packet, size))
    }

    async fn write(&mut self, packet: Packet) -> Result<()> {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, LARGEST_PACKET)?;
        // A slow device is given time for as long as it takes some.
        while !bytes.is_empty() {
            ensure!(timeout(PATIENCE, self.socket.write_buf(&mut bytes)).await?? > 0, "it has hung up");
        }
        Ok(())
    }

    /// The device, and for how long it may be silent.
    async fn greet(&mut self, doors: &watch::Receiver<Doors>) -> Result<(DeviceName, Pass, Duration)> {
        let first = self.read(SMALL_PACKET).await;
        let guest = match &first {
            Ok(Heard::Packet(Packet::Connect(connect))) if connect.protocol == Protocol::V4 => {
                let known = connect.login.as_ref().and_then(|login| {
                    let device: DeviceName = login.username.parse().ok()?;
                    let pass =
                        doors.borrow().devices.get(&device).filter(|it| it.admits(&login.password))?.clone();
                    let silence = Duration::from_millis(u64::from(connect.keep_alive) * 1500);
                    Some((device, pass, if silence.is_zero() { LONGEST_SILENCE } else { silence }))
                });
                known.ok_or(ConnectReturnCode::BadUserNamePassword)
            }
            _ => Err(ConnectReturnCode::RefusedProtocolVersion),
        };
        let code = guest.as_ref().err().copied().unwrap_or(ConnectReturnCode::Success);
        self.write(Packet::ConnAck(ConnAck::new(code, false))).await?;
        guest.ok().with_context(|| format!("it was turned away: {code:?}"))
    }
}

struct Guest {
    line: Line,
    prefix: String,
    filters: BTreeSet<String>,
    requests: mpsc::Sender<Request>,
}

impl Guest {
    async fn converse(
        mut self,
        mut replies: mpsc::Receiver<Reply>,
        silence: Duration,
        mut doors: watch::Receiver<Doors>,
        is_revoked: impl Fn(&Doors) -> bool,
    ) -> Result<()> {
        let mut heard_at = Instant::now();
        while !is_revoked(&doors.borrow_and_update()) {
            tokio::select! {
                heard = self.line.read(LARGEST_PACKET) => {
                    heard_at = Instant::now();
                    match heard? {
                        Heard::Packet(Packet::Disconnect) => return Ok(()),
                        heard => self.hear(heard).await?,
                    }
                }
                reply = replies.recv() => {
                    let (topic, payload) = reply.context("it has too many connections")?;
                    if self.filters.iter().any(|filter| rumqttc::matches(&topic, filter)) {
                        self.line.write(Packet::Publish(Publish::from_bytes(topic, QoS::AtMostOnce, payload))).await?;
                    }
                }
                changed = doors.changed() => changed?,
                () = sleep_until(heard_at + silence) => bail!("it has gone silent"),
            }
        }
        bail!("no release names it any more")
    }

    async fn hear(&mut self, heard: Heard) -> Result<()> {
        let answer = match heard {
            Heard::Packet(Packet::Publish(packet)) => return self.request(packet, None).await,
            Heard::Oversize(packet, size) => return self.request(packet, Some(size)).await,
            Heard::Packet(Packet::Subscribe(wanted)) => {
                let codes = wanted.filters.into_iter().map(|filter| {
                    let is_own = filter.path.starts_with(&self.prefix) && filter.path.len() <= SMALL_PACKET;
                    if !is_own || !rumqttc::valid_filter(&filter.path) || self.filters.len() >= MOST_FILTERS {
                        return SubscribeReasonCode::Failure;
                    }
                    self.filters.insert(filter.path);
                    SubscribeReasonCode::Success(QoS::AtMostOnce)
                });
                Packet::SubAck(SubAck::new(wanted.pkid, codes.collect()))
            }
            Heard::Packet(Packet::Unsubscribe(unwanted)) => {
                unwanted.topics.iter().for_each(|filter| _ = self.filters.remove(filter));
                Packet::UnsubAck(UnsubAck::new(unwanted.pkid))
            }
            Heard::Packet(Packet::PubRel(released)) => Packet::PubComp(PubComp::new(released.pkid)),
            Heard::Packet(Packet::PingReq) => Packet::PingResp,
            Heard::Packet(_) => bail!("it sent a packet that only a broker may"),
        };
        self.line.write(answer).await
    }

    async fn request(&mut self, packet: Publish, oversize: Option<usize>) -> Result<()> {
        let Publish { topic, payload, qos, pkid, .. } = packet;
        // MQTT 3.1.1 has no other way to refuse a publication than to hang up.
        ensure!(topic.starts_with(&format!("{}run/", self.prefix)), "it published to {topic:?}");
        let payload = oversize.map_or_else(|| Ok(payload.into()), |size| Err(units::Bytes(size as u64)));
        self.requests.send(Request { topic, payload, via: Via::Door }).await?;
        match qos {
            QoS::AtMostOnce => Ok(()),
            QoS::AtLeastOnce => self.line.write(Packet::PubAck(PubAck::new(pkid))).await,
            QoS::ExactlyOnce => self.line.write(Packet::PubRec(PubRec::new(pkid))).await,
        }
    }
}
