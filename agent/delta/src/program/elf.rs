//! Reads section headers. Only the maker of a patch does so; the plan carries what it finds.

use std::io;

use super::{Kind, MAX_SECTIONS, Program, Section};
use crate::layer::{Layer, word_at};

/// 64 bits, little-endian.
pub const SIGNATURE: &[u8] = b"\x7fELF\x02\x01";

/// Smaller sections are not worth telling from their neighbours.
const SMALL: u32 = 16 << 10;

pub fn read(layer: Layer, at: u64) -> io::Result<Option<Program>> {
    let header = layer.read(at, 64)?;
    let code = match word_at(&header, 16) >> 16 {
        183 => Kind::Arm64,
        62 => Kind::X86,
        _ => return Ok(None),
    };
    let table =
        layer.read(at + u64::from(word_at(&header, 40)), 64 * (word_at(&header, 60) as usize & 0xff))?;
    let (mut top, mut found) = (0, Vec::new());
    for entry in table.chunks_exact(64) {
        let [form, flags, address, offset, length] = [4, 8, 16, 24, 32].map(|field| word_at(entry, field));
        let (loaded, in_file) = (flags & 2 != 0, form != 8);
        let kind = match (loaded, flags & 4 != 0) {
            (true, true) => code,
            (true, false) => Kind::Data,
            (false, _) => Kind::Unloaded,
        };
        top = top.max(if loaded { address.saturating_add(length) } else { 0 });
        let fits = offset.checked_add(length).is_some_and(|end| at + u64::from(end) <= layer.size);
        if in_file && fits && length > 0 && (loaded || length >= SMALL) && flags & 0x800 == 0 {
            found.push(Section { offset, length, address: if loaded { address } else { offset }, kind });
        }
    }
    found.sort_by_key(|section| section.offset);
    let mut sections: Vec<Section> = Vec::new();
    let bias = |section: &Section| section.address.wrapping_sub(section.offset);
    for section in found {
        match sections.last_mut() {
            Some(last) if section.offset < last.offset + last.length => {}
            Some(last)
                if section.length < SMALL && last.kind == section.kind && bias(last) == bias(&section) =>
            {
                last.length = section.offset + section.length - last.offset;
            }
            _ => sections.push(section),
        }
    }
    sections.truncate(MAX_SECTIONS);
    Ok((!sections.is_empty()).then_some(Program { start: at as i64, top, sections }))
}
