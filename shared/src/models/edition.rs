//! A model that an operator has signed for a site, in place of the one in the binary.

use serde::{Deserialize, Serialize};

use super::Task;
use crate::digest::Digest;
use crate::trust::{Document, PublicKey, Signed, Unchecked, raw};
use crate::units::Bytes;

/// Of the ONNX file, and of its check vectors.
pub const LARGEST_MODEL: Bytes = Bytes(256 << 10);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edition {
    pub site: PublicKey,
    pub task: Task,
    pub generation: u64,
    /// `None` goes back to the model in the binary.
    pub model: Option<Model>,
}

/// The files that `scripts/train` writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    #[serde(with = "raw")]
    pub onnx: Vec<u8>,
    pub check_vectors: String,
}

impl Document for Edition {
    const PURPOSE: &str = "model";
}

/// Later generations win, and ties break by hash.
pub type EditionId = (u64, Digest);

impl Signed<Edition> {
    pub fn id(&self) -> EditionId {
        (self.generation, self.digest())
    }
}

/// The latest edition that a gateway holds of a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub id: EditionId,
    /// The hash of the ONNX file, or `None` for the one in the binary. On an error that one runs too.
    pub running: Result<Option<Digest>, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Edition(Unchecked),
    WantEdition(Task),
    /// An operator asks for the record of decisions, from this byte on.
    WantDecisions {
        offset: u64,
    },
    /// Deflated. `next` is `None` at the end.
    Decisions {
        offset: u64,
        #[serde(with = "raw")]
        lines: Vec<u8>,
        next: Option<u64>,
    },
}
