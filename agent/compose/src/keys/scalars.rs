//! The small shapes that many keys share.

use super::*;

pub const TEXT: Shape = value(STRING, Read::Text);
pub const FLAG: Shape = value(BOOL | STRING, Read::Flag);
pub const STRICT_FLAG: Shape = value(BOOL, Read::Flag);
pub const WHOLE: Shape = value(INTEGER | STRING, Read::Integer);
/// A fraction is accepted, and cut off.
pub const ROUNDED: Shape = value(NUMBER | STRING, Read::Integer);
pub const COUNT: Shape = value(INTEGER | STRING, Read::Unsigned);
pub const FLOAT: Shape = value(NUMBER | STRING, Read::Float);
pub const BYTES: Shape = value(INTEGER | STRING, Read::Bytes);
pub const DURATION: Shape = value(STRING, Read::Duration);
pub const SCALAR: Shape = value(STRING | NUMBER, Read::Spelling);

pub const TEXTS: Shape = list(&TEXT);
pub const SET: Shape = TEXTS.rule(Rule::Distinct);
pub const ONE_OR_SET: Shape = SET.or(STRING).read(Read::List);
/// A list in which a repeat replaces the item that it repeats.
pub const NAMES: Shape = SET.by(Identity::Name);

pub const OPTIONS: Shape = mapping(&SCALAR);
/// A mapping, or a list of `key=value`.
pub const PAIRS: Shape =
    mapping(&SCALAR.or(BOOL | NULL)).or_list(&TEXT).rule(Rule::Distinct).read(Read::Labels);
pub const LABELS: Shape = PAIRS.merge(Merge::AsLists).by(Identity::Name);
pub const VARIABLES: Shape = LABELS.read(Read::Variables);
pub const COMMAND: Shape = TEXTS.or(STRING | NULL).read(Read::Command).always();

pub const fn one_of(words: &'static [&'static str]) -> Shape {
    TEXT.rule(Rule::OneOf(words))
}
