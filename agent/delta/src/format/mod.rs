//! The container: a signature, then checksummed frames.

pub mod header;

use std::io::{self, Read, Write};

use crate::error::{Error, ensure};

#[derive(Clone, Copy, PartialEq)]
pub enum Frame {
    Header = 1,
    Plan = 2,
    Segment = 3,
}

const MAX_FRAME: u64 = (4 << 20) + (64 << 10);

/// Returns the number of bytes written.
pub fn write_frame(out: &mut impl Write, kind: Frame, body: &[u8]) -> io::Result<u64> {
    let mut frame = vec![kind as u8];
    put_number(&mut frame, body.len() as u64);
    frame.extend(body);
    frame.extend(crc32fast::hash(body).to_le_bytes());
    out.write_all(&frame)?;
    Ok(frame.len() as u64)
}

pub fn read_frame(input: &mut impl Read, kind: Frame) -> Result<Vec<u8>, Error> {
    let length = read_length(input, kind)?;
    read_body(input, length)
}

/// The start of a frame.
pub fn read_length(input: &mut impl Read, kind: Frame) -> Result<usize, Error> {
    ensure(take(input)? == [kind as u8], "a frame is out of place")?;
    Ok(take_number(input, MAX_FRAME)? as usize)
}

pub fn read_body(input: &mut impl Read, length: usize) -> Result<Vec<u8>, Error> {
    let mut body = vec![0; length];
    fill(input, &mut body)?;
    ensure(take(input)? == crc32fast::hash(&body).to_le_bytes(), "a frame fails its checksum")?;
    Ok(body)
}

pub fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn take_number(input: &mut impl Read, max: u64) -> Result<u64, Error> {
    let mut number = 0;
    for shift in (0..63).step_by(7) {
        let [byte] = take(input)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 && number <= max {
            return Ok(number);
        } else if number > max {
            break;
        }
    }
    Err(Error::Corrupt("a number is out of range"))
}

pub fn take<const N: usize>(input: &mut impl Read) -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    fill(input, &mut bytes)?;
    Ok(bytes)
}

fn fill(input: &mut impl Read, bytes: &mut [u8]) -> Result<(), Error> {
    input.read_exact(bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::Truncated,
        _ => error.into(),
    })
}

/// Fetching more does not help when a whole frame lacks a field.
pub fn within_frame(error: Error) -> Error {
    match error {
        Error::Truncated => Error::Corrupt("a frame lacks a field"),
        other => other,
    }
}
