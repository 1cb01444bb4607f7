//! `$NAME`, `${NAME}`, and the forms with a default, an alternative or a demand.

use super::{Scopes, Text, look_up};
use crate::error::{Fault, Position, Result};
use crate::limits::{MAX_NESTING, Weight};
use crate::reader::Reader;
use crate::tree::{Node, Value};

/// Expands every string below `node`. Keys are left as they are.
pub fn tree(node: &mut Node, scopes: &Scopes, reader: &mut Reader) -> Result<()> {
    if let Some(template) = node.text().filter(|text| text.contains('$')) {
        let expanded = text(template, node.at, scopes, reader)?;
        (node.value, node.written) = (Value::Text(expanded.value), expanded.origin);
    }
    node.each_child(|_, child| tree(child, scopes, reader))
}

pub fn text(template: &str, at: Position, scopes: &Scopes, reader: &mut Reader) -> Result<Text> {
    Expansion { scopes, reader, at }.expand(template, 0, true).map_err(|fault| fault.at(at))
}

struct Expansion<'a, 'r> {
    scopes: &'a Scopes<'a>,
    reader: &'a mut Reader<'r>,
    at: Position,
}

impl Expansion<'_, '_> {
    /// Compose expands a default even when it is not `used`, and its faults count.
    fn expand(&mut self, mut rest: &str, depth: usize, used: bool) -> Result<Text> {
        if depth > MAX_NESTING {
            let message = format!("variables are nested more than {MAX_NESTING} deep");
            return Err(Fault::new(message, "work the value out in steps, in .env"));
        }
        let mut out = Text::default();
        while let Some((literal, after)) = rest.split_once('$') {
            out.value.push_str(literal);
            let piece;
            (piece, rest) = match (after.strip_prefix('{'), split_name(after)) {
                (Some(inside), _) => self.braced(inside, depth, used)?,
                (None, ("", _)) => ("$".into(), after.strip_prefix('$').unwrap_or(after)),
                (None, (name, rest)) => (self.value_of(name, used), rest),
            };
            self.reader.spend(Weight::text(&piece.value))?;
            if out.value.is_empty() {
                out.origin = piece.origin;
            }
            out.value.push_str(&piece.value);
        }
        out.value.push_str(rest);
        Ok(out)
    }

    fn value_of(&mut self, name: &str, used: bool) -> Text {
        let found = look_up(self.scopes, name).cloned();
        if found.is_none() && used {
            self.reader.warn(self.at, format!("variable {name} is not set, so it is read as empty"));
        }
        found.unwrap_or_default()
    }

    /// Expands what follows a `${`, and returns the text after its `}` too.
    fn braced<'t>(&mut self, inside: &'t str, depth: usize, used: bool) -> Result<(Text, &'t str)> {
        let malformed = || {
            let start: String = inside.chars().take(40).collect();
            let help =
                "write ${NAME} or ${NAME:-default}, and $$ for a dollar sign that the container should see";
            Fault::new(format!("invalid variable reference {:?}", format!("${{{start}")), help)
        };
        let (name, tail) =
            Some(split_name(inside)).filter(|(name, _)| !name.is_empty()).ok_or_else(malformed)?;
        if let Some(rest) = tail.strip_prefix('}') {
            return Ok((self.value_of(name, used), rest));
        }
        let found =
            look_up(self.scopes, name).filter(|text| !(tail.starts_with(':') && text.value.is_empty()));
        let (operator, tail) =
            tail.strip_prefix(':').unwrap_or(tail).split_at_checked(1).ok_or_else(malformed)?;
        let (argument, rest) =
            split_argument(tail).filter(|_| "-+?".contains(operator)).ok_or_else(malformed)?;
        let argument = self.expand(argument, depth + 1, used && found.is_some() == (operator == "+"))?;
        let text = match (operator, found) {
            ("+", Some(_)) | ("-", None) => argument,
            ("+", None) => Text::default(),
            (_, Some(text)) => text.clone(),
            (_, None) => {
                let reason = if argument.value.is_empty() { "" } else { ": " };
                let message = format!("required variable {name} has no value{reason}{}", argument.value);
                return Err(Fault::new(message, format!("set {name} in .env or in the environment")));
            }
        };
        Ok((text, rest))
    }
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    text.split_at(if text.starts_with(|c: char| c.is_ascii_digit()) { 0 } else { end })
}

/// Ends at the brace that balances, or else at the line's last. As in Compose, a brace right after `{` is not counted.
fn split_argument(text: &str) -> Option<(&str, &str)> {
    let (mut open, mut after_opening, mut end) = (1, false, None);
    for (offset, byte) in text.bytes().enumerate().take_while(|(_, byte)| *byte != b'\n') {
        let counted = !after_opening;
        after_opening = counted && byte == b'{';
        open += i32::from(after_opening) - i32::from(counted && byte == b'}');
        if byte == b'}' {
            end = Some(offset);
        }
        if open == 0 {
            break;
        }
    }
    end.map(|end| (&text[..end], &text[end + 1..]))
}
