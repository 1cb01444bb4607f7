//! How much input is read. Each limit is far above real use.

use crate::error::{Fault, Result};

/// The size of one Compose, env or label file.
pub const MAX_FILE_BYTES: usize = 4 << 20;
/// Compose files read for one project, counting each `include` of a file.
pub const MAX_FILES: usize = 2_500;
/// Files and YAML documents that are merged on top of each other.
pub const MAX_LAYERS: usize = 256;
/// Depth of YAML collections, and of `${A:-${B}}`.
pub const MAX_NESTING: usize = 64;
/// Length of a chain of `include` or of `extends`.
pub const MAX_CHAIN: usize = 32;
/// Values in a project, once aliases, `extends`, `include` and env files are expanded.
pub const MAX_VALUES: usize = 1_000_000;
/// Text in a project: its files, each time that they are read, and their values once variables are expanded too.
pub const MAX_TEXT_BYTES: usize = 64 << 20;
/// Ports that the short forms in a project expand to.
pub const MAX_PORTS: usize = 65_536;
/// Address pools of one network, over the files that are merged.
pub const MAX_ADDRESS_POOLS: usize = 64;
/// Text that is parsed again, which a file is for each spelling in it that only Compose accepts.
pub(crate) const MAX_REPARSED_BYTES: usize = MAX_FILE_BYTES;

/// What a piece of a project costs to hold.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weight {
    values: usize,
    bytes: usize,
}

impl Weight {
    pub fn value(text: &str) -> Self {
        Self { values: 1, bytes: text.len() }
    }

    pub fn text(text: &str) -> Self {
        Self { values: 0, bytes: text.len() }
    }

    /// Comments count too: they take time each time that a file is read.
    pub fn file(bytes: &[u8]) -> Self {
        Self { values: 1, bytes: bytes.len() }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            values: self.values.saturating_add(other.values),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    pub fn check(self) -> Result<()> {
        let excess = if self.values > MAX_VALUES {
            format!("{MAX_VALUES} values")
        } else if self.bytes > MAX_TEXT_BYTES {
            format!("{} MiB of text", MAX_TEXT_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Fault::new(
            format!("the project expands to more than {excess}"),
            "look for aliases, includes or variables that repeat each other, or split the project",
        ))
    }
}
