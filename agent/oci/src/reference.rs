//! Image names: `[HOST/]REPOSITORY[:TAG][@DIGEST]`.

use covey_shared::digest::Digest;
use url::Url;

use crate::{Error, Result};

pub(crate) const DOCKER_HUB: &str = "docker.io";

pub(crate) struct Reference {
    pub host: String,
    pub repository: String,
    pub tag: String,
    /// It overrides the tag.
    pub digest: Option<Digest>,
}

/// The registry that an image name points to, with `docker.io` for Docker Hub.
pub fn registry_host(name: &str) -> Result<String> {
    Ok(Reference::parse(name)?.host)
}

impl Reference {
    pub fn parse(name: &str) -> Result<Self> {
        let bad = |why| Error::BadName { name: name.into(), why };
        let (rest, digest) = name.split_once('@').map_or((name, None), |(rest, digest)| (rest, Some(digest)));
        let digest = digest.map(str::parse).transpose();
        let digest = digest.map_err(|_| bad("a digest is sha256: and 64 lower-case hex digits"))?;
        let (rest, tag) =
            rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((rest, "latest"));
        if !is_tag(tag) {
            return Err(bad("a tag has 1 to 128 letters, digits, _ . or -, and does not start with . or -"));
        }
        let is_host = |first: &str| {
            first == "localhost" || first.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase())
        };
        let (host, path) =
            rest.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, rest));
        check_location(host, path).map_err(bad)?;
        let host = canonical_host(host);
        let library = if host == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        Ok(Self { host: host.into(), repository: format!("{library}{path}"), tag: tag.into(), digest })
    }
}

pub(crate) fn canonical_host(host: &str) -> &str {
    if matches!(host, "index.docker.io" | "registry-1.docker.io") { DOCKER_HUB } else { host }
}

/// Both go into a URL as they are.
pub(crate) fn check_location(host: &str, repository: &str) -> Result<(), &'static str> {
    let plain = host.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c));
    if !plain || host.ends_with(':') || Url::parse(&format!("https://{host}")).is_err() {
        return Err("the registry is written HOST or HOST:PORT, with no http:// or https://");
    }
    if repository.len() > 255 || !repository.split('/').all(is_path_part) {
        return Err("a repository has up to 255 lower-case letters and digits, joined by . _ - or /");
    }
    Ok(())
}

fn is_path_part(part: &str) -> bool {
    let word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let joint = |joint: &str| matches!(joint, "." | "_" | "__") || joint.chars().all(|c| c == '-');
    part.starts_with(word) && part.ends_with(word) && part.split(word).all(joint)
}

fn is_tag(tag: &str) -> bool {
    let allowed = tag.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    allowed && (1..=128).contains(&tag.len()) && !tag.starts_with(['.', '-'])
}
