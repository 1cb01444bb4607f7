//! Configs and secrets: single files, mounted read-only.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use covey_compose::Error;
use covey_shared::digest::Digest;
use covey_shared::spec::{Blob, Content, File};
use covey_shared::units::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::{Shipment, read_file};
use crate::model::Key;

const LARGEST_CONFIG: Bytes = Bytes::mib(16);
/// For all of a project's secrets together, because they travel inside the release.
const MOST_SECRET_BYTES: Bytes = Bytes(256 << 10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Config,
    Secret,
}

impl Kind {
    pub fn section(self) -> &'static str {
        match self {
            Self::Config => "configs",
            Self::Secret => "secrets",
        }
    }

    pub fn target(self, key: &Key) -> String {
        let folder = if self == Self::Secret { "/run/secrets" } else { "/" };
        let name = key.at("target").text().or(key.at("source").text());
        Path::new(folder).join(name.unwrap_or_default()).display().to_string()
    }
}

#[derive(Clone)]
pub struct Source {
    payload: Payload,
    /// The uid and gid of the operator's file, which is what a container sees under Compose.
    owner: Option<(u32, u32)>,
    mode: u32,
}

#[derive(Clone)]
enum Payload {
    Config(Blob),
    Secret(Arc<[u8]>),
}

/// A config or a secret as one service mounts it.
pub struct Attachment {
    pub target: String,
    payload: Payload,
    /// `None` is the container's user.
    owner: Option<(u32, u32)>,
    mode: u32,
}

impl Attachment {
    /// `user` is the container's, as in `1000:1000`.
    pub fn finish(self, user: &str, salt: &[u8; 32], secrets: &mut BTreeMap<Digest, Vec<u8>>) -> File {
        let content = match self.payload {
            Payload::Config(blob) => Content::Config(blob),
            Payload::Secret(bytes) => {
                let fingerprint = fingerprint(salt, &bytes);
                secrets.insert(fingerprint, bytes.to_vec());
                Content::Secret(fingerprint)
            }
        };
        let mut ids = user.split(':').map(|id| id.parse().unwrap_or(0));
        let (uid, gid) = self.owner.unwrap_or_else(|| (ids.next().unwrap_or(0), ids.next().unwrap_or(0)));
        File { content, target: self.target, uid, gid, mode: self.mode }
    }
}

/// Keyed, so that whoever reads a release cannot test guesses at a password.
fn fingerprint(salt: &[u8; 32], secret: &[u8]) -> Digest {
    // HMAC pads a short key with zeros; doing so here picks the constructor that cannot fail.
    let mut key = [0; 64];
    key[..32].copy_from_slice(salt);
    Digest(Hmac::<Sha256>::new(&key.into()).chain_update(secret).finalize().into_bytes().into())
}

impl Shipment {
    /// `key` is an entry of a service's `configs` or `secrets`.
    pub fn attach(&mut self, kind: Kind, key: &Key, target: String) -> Result<Attachment, Error> {
        let name = key.at("source").text().unwrap_or_default();
        let source = match self.sources.get(&(kind, name.into())) {
            Some(source) => source.clone(),
            None => self.load(kind, &key.root().at(kind.section()).at(name))?,
        };
        self.sources.insert((kind, name.into()), source.clone());

        let owner = match (key.at("uid").count()?, key.at("gid").count()?) {
            (None, None) => source.owner,
            (uid, gid) => Some((uid.unwrap_or(0), gid.unwrap_or(0))),
        };
        let octal = |text| u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o777);
        let mode = key.at("mode").text().map_or(Some(source.mode), octal);
        let mode = mode.ok_or_else(|| key.at("mode").unexpected("an octal mode such as 0440"))?;
        Ok(Attachment { target, payload: source.payload, owner, mode })
    }

    fn load(&mut self, kind: Kind, key: &Key) -> Result<Source, Error> {
        let instead = "give it a `file` or an `environment` variable, and covey delivers it";
        for name in ["external", "driver", "driver_opts", "template_driver"] {
            key.at(name).forbid("is for Swarm's store, which gateways do not have", instead)?;
        }
        key.at("name").take();
        key.at("labels").skip("it becomes a file, which has no labels");

        let limit = if kind == Kind::Secret { MOST_SECRET_BYTES } else { LARGEST_CONFIG };
        let (bytes, owner, mode) = match key.at("file").text().map(Path::new) {
            Some(path) => {
                let (bytes, metadata) = read_file(&key.at("file"), path, limit)?;
                self.secret_files.extend((kind == Kind::Secret).then(|| path.into()));
                (bytes, Some((metadata.uid(), metadata.gid())), metadata.mode() & 0o777)
            }
            None => (inline(key)?.into(), None, 0o444),
        };
        let mut size = Bytes(bytes.len() as u64);
        if kind == Kind::Secret {
            size = size + self.secret_bytes;
            self.secret_bytes = size;
        }
        if size > limit {
            let problem = format_args!("goes past the limit of {limit} for {}", kind.section());
            return Err(key.refuse(problem, "a large file can travel as a relative bind"));
        }
        let payload = match kind {
            Kind::Secret => Payload::Secret(bytes.into()),
            Kind::Config => Payload::Config(self.store(|file| file.write_all(&bytes)).map_err(|error| {
                key.refuse(format_args!("cannot be packed: {error}"), "make room in the temporary folder")
            })?),
        };
        Ok(Source { payload, owner, mode })
    }
}

fn inline<'a>(key: &Key<'a>) -> Result<&'a str, Error> {
    let content = key.at("content").text();
    let Some(variable) = key.at("environment").text() else { return Ok(content.unwrap_or_default()) };
    key.project().environment.get(variable).map(String::as_str).or(content).ok_or_else(|| {
        let problem = format_args!("names the variable {variable:?}, which is not set");
        key.at("environment").refuse(problem, "set it in the environment or in .env")
    })
}
