//! ELF programs: where their sections lie, and which of their bytes are addresses.

pub mod arm64;
pub mod elf;
pub mod x86;

pub const MAX_SECTIONS: usize = 24;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    /// Outside any program.
    #[default]
    Bytes,
    Arm64,
    X86,
    Data,
    /// Symbols and the like, which have no address.
    Unloaded,
}

#[derive(Clone, Copy, Default)]
pub struct Section {
    /// From the start of the program.
    pub offset: u32,
    pub length: u32,
    pub address: u32,
    pub kind: Kind,
}

#[derive(Clone, Default)]
pub struct Program {
    /// Negative if the program began in an earlier plan.
    pub start: i64,
    /// The end of its addresses, zeroed memory included.
    pub top: u32,
    /// In order, and not overlapping.
    pub sections: Vec<Section>,
}

impl Program {
    pub fn end(&self) -> i64 {
        self.start + self.sections.last().map_or(0, |last| i64::from(last.offset) + i64::from(last.length))
    }

    fn loaded(&self) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(|section| section.kind != Kind::Unloaded)
    }

    pub fn holds(&self, address: u32) -> bool {
        address <= self.top && self.sections.first().is_some_and(|first| address >= first.address)
    }

    /// The address of the largest section of code.
    pub fn text(&self) -> u32 {
        let code = self.sections.iter().filter(|section| matches!(section.kind, Kind::Arm64 | Kind::X86));
        code.max_by_key(|section| section.length).map_or(0, |section| section.address)
    }

    pub fn position_of(&self, address: u32) -> Option<i64> {
        let section = self.loaded().find(|section| address.wrapping_sub(section.address) < section.length)?;
        Some(self.start + i64::from(section.offset) + i64::from(address.wrapping_sub(section.address)))
    }

    pub fn address_of(&self, position: i64) -> Option<u32> {
        let offset = u32::try_from(position - self.start).ok()?;
        let section = self.loaded().find(|section| offset.wrapping_sub(section.offset) < section.length)?;
        Some(section.address.wrapping_add(offset.wrapping_sub(section.offset)))
    }

    /// Blanks the addresses in its code, so that code that only moved matches exactly.
    /// `bytes` start at `position`.
    pub fn mask(&self, bytes: &mut [u8], position: i64) {
        for section in &self.sections {
            let start = self.start + i64::from(section.offset) - position;
            let clip = |at: i64| at.clamp(0, bytes.len() as i64) as usize;
            let (from, to) = (clip(start), clip(start + i64::from(section.length)));
            let address = section.address.wrapping_add((from as i64 - start) as u32);
            match section.kind {
                Kind::Arm64 => {
                    arm64::mask(&mut bytes[to.min(from + (address.wrapping_neg() & 3) as usize)..to])
                }
                Kind::X86 => x86::mask(&mut bytes[from..to], address, self),
                _ => {}
            }
        }
    }
}

static NO_PROGRAM: Program = Program { start: 0, top: 0, sections: Vec::new() };

/// What lies at a position.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub program: &'a Program,
    pub kind: Kind,
    pub address: u32,
    pub section_address: u32,
    /// For how many bytes this goes on.
    pub length: i64,
}

impl<'a> Place<'a> {
    pub fn find(programs: &'a [Program], position: i64) -> Self {
        let outside =
            |length| Self { program: &NO_PROGRAM, kind: Kind::Bytes, address: 0, section_address: 0, length };
        let Some(program) = programs.get(programs.partition_point(|program| program.end() <= position))
        else {
            return outside(i64::MAX);
        };
        for section in &program.sections {
            let into = position - program.start - i64::from(section.offset);
            if into < 0 {
                return outside(-into);
            } else if into < i64::from(section.length) {
                let (address, length) =
                    (section.address.wrapping_add(into as u32), i64::from(section.length) - into);
                return Self {
                    program,
                    kind: section.kind,
                    address,
                    section_address: section.address,
                    length,
                };
            }
        }
        outside(i64::MAX)
    }
}
