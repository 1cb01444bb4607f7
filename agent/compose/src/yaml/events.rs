//! From text to a graph in which an alias shares its anchor's node, so that a file is weighed before it is expanded.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use super::respell::{self, Respelling};
use super::scalar;
use crate::error::{Fault, Position, Result};
use crate::limits::{MAX_NESTING, Weight};
use crate::reader::Reader;
use crate::tree::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Directive {
    Reset,
    Override,
}

pub enum Content {
    Scalar(Value),
    MergeKey,
    Sequence(Vec<Rc<Shared>>),
    /// Keys and values in turn.
    Mapping(Vec<Rc<Shared>>),
}

pub struct Shared {
    pub content: Content,
    pub directive: Option<Directive>,
    pub at: Position,
    pub weight: Weight,
    /// Whether the `!reset` tags directly inside have taken effect.
    pub resets_spent: Cell<bool>,
    height: usize,
}

impl Shared {
    fn new(content: Content, tag: Option<&Tag>, at: Position) -> Self {
        let directive = match tag.map(Tag::parts) {
            Some(("!", "reset")) => Some(Directive::Reset),
            Some(("!", "override")) => Some(Directive::Override),
            _ => None,
        };
        let weight = Weight::value(if let Content::Scalar(Value::Text(text)) = &content { text } else { "" });
        Self { content, directive, at, weight, resets_spent: Cell::new(false), height: 0 }
    }
}

#[derive(Default)]
struct Graph {
    documents: Vec<Rc<Shared>>,
    /// Collections that have not ended yet, each with its anchor.
    open: Vec<(Shared, usize)>,
    anchored: BTreeMap<usize, Rc<Shared>>,
    /// Kept here since, unlike in YAML proper, an anchor outlives its document.
    anchors: BTreeMap<String, usize>,
}

pub fn parse(mut text: String, start: Position, reader: &mut Reader) -> Result<Vec<Rc<Shared>>> {
    loop {
        let mut graph = Graph::default();
        let Some((respelling, at)) = fill(&mut graph, &text, start)? else { return Ok(graph.documents) };
        reader.spend_reparse(text.len()).map_err(|fault| fault.at(at))?;
        text.replace_range(respelling.range, &respelling.text);
    }
}

pub fn options() -> granit_parser::Options {
    granit_parser::options! {
        block_scalar_eof_without_line_feed: true,
        block_scalar_indent_at_least_one: true,
        emit_anchor_events: true,
        emit_unresolved_aliases: true,
    }
}

/// Stops early at the first place that must be respelled.
fn fill(graph: &mut Graph, text: &str, start: Position) -> Result<Option<(Respelling, Position)>> {
    let position = |marker: &Marker| Position { line: marker.line(), column: marker.col() + 1, ..start };
    for next in Parser::new_from_str_with_options(text, options()) {
        let (event, span) = match next {
            Ok(parsed) => parsed,
            Err(error) => {
                let at = position(error.marker());
                let respelling = respell::of_error(text, &error).ok_or_else(|| invalid(text, &error, at))?;
                return Ok(Some((respelling, at)));
            }
        };
        let at = position(&span.start);
        if let Some(respelling) = respell::of_event(text, &event, &span) {
            return Ok(Some((respelling, at)));
        }
        graph.handle(event, at).map_err(|fault| fault.at(at))?;
    }
    Ok(None)
}

fn invalid(text: &str, error: &ScanError, at: Position) -> Fault {
    // A key with no real space after it runs on as text, so the parser notices one line late.
    for (index, line) in text.lines().enumerate().take(at.line).skip(at.line.saturating_sub(2)) {
        if let Some(column) = stray_no_break_space(line) {
            let at = Position { line: index + 1, column: column + 1, ..at };
            return Fault::new("invalid YAML: a no-break space", "replace it with an ordinary space").at(at);
        }
    }
    let help = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep().at(at),
        ErrorKind::UnknownQuotedScalarEscape | ErrorKind::InvalidQuotedScalarHexEscape => {
            "use single quotes, or double each backslash"
        }
        _ if text.trim_start().starts_with("```") => "remove the lines with ```, which belong to Markdown",
        _ => "indent with spaces, line up the keys of one level, and quote values that hold punctuation",
    };
    Fault::new(format!("invalid YAML: {}", error.info()), help).at(at)
}

/// One that stands where YAML needs a space: in the indentation, or after `:` or `-`.
fn stray_no_break_space(line: &str) -> Option<usize> {
    let (before, _) = line.split_once('\u{a0}')?;
    (before.trim().is_empty() || before.ends_with([':', '-'])).then(|| before.chars().count())
}

impl Graph {
    fn handle(&mut self, event: Event<'_>, at: Position) -> Result<()> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let content = scalar_content(&value, style, tag.as_deref())?;
                self.finish(Shared::new(content, tag.as_deref(), at), anchor_id)
            }
            Event::SequenceStart { anchor_id, tag, .. } => {
                self.begin(Shared::new(Content::Sequence(Vec::new()), tag.as_deref(), at), anchor_id)
            }
            Event::MappingStart { anchor_id, tag, .. } => {
                self.begin(Shared::new(Content::Mapping(Vec::new()), tag.as_deref(), at), anchor_id)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                self.open.pop().map_or(Ok(()), |(node, anchor)| self.finish(node, anchor))
            }
            Event::Anchor { anchor_id, name, .. } => {
                self.anchors.insert(name.into_owned(), anchor_id);
                Ok(())
            }
            Event::Alias { anchor_id, .. } => self.alias(anchor_id),
            Event::UnresolvedAlias { name, .. } => match self.anchors.get(name.as_ref()) {
                Some(anchor) => self.alias(*anchor),
                None => {
                    let help =
                        format!("define &{name} earlier in this file, or quote text that starts with *");
                    Err(Fault::new(format!("unknown anchor {name:?}"), help)
                        .suggest(&name, self.anchors.keys()))
                }
            },
            _ => Ok(()),
        }
    }

    fn begin(&mut self, node: Shared, anchor: usize) -> Result<()> {
        self.open.push((node, anchor));
        self.check_depth(0)
    }

    fn finish(&mut self, node: Shared, anchor: usize) -> Result<()> {
        let node = Rc::new(node);
        if anchor != 0 {
            self.anchored.insert(anchor, Rc::clone(&node));
        }
        self.attach(node)
    }

    fn alias(&mut self, anchor: usize) -> Result<()> {
        let inside =
            || Fault::new("an alias is inside the value that it refers to", "move it out of that value");
        self.attach(self.anchored.get(&anchor).cloned().ok_or_else(inside)?)
    }

    fn attach(&mut self, node: Rc<Shared>) -> Result<()> {
        self.check_depth(node.height)?;
        let Some((parent, _)) = self.open.last_mut() else {
            self.documents.push(node);
            return Ok(());
        };
        parent.height = parent.height.max(node.height + 1);
        parent.weight = parent.weight.plus(node.weight);
        if let Content::Sequence(children) | Content::Mapping(children) = &mut parent.content {
            children.push(node);
        }
        parent.weight.check()
    }

    fn check_depth(&self, below: usize) -> Result<()> {
        if self.open.len() + below > MAX_NESTING { Err(too_deep()) } else { Ok(()) }
    }
}

fn too_deep() -> Fault {
    Fault::new(format!("values are nested more than {MAX_NESTING} deep"), "flatten them")
}

fn scalar_content(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Content> {
    let plain = matches!(style, ScalarStyle::Plain { .. });
    let text = if matches!(style, ScalarStyle::Plain { implicit: true, .. }) { "" } else { text };
    let tag = tag.map(|tag| format!("{}{}", tag.handle(), tag.suffix())).filter(|tag| tag != "!");
    Ok(match tag.as_deref().map(|tag| tag.strip_prefix("tag:yaml.org,2002:")) {
        None if plain && text == "<<" => Content::MergeKey,
        Some(Some("merge")) => Content::MergeKey,
        None if plain => Content::Scalar(scalar::resolve(text)),
        Some(Some(tag)) => Content::Scalar(scalar::resolve_as(tag, text)?),
        _ => Content::Scalar(text.into()),
    })
}
