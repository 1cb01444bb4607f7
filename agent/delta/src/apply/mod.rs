//! Applying: the caller's thread reads the patch and writes the result, while others decode segments.

mod sink;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::thread;

use crate::error::Error;
use crate::format::{Frame, read_body, read_frame, read_length, take, within_frame};
use crate::layer::Layer;
use crate::plan::{Cover, Plan};
use crate::tier::{Context, Segment};
use crate::{Content, inspect};
use sink::{Output, Sink};

/// For the plan and the segments in progress together. One segment always runs.
const MEMORY: usize = 24 << 20;

/// Writes the result of `patch` to `out`. `bases` are the files that its header lists, in that order.
///
/// The patch is read once, front to back. After an error, what was written is not to be used.
pub fn apply(bases: &[&File], patch: impl Read, mut out: impl Write, threads: usize) -> Result<(), Error> {
    run(bases, patch, &mut |_, bytes| out.write_all(bytes), None, threads)?;
    Ok(out.flush()?)
}

/// Like `apply`, but keeps the whole segments that an interrupted attempt left in `out`.
///
/// `out` is open for reading and writing, and `patch` starts at its first byte.
pub fn resume(bases: &[&File], patch: impl Read, out: &File, threads: usize) -> Result<(), Error> {
    let size =
        run(bases, patch, &mut |at, bytes| out.write_all_at(bytes, at), Some(Layer::new(out)?), threads)?;
    Ok(out.set_len(size)?)
}

fn verify<'a>(files: &[&'a File], expected: &[Content]) -> Result<Vec<Layer<'a>>, Error> {
    if files.len() != expected.len() {
        return Err(Error::BaseCount { needed: expected.len(), given: files.len() });
    }
    let check = |(index, (file, expected)): (usize, (&&'a File, &Content))| {
        let base = Layer::new(file)?;
        let right = base.size == expected.size && Content::of(file)? == *expected;
        if right { Ok(base) } else { Err(Error::WrongBase(index)) }
    };
    files.iter().zip(expected).enumerate().map(check).collect()
}

fn run(
    bases: &[&File],
    mut patch: impl Read,
    output: Output,
    mut earlier: Option<Layer>,
    threads: usize,
) -> Result<u64, Error> {
    let header = inspect(&mut patch)?;
    let bases = verify(bases, &header.bases)?;
    let mut sink = Sink::new(output, header.result);
    while sink.length < header.result.size {
        let plan = Plan::decode(&read_frame(&mut patch, Frame::Plan)?)?;
        run_plan(&Context::new(plan, &bases), &mut patch, &mut sink, &mut earlier, threads)?;
    }
    match take::<1>(&mut patch) {
        Err(Error::Truncated) => sink.finish().map(|()| header.result.size),
        other => other.and(Err(Error::Corrupt("bytes follow its end"))),
    }
}

fn run_plan(
    context: &Context,
    patch: &mut impl Read,
    sink: &mut Sink,
    earlier: &mut Option<Layer>,
    threads: usize,
) -> Result<(), Error> {
    let (plan, mut source) = (&context.plan, context.source.reader());
    let largest_stream = plan.new_streams.iter().map(|stream| stream.span.len()).max();
    let for_writing = context.reader_memory() + largest_stream.map_or(0, |size| 2 * size + (1 << 20));
    let budget =
        MEMORY.saturating_sub(plan.covers.len() * size_of::<Cover>() + context.moves.memory() + for_writing);

    thread::scope(|scope| {
        let mut running =
            VecDeque::<(usize, thread::ScopedJoinHandle<Result<(Segment, Vec<u8>), Error>>)>::new();
        // Writes segments in order until there is room for so many more bytes and threads.
        let mut make_room = |running: &mut VecDeque<_>, sink: &mut Sink, bytes: usize, more: usize| loop {
            let used: usize = running.iter().map(|job: &(usize, thread::ScopedJoinHandle<_>)| job.0).sum();
            let full = used + bytes > budget || running.len() + more > threads;
            let Some((_, job)) = running.pop_front_if(|job| full || job.1.is_finished()) else {
                return Ok::<_, Error>(());
            };
            let (segment, bytes): (Segment, Vec<u8>) = crate::joined::<Result<_, Error>>(job)?;
            sink.write(&segment, &bytes, plan, &mut source)?;
        };
        let mut at = 0;
        while at < plan.length {
            let read = read_length(patch, Frame::Segment).and_then(|length| {
                make_room(&mut running, sink, length, 1)?;
                Segment::from_frame(read_body(patch, length)?, plan, at).map_err(within_frame)
            });
            if matches!(read, Err(Error::Truncated | Error::Io(_))) {
                // What did arrive is worth keeping for `resume`.
                make_room(&mut running, sink, MEMORY + 1, 0).ok();
            }
            let mut segment = read?;
            at = segment.span.end;
            if let Some(file) = earlier.take()
                && sink.keep(&segment, file)?
            {
                *earlier = Some(file);
                continue;
            }
            let memory = segment.memory(context);
            make_room(&mut running, sink, memory, 1)?;
            let decode = move || {
                let bytes = segment.decode(context)?;
                segment.body = Vec::new();
                Ok((segment, bytes))
            };
            running.push_back((memory, thread::Builder::new().spawn_scoped(scope, decode)?));
        }
        make_room(&mut running, sink, MEMORY + 1, 0)
    })
}
