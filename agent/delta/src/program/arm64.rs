//! The ARM64 instructions that hold addresses.

/// Where an instruction keeps a signed distance, in words.
#[derive(Clone, Copy)]
pub struct Reach {
    shift: u32,
    width: u32,
}

impl Reach {
    /// `b` and `bl`.
    pub const FAR: Self = Self { shift: 0, width: 26 };

    #[inline]
    pub fn of(word: u32) -> Option<Self> {
        if word & 0x7c00_0000 == 0x1400_0000 {
            Some(Self::FAR)
        } else if word & 0xff00_0010 == 0x5400_0000 || word & 0x7e00_0000 == 0x3400_0000 {
            Some(Self { shift: 5, width: 19 }) // b.cond, cbz, cbnz
        } else if word & 0x7e00_0000 == 0x3600_0000 {
            Some(Self { shift: 5, width: 14 }) // tbz, tbnz
        } else {
            None
        }
    }

    pub fn target(self, word: u32, here: u32) -> u32 {
        here.wrapping_add_signed(((word << (32 - self.shift - self.width)) as i32 >> (32 - self.width)) << 2)
    }

    pub fn aim(self, word: u32, here: u32, target: u32) -> u32 {
        let field = ((1 << self.width) - 1) << self.shift;
        word & !field | (target.wrapping_sub(here) >> 2) << self.shift & field
    }
}

pub fn is_call(word: u32) -> bool {
    word >> 26 == 0x25
}

pub fn is_adrp(word: u32) -> bool {
    word & 0x9f00_0000 == 0x9000_0000
}

pub fn is_store(word: u32) -> bool {
    word & 0x0a40_0000 == 0x0800_0000
}

pub fn destination(word: u32) -> usize {
    word as usize & 31
}

pub fn base(word: u32) -> usize {
    word as usize >> 5 & 31
}

/// The page that an `adrp` names.
pub fn page(word: u32, here: u32) -> u32 {
    (here & !0xfff).wrapping_add(((word >> 5 & 0x7ffff) << 2 | word >> 29 & 3) << 12)
}

pub fn aim_page(word: u32, here: u32, target: u32) -> u32 {
    let pages = ((target & !0xfff).wrapping_sub(here & !0xfff) as i32 >> 12) as u32;
    word & 0x9f00_001f | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5
}

/// For an `add`, load or store that can complete an `adrp`: the scale of its 12-bit offset.
pub fn offset_scale(word: u32) -> Option<u32> {
    if word & 0xffc0_0000 == 0x9100_0000 {
        Some(0)
    } else if word & 0x3b00_0000 == 0x3900_0000 {
        Some(if word & 0x0480_0000 == 0x0480_0000 { 4 } else { word >> 30 })
    } else {
        None
    }
}

pub fn offset(word: u32) -> Option<u32> {
    Some((word >> 10 & 0xfff) << offset_scale(word)?)
}

pub fn aim_offset(word: u32, target: u32) -> u32 {
    word & !(0xfff << 10) | ((target & 0xfff) >> offset_scale(word).unwrap_or(0)) << 10
}

/// Makes calls and pages absolute, so that equal targets give equal words. With `here` negated it undoes that.
pub fn rebase(word: u32, here: i32) -> u32 {
    if is_call(word) {
        word & 0xfc00_0000 | word.wrapping_add_signed(here / 4) & 0x3ff_ffff
    } else if is_adrp(word) {
        let pages = ((word >> 5 & 0x7ffff) << 2 | word >> 29 & 3).wrapping_add_signed(here / 4096);
        word & 0x9f00_001f | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5
    } else {
        word
    }
}

pub fn mask(code: &mut [u8]) {
    let mut page_until = [0; 32];
    for (at, bytes) in code.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let mut word = u32::from_le_bytes(*bytes);
        if is_call(word | 1 << 31) {
            word = Reach::FAR.aim(word, 0, 0);
        } else if is_adrp(word) {
            page_until[destination(word)] = at + 16;
            word = aim_page(word, 0, 0);
        } else if at < page_until[base(word)] && offset_scale(word).is_some() {
            page_until[destination(word)] = 0;
            word = aim_offset(word, 0);
        }
        *bytes = word.to_le_bytes();
    }
}
