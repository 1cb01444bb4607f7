//! The text of `docker compose config`, which is itself a Compose file.

use serde_json::Value as Json;

use super::{Member, members};
use crate::keys::{PROJECT, Read, Shape, Shown};
use crate::tree::Value;
use crate::yaml::scalar::{self, is_digits};

static ZERO: std::sync::LazyLock<Json> = std::sync::LazyLock::new(|| 0.into());

pub fn print(model: &Json) -> String {
    let mut out = String::new();
    write(&mut out, model, Some(&PROJECT), 0, "");
    out
}

/// Writes `value` and its last line break. Its own lines are indented by `depth`; the first follows `lead`.
fn write(out: &mut String, value: &Json, shape: Option<&Shape>, depth: usize, lead: &str) {
    let indent = "  ".repeat(depth);
    let start_line = |out: &mut String, index: usize| match (index, lead) {
        (0, ":") => out.push_str(&format!(":\n{indent}")),
        (0, "-") => out.push_str("- "),
        _ => out.push_str(&indent),
    };
    let members = value.as_object().map(|entries| shown(entries, shape)).unwrap_or_default();
    let items = value.as_array().map(Vec::as_slice).unwrap_or_default();
    for (index, member) in members.iter().enumerate() {
        start_line(out, index);
        // Keys are not interpolated, so a dollar sign in one stays single.
        out.push_str(&one_line(member.key));
        write(out, member.value, member.shape, depth + 1, ":");
    }
    for (index, item) in items.iter().enumerate() {
        start_line(out, index);
        write(out, item, shape.and_then(|shape| shape.items), depth + 1, "-");
    }
    if members.is_empty() && items.is_empty() {
        let text = match value {
            Json::Object(_) => "{}".into(),
            Json::String(text) => string(&text.replace('$', "$$"), &indent),
            _ => value
                .as_f64()
                .filter(|_| value.is_f64())
                .map_or_else(|| value.to_string(), scalar::spell_float),
        };
        out.push_str(&format!("{lead} {text}\n"));
    }
}

fn shown<'a>(entries: &'a serde_json::Map<String, Json>, shape: Option<&Shape>) -> Vec<Member<'a>> {
    if shape.is_some_and(|shape| shape.read == Read::Ulimit) {
        return ["soft", "hard"]
            .map(|key| Member { key, value: entries.get(key).unwrap_or(&ZERO), shape: None })
            .into();
    }
    let (mut named, mut others) = members(entries, shape);
    // What only JSON always has is left out while it is blank.
    named.retain(|member| match (member.shape, member.value) {
        (_, Json::Null) => false,
        (Some(shape), Json::Object(entries)) if shape.shown == Shown::Always && shape.entries.is_none() => {
            !shown(entries, Some(shape)).is_empty()
        }
        _ => true,
    });
    others.sort_by_cached_key(|member| natural(member.key));
    named.extend(others);
    named
}

/// Orders punctuation, then numbers by value, then letters.
fn natural(key: &str) -> Vec<(u8, usize, String)> {
    let chars: Vec<char> = key.chars().collect();
    let pieces = chars.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(String::from_iter);
    let mut after_number = false;
    let rank = |piece: String| {
        let is_letter = piece.starts_with(char::is_alphabetic);
        // Right after a number, letters come first.
        let class = u8::from(is_letter != after_number);
        after_number = is_digits(&piece);
        let size = if after_number { piece.parse().unwrap_or(usize::MAX) } else { 0 };
        (class, size, piece)
    };
    pieces.map(rank).collect()
}

fn is_special(c: char) -> bool {
    c.is_control() || c > '\u{fffd}' || "\u{2028}\u{2029}\u{feff}".contains(c)
}

fn string(text: &str, indent: &str) -> String {
    let fits_block = text.contains('\n')
        && !text.contains(" \n")
        && !text.ends_with(' ')
        && !text.starts_with('\t')
        && !text.contains(|c| is_special(c) && c != '\n' && c != '\t');
    if !fits_block {
        return one_line(text);
    }
    let explicit_indent = if text.starts_with([' ', '\n']) { "2" } else { "" };
    let ending = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    let lines = text.lines().map(|line| format!("\n{}{line}", if line.is_empty() { "" } else { indent }));
    format!("|{explicit_indent}{ending}{}", lines.collect::<String>())
}

fn one_line(text: &str) -> String {
    if text.contains(is_special) || looks_typed(text) {
        return format!("\"{}\"", text.chars().map(escape).collect::<String>());
    }
    let is_punctuation = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start))
        || ["-", "?"].contains(&text)
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #");
    if is_punctuation { format!("'{}'", text.replace('\'', "''")) } else { text.to_owned() }
}

/// Whether Compose, or a reader of YAML 1.1, would take the text for something else.
fn looks_typed(text: &str) -> bool {
    const WORDS: &str = "y Y yes Yes YES on On ON n N no No NO off Off OFF <<";
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_numeral = |part: &str| part.chars().all(|c| c.is_ascii_digit() || c == '_');
    let is_base_60 = whole.split_once(':').is_some_and(|(first, rest)| {
        let below_60 = |part: &str| is_digits(part) && (part.len() == 1 || (part.len() == 2 && part < "60"));
        first.starts_with(|c: char| c.is_ascii_digit())
            && is_numeral(first)
            && is_numeral(fraction)
            && rest.split(':').all(below_60)
    });
    is_base_60
        || WORDS.split(' ').any(|word| word == text)
        || !matches!(scalar::resolve(text), Value::Text(_))
}

fn escape(c: char) -> String {
    const NAMED: [(char, char); 14] = [
        ('\0', '0'),
        ('\x07', 'a'),
        ('\x08', 'b'),
        ('\t', 't'),
        ('\n', 'n'),
        ('\x0b', 'v'),
        ('\x0c', 'f'),
        ('\r', 'r'),
        ('\x1b', 'e'),
        ('"', '"'),
        ('\\', '\\'),
        ('\u{85}', 'N'),
        ('\u{2028}', 'L'),
        ('\u{2029}', 'P'),
    ];
    match (NAMED.iter().find(|(named, _)| *named == c), u32::from(c)) {
        (Some((_, letter)), _) => format!("\\{letter}"),
        _ if !is_special(c) => c.into(),
        (_, code @ ..=0xff) => format!("\\x{code:02X}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    }
}
