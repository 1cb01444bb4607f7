//! The head of a request or a response, read from one hop and written for the next.

use std::mem::MaybeUninit;

use httparse::ParserConfig;

use super::Failure;
use super::fields::{Hop, MOST_FIELDS, complete, write, write_end, write_field};
use super::flow::{Flow, Framing};

/// Room for what a head gains as it passes, and for a small body behind it.
const SPARE_BYTES: usize = 128;

pub struct Request {
    head: Vec<u8>,
    body: Framing,
    http_11: bool,
    /// It leaves as HTTP/1.1, which keeps the link open.
    keeps_link: bool,
    keeps_client: bool,
    wants_no_body: bool,
    upgrade: bool,
    /// The client may hold its body back until it is told to go on.
    pub expects: bool,
    pub repeatable: bool,
}

impl Request {
    /// `client` is given on the gateway where the request enters.
    pub fn parse(bytes: &[u8], client: Option<&str>) -> Result<Option<(usize, Self)>, Failure> {
        let mut fields = [const { MaybeUninit::uninit() }; MOST_FIELDS];
        let mut parsed = httparse::Request::new(&mut []);
        let length = complete(parsed.parse_with_uninit_headers(bytes, &mut fields))?;
        let (Some(length), Some(method), Some(path)) = (length, parsed.method, parsed.path) else {
            return Ok(None);
        };
        let (hop, http_11) = (Hop::read(parsed.headers)?, parsed.version == Some(1));
        if method == "CONNECT" {
            return Err(Failure::Unsupported("CONNECT"));
        }
        if hop.chunked && (hop.length.is_some() || !http_11) {
            return Err(Failure::Malformed("Transfer-Encoding needs HTTP/1.1 and no Content-Length"));
        }
        let body = if hop.chunked { Framing::Chunked } else { Framing::Length(hop.length.unwrap_or(0)) };
        // HTTP/1.1 needs a host.
        let keeps_link = http_11 || hop.has_host;
        let upgrade = http_11 && hop.asks_upgrade();

        let mut head = Vec::with_capacity(length + SPARE_BYTES);
        let version = if keeps_link { b" HTTP/1.1\r\n" } else { b" HTTP/1.0\r\n" };
        write(&mut head, &[method.as_bytes(), b" ", path.as_bytes(), version]);
        hop.pass(parsed.headers, upgrade, client, &mut head);
        write_end(&mut head, hop.chunked, hop.length);

        let idempotent = matches!(method, "GET" | "HEAD" | "OPTIONS" | "TRACE" | "PUT" | "DELETE");
        let request = Self {
            head,
            body,
            http_11,
            keeps_link,
            keeps_client: hop.persists(http_11),
            wants_no_body: method == "HEAD",
            upgrade,
            expects: hop.expects,
            repeatable: idempotent && body == Framing::Length(0),
        };
        Ok(Some((length, request)))
    }

    pub fn flow(&self) -> Flow {
        Flow::new(self.head.clone(), self.body, self.body == Framing::Chunked)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Another response follows.
    Interim,
    /// What follows is no longer HTTP.
    Switch,
    Final {
        keeps_client: bool,
        keeps_link: bool,
    },
}

pub struct Response {
    pub kind: Kind,
    /// It tells a client that expects so to send its body.
    pub continues: bool,
    pub flow: Flow,
}

impl Response {
    /// With `last`, the client is told that its connection ends.
    pub fn parse(bytes: &[u8], request: &Request, last: bool) -> Result<Option<(usize, Self)>, Failure> {
        let mut fields = [const { MaybeUninit::uninit() }; MOST_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        let length =
            ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, bytes, &mut fields);
        let (Some(length), Some(code)) = (complete(length)?, parsed.code) else { return Ok(None) };
        let hop = Hop::read(parsed.headers)?;
        let never_has_body = matches!(code, ..200 | 204);
        let body = match hop.length {
            _ if never_has_body || code == 304 || request.wants_no_body => Framing::Length(0),
            _ if hop.chunked => Framing::Chunked,
            Some(length) => Framing::Length(length),
            None => Framing::UntilClose,
        };
        let sized = matches!(body, Framing::Length(_));
        let chunks = !sized && request.http_11;
        let kind = match code {
            101 if request.upgrade => Kind::Switch,
            ..100 | 101 => return Err(Failure::NoAnswer),
            100..200 => Kind::Interim,
            _ => Kind::Final {
                keeps_client: request.keeps_client && !last && (sized || chunks),
                keeps_link: request.keeps_link
                    && hop.persists(parsed.version == Some(1))
                    && body != Framing::UntilClose,
            },
        };

        let mut head = Vec::with_capacity(bytes.len() + SPARE_BYTES);
        let digits = [code / 100, code / 10 % 10, code % 10].map(|digit| b'0' + digit as u8);
        write(&mut head, &[b"HTTP/1.1 ", &digits, b" ", parsed.reason.unwrap_or("").as_bytes(), b"\r\n"]);
        hop.pass(parsed.headers, kind == Kind::Switch, None, &mut head);
        match kind {
            Kind::Final { keeps_client: false, .. } => write_field(&mut head, "Connection", b"close"),
            Kind::Final { .. } if !request.http_11 => write_field(&mut head, "Connection", b"keep-alive"),
            _ => {}
        }
        write_end(&mut head, chunks, hop.length.filter(|_| !never_has_body && !hop.chunked));
        // An HTTP/1.0 client would take it for the answer.
        if kind == Kind::Interim && !request.http_11 {
            head.clear();
        }
        Ok(Some((length, Self { kind, continues: code == 100, flow: Flow::new(head, body, chunks) })))
    }
}
