//! Cuts a plan's target into segments, and picks a tier for each.

use std::ops::Range;

use crate::Options;
use crate::error::Error;
use crate::plan::{Likeness, Plan};
use crate::tier::fast::Work;
use crate::tier::{Context, MAX_CODED, Method, pack};

const LEVEL: i32 = 19;

/// Spans of about equal work, none of which cuts a stream.
pub fn cut(plan: &Plan) -> Vec<Range<u32>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    while start < plan.length {
        let left: u32 = plan.coded(start..plan.length).map(|piece| piece.1.length).sum();
        let mut room = left.div_ceil(left.div_ceil(MAX_CODED as u32).max(1)).next_multiple_of(8);
        let full = plan.pieces(start..plan.length).find_map(|(likeness, piece)| {
            let coded = if likeness == Likeness::Copied { 0 } else { piece.length };
            room.checked_sub(coded).map(|rest| room = rest).is_none().then(|| piece.new + room)
        });
        let end = full.unwrap_or(plan.length);
        let end = plan.stream_around(end).map_or(end, |stream| {
            if stream.span.start > start { stream.span.start } else { stream.span.end }
        });
        spans.push(start..end);
        start = end;
    }
    spans
}

/// How much longer a server core takes over the modelled tier than over the others.
/// Counted, not timed, so that patches repeat.
fn extra_nanoseconds(work: Work) -> u64 {
    80 * work.words + 20 * work.bytes + 600 * work.upsets + 1000 * work.missed
}

/// Codes `bytes`, the span without its copies, in the way that costs the least.
pub fn encode(
    context: &Context,
    span: &Range<u32>,
    mut bytes: Vec<u8>,
    options: &Options,
) -> Result<(Method, Vec<u8>), Error> {
    let (streams, work) = context.split(span, &mut bytes)?;
    // The bytes that the link would carry while the model runs, which it therefore has to save.
    let seconds = extra_nanoseconds(work) as f64 / 1e9 * options.slowdown;
    let price =
        if options.smallest { 0 } else { (seconds * options.link_bits_per_second as f64 / 8.0) as usize };

    // Quick compression tells which of the slow ways are worth trying.
    let (plain, fast) = (pack(&[&bytes], 1)?, pack(&streams, 1)?);
    let raw: usize = streams.iter().map(Vec::len).sum();
    let use_fast = raw <= bytes.len() && fast.len() < plain.len();
    let (method, quick, raw) =
        if use_fast { (Method::Fast, fast, raw) } else { (Method::Plain, plain, bytes.len()) };
    if raw > 4096 && quick.len() > raw - raw / 100 {
        return Ok((method, quick));
    }
    let modelled = (price < quick.len() * 2 / 3).then(|| context.model(span, &mut bytes)).transpose()?;
    let beats = |size: usize| modelled.as_ref().is_some_and(|body| body.len() + price < size);
    let thorough = match (beats(quick.len() / 2), use_fast) {
        (true, _) => quick,
        (false, true) => pack(&streams, LEVEL)?,
        (false, false) => pack(&[&bytes], LEVEL)?,
    };
    let wins = beats(thorough.len());
    Ok(modelled.filter(|_| wins).map_or((method, thorough), |body| (Method::Modelled, body)))
}
