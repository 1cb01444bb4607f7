//! What changes in a head as it passes.

use hyper::header::{
    CONNECTION, CONTENT_LENGTH, Entry, HOST, HeaderMap, HeaderName, HeaderValue, TE, TRANSFER_ENCODING,
    UPGRADE,
};
use hyper::{Request, Response, StatusCode, Version};

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// Done once, on the gateway where the request enters.
pub fn forward_request<B>(request: &mut Request<B>, client: &HeaderValue) {
    let may_upgrade = request.version() == Version::HTTP_11;
    // HTTP/1.1 keeps the upstream connection open, but needs a host.
    if !may_upgrade && request.headers().contains_key(HOST) {
        *request.version_mut() = Version::HTTP_11;
    }
    strip_hop(request.headers_mut(), may_upgrade);
    match request.headers_mut().try_entry(&X_FORWARDED_FOR) {
        Ok(Entry::Vacant(vacant)) => _ = vacant.try_insert(client.clone()),
        Ok(Entry::Occupied(mut earlier)) => {
            let hops: Vec<_> = earlier.iter().chain([client]).map(HeaderValue::as_bytes).collect();
            let joined = HeaderValue::from_bytes(&hops.join(&b", "[..]));
            earlier.insert(joined.unwrap_or_else(|_| client.clone()));
        }
        Err(_) => {}
    }
}

pub fn forward_response<B>(response: &mut Response<B>) {
    // hyper steps down for an HTTP/1.0 client. An HTTP/1.0 replica is no reason to.
    *response.version_mut() = Version::HTTP_11;
    let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    strip_hop(response.headers_mut(), switching);
}

/// Removes what describes one connection. Transfer-Encoding stays, since hyper frames the body by it.
fn strip_hop(headers: &mut HeaderMap, may_upgrade: bool) {
    let (mut doomed, mut connection, mut upgrade) = (Vec::new(), false, false);
    for (name, value) in &*headers {
        if name == CONNECTION {
            connection = true;
            for option in value.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii) {
                if option.eq_ignore_ascii_case(b"upgrade") {
                    upgrade = may_upgrade;
                } else if !option.eq_ignore_ascii_case(b"keep-alive")
                    && !option.eq_ignore_ascii_case(b"close")
                {
                    let named = HeaderName::from_bytes(option).ok();
                    doomed.extend(
                        named.filter(|name| ![HOST, CONTENT_LENGTH, TRANSFER_ENCODING, TE].contains(name)),
                    );
                }
            }
        } else if name == TRANSFER_ENCODING {
            doomed.push(CONTENT_LENGTH);
        } else if name == UPGRADE
            || (name == TE && value != "trailers")
            || matches!(name.as_str(), "keep-alive" | "proxy-connection")
        {
            doomed.push(name.clone());
        }
    }
    for name in doomed.iter().filter(|name| !(upgrade && *name == UPGRADE)) {
        headers.remove(name);
    }
    if upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    } else if connection {
        headers.remove(CONNECTION);
    }
}
