use std::io;

/// Why a patch could not be made or applied.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this is not a covey patch")]
    NotAPatch,
    #[error("the patch has format version {0}, which this covey does not read; upgrade covey")]
    LaterVersion(u8),
    #[error("the patch ends early; fetch the rest of it")]
    Truncated,
    #[error("the patch is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("the patch needs {needed} old file(s), but {given} were given")]
    BaseCount { needed: usize, given: usize },
    /// Counted from 0, in the order of the header.
    #[error("old file {} is not the one that the patch was made from", .0 + 1)]
    WrongBase(usize),
    #[error("a patch takes at most 256 old files, and files of at most 64 GiB")]
    TooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Corrupt(otherwise)) }
}
