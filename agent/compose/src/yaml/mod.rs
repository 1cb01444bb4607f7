//! YAML documents, with aliases and merge keys expanded and `!reset` and `!override` noted.

mod events;
mod respell;
pub mod scalar;

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::error::{Fault, Position, Result};
use crate::reader::Reader;
use crate::tree::{Map, Node, Value};
use events::{Content, Directive, Shared};

pub struct Document {
    pub root: Node,
    pub resets: Resets,
}

/// The keys that a document removes from what it is merged onto.
#[derive(Default)]
pub struct Resets {
    whole: bool,
    below: BTreeMap<String, Resets>,
}

impl Resets {
    pub fn of_service(&self, name: &str) -> Option<&Self> {
        self.below.get("services")?.below.get(name)
    }

    pub fn apply(&self, node: &mut Node) {
        for (key, resets) in &self.below {
            if resets.whole {
                node.remove(key);
            } else if let Some(child) = node.get_mut(key) {
                resets.apply(child);
            }
        }
    }
}

pub fn parse(bytes: &[u8], start: Position, reader: &mut Reader) -> Result<Vec<Document>> {
    let text = decode(bytes, start)?;
    let mut documents = Vec::new();
    for shared in events::parse(text, start, reader)? {
        reader.spend(shared.weight).map_err(|fault| fault.at(shared.at))?;
        let mut resets = Resets::default();
        let root = expand(&shared, Some(&mut resets))?;
        if !root.is_map() {
            let help = "start it with `services:`, and leave no `---` with nothing after it";
            return Err(Fault::new("the top level of a Compose file must be a mapping", help).at(root.at));
        }
        documents.push(Document { root, resets });
    }
    Ok(documents)
}

/// YAML is UTF-8, or UTF-16 if a byte order mark says so.
fn decode(bytes: &[u8], start: Position) -> Result<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).map_err(|_| 0)
    };
    let not_text = |before: &[u8], what: &str| {
        let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
        let column = 1 + before.iter().rev().take_while(|byte| **byte != b'\n').count();
        Fault::new(format!("the file holds {what}"), "save it as plain UTF-8 text").at(Position {
            line,
            column,
            ..start
        })
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map(str::to_owned).map_err(|error| error.valid_up_to())
        }
    }
    .map_err(|valid| not_text(&bytes[..valid], "bytes that are not UTF-8"))?;
    match text.find(|c: char| c.is_control() && !"\t\n\r\u{85}".contains(c)) {
        Some(offset) => Err(not_text(&text.as_bytes()[..offset], "a control character")),
        None => Ok(text),
    }
}

/// Without `resets` the tags mean nothing, which is so inside an `!override`.
fn expand(shared: &Shared, resets: Option<&mut Resets>) -> Result<Node> {
    let resets = resets.filter(|_| shared.directive != Some(Directive::Override));
    let value = match &shared.content {
        Content::Scalar(value) => value.clone(),
        Content::MergeKey => "<<".into(),
        Content::Sequence(items) => {
            let tags_apply = resets.is_some();
            let kept = items.iter().filter(|item| !tags_apply || item.directive != Some(Directive::Reset));
            let items = kept.map(|item| expand(item, tags_apply.then_some(&mut Resets::default())));
            Value::List(items.collect::<Result<_>>()?)
        }
        Content::Mapping(children) => Value::Map(expand_mapping(shared, children, resets)?),
    };
    Ok(Node::new(value, shared.at))
}

fn expand_mapping(shared: &Shared, children: &[Rc<Shared>], mut resets: Option<&mut Resets>) -> Result<Map> {
    // Compose acts on a `!reset` where it is written, but not again at an alias of its mapping.
    let resets_spent = resets.is_some() && shared.resets_spent.replace(true);
    let mut lines = BTreeMap::new();
    let mut map = Map::new();
    let mut inherited = None;
    for [key, value] in children.as_chunks().0 {
        let name = key_name(key)?;
        if let Some(line) = lines.insert(name, key.at.line) {
            let help = if name == "<<" { "write one `<<: [*first, *second]`" } else { "keep one of the two" };
            return Err(Fault::new(format!("key {name:?} is already set on line {line}"), help).at(key.at));
        }
        if matches!(key.content, Content::MergeKey) {
            inherited = Some(Node { at: key.at, ..expand(value, resets.as_deref_mut())? });
            continue;
        }
        let removed = resets.is_some() && value.directive == Some(Directive::Reset);
        let mut below = Resets::default();
        if !removed {
            let node = expand(value, resets.is_some().then_some(&mut below))?;
            map.insert(name.to_owned(), Node { at: key.at, ..node });
        }
        below.whole = value.directive.is_some() && !(removed && resets_spent);
        if let Some(resets) = resets.as_deref_mut().filter(|_| below.whole || !below.below.is_empty()) {
            let known = resets.below.entry(name.to_owned()).or_default();
            known.whole |= below.whole;
            known.below.append(&mut below.below);
        }
    }
    inherited.map_or(Ok(()), |inherited| inherit(&mut map, inherited))?;
    Ok(map)
}

fn inherit(map: &mut Map, inherited: Node) -> Result<()> {
    let at = inherited.at;
    let sources = if let Value::List(items) = inherited.value { items } else { vec![inherited] };
    for source in sources {
        let Value::Map(entries) = source.value else {
            let help = "put the anchor on a mapping; lists cannot be merged";
            return Err(Fault::new("`<<` needs a mapping or a list of mappings", help).at(at));
        };
        for (key, node) in entries {
            map.entry(key).or_insert(node);
        }
    }
    Ok(())
}

fn key_name(key: &Shared) -> Result<&str> {
    match &key.content {
        Content::Scalar(Value::Text(name)) => Ok(name),
        Content::MergeKey => Ok("<<"),
        _ => Err(Fault::new("a key must be a string", "put the key, or a value like {{name}}, in quotes")
            .at(key.at)),
    }
}
