//! Making a patch: survey the files, align each part, trim the plans, and code the segments.

mod align;
mod index;
mod parts;
mod segments;
mod survey;
mod trim;
mod window;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::deflate::Recipe;
use crate::error::Error;
use crate::format::header::{MAX_BASES, MAX_FILE};
use crate::format::{Frame, write_frame};
use crate::layer::Layer;
use crate::layer::source::{OldStream, Source};
use crate::plan::{Cover, MAX_STREAMS};
use crate::program::Program;
use crate::tier::{Context, Method, Segment};
use crate::{Content, Header, Options, Summary};
use parts::Part;
use survey::Survey;
use window::Landmarks;

/// Each thread takes about 100 MB for zstd.
const MAX_THREADS: usize = 8;

/// Writes a patch that makes `new` from some of the `old` files, or from none if none helps.
pub fn create(old: &[&File], new: &File, mut out: impl Write, options: &Options) -> Result<Summary, Error> {
    let (bases, new) =
        (old.iter().map(|file| Layer::new(file)).collect::<Result<Vec<_>, _>>()?, Layer::new(new)?);
    if bases.len() > MAX_BASES || bases.iter().chain([&new]).any(|layer| layer.size > MAX_FILE) {
        return Err(Error::TooLarge);
    }
    let (mut parts, programs, streams) = survey(&bases, new)?;
    let source = Source::new(&bases, &streams);
    let (landmarks, mut used) = (Landmarks::new(&source)?, vec![0; source.starts.len()]);
    for part in &mut parts {
        part.plan.covers = find_covers(part, new, &source, &programs, &landmarks)?;
        trim::count_use(&part.plan.covers, &source, &mut used);
    }
    for (index, stream) in streams.iter().enumerate() {
        used[source.piece_at(stream.at)] += used[bases.len() + index];
    }

    // A base has to be kept and verified, which a few chance matches do not repay.
    let needed: Vec<usize> =
        (0..bases.len()).filter(|&i| used[i] >= 48 + bases[i].size.min(new.size) / 512).collect();
    let kept: Vec<Layer> = needed.iter().map(|&i| bases[i]).collect();
    let contents = kept.iter().map(|base| Content::of(base.file)).collect::<Result<_, _>>()?;
    let header = Header { result: Content::of(new.file)?, bases: contents };
    let patch_size = header.write(&mut out)?;
    let mut summary =
        Summary { header, patch_size, plain_segments: 0, fast_segments: 0, modelled_segments: 0 };

    for mut part in parts {
        let programs = narrow(&mut part, &source, &needed, &streams, &programs);
        let target = part.target(new)?;
        let mut plan = std::mem::take(&mut part.plan);
        let narrowed = Source::new(&kept, &plan.old_streams);
        trim::compare(&mut plan, &target, &narrowed, &programs)?;
        summary.patch_size += write_frame(&mut out, Frame::Plan, &plan.encode()?)?;
        let context = Context::new(plan, &kept);
        let encode = |span: &Range<u32>| encode_segment(&context, span, &part, &target, new, options);
        for segment in in_parallel(&segments::cut(&context.plan), options.threads, encode) {
            let segment = segment?;
            summary.patch_size += write_frame(&mut out, Frame::Segment, &segment.to_frame())?;
            match segment.method {
                Method::Plain => summary.plain_segments += 1,
                Method::Fast => summary.fast_segments += 1,
                Method::Modelled => summary.modelled_segments += 1,
            }
        }
    }
    out.flush()?;
    Ok(summary)
}

/// The parts of the new file, and the programs and the streams worth opening in the old ones.
type Findings = (Vec<Part>, Vec<Program>, Vec<OldStream>);

fn survey(bases: &[Layer], new: Layer) -> Result<Findings, Error> {
    let (mut before, mut after, mut origin) = (Survey::default(), Survey::default(), 0);
    for &base in bases {
        before.add(base, origin)?;
        origin += base.size;
    }
    after.add(new, 0)?;

    // A stream that both sides have matches as it is.
    let identity = |(stream, checksum): &(OldStream, u32)| (stream.packed, *checksum);
    let [in_old, in_new] =
        [&before, &after].map(|side| side.streams.iter().map(identity).collect::<BTreeSet<_>>());
    let (mut opened, mut last) = (Vec::new(), Recipe(Recipe::LIKELIEST_FIRST[0]));
    for &(stream, _) in after.streams.iter().filter(|stream| !in_old.contains(&identity(stream))) {
        if let Some(recipe) = parts::recipe_for(new, stream, last)? {
            opened.push((stream, recipe));
            last = recipe;
        }
    }
    before.streams.retain(|stream| !opened.is_empty() && !in_new.contains(&identity(stream)));
    Ok((
        parts::cut(new.size, &after, &opened),
        before.programs,
        before.streams.iter().map(|found| found.0).collect(),
    ))
}

fn find_covers(
    part: &Part,
    new: Layer,
    source: &Source,
    programs: &[Program],
    landmarks: &Landmarks,
) -> Result<Vec<Cover>, Error> {
    let mut target = part.target(new)?;
    let window = landmarks.window(&target);
    part.plan.new_programs.iter().for_each(|program| program.mask(&mut target, 0));

    let mut text = vec![0; window.iter().map(|span| (span.end - span.start) as usize).sum()];
    let (mut reader, mut spans, mut filled) = (source.reader(), Vec::new(), 0);
    for span in window {
        let bytes = &mut text[filled..filled + (span.end - span.start) as usize];
        reader.read(span.start, bytes)?;
        programs.iter().for_each(|program| program.mask(bytes, span.start as i64));
        spans.push((filled as u64..(filled + bytes.len()) as u64, span.start));
        filled += bytes.len();
    }
    if text.is_empty() {
        return Ok(Vec::new());
    }
    Ok(trim::renumber(&align::align(&index::Index::new(&text)?, &target), &spans))
}

/// Renumbers a part's plan for a source of only the `needed` bases and the streams that it draws on.
/// Returns the programs of that source.
fn narrow(
    part: &mut Part,
    source: &Source,
    needed: &[usize],
    streams: &[OldStream],
    programs: &[Program],
) -> Vec<Program> {
    let (plan, first_stream) = (&mut part.plan, source.starts.len() - 1 - streams.len());
    // Reading a few bytes of a stream may mean inflating all of it.
    plan.covers.retain(|cover| {
        let stream = source.piece_at(cover.old).checked_sub(first_stream);
        stream.is_none_or(|index| cover.length >= streams[index].plain >> 13)
    });
    let mut used = vec![0; source.starts.len()];
    trim::count_use(&plan.covers, source, &mut used);

    let (mut spans, mut end) = (trim::Renumbering::new(), 0);
    let mut keep = |piece: usize| {
        let span = source.starts[piece]..source.starts[piece + 1];
        let start = end;
        end += span.end - span.start;
        (span, start)
    };
    spans.extend(needed.iter().map(|&base| keep(base)));
    let bases = spans.clone();
    let moved = |at: u64| {
        bases.iter().find(|(span, _)| span.contains(&at)).map(|(span, start)| start + at - span.start)
    };
    for (piece, stream) in (first_stream..).zip(streams) {
        if let Some(at) = moved(stream.at)
            && used[piece] >= 40 + u64::from(stream.plain) / 256
            && plan.old_streams.len() < MAX_STREAMS
        {
            plan.old_streams.push(OldStream { at, ..*stream });
            spans.push(keep(piece));
        }
    }
    plan.covers = trim::renumber(&plan.covers, &spans);
    trim::tidy(plan);
    programs
        .iter()
        .filter_map(|program| Some(Program { start: moved(program.start as u64)? as i64, ..program.clone() }))
        .collect()
}

fn encode_segment(
    context: &Context,
    span: &Range<u32>,
    part: &Part,
    target: &[u8],
    new: Layer,
    options: &Options,
) -> Result<Segment, Error> {
    let pieces =
        context.plan.coded(span.clone()).map(|(_, piece)| &target[piece.new as usize..piece.end() as usize]);
    let (method, body) = segments::encode(context, span, pieces.collect::<Vec<_>>().concat(), options)?;
    let [start, end] = [span.start, span.end].map(|at| part.position_in_file(&context.plan, at));
    let mut checksum = crc32fast::Hasher::new();
    for at in (start..end).step_by(1 << 20) {
        checksum.update(&new.read(at, (end - at).min(1 << 20) as usize)?);
    }
    Ok(Segment { method, span: span.clone(), yields: end - start, checksum: checksum.finalize(), body })
}

fn in_parallel<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take_turns = || -> Vec<(usize, R)> {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        turns.map_while(|index| Some((index, work(items.get(index)?)))).collect()
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let others: Vec<_> =
            (1..threads.min(MAX_THREADS).min(items.len())).map(|_| scope.spawn(take_turns)).collect();
        take_turns().into_iter().chain(others.into_iter().flat_map(crate::joined)).collect()
    });
    results.sort_by_key(|result| result.0);
    results.into_iter().map(|result| result.1).collect()
}
