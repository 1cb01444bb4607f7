/// How to make a patch. The patch does not depend on `threads`.
#[derive(Clone, Debug)]
pub struct Options {
    pub threads: usize,
    /// The rate at which the patch will travel.
    pub link_bits_per_second: u64,
    /// How many times slower than a current server core the applying core is.
    pub slowdown: f64,
    /// Make the smallest patch, however long it takes to apply.
    pub smallest: bool,
}

impl Default for Options {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self { threads, link_bits_per_second: 20_000_000, slowdown: 4.0, smallest: false }
    }
}

/// What `create` wrote.
#[derive(Clone, Debug)]
pub struct Summary {
    pub header: crate::Header,
    pub patch_size: u64,
    pub plain_segments: usize,
    pub fast_segments: usize,
    pub modelled_segments: usize,
}
