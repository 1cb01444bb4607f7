//! A binary arithmetic coder.

pub trait Bits {
    /// Codes a bit that is set with a probability of `one` in 65536.
    fn code(&mut self, bit: bool, one: u32) -> bool;

    /// Whether a decoder has read further than any encoder writes.
    fn overran(&self) -> bool {
        false
    }
}

#[derive(Default)]
struct Interval {
    low: u32,
    /// The complement of the upper end, so that the default is the whole range.
    headroom: u32,
}

impl Interval {
    #[inline]
    fn split(&self, one: u32) -> u32 {
        self.low + ((u64::from(!self.headroom - self.low) * u64::from(one)) >> 16) as u32
    }

    #[inline]
    fn narrow(&mut self, bit: bool, split: u32, mut settled: impl FnMut(u8)) {
        if bit {
            self.headroom = !split;
        } else {
            self.low = split + 1;
        }
        while (self.low ^ !self.headroom) >> 24 == 0 {
            settled((self.low >> 24) as u8);
            self.low <<= 8;
            self.headroom <<= 8;
        }
    }
}

#[derive(Default)]
pub struct Encoder {
    interval: Interval,
    out: Vec<u8>,
}

impl Encoder {
    pub fn finish(mut self) -> Vec<u8> {
        // The decoder reads zeros past the end.
        self.out.push((self.interval.low >> 24) as u8 + 1);
        self.out
    }
}

impl Bits for Encoder {
    #[inline]
    fn code(&mut self, bit: bool, one: u32) -> bool {
        self.interval.narrow(bit, self.interval.split(one), |byte| self.out.push(byte));
        bit
    }
}

pub struct Decoder<'a> {
    interval: Interval,
    value: u32,
    input: &'a [u8],
    at: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        let value = u32::from_be_bytes(std::array::from_fn(|i| input.get(i).copied().unwrap_or(0)));
        Self { interval: Interval::default(), value, input, at: 4 }
    }
}

impl Bits for Decoder<'_> {
    #[inline]
    fn code(&mut self, _: bool, one: u32) -> bool {
        let split = self.interval.split(one);
        let bit = self.value <= split;
        self.interval.narrow(bit, split, |_| {
            self.value = self.value << 8 | u32::from(self.input.get(self.at).copied().unwrap_or(0));
            self.at += 1;
        });
        bit
    }

    fn overran(&self) -> bool {
        self.at > self.input.len() + 3
    }
}
