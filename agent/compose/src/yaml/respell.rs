//! Spellings that Compose accepts and YAML 1.2 does not. Only the parser knows where they stand outside quotes,
//! so each is rewritten where the parser meets it, and the file is parsed again.

use std::ops::Range;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span};

/// Text that means in YAML 1.2 what the bytes in `range` mean to Compose.
pub struct Respelling {
    pub range: Range<usize>,
    pub text: String,
}

pub fn of_error(source: &str, error: &ScanError) -> Option<Respelling> {
    let at = error.marker().byte_offset()?;
    let rest = source.get(at..)?;
    let (range, text) = match error.kind() {
        // "text"# comment
        ErrorKind::CommentNotSeparated if rest.starts_with('#') => (at..at, " "),
        // [wget, -O, -, url]
        ErrorKind::PlainScalarStartsWithDashFlowIndicator if rest.starts_with('-') => (at..at + 1, "'-'"),
        // "it\'s"
        ErrorKind::UnknownQuotedScalarEscape => {
            let backslash = at + escaped_apostrophe(rest)?;
            (backslash..backslash + 1, "")
        }
        // A tab that indents a line inside [ ] or { }.
        ErrorKind::TabInBlockIndentation => {
            let before = source.get(..at)?.trim_end_matches([' ', '\t']);
            let spaces = || Respelling { range: before.len()..at, text: " ".repeat(at - before.len()) };
            return ends_inside_brackets(before).then(spaces);
        }
        _ => return None,
    };
    Some(Respelling { range, text: text.into() })
}

pub fn of_event(source: &str, event: &Event<'_>, span: &Span) -> Option<Respelling> {
    let Range { start, end } = span.byte_range()?;
    let rest = source.get(end..)?;
    match event {
        // [chown, app:, /data]
        Event::Scalar { value, style: ScalarStyle::Plain { implicit: false, .. }, .. }
            if rest.strip_prefix(':')?.starts_with([',', ']', '}']) =>
        {
            Some(Respelling { range: start..end + 1, text: format!("'{}:'", value.replace('\'', "''")) })
        }
        // *key: value
        Event::UnresolvedAlias { name, .. } if name.len() > 1 && name.ends_with(':') => {
            Some(Respelling { range: end - 1..end - 1, text: " ".into() })
        }
        _ => None,
    }
}

fn ends_inside_brackets(text: &str) -> bool {
    let error = Parser::new_from_str_with_options(text, super::events::options()).find_map(Result::err);
    error.is_some_and(|error| matches!(error.kind(), ErrorKind::UnclosedFlowCollection { .. }))
}

/// The offset of the first `\'` in the double-quoted scalar that `text` starts with.
fn escaped_apostrophe(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (_, b'"') => return None,
            (offset, b'\\') if bytes.next()?.1 == b'\'' => return Some(offset),
            _ => {}
        }
    }
}
