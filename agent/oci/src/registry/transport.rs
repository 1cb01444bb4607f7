//! Reaching a host: TLS or plain HTTP, certificates, proxies and redirects.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error as StdError;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;
use std::{fs, io, iter};

use bytes::Bytes;
use ipnet::IpNet;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, redirect};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::Mutex;
use url::{Host, Position, Url};

use super::Pull;
use super::answer::header;
use crate::error::blocking;
use crate::reference::DOCKER_HUB;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_REDIRECTS: usize = 10;

pub(super) struct Transport {
    insecure: RwLock<Vec<String>>,
    certificates: PathBuf,
    /// By host and port, since each has its own CAs, and by whether it is listed as insecure.
    clients: Mutex<BTreeMap<(String, bool), Client>>,
    /// Registries that last answered in plain HTTP.
    plain: Mutex<BTreeSet<String>>,
}

impl Transport {
    pub fn new(insecure: Vec<String>, certificates: PathBuf) -> Self {
        Self { insecure: insecure.into(), certificates, clients: Mutex::default(), plain: Mutex::default() }
    }

    pub fn allow_insecure(&self, more: &[String]) {
        let mut insecure = self.insecure.write().unwrap_or_else(PoisonError::into_inner);
        let more: Vec<_> = more.iter().filter(|entry| !insecure.contains(entry)).cloned().collect();
        insecure.extend(more);
    }

    /// The answer, and whether a redirect led to another server for it.
    pub async fn get_from_registry(
        &self,
        pull: Pull<'_>,
        path: &str,
        headers: &HeaderMap,
    ) -> Result<(Response, bool)> {
        let host = if pull.host == DOCKER_HUB { "registry-1.docker.io" } else { pull.host };
        let url =
            |scheme| Url::parse(&format!("{scheme}://{host}{path}")).map_err(|error| pull.bad_answer(error));
        let secure = url("https")?;
        if !self.plain.lock().await.contains(host) {
            let answer = self.get(pull, &secure, &secure, headers.clone()).await;
            let no_tls = matches!(&answer, Err(Error::PlainHttp { host } | Error::Unreachable { host, .. })
                if host == authority(&secure));
            if !no_tls || !self.is_listed(&secure).await {
                return answer;
            }
        }
        let answer = self.get(pull, &secure, &url("http")?, headers.clone()).await;
        let status = answer.as_ref().ok().map(|(response, _)| response.status());
        // After anything but success TLS is tried again, since it may only have been down for a moment.
        let mut plain = self.plain.lock().await;
        if status.is_some_and(|status| status.is_success()) {
            plain.insert(host.into());
        } else {
            plain.remove(host);
        }
        if status == Some(StatusCode::BAD_REQUEST) {
            return Err(pull.unavailable("it answered neither TLS nor plain HTTP"));
        }
        answer
    }

    /// Follows redirects. The login goes no further than the first server.
    pub async fn get(
        &self,
        pull: Pull<'_>,
        registry: &Url,
        first: &Url,
        mut headers: HeaderMap,
    ) -> Result<(Response, bool)> {
        let mut url = first.clone();
        for _ in 0..MOST_REDIRECTS {
            let request = self.client(registry, &url).await?.get(url.clone()).headers(headers.clone());
            let response = send(request, &url).await?;
            let Some(location) = header(&response, LOCATION).filter(|_| response.status().is_redirection())
            else {
                return Ok((response, url.origin() != first.origin()));
            };
            url = url
                .join(location)
                .map_err(|error| pull.bad_answer(format!("a redirect is malformed ({error})")))?;
            if url.origin() != first.origin() {
                headers.remove(AUTHORIZATION);
            }
        }
        Err(pull.bad_answer(format!("it redirects more than {MOST_REDIRECTS} times")))
    }

    /// No redirect is followed.
    pub async fn write(
        &self,
        registry: &Url,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response> {
        send(self.client(registry, url).await?.request(method, url.clone()).headers(headers).body(body), url)
            .await
    }

    /// The form holds a secret, so no redirect is followed.
    pub async fn post_form(&self, registry: &Url, url: &Url, form: String) -> Result<Response> {
        let request = self.client(registry, url).await?.post(url.clone());
        send(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form), url).await
    }

    /// An insecure registry may send us on, in plain HTTP, to its token server or its storage.
    async fn client(&self, registry: &Url, url: &Url) -> Result<Client> {
        let host = authority(url).to_owned();
        let insecure =
            self.is_listed(url).await || (url.scheme() == "http" && self.is_listed(registry).await);
        if url.scheme() == "http" && !insecure {
            return Err(Error::PlainHttp { host });
        }
        let mut clients = self.clients.lock().await;
        let key = (host, insecure);
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let (url, dir) = (url.clone(), self.certificates.join(&key.0));
        let client = blocking(&self.certificates, move || build_client(&url, insecure, &dir)).await?;
        clients.insert(key, client.clone());
        Ok(client)
    }

    async fn is_listed(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let listed = self.insecure.read().unwrap_or_else(PoisonError::into_inner).clone();
        let entries =
            listed.iter().map(|entry| entry.trim().trim_start_matches("http://").trim_end_matches('/'));
        if entries
            .clone()
            .any(|entry| entry.eq_ignore_ascii_case(authority(url)) || entry.eq_ignore_ascii_case(&with_port))
        {
            return true;
        }
        let ranges: Vec<IpNet> = entries.filter_map(|entry| entry.parse().ok()).collect();
        let in_range = |address: IpAddr| ranges.iter().any(|range| range.contains(&address));
        !ranges.is_empty()
            && tokio::net::lookup_host(with_port)
                .await
                .is_ok_and(|mut found| found.any(|at| in_range(at.ip())))
    }
}

fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

fn build_client(url: &Url, insecure: bool, certificates: &Path) -> Result<Client> {
    let failed = |error: &(dyn StdError + 'static)| Error::Unreachable {
        host: authority(url).into(),
        why: root_cause(error),
    };
    let mut builder = Client::builder()
        .user_agent(concat!("covey/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(STALL_TIMEOUT);
    let loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    };
    if loopback {
        builder = builder.no_proxy();
    }
    #[expect(deprecated, reason = "ring cross-compiles to static ARM with a C compiler alone")]
    let provider = rustls::crypto::ring::default_provider();
    builder = if insecure {
        // On this path reqwest uses the process's provider. An error means that there is one already.
        let _ = provider.install_default();
        builder.tls_danger_accept_invalid_certs(true)
    } else {
        let tls =
            ClientConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions();
        let tls = tls.map_err(|error| failed(&error))?.with_root_certificates(roots(certificates)?);
        builder.tls_backend_preconfigured(tls.with_no_client_auth())
    };
    builder.build().map_err(|error| failed(&error))
}

/// The machine's CAs, of which there may be none, and those in `dir`.
fn roots(dir: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let files = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "crt")) {
        let text = fs::read_to_string(&path).map_err(Error::at(&path))?;
        let found = CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes());
        if roots.add_parsable_certificates(found.flatten()).0 == 0 {
            return Err(Error::at(&path)(io::Error::other("it holds no PEM certificate")));
        }
    }
    Ok(roots)
}

async fn send(request: RequestBuilder, url: &Url) -> Result<Response> {
    request.send().await.map_err(|error| {
        let (host, why) = (authority(url).into(), root_cause(&error));
        match causes(&error).find_map(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType)) => {
                Error::PlainHttp { host }
            }
            Some(rustls::Error::InvalidCertificate(_)) => Error::Untrusted { host, why },
            _ => Error::Unreachable { host, why },
        }
    })
}

fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    // The `source` of an I/O error skips the error that it wraps.
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// The outer errors add only the URL, which may hold a signature.
pub(super) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
