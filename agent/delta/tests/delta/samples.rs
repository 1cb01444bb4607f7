//! Files to make patches of, built from a seed.

use std::fs::File;
use std::io::Write;

use covey_delta::{Content, Error, Options, Summary};

/// Its own generator, so that the golden patches outlive any library's.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.below(256) as u8).collect()
    }
}

pub fn text(seed: u64, lines: usize) -> Vec<u8> {
    let mut random = Random(seed);
    let words = ["gateway", "replica", "wave", "site", "release"];
    (0..lines)
        .flat_map(|_| format!("{} = {}\n", words[random.below(5)], random.below(100_000)).into_bytes())
        .collect()
}

pub const ARM64: u16 = 183;
pub const X86: u16 = 62;

/// An ELF file of functions that call each other and name data, and a table of pointers to them.
/// In the `next` version every seventh function is longer, which moves nearly every address.
pub fn program(machine: u16, functions: usize, next: bool) -> Vec<u8> {
    const BASE: u32 = 0x40_0000;
    let size = |function: usize| if next && function % 7 == 3 { 144 } else { 128 };
    let start = |function: usize| BASE + 512 + (0..function).map(size).sum::<u32>();
    let mut file = vec![0; 512];
    for function in 0..functions {
        let mut random = Random(function as u64);
        while BASE + (file.len() as u32) < start(function + 1) {
            let (here, callee) = (BASE + file.len() as u32, start(random.below(functions)));
            let (datum, noise) =
                (start(functions) + 8 * random.below(functions) as u32, random.below(1 << 20) as u32);
            if machine == ARM64 {
                let pages = (datum >> 12) - (here >> 12);
                let adrp = 0x9000_0001 | (pages & 3) << 29 | (pages >> 2) << 5;
                let call = 0x9400_0000 | (callee.wrapping_sub(here + 12) >> 2) & 0x3ff_ffff;
                file.extend(
                    [adrp, 0x9100_0021 | (datum & 0xfff) << 10, 0x5280_0002 | noise << 5 & 0x1f_ffe0, call]
                        .map(u32::to_le_bytes)
                        .concat(),
                );
            } else {
                let (lea, call) =
                    ((datum - here - 7).to_le_bytes(), callee.wrapping_sub(here + 16).to_le_bytes());
                file.extend(
                    [
                        &[0x48, 0x8d, 0x05][..],
                        &lea,
                        &[0x66, 0xb9, noise as u8 & 0x7f, (noise >> 8) as u8 & 0x7f, 0xe8],
                        &call,
                    ]
                    .concat(),
                );
            }
        }
    }
    let code_end = file.len() as u64;
    file.extend((0..functions).flat_map(|function| u64::from(start(function)).to_le_bytes()));
    let table = file.len() as u64;
    for (flags, from, to) in [(6, 512, code_end), (2, code_end, table)] {
        file.extend(
            [1 << 32, flags, u64::from(BASE) + from, from, to - from, 0, 0, 0].map(u64::to_le_bytes).concat(),
        );
    }
    file[..6].copy_from_slice(b"\x7fELF\x02\x01");
    file[18..20].copy_from_slice(&machine.to_le_bytes());
    file[40..48].copy_from_slice(&table.to_le_bytes());
    file[60] = 2;
    file
}

pub fn tar(time: u32, files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = Vec::new();
    for (name, content) in files {
        let mut header = [0; 512];
        header[..name.len()].copy_from_slice(name.as_bytes());
        header[124..157]
            .copy_from_slice(format!("{:011o}\0{time:011o}\0        0", content.len()).as_bytes());
        header[257..265].copy_from_slice(b"ustar\x0000");
        let sum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
        archive.extend([&header, *content].concat());
        archive.resize(archive.len().next_multiple_of(512), 0);
    }
    archive
}

/// A small layer with one of everything that the codec treats specially.
/// The two gzip files hold the squares up to 300², the second with a line put before them.
pub fn layer(next: bool) -> Vec<u8> {
    let mut settings = text(1, 150);
    if next {
        settings.splice(700..720, text(2, 12));
        (1500..2400).step_by(100).for_each(|at| settings[at] ^= 1);
    }
    let gzip: &[u8] = if next { include_bytes!("golden/new.gz") } else { include_bytes!("golden/old.gz") };
    let (arm, x86, fixed) = (program(ARM64, 40, next), program(X86, 40, next), Random(3).bytes(34_000));
    let files =
        [("arm", &arm[..]), ("fixed", &fixed), ("notes.gz", gzip), ("settings", &settings), ("x86", &x86)];
    tar(1_750_000_000 + u32::from(next), &files)
}

pub fn file(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub fn smallest() -> Options {
    Options { smallest: true, ..Options::default() }
}

/// Makes a patch, and checks that it gives `new` from the bases that it lists.
pub fn round_trip(old: &[&[u8]], new: &[u8], options: &Options) -> (Vec<u8>, Summary) {
    let (files, mut patch): (Vec<_>, _) = (old.iter().map(|old| file(old)).collect(), Vec::new());
    let summary =
        covey_delta::create(&files.iter().collect::<Vec<_>>(), &file(new), &mut patch, options).unwrap();
    assert_eq!(summary.patch_size, patch.len() as u64);
    assert_eq!(covey_delta::inspect(&patch[..]).unwrap(), summary.header);
    let find = |base: &Content| files.iter().find(|file| Content::of(file).unwrap() == *base).unwrap();
    assert!(apply(&summary.header.bases.iter().map(find).collect::<Vec<_>>(), &patch).unwrap() == new);
    (patch, summary)
}

pub fn apply(bases: &[&File], patch: &[u8]) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    covey_delta::apply(bases, patch, &mut out, 2).map(|()| out)
}
