//! Service names on a bridge. The test calls from the bridge's own address, as a container would from its.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use covey_proxy::{Bridge, Proxy, dns_address, reserved_addresses};
use covey_shared::routes::{Callee, Port, Route, Routes};
use covey_shared::spec::Protocol;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::isolation::{isolated, shell};
use crate::replicas::{Replica, call, dead, name_at};
use crate::site::{PATIENCE, Site, key, local, remote, soon};

const NETWORK: &str = "shop_default";
const DNS: Ipv4Addr = Ipv4Addr::new(172, 20, 255, 253);
const TCP: Port = Port::Inner(80, Protocol::Tcp);
const UDP: Port = Port::Inner(53, Protocol::Udp);

fn bridge(subnet: &str) -> Bridge {
    let own: ipnet::Ipv4Net = subnet.parse().unwrap();
    shell(&format!("ip link add br0 address 02:00:00:00:00:01 up type bridge; ip address add {own} dev br0"));
    Bridge { interface: "br0".into(), subnet: own.trunc(), taken: vec![own.addr()] }
}

/// Each service also has the alias `NAME.internal`.
fn table(services: &[(&str, Port, Route)]) -> Routes {
    let callee = |(name, port, _): &(&str, Port, Route)| Callee {
        names: vec![name.to_string(), format!("{name}.internal")],
        routes: vec![key(name, *port)],
    };
    Routes {
        routes: services.iter().map(|(name, port, route)| (key(name, *port), route.clone())).collect(),
        networks: [(NETWORK.to_owned(), services.iter().map(callee).collect())].into(),
        ..Routes::default()
    }
}

fn attached(bridge: &Bridge, services: &[(&str, Port, Route)]) -> Proxy {
    let proxy = Proxy::new(Site::default());
    proxy.update(table(services));
    assert_eq!(proxy.attach(NETWORK, bridge).unwrap(), dns_address(bridge.subnet).unwrap());
    proxy
}

async fn socket_to(address: impl Into<SocketAddr>) -> UdpSocket {
    let socket = UdpSocket::bind("0.0.0.0:0").await.unwrap();
    socket.connect(address.into()).await.unwrap();
    socket
}

async fn exchange(socket: &UdpSocket, datagram: &[u8]) -> Vec<u8> {
    socket.send(datagram).await.unwrap();
    let mut reply = Vec::with_capacity(65_536);
    soon(socket.recv_buf(&mut reply)).await.unwrap();
    reply
}

async fn ask(name: &str, kind: TYPE, protocol: Protocol) -> Vec<u8> {
    let mut query = Packet::new_query(7);
    query.questions.push(Question::new(Name::new_unchecked(name), kind.into(), CLASS::IN.into(), false));
    let query = query.build_bytes_vec().unwrap();
    if protocol == Protocol::Udp {
        return exchange(&socket_to((DNS, 53)).await, &query).await;
    }
    let mut stream = TcpStream::connect((DNS, 53)).await.unwrap();
    stream.write_all(&[&[0, query.len() as u8], &query[..]].concat()).await.unwrap();
    let mut reply = vec![0; soon(stream.read_u16()).await.unwrap().into()];
    stream.read_exact(&mut reply).await.unwrap();
    reply
}

async fn look_up(name: &str) -> Ipv4Addr {
    let reply = ask(name, TYPE::A, Protocol::Udp).await;
    let RData::A(record) = &Packet::parse(&reply).unwrap().answers[0].rdata else { unreachable!() };
    record.address.into()
}

#[test]
fn names_lead_to_replicas_although_the_gateway_uses_the_same_ports() {
    isolated(async {
        let _held = ["0.0.0.0:80", "0.0.0.0:53"].map(|address| TcpListener::bind(address).unwrap());
        let (api, db) = (Replica::echo("api").await, Replica::echo("db").await);
        let bridge = bridge("172.20.0.1/16");
        let proxy = attached(&bridge, &[("api", TCP, local(&[&api])), ("my_db", TCP, local(&[&db]))]);
        assert!(proxy.unbound().borrow().is_empty());

        for (name, expected) in [("api", "api"), ("API.Internal", "api"), ("my_db", "db")] {
            let address = look_up(name).await;
            assert!(reserved_addresses(bridge.subnet).unwrap().contains(&address));
            assert_eq!(name_at((address, 80).into()).await, expected);
        }
        assert_eq!(ask("api", TYPE::A, Protocol::Tcp).await, ask("api", TYPE::A, Protocol::Udp).await);
        let reply = ask("api", TYPE::AAAA, Protocol::Udp).await;
        let reply = Packet::parse(&reply).unwrap();
        assert_eq!((reply.id(), reply.rcode(), reply.answers.len()), (7, RCODE::NoError, 0));
    });
}

#[test]
fn other_names_go_to_the_gateways_resolvers() {
    isolated(async {
        let resolv_conf = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&resolv_conf, "# by DHCP\nnameserver 127.0.0.2\nnameserver 127.0.0.3\n").unwrap();
        shell(&format!("mount --bind {} /etc/resolv.conf", resolv_conf.path().display()));
        let _proxy = attached(&bridge("172.20.0.1/16"), &[]);
        socket_to((DNS, 53)).await.send(b"not a query").await.unwrap();
        let reply = ask("shop.test", TYPE::A, Protocol::Udp).await;
        assert_eq!(Packet::parse(&reply).unwrap().rcode(), RCODE::ServerFailure);

        let _silent = UdpSocket::bind("127.0.0.2:53").await.unwrap();
        let server = UdpSocket::bind("127.0.0.3:53").await.unwrap();
        tokio::spawn(async move {
            let (_, client) = server.recv_from(&mut [0; 512]).await.unwrap();
            server.send_to(b"\0\x08for another query", client).await.unwrap();
            server.send_to(b"\0\x07by UDP", client).await.unwrap();
        });
        assert_eq!(ask("shop.test", TYPE::MX, Protocol::Udp).await, b"\0\x07by UDP");

        let endpoint = covey_shared::routes::Endpoint { address: "127.0.0.3:53".parse().unwrap(), ..dead() };
        let _server = Replica::at(endpoint, |mut stream| async move {
            stream.write_all(b"\0\x08\0\x07by TCP").await.unwrap();
            let _ = stream.read_to_end(&mut Vec::new()).await;
        })
        .await;
        assert_eq!(ask("shop.test", TYPE::MX, Protocol::Tcp).await, b"\0\x07by TCP");
    });
}

#[test]
fn addresses_survive_a_restart_a_release_and_a_new_bridge() {
    isolated(async {
        let replica = Replica::echo("api").await;
        let (api, db) = (("api", TCP, local(&[&replica])), ("a-db", TCP, Route::default()));
        let bridge_before = bridge("172.20.0.1/16");
        let before = attached(&bridge_before, std::slice::from_ref(&api));
        let address = SocketAddr::from((look_up("api").await, 80));
        let (_, _keeps_the_old_namespace) = call(address).await;

        // As after a crash, the earlier one's link is still on the bridge, and the caller's ARP cache is full.
        std::mem::forget(before);
        let proxy = attached(&bridge_before, &[db, api]);
        assert_eq!(name_at(address).await, "api");
        let ports = shell("ip -oneline link show master br0");
        assert_eq!(ports.lines().count(), 1);
        proxy.attach(NETWORK, &bridge_before).unwrap();
        assert_eq!(shell("ip -oneline link show master br0").split(':').next(), ports.split(':').next());

        shell("ip link delete br0");
        proxy.attach(NETWORK, &bridge("172.20.0.1/16")).unwrap();
        assert_eq!((look_up("api").await.into(), name_at(address).await), (address.ip(), "api".to_owned()));
        proxy.detach(NETWORK);
        assert_eq!(shell("ip link show type veth"), "");
    });
}

#[test]
fn a_subnet_without_room_is_reported() {
    isolated(async {
        let small = bridge("10.9.0.1/28");
        let proxy = attached(&small, &["a", "b", "c"].map(|name| (name, TCP, Route::default())));
        let unbound = proxy.unbound().borrow().clone();
        assert_eq!(unbound.keys().collect::<Vec<_>>(), [&key("c", TCP)]);
        assert!(unbound[&key("c", TCP)].contains("10.9.0.0/28 is too small"));

        let refusal = |bridge| proxy.attach("other", &bridge).unwrap_err().to_string();
        assert!(
            refusal(Bridge { subnet: "10.9.0.0/29".parse().unwrap(), ..small.clone() })
                .contains("/28 or larger")
        );
        assert!(
            refusal(Bridge { taken: vec![[10, 9, 0, 13].into()], ..small.clone() })
                .contains("10.9.0.13 is needed")
        );
        assert!(refusal(Bridge { interface: "br9".into(), ..small }).contains("br9: No such device"));
    });
}

#[test]
fn datagrams_keep_their_client_and_follow_a_replica_to_a_neighbour_and_through_its_update() {
    isolated(async {
        let site = Site::default();
        let (near, far, next) =
            (Replica::udp("near").await, Replica::udp("far").await, Replica::udp("next").await);
        let (entry, home) = (site.gateway(Route::default()), site.gateway(Route::default()));
        entry.proxy.attach(NETWORK, &bridge("172.20.0.1/16")).unwrap();
        entry.proxy.update(table(&[("log", UDP, local(&[&near]))]));
        let address = (look_up("log").await, 53);
        let (client, other) = (socket_to(address).await, socket_to(address).await);
        let replies = tokio::join!(exchange(&client, b"1"), exchange(&other, b""));
        assert_eq!(replies, (b"near1".into(), b"near".into()));

        home.proxy.update(table(&[("log", UDP, local(&[&far]))]));
        entry.proxy.update(table(&[("log", UDP, remote(&[&home]))]));
        soon(entry.proxy.drain(&near.container, PATIENCE * 2)).await;
        let large = [7; 30_000];
        assert_eq!(exchange(&client, &large).await, [b"far", &large[..]].concat());

        home.proxy.update(table(&[("log", UDP, local(&[&next]))]));
        soon(async { while exchange(&client, b"2").await != b"next2" {} }).await;
        soon(home.proxy.drain(&far.container, PATIENCE * 2)).await;
    });
}

#[test]
fn datagram_sessions_are_bounded() {
    isolated(async {
        let replica = Replica::udp("log").await;
        let _proxy = attached(&bridge("172.20.0.1/16"), &[("log", UDP, local(&[&replica]))]);
        let address = (look_up("log").await, 53);
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        for _ in 0..600 {
            assert_eq!(exchange(&socket_to(address).await, b"1").await, b"log1");
        }
        assert!(descriptors() <= before + 256);
    });
}
