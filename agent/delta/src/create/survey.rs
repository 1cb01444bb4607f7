//! Finds the programs and deflate streams of a file by their signatures, wherever they lie.

use std::io;

use crate::deflate::{MAX_STREAM, header_length, inflate};
use crate::layer::source::OldStream;
use crate::layer::{Layer, TAR_BLOCK};
use crate::program::{Program, elf};

const STEP: usize = 16 << 20;
/// Shorter streams cost more to describe than opening them saves.
const MIN_STREAM: usize = 48;

#[derive(Default)]
pub struct Survey {
    pub programs: Vec<Program>,
    /// Each with the CRC-32 of its packed bytes. None lies inside a program.
    pub streams: Vec<(OldStream, u32)>,
}

impl Survey {
    /// Adds what `layer` holds, at positions counted from `origin`.
    pub fn add(&mut self, layer: Layer, origin: u64) -> io::Result<()> {
        let (mut plain, mut start) = (vec![0; MAX_STREAM], 0);
        // Headers that lead nowhere must not make the survey quadratic.
        let mut failures_left = 1000 + layer.size / (64 << 10);
        while start < layer.size {
            let bytes = layer.read(start, STEP + MAX_STREAM + (256 << 10))?;
            let mut at = 0;
            while at < bytes.len().min(STEP) {
                let (rest, position) = (&bytes[at..], start + at as u64);
                if position.is_multiple_of(TAR_BLOCK as u64)
                    && rest.starts_with(elf::SIGNATURE)
                    && let Some(mut program) = elf::read(layer, position)?
                {
                    at += (program.end() - program.start) as usize;
                    program.start += origin as i64;
                    self.programs.push(program);
                    continue;
                }
                if let Some(header) =
                    header_length(rest).filter(|&header| header < rest.len() && failures_left > 0)
                {
                    let stream = &rest[header..rest.len().min(header + MAX_STREAM)];
                    if let Some((packed, size)) = inflate(stream, &mut plain) {
                        let found = OldStream {
                            at: origin + position + header as u64,
                            packed: packed as u32,
                            plain: size as u32,
                        };
                        self.streams.extend(
                            (size >= MIN_STREAM).then(|| (found, crc32fast::hash(&stream[..packed]))),
                        );
                        at += header + packed;
                        continue;
                    }
                    failures_left -= 1;
                }
                at += 1;
            }
            start += at as u64;
        }
        Ok(())
    }
}
