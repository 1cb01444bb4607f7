//! A command written as one string. No shell runs it: Compose only splits it into words.

use crate::error::{Fault, Result};

pub struct Command {
    pub words: Vec<String>,
    /// The shell operator at which Compose stops reading.
    pub cut_at: Option<char>,
}

pub fn split(line: &str) -> Result<Command> {
    let invalid = |what: &str| {
        Fault::new(format!("the command has {what}"), "write it as a list, one item for each argument")
    };
    let (mut single, mut double, mut backticks, mut substitution) = (false, false, false, false);
    let mut command = Command { words: Vec::new(), cut_at: None };
    let mut word: Option<String> = None;
    let mut chars = line.chars();
    while let Some(mut c) = chars.next() {
        let quoted = single || double;
        let bare = !(quoted || backticks || substitution);
        match c {
            '\\' if !single => c = chars.next().ok_or_else(|| invalid("a backslash at its end"))?,
            ' ' | '\t' | '\r' | '\n' if bare => {
                command.words.extend(word.take());
                continue;
            }
            '"' | '\'' if !(substitution || if c == '"' { single } else { double }) => {
                *(if c == '"' { &mut double } else { &mut single }) ^= true;
                word.get_or_insert_default();
                continue;
            }
            '`' if !quoted && !substitution => backticks ^= true,
            ')' if !quoted && !backticks => substitution ^= true,
            '(' if bare && word.as_ref().is_some_and(|word| word.ends_with('$')) => substitution = true,
            '(' if !quoted && !backticks => return Err(invalid("a parenthesis outside quotes")),
            ';' | '&' | '|' | '<' | '>' if bare => {
                // The 2 of `2>log` belongs to the operator.
                word.take_if(|word| c == '>' && word.starts_with(|c: char| c.is_ascii_digit()));
                command.cut_at = Some(c);
                break;
            }
            _ => {}
        }
        word.get_or_insert_default().push(c);
    }
    if single || double || backticks || substitution {
        return Err(invalid("a quote or parenthesis without its partner"));
    }
    command.words.extend(word);
    Ok(command)
}
