//! Asking the gateway's own resolvers, from the gateway's own network.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use covey_shared::spec::Protocol;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use resolv_conf::{Config, ScopedIp};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::dns::PORT;
use crate::neighbour::{read_message, write_message};
use crate::udp;

const RESOLV_CONF: &str = "/etc/resolv.conf";
/// As many as the C library uses.
const MOST_SERVERS: usize = 3;
/// How long a server has to itself before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(700);
const WAIT: Duration = Duration::from_secs(4);

/// Returns the first reply, untouched.
pub async fn forward(query: &[u8], protocol: Protocol) -> Option<Vec<u8>> {
    let race = async {
        let (mut servers, mut asked) = (servers().into_iter(), FuturesUnordered::new());
        loop {
            asked.extend(servers.next().map(|server| ask(server, query, protocol)));
            if let Ok(outcome) = timeout(HEAD_START, asked.next()).await
                && let Ok(reply) = outcome?
            {
                return Some(reply);
            }
        }
    };
    timeout(WAIT, race).await.ok()?
}

/// Read each time, since DHCP rewrites the file.
fn servers() -> Vec<SocketAddr> {
    let (config, _) = Config::parse_with_errors(&std::fs::read(RESOLV_CONF).unwrap_or_default());
    let address = |server: ScopedIp| SocketAddr::new(server.into(), PORT);
    config.get_nameservers_or_local().into_iter().take(MOST_SERVERS).map(address).collect()
}

async fn ask(server: SocketAddr, query: &[u8], protocol: Protocol) -> io::Result<Vec<u8>> {
    if protocol == Protocol::Tcp {
        let mut stream = TcpStream::connect(server).await?;
        write_message(&mut stream, query).await?;
        return read_message(&mut stream).await;
    }
    // A socket for each query gives each a port that cannot be guessed.
    let socket = udp::connect(server).await?;
    socket.send(query).await?;
    loop {
        let (reply, _) = udp::receive(&socket).await?;
        let same_id = reply.get(..2) == query.get(..2);
        if same_id {
            return Ok(reply.into());
        }
    }
}
