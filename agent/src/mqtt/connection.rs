//! The connection to one broker.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use covey_shared::trust::{Broker, Site, Tls};
use covey_shared::wire::LARGEST_PACKET;
use rumqttc::{
    AsyncClient, ConnectReturnCode, ConnectionError, Event, MqttOptions, Packet, StateError,
    SubscribeReasonCode, TlsConfiguration, Transport,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::mpsc;

use super::{Arrival, Link};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Gateways must all be back soon after their broker is, or the first would take the others for lost.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// After a refusal, which costs a handshake and will not mend by itself.
const REFUSED_PAUSE: Duration = Duration::from_secs(30);
const TIMEOUT_SECONDS: u64 = 8;

pub(super) fn options(
    site: &Site,
    broker: &Broker,
    client_id: &str,
    heartbeat: Duration,
) -> Result<MqttOptions> {
    let (host, port) = broker.address();
    let mut options = MqttOptions::new(client_id, host, port);
    options.set_keep_alive(Duration::from_secs((heartbeat * 5).as_secs().max(5)));
    // With room for the topic.
    options.set_max_packet_size(LARGEST_PACKET, LARGEST_PACKET);
    let (login, tls) = match broker {
        Broker::BuiltIn { .. } => (Some(site.broker_login()), None),
        Broker::Outside { login, tls, .. } => (login.clone(), tls.as_ref()),
    };
    if let Some((user, password)) = login {
        options.set_credentials(user, password);
    }
    if let Some(tls) = tls {
        options.set_transport(Transport::Tls(TlsConfiguration::Rustls(Arc::new(tls_config(tls)?))));
    }
    Ok(options)
}

pub fn tls_config(tls: &Tls) -> Result<ClientConfig> {
    let certificates = |pem: &str, what| {
        let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
        found
            .filter(|found| !found.is_empty())
            .with_context(|| format!("the broker's {what} is not a certificate in PEM form"))
    };
    let mut roots = RootCertStore::empty();
    let trusted = tls
        .ca
        .as_ref()
        .map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), |ca| certificates(ca, "CA"))?;
    ensure!(
        roots.add_parsable_certificates(trusted).0 > 0,
        "no CA can vouch for the broker; install ca-certificates, or give --broker-ca"
    );
    let config =
        ClientConfig::builder_with_provider(crate::peers::crypto()).with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(roots);
    let Some((certificate, key)) = &tls.certificate_and_key else { return Ok(config.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .ok()
        .context("the client key is not an unencrypted key in PEM form")?;
    config
        .with_client_auth_cert(certificates(certificate, "client certificate")?, key)
        .context("the client key does not suit its certificate")
}

pub(super) async fn keep(link: Link, index: usize, options: MqttOptions, arrivals: mpsc::Sender<Arrival>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let Err(error) = converse(&link, index, options.clone(), &arrivals, &mut pause).await else { return };
        link.detach(index);
        let (trouble, refused) = explain(&error);
        let arrival = Arrival::Broker { index, trouble: Some(trouble), connected: link.connected() as u32 };
        if arrivals.send(arrival).await.is_err() {
            return;
        }
        tokio::time::sleep(if refused { REFUSED_PAUSE } else { pause }).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Ends well only when nobody listens any more.
async fn converse(
    link: &Link,
    index: usize,
    options: MqttOptions,
    arrivals: &mpsc::Sender<Arrival>,
    pause: &mut Duration,
) -> Result<()> {
    let (client, mut events) = AsyncClient::new(options, 256);
    events.network_options.set_tcp_nodelay(true);
    events.network_options.set_connection_timeout(TIMEOUT_SECONDS);
    let mut is_new = true;
    loop {
        let arrival = match events.poll().await.map_err(|error| anyhow!(error))? {
            Event::Incoming(Packet::ConnAck(_)) => {
                link.attach(index, client.clone());
                None
            }
            Event::Incoming(Packet::SubAck(answer))
                if answer.return_codes.contains(&SubscribeReasonCode::Failure) =>
            {
                bail!("it does not let us subscribe to covey/#");
            }
            Event::Incoming(Packet::SubAck(_)) if std::mem::take(&mut is_new) => {
                *pause = FIRST_PAUSE;
                Some(Arrival::Broker { index, trouble: None, connected: link.connected() as u32 })
            }
            Event::Incoming(Packet::Publish(packet)) => link.receive(index, &packet.topic, &packet.payload),
            _ => None,
        };
        if let Some(arrival) = arrival
            && arrivals.send(arrival).await.is_err()
        {
            return Ok(());
        }
    }
}

/// The cause in plain words, and whether the broker turned us away.
fn explain(error: &anyhow::Error) -> (String, bool) {
    match error.downcast_ref() {
        Some(ConnectionError::ConnectionRefused(
            ConnectReturnCode::BadUserNamePassword | ConnectReturnCode::NotAuthorized,
        )) => ("it refuses the user name or password".into(), true),
        Some(ConnectionError::Io(cause) | ConnectionError::MqttState(StateError::Io(cause))) => {
            (cause.to_string(), false)
        }
        Some(ConnectionError::MqttState(StateError::ConnectionAborted)) => {
            ("it closed the connection".into(), false)
        }
        Some(ConnectionError::NetworkTimeout | ConnectionError::MqttState(StateError::AwaitPingResp)) => {
            ("it does not answer".into(), false)
        }
        Some(_) => (error.to_string(), false),
        None => (error.to_string(), true),
    }
}
