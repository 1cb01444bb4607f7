//! Header fields: what they say about one connection, and which of them pass on to the next.

use std::io::Write;

use httparse::{Header, Status};

use super::Failure;

pub const MOST_FIELDS: usize = 100;

/// What a head says about its own connection and body.
#[derive(Default)]
pub struct Hop<'a> {
    pub length: Option<u64>,
    pub chunked: bool,
    pub has_host: bool,
    pub expects: bool,
    close: bool,
    keep_alive: bool,
    upgrade_option: bool,
    upgrade_field: bool,
    /// Fields that `Connection` keeps to this hop.
    private: Vec<&'a [u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Name {
    Connection,
    ContentLength,
    Expect,
    ForwardedFor,
    Host,
    KeepAlive,
    Te,
    TransferEncoding,
    Upgrade,
    Other,
}

impl Name {
    fn of(field: &Header) -> Self {
        // Most names are told apart by their length alone.
        let (known, name) = match field.name.len() {
            2 => ("te", Self::Te),
            4 => ("host", Self::Host),
            6 => ("expect", Self::Expect),
            7 => ("upgrade", Self::Upgrade),
            10 if field.name.starts_with(['k', 'K']) => ("keep-alive", Self::KeepAlive),
            10 => ("connection", Self::Connection),
            14 => ("content-length", Self::ContentLength),
            15 => ("x-forwarded-for", Self::ForwardedFor),
            16 => ("proxy-connection", Self::KeepAlive),
            17 => ("transfer-encoding", Self::TransferEncoding),
            _ => return Self::Other,
        };
        if field.name.eq_ignore_ascii_case(known) { name } else { Self::Other }
    }
}

impl<'a> Hop<'a> {
    pub fn read(fields: &[Header<'a>]) -> Result<Self, Failure> {
        let mut hop = Self::default();
        for field in fields {
            match Name::of(field) {
                Name::Connection => {
                    field.value.split(|byte| *byte == b',').for_each(|option| hop.note(option.trim_ascii()));
                }
                Name::ContentLength => {
                    let length = number(field.value).filter(|new| hop.length.is_none_or(|old| old == *new));
                    hop.length = Some(length.ok_or(Failure::Malformed("Content-Length is not one number"))?);
                }
                Name::TransferEncoding if hop.chunked || !field.value.eq_ignore_ascii_case(b"chunked") => {
                    return Err(Failure::Unsupported("a Transfer-Encoding other than chunked"));
                }
                Name::TransferEncoding => hop.chunked = true,
                Name::Host if hop.has_host => return Err(Failure::Malformed("Host is given twice")),
                Name::Host => hop.has_host = true,
                Name::Expect => hop.expects = true,
                Name::Upgrade => hop.upgrade_field = true,
                _ => {}
            }
        }
        Ok(hop)
    }

    fn note(&mut self, option: &'a [u8]) {
        if option.eq_ignore_ascii_case(b"keep-alive") {
            self.keep_alive = true;
        } else if option.eq_ignore_ascii_case(b"close") {
            self.close = true;
        } else if option.eq_ignore_ascii_case(b"upgrade") {
            self.upgrade_option = true;
        } else if self.private.len() < MOST_FIELDS {
            self.private.push(option);
        }
    }

    /// Whether the connection outlasts this message.
    pub fn persists(&self, http_11: bool) -> bool {
        !self.close && (http_11 || self.keep_alive)
    }

    pub fn asks_upgrade(&self) -> bool {
        self.upgrade_option && self.upgrade_field
    }

    /// Writes the fields that pass, apart from the body's framing. `client` is added to `X-Forwarded-For`.
    pub fn pass(&self, fields: &[Header], upgrade: bool, client: Option<&str>, head: &mut Vec<u8>) {
        let mut earlier_clients = Vec::new();
        for field in fields {
            let private = self.private.iter().any(|name| name.eq_ignore_ascii_case(field.name.as_bytes()));
            let passes = match Name::of(field) {
                Name::Connection | Name::KeepAlive | Name::ContentLength | Name::TransferEncoding => false,
                Name::Host => true,
                Name::Upgrade => upgrade,
                Name::Te => field.value == b"trailers",
                Name::ForwardedFor if client.is_some() && !private => {
                    earlier_clients.extend([field.value, b", "].concat());
                    false
                }
                _ => !private,
            };
            if passes {
                write_field(head, field.name, field.value);
            }
        }
        if let Some(client) = client {
            write(head, &[b"X-Forwarded-For: ", &earlier_clients, client.as_bytes(), b"\r\n"]);
        }
        if upgrade {
            write_field(head, "Connection", b"upgrade");
        }
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    // `parse` would allow a sign.
    str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?.parse().ok()
}

pub fn complete<T>(parsed: httparse::Result<T>) -> Result<Option<T>, Failure> {
    match parsed {
        Ok(Status::Complete(parsed)) => Ok(Some(parsed)),
        Ok(Status::Partial) => Ok(None),
        Err(httparse::Error::TooManyHeaders) => Err(Failure::HeadTooLarge),
        Err(error) => Err(Failure::NotHttp(error)),
    }
}

pub fn write(head: &mut Vec<u8>, pieces: &[&[u8]]) {
    pieces.iter().for_each(|piece| head.extend_from_slice(piece));
}

pub fn write_field(head: &mut Vec<u8>, name: &str, value: &[u8]) {
    write(head, &[name.as_bytes(), b": ", value, b"\r\n"]);
}

/// Says how the body is framed, and ends the head.
pub fn write_end(head: &mut Vec<u8>, chunks: bool, length: Option<u64>) {
    if chunks {
        write_field(head, "Transfer-Encoding", b"chunked");
    } else if let Some(length) = length {
        let _ = write!(head, "Content-Length: {length}\r\n");
    }
    head.extend_from_slice(b"\r\n");
}
