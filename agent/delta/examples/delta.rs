//! The codec alone, for benchmarks.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufReader, BufWriter};
use std::process::ExitCode;

use covey_delta::{Content, Options};

const USAGE: &str = "usage: delta create OLD... NEW -o PATCH [--smallest] [--threads N]
       delta apply OLD... PATCH -o NEW [--threads N]";

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let verb = arguments.next().filter(|verb| verb == "create" || verb == "apply").ok_or(USAGE)?;
    let (mut options, mut files, mut output) = (Options::default(), Vec::new(), None);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "-o" => output = arguments.next(),
            "--smallest" => options.smallest = true,
            "--threads" => options.threads = arguments.next().ok_or(USAGE)?.parse()?,
            path => files.push(File::open(path).map_err(|error| format!("{path}: {error}"))?),
        }
    }
    let (output, last) = (output.ok_or(USAGE)?, files.pop().ok_or(USAGE)?);
    let old: Vec<&File> = files.iter().collect();
    let partial = format!("{output}.partial");
    let out = BufWriter::new(File::create(&partial)?);
    let outcome = if verb == "create" {
        covey_delta::create(&old, &last, out, &options).map(|summary| {
            let (plain, fast, modelled) =
                (summary.plain_segments, summary.fast_segments, summary.modelled_segments);
            println!(
                "{} bytes; segments: {plain} plain, {fast} fast, {modelled} modelled",
                summary.patch_size
            );
        })
    } else {
        apply(&old, &last, out, options.threads)
    };
    match outcome {
        Ok(()) => Ok(fs::rename(partial, output)?),
        Err(error) => {
            fs::remove_file(partial)?;
            Err(error.into())
        }
    }
}

/// Picks from `old` the files that the patch reads.
fn apply(
    old: &[&File],
    mut patch: &File,
    out: BufWriter<File>,
    threads: usize,
) -> Result<(), covey_delta::Error> {
    let needed = covey_delta::inspect(patch)?.bases;
    std::io::Seek::rewind(&mut patch)?;
    let find = |(index, base)| {
        let found = old.iter().find(|file| Content::of(file).is_ok_and(|content| content == base));
        found.copied().ok_or(covey_delta::Error::WrongBase(index))
    };
    let bases = match needed.len() == old.len() {
        true => old.to_vec(),
        false => needed.into_iter().enumerate().map(find).collect::<Result<_, _>>()?,
    };
    covey_delta::apply(&bases, BufReader::new(patch), out, threads)
}
