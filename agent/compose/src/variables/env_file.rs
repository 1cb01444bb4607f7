//! `.env`, `env_file` and `label_file`.

use std::path::{Path, PathBuf};

use super::{Scopes, Text, Variables, interpolate, look_up};
use crate::error::{Fault, Position, Result};
use crate::limits::Weight;
use crate::reader::Reader;

#[derive(Clone, Copy)]
pub enum Format {
    /// With quotes, escapes, comments and variables.
    DotEnv,
    /// As `docker run --env-file` reads it: a value is the rest of its line.
    Raw,
}

/// Entries with the place of each.
pub type Entries = Vec<(String, Text, Position)>;

/// Reads files in turn. A reference finds `outer` first, then the latest entry so far.
pub fn read_all(paths: &[PathBuf], outer: &Scopes, reader: &mut Reader) -> Result<Variables> {
    let mut variables = Variables::new();
    for path in paths {
        read(path, Format::DotEnv, outer, &mut variables, reader)?;
    }
    Ok(variables)
}

/// Adds the file's entries to `known`, and returns them too.
pub fn read(
    path: &Path,
    format: Format,
    outer: &Scopes,
    known: &mut Variables,
    reader: &mut Reader,
) -> Result<Entries> {
    let (bytes, mut at) = reader.read(path)?;
    // Like Compose, let a comment be in any encoding.
    let text = String::from_utf8_lossy(&bytes);
    if let Some(index) = text.lines().position(|line| line.trim().contains('\r')) {
        let file = reader.shown(path).display();
        let message =
            format!("a carriage return alone does not end a line; save {file} with LF or CRLF line ends");
        reader.warn(Position { line: index + 1, ..at }, message);
    }
    let mut rest = text.strip_prefix('\u{feff}').unwrap_or(&text);
    let mut entries = Entries::new();
    while !rest.is_empty() {
        let statement = rest.trim_start();
        let line_breaks = |from: &str, to: &str| from[..from.len() - to.len()].matches('\n').count();
        at.line += line_breaks(rest, statement);
        if statement.is_empty() || statement.starts_with('#') {
            rest = split_line(statement).1;
            continue;
        }
        let (name, value, after) = match format {
            Format::DotEnv => dotenv_entry(statement, at, &[outer, &[known]].concat(), reader),
            Format::Raw => raw_entry(statement),
        }
        .map_err(|fault| fault.at(at))?;
        if let Some(value) = value.or_else(|| look_up(outer, name).cloned()) {
            reader.spend(Weight::value(&value.value)).map_err(|fault| fault.at(at))?;
            if value.value.contains(char::REPLACEMENT_CHARACTER) {
                reader.warn(
                    at,
                    format!("{name} holds bytes that are not UTF-8, which are lost; save the file as UTF-8"),
                );
            }
            known.insert(name.to_owned(), value.clone());
            entries.push((name.to_owned(), value, at));
        }
        at.line += line_breaks(statement, after);
        rest = after;
    }
    Ok(entries)
}

/// A name, its value unless it stands alone, and the text that follows.
type Entry<'t> = (&'t str, Option<Text>, &'t str);

fn split_line(text: &str) -> (&str, &str) {
    text.split_at(text.find('\n').unwrap_or(text.len()))
}

fn is_blank(c: char) -> bool {
    "\t\x0b\x0c\r \u{85}\u{a0}".contains(c)
}

/// The line is not quoted, since it may hold a secret.
fn bad_name(c: char) -> Fault {
    let help = match c {
        '\0' | char::REPLACEMENT_CHARACTER => "save the file as UTF-8",
        _ => "write NAME=value, and start a comment with #",
    };
    Fault::new(format!("unexpected {c:?} in the name of a variable"), help)
}

fn raw_entry(statement: &str) -> Result<Entry<'_>> {
    let (line, rest) = split_line(statement);
    let line = line.strip_suffix('\r').unwrap_or(line);
    let (name, value) = line.split_once('=').map_or((line, None), |(name, value)| (name, Some(value.into())));
    match name.chars().find(|c| " \t\u{fffd}".contains(*c)).or(name.is_empty().then_some('=')) {
        Some(c) => Err(bad_name(c)),
        None => Ok((name, value, rest)),
    }
}

fn dotenv_entry<'t>(
    statement: &'t str,
    at: Position,
    scopes: &Scopes,
    reader: &mut Reader,
) -> Result<Entry<'t>> {
    let exported = statement.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t']));
    let statement = exported.unwrap_or(statement).trim_start_matches(is_blank);
    let (name, rest) = statement.split_at(statement.find(['=', ':', '\n']).unwrap_or(statement.len()));
    let name = name.trim_end();
    let allowed = |c: char| c.is_alphanumeric() || "_.-[]".contains(c) || (is_blank(c) && c != ' ');
    if let Some(c) = name.chars().find(|c| !allowed(*c)) {
        return Err(bad_name(c));
    }
    let Some(rest) = rest.strip_prefix(['=', ':']).map(|rest| rest.trim_start_matches(is_blank)) else {
        return Ok((name, None, rest));
    };
    let (value, rest) = if let Some(inside) = rest.strip_prefix('\'') {
        let (value, rest) = until_quote(inside, '\'', name)?;
        (value.as_str().into(), rest)
    } else if let Some(inside) = rest.strip_prefix('"') {
        let (value, rest) = until_quote(inside, '"', name)?;
        (interpolate::text(&unescape(&value), at, scopes, reader)?, rest)
    } else {
        let (line, rest) = split_line(rest);
        let value = line.split_once(" #").map_or(line, |(value, _)| value);
        (interpolate::text(value.trim_end(), at, scopes, reader)?, rest)
    };
    Ok((name, Some(value), rest))
}

/// Only the backslash of an escaped `quote` is removed.
fn until_quote<'t>(text: &'t str, quote: char, name: &str) -> Result<(String, &'t str)> {
    let mut value = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some(escaped) if escaped == quote => value.push(quote),
                escaped => value.extend([c].into_iter().chain(escaped)),
            },
            _ if c == quote => return Ok((value, chars.as_str())),
            _ => value.push(c),
        }
    }
    Err(Fault::new(format!("the value of {name} has no closing quote"), format!("end it with {quote}")))
}

fn unescape(mut rest: &str) -> String {
    let mut out = String::new();
    while let Some((literal, after)) = rest.split_once('\\') {
        out.push_str(literal);
        let octal =
            || after.get(1..4).filter(|digits| !digits.starts_with('+')).map(|d| u8::from_str_radix(d, 8));
        let (meaning, length) = match after.chars().next() {
            Some('a') => ('\x07', 1),
            Some('b') => ('\x08', 1),
            Some('f') => ('\x0c', 1),
            Some('n') => ('\n', 1),
            Some('r') => ('\r', 1),
            Some('t') => ('\t', 1),
            Some('v') => ('\x0b', 1),
            Some(c @ ('"' | '\\')) => (c, 1),
            // Leaves `$$`, which interpolation reads as one dollar sign.
            Some('$') => ('$', 0),
            Some('0') => octal().and_then(Result::ok).map_or(('\\', 1), |byte| (char::from(byte), 4)),
            _ => ('\\', 0),
        };
        out.push(meaning);
        rest = &after[length..];
    }
    out + rest
}
