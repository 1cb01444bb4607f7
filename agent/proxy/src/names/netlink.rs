//! The few requests that joining a bridge takes. The kernel answers each before the send returns.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;

use super::namespace::Namespace;

const CREATE: u16 = NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL;

/// Speaks for the namespace in which it was opened.
pub struct Netlink(Socket);

pub struct Link {
    pub index: u32,
    /// The index of the bridge that it is a port of.
    pub bridge: Option<u32>,
    mtu: Option<u32>,
}

pub struct Veth<'a> {
    pub name: &'a str,
    pub mac: [u8; 6],
    pub bridge: &'a Link,
    pub peer_name: &'a str,
    pub peer_mac: [u8; 6],
    pub peer_namespace: &'a Namespace,
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Socket::new(NETLINK_ROUTE).map(Self)
    }

    pub fn link(&self, name: &str) -> io::Result<Link> {
        let Some(Message::NewLink(found)) = self.ask(Message::GetLink(named(name)), 0)? else {
            return Err(io::Error::other(format!("the kernel did not describe {name}")));
        };
        let mut link = Link { index: found.header.index, bridge: None, mtu: None };
        for attribute in found.attributes {
            match attribute {
                LinkAttribute::Controller(index) => link.bridge = Some(index),
                LinkAttribute::Mtu(mtu) => link.mtu = Some(mtu),
                _ => {}
            }
        }
        Ok(link)
    }

    /// The peer is left down.
    pub fn add_veth(&self, veth: &Veth) -> io::Result<()> {
        let end = |name, mac: [u8; 6]| {
            let mut end = named(name);
            end.attributes.push(LinkAttribute::Address(mac.into()));
            end.attributes.extend(veth.bridge.mtu.map(LinkAttribute::Mtu));
            end
        };
        let mut peer = end(veth.peer_name, veth.peer_mac);
        peer.attributes.push(LinkAttribute::NetNsFd(veth.peer_namespace.as_fd().as_raw_fd()));
        let kind = vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer)))];
        let mut port = up(end(veth.name, veth.mac));
        port.attributes.extend([LinkAttribute::Controller(veth.bridge.index), LinkAttribute::LinkInfo(kind)]);
        self.ask(Message::NewLink(port), CREATE).map(drop)
    }

    pub fn set_up(&self, index: u32) -> io::Result<()> {
        let mut link = up(LinkMessage::default());
        link.header.index = index;
        self.ask(Message::SetLink(link), NLM_F_ACK).map(drop)
    }

    pub fn delete_link(&self, name: &str) -> io::Result<()> {
        self.ask(Message::DelLink(named(name)), NLM_F_ACK).map(drop)
    }

    pub fn add_address(&self, index: u32, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
        self.ask(Message::NewAddress(addressed(index, address, prefix)), CREATE).map(drop)
    }

    pub fn delete_address(&self, index: u32, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
        self.ask(Message::DelAddress(addressed(index, address, prefix)), NLM_F_ACK).map(drop)
    }

    /// For requests that get exactly one reply: an answer, an acknowledgement or an error.
    fn ask(&self, request: Message, flags: u16) -> io::Result<Option<Message>> {
        let mut request = NetlinkMessage::from(request);
        request.header.flags = NLM_F_REQUEST | flags;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;

        let (reply, _) = self.0.recv_from_full()?;
        match NetlinkMessage::deserialize(&reply).map_err(io::Error::other)?.payload {
            NetlinkPayload::InnerMessage(answer) => Ok(Some(answer)),
            NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
            _ => Ok(None),
        }
    }
}

fn named(name: &str) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.push(LinkAttribute::IfName(name.to_owned()));
    link
}

fn up(mut link: LinkMessage) -> LinkMessage {
    (link.header.flags, link.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
    link
}

fn addressed(index: u32, address: Ipv4Addr, prefix: u8) -> AddressMessage {
    let mut message = AddressMessage::default();
    (message.header.family, message.header.index, message.header.prefix_len) =
        (AddressFamily::Inet, index, prefix);
    message.attributes =
        vec![AddressAttribute::Local(address.into()), AddressAttribute::Address(address.into())];
    message
}
