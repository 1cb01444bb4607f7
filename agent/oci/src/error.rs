//! What can go wrong, and whether to try again.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use covey_shared::digest::Digest;
use covey_shared::spec::Platform;
use covey_shared::units::Bytes;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is complete: it includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} has {free} free and {needed} is needed; free some space on that disk", dir.display())]
    NoSpace { dir: PathBuf, needed: Bytes, free: Bytes },
    #[error("blob {0} is already being received")]
    Busy(Digest),
    #[error("blob {0} is not in the store")]
    MissingBlob(Digest),
    #[error("the source sent more than the {size} bytes of blob {digest}; fetch it from another source")]
    TooLong { digest: Digest, size: u64 },
    #[error("only {received} of the {size} bytes of blob {digest} arrived; fetch the rest")]
    Incomplete { digest: Digest, received: u64, size: u64 },
    #[error("the bytes received for blob {expected} have digest {actual} and were deleted; fetch it again")]
    Mismatch { expected: Digest, actual: Digest },
    #[error("stored blob {digest} is damaged ({why}); remove it and fetch it again")]
    BadBlob { digest: Digest, why: String },
    #[error("cannot pass on the image archive: {0}")]
    Archive(io::Error),

    #[error("{name:?} is not an image name: {why}")]
    BadName { name: String, why: &'static str },
    #[error("{0:?} is not a Linux platform; write one such as linux/arm64, linux/arm/v7 or linux/amd64")]
    BadPlatform(String),
    #[error("cannot read the login for {host}: {why}; repair that, or run `docker login {host}`")]
    Credential { host: String, why: String },
    #[error("cannot reach {host}: {why}; check the name, the network and any proxy")]
    Unreachable { host: String, why: String },
    #[error("{host} speaks only plain HTTP; to allow that, add {host} to COVEY_INSECURE_REGISTRIES")]
    PlainHttp { host: String },
    #[error(
        "cannot trust {host}: {why}; check this machine's clock and ca-certificates package, or put the \
         registry's CA in /etc/docker/certs.d/{host}/ca.crt"
    )]
    Untrusted { host: String, why: String },
    #[error(
        "{host} denied access to {what} ({why}); check the name, or run `docker login {host}` and deploy again"
    )]
    Denied { host: String, what: String, why: String },
    #[error("{host} does not have {what}; check the name and tag, and that the image was pushed")]
    NotFound { host: String, what: String },
    #[error("{host} is limiting requests; try again later, or run `docker login {host}` for a higher limit")]
    RateLimited { host: String, retry_after: Option<Duration> },
    #[error("{host} failed to serve {what}: {why}; try again later")]
    Unavailable { host: String, what: String, why: String },
    #[error("{host} gave an unusable answer for {what}: {why}; check that it is an image registry")]
    BadAnswer { host: String, what: String, why: String },
    #[error("cannot use image {name}: {why}")]
    BadImage { name: String, why: String },
    #[error(
        "image {name} is for {}, but the gateways are {}; build it for them or choose another tag",
        has.join(", "),
        wanted.iter().map(Platform::to_string).collect::<Vec<_>>().join(", ")
    )]
    WrongPlatform { name: String, has: Vec<String>, wanted: Vec<Platform> },

    #[error("cannot run `docker`: {0}; `build:` and local images need the Docker CLI on this machine")]
    NoDocker(io::Error),
    #[error("`docker {command}` failed: {why}; check that the engine is running and that you may use it")]
    Docker { command: &'static str, why: String },
    #[error("cannot build {name}: build.{key} {why}")]
    BuildKey { name: String, key: String, why: String },
    #[error("building {name} for {platform} failed; Docker's output above says why")]
    BuildFailed { name: String, platform: Platform },
    #[error(
        "{name} was built for {built} instead of {wanted}; install docker-buildx, and check any \
         `FROM --platform` in the Dockerfile"
    )]
    BuiltWrongPlatform { name: String, built: Platform, wanted: Platform },
}

impl Error {
    /// Whether asking the same source again is pointless until a person changes something.
    pub fn is_permanent(&self) -> bool {
        !matches!(
            self,
            Self::File { .. }
                | Self::NoSpace { .. }
                | Self::Busy(_)
                | Self::MissingBlob(_)
                | Self::Incomplete { .. }
                | Self::Mismatch { .. }
                | Self::BadBlob { .. }
                | Self::Archive(_)
                | Self::Unreachable { .. }
                // A gateway with no clock of its own distrusts every certificate until it learns the time.
                | Self::Untrusted { .. }
                | Self::RateLimited { .. }
                | Self::Unavailable { .. }
                | Self::Docker { .. }
        )
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::NotFound { .. } | Self::MissingBlob(_))
    }

    /// Docker Hub gives this answer for a repository that does not exist, too.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Denied { .. })
    }

    /// The stored blob to remove and fetch again, if that is the remedy.
    pub fn bad_blob(&self) -> Option<Digest> {
        match self {
            Self::BadBlob { digest, .. } | Self::MissingBlob(digest) => Some(*digest),
            _ => None,
        }
    }

    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }

    pub(crate) fn bad_image(name: &str, why: impl ToString) -> Self {
        Self::BadImage { name: name.into(), why: why.to_string() }
    }
}

/// Runs disk work off the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::at(path)(error.into()))?
}
