//! A run's output so far. A little stays in memory, so a short job writes none of it to the disk.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::Result;
use covey_oci::Store;
use covey_shared::digest::{Digest, Hasher};
use covey_shared::jobs::Parcel;
use covey_shared::units::Bytes;
use tempfile::SpooledTempFile;

const IN_MEMORY: usize = 256 << 10;

pub(super) struct Spool {
    streams: [Stream; 2],
    room: u64,
    /// There was more than it has room for.
    pub has_overflowed: bool,
}

struct Stream {
    file: SpooledTempFile,
    length: u64,
    hasher: Hasher,
}

impl Spool {
    pub fn new(folder: &Path, limit: Bytes) -> Self {
        let stream = |()| Stream {
            file: tempfile::spooled_tempfile_in(IN_MEMORY, folder),
            length: 0,
            hasher: Hasher::default(),
        };
        Self { streams: [(); 2].map(stream), room: limit.0, has_overflowed: false }
    }

    /// Skips what it has already. Returns the offsets after the pieces.
    pub fn write(&mut self, mut offsets: [u64; 2], pieces: [Vec<u8>; 2]) -> io::Result<[u64; 2]> {
        for ((stream, offset), piece) in self.streams.iter_mut().zip(&mut offsets).zip(pieces) {
            let known = stream.length.saturating_sub(*offset).min(piece.len() as u64);
            *offset += piece.len() as u64;
            let piece = &piece[known as usize..];
            let kept = &piece[..self.room.min(piece.len() as u64) as usize];
            self.has_overflowed |= kept.len() < piece.len();
            stream.file.seek(SeekFrom::End(0))?;
            stream.file.write_all(kept)?;
            stream.hasher.update(kept);
            stream.length += kept.len() as u64;
            self.room -= kept.len() as u64;
        }
        Ok(offsets)
    }

    pub fn has_more(&self, offsets: [u64; 2]) -> bool {
        self.streams.iter().zip(offsets).any(|(stream, offset)| stream.length > offset)
    }

    pub fn read(&mut self, offsets: [u64; 2], most: usize) -> io::Result<[Vec<u8>; 2]> {
        let mut pieces = [Vec::new(), Vec::new()];
        for ((stream, offset), piece) in self.streams.iter_mut().zip(offsets).zip(&mut pieces) {
            stream.file.seek(SeekFrom::Start(offset.min(stream.length)))?;
            (&mut stream.file).take(most as u64).read_to_end(piece)?;
        }
        Ok(pieces)
    }

    pub fn digests(&self) -> [Digest; 2] {
        self.streams.each_ref().map(|stream| stream.hasher.clone().finish())
    }

    /// Leaves the spool empty, so that nobody waits for it while [`Self::pack`] works.
    pub fn take(&mut self, folder: &Path) -> Self {
        std::mem::replace(self, Self::new(folder, Bytes(0)))
    }

    /// It blocks.
    pub fn pack(self, store: &Store) -> Result<[Parcel; 2]> {
        let [stdout, stderr] = self.streams.map(|Stream { mut file, length, .. }| -> Result<Parcel> {
            file.rewind()?;
            if length > Parcel::LARGEST_INLINE as u64 {
                return Ok(Parcel::Stored(store.insert(file)?));
            }
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            Ok(Parcel::Inline(bytes))
        });
        Ok([stdout?, stderr?])
    }
}
