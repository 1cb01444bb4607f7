//! The broker inside the gateways that `covey init --host` named.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result, bail};
use covey_shared::wire::LARGEST_PACKET;
use rumqttd::{Broker, Config, ConnectionSettings, RouterConfig, ServerSettings};

/// Blocks for as long as the broker runs.
pub fn serve(listen: SocketAddr, login: (String, String)) -> Result<()> {
    // The broker would only log this, and leave its router's thread behind.
    drop(TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen}"))?);
    let connections = ConnectionSettings {
        connection_timeout_ms: 10_000,
        max_payload_size: LARGEST_PACKET,
        max_inflight_count: 100,
        auth: Some([login].into()),
        external_auth: None,
        dynamic_filters: true,
    };
    let server =
        ServerSettings { name: "broker".into(), listen, tls: None, next_connection_delay_ms: 1, connections };
    // It keeps a log for each subscription, whether or not anybody is behind. These sizes bound each.
    let router = RouterConfig {
        max_connections: 2000,
        max_outgoing_packet_count: 200,
        max_segment_size: 64 << 10,
        max_segment_count: 2,
        ..RouterConfig::default()
    };
    Broker::new(Config { router, v4: Some([("broker".into(), server)].into()), ..Config::default() })
        .start()?;
    bail!("it has stopped")
}
