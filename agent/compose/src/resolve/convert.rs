//! Gives each value the type and spelling that it has in the model.

use std::mem::take;

use crate::error::{Fault, Position, Result};
use crate::keys::{Read, Shape, Shown, is_extension};
use crate::reader::Reader;
use crate::syntax::{command, units};
use crate::tree::{Map, Node, Value};

/// The early conversion of an interpolated string, which validation and merging then see.
pub fn cast(shape: &Shape, node: &mut Node) -> Result<()> {
    if let Some(text) = node.text().filter(|_| shape.cast) {
        node.value = match shape.read {
            Read::Flag => units::flag(text)?.into(),
            Read::Float => Value::Float(parse(text)?),
            _ => Value::Int(parse::<i64>(text)?.into()),
        };
    }
    Ok(())
}

fn parse<T: std::str::FromStr>(text: &str) -> Result<T> {
    let help = "write digits only, and check that its variables are set";
    text.parse().map_err(|_| Fault::new(format!("{text:?} is not a valid number here"), help))
}

pub fn negative() -> Fault {
    Fault::new("the number is negative", "write 0 or more")
}

pub fn convert(shape: &Shape, node: &mut Node, reader: &mut Reader) -> Result<()> {
    node.value = match (shape.read, &node.value) {
        (Read::Text, Value::Float(_)) => return Err(node.mismatch("a string")),
        (Read::Text | Read::Spelling, _) => node.spelling()?.into(),
        (Read::Flag, Value::Text(text)) => units::flag(text)?.into(),
        (Read::DeviceCount, Value::Text(text)) if text.eq_ignore_ascii_case("all") => Value::Int(-1),
        (Read::Unsigned, Value::Text(_)) => return Err(node.mismatch("a number")),
        (Read::Unsigned, _) if integer(node)? < 0 => return Err(negative()),
        (Read::Integer | Read::Unsigned | Read::DeviceCount, _) => Value::Int(integer(node)?),
        (Read::Float, _) => Value::Float(single_precision(node)?),
        (Read::Bytes, Value::Text(text)) => units::bytes(text)?.to_string().into(),
        (Read::Bytes, Value::Float(size)) => {
            reader.warn(node.at, format!("size {size} has no effect; write it with a unit, such as 1.5g"));
            "0".into()
        }
        (Read::Bytes, _) => integer(node)?.to_string().into(),
        (Read::Duration, _) => units::duration(&node.spelling()?)?.into(),
        (Read::FileMode, _) => file_mode(node)?.into(),
        (Read::Command, Value::Text(line)) => words(line, node.at, reader)?,
        (Read::HealthTest, Value::Text(_)) => {
            Value::List(vec![Node::new("CMD-SHELL", node.at), node.clone()])
        }
        (Read::Labels | Read::Variables, _) => Value::Map(pairs(node, shape.read)?),
        (Read::Hosts, _) => Value::List(hosts(node)?),
        (Read::SshKeys, _) => Value::List(node.entries().map(ssh_key).collect::<Result<_>>()?),
        (Read::Ulimit, Value::Int(0)) => Value::Map(Map::new()),
        (Read::Ignored, _) => Value::Null,
        (Read::List, value) if !matches!(value, Value::List(_)) => {
            Value::List(vec![Node::new(node.spelling()?, node.at)])
        }
        _ => return members(shape, node, reader),
    };
    Ok(())
}

fn members(shape: &Shape, node: &mut Node, reader: &mut Reader) -> Result<()> {
    let at = node.at;
    if let Some(entries) = node.map_mut() {
        for (key, child) in shape.keys.iter().filter(|(_, child)| child.shown == Shown::Always) {
            let is_section = !child.keys.is_empty() || child.entries.is_some();
            let blank = if is_section { Node::mapping(at) } else { Node::new(Value::Null, at) };
            entries.entry((*key).to_owned()).or_insert(blank);
        }
    }
    node.each_child(|key, child| shape.child(key).map_or(Ok(()), |shape| convert(shape, child, reader)))?;
    if let Some(entries) = node.map_mut().filter(|_| !shape.keys.is_empty()) {
        entries.retain(|key, entry| {
            match shape.child(Some(key)).filter(|child| child.read != Read::Ignored) {
                Some(child) => is_shown(child, entry),
                None if is_extension(key) => true,
                None => {
                    reader.warn(entry.at, format!("key {key:?} has no effect, as under Docker Compose"));
                    false
                }
            }
        });
    }
    Ok(())
}

fn is_shown(shape: &Shape, node: &Node) -> bool {
    match (shape.shown, &node.value) {
        (Shown::Always, _) => true,
        (_, Value::Null) => false,
        (Shown::IfWritten, _) => true,
        (_, Value::Bool(flag)) => *flag,
        (_, Value::Text(text)) => {
            !matches!((shape.read, text.as_str()), (_, "") | (Read::Bytes, "0") | (Read::Duration, "0s"))
        }
        (_, Value::List(items)) => !items.is_empty(),
        (_, Value::Map(entries)) => !entries.is_empty(),
        _ => node.number() != Some(0.0),
    }
}

fn integer(node: &Node) -> Result<i128> {
    match &node.value {
        Value::Null => Ok(0),
        Value::Int(number) => Ok(*number),
        Value::Float(number) if number.is_finite() => Ok((*number as i64).into()),
        _ => Ok(parse::<i64>(&node.spelling()?)?.into()),
    }
}

/// Compose holds these in 32 bits, and prints the fewest digits that fit.
fn single_precision(node: &Node) -> Result<f64> {
    let number = node.number().map_or_else(|| parse(&node.spelling()?), Ok)? as f32;
    if !number.is_finite() {
        return Err(Fault::new("the number is not finite", "write a number such as 0.5"));
    }
    parse(&number.to_string())
}

fn file_mode(node: &Node) -> Result<String> {
    let mode = match &node.value {
        Value::Text(text) => u64::from_str_radix(text, 8).ok(),
        Value::Int(number) => u64::try_from(*number).ok(),
        _ => None,
    };
    mode.map(|mode| format!("0{mode:o}"))
        .ok_or_else(|| Fault::new("not a file mode", "write it in octal, such as 0440"))
}

fn words(line: &str, at: Position, reader: &mut Reader) -> Result<Value> {
    let command = command::split(line)?;
    if let Some(operator) = command.cut_at {
        let remedy = "to run all of it, write sh -c '...'";
        reader.warn(
            at,
            format!("no shell reads the command on line {}, so it ends at {operator:?}; {remedy}", at.line),
        );
    }
    Ok(Value::List(command.words.into_iter().map(|word| Node::new(word, at)).collect()))
}

fn pairs(node: &mut Node, read: Read) -> Result<Map> {
    let mut entries = node.map_mut().map(take).unwrap_or_default();
    for item in node.items() {
        let text = item.expect_text()?;
        let (name, value) =
            text.split_once('=').map_or((text, Value::Null), |(name, value)| (name, value.into()));
        if read == Read::Variables && name.ends_with(char::is_whitespace) {
            let help = "write NAME=value, with no space around the =";
            return Err(Fault::new(format!("the name {name:?} ends in a space"), help).at(item.at));
        }
        entries.insert(name.to_owned(), Node::new(value, item.at));
    }
    for entry in entries.values_mut().filter(|entry| read == Read::Labels || !entry.is_null()) {
        entry.value = entry.spelling()?.into();
    }
    Ok(entries)
}

fn hosts(node: &Node) -> Result<Vec<Node>> {
    let invalid = |text: &str, at| {
        Fault::new(format!("{text:?} is not a host and an address"), "write HOST=ADDRESS").at(at)
    };
    let mut found = Vec::new();
    for item in node.items() {
        let text = item.expect_text()?;
        let (host, addresses) =
            text.split_once('=').or(text.split_once(':')).ok_or_else(|| invalid(text, item.at))?;
        found.extend(addresses.split(',').map(|address| (host, address, item.at)));
    }
    for (host, entry) in node.entries() {
        let addresses = entry.items().iter().chain([entry]).filter_map(Node::text);
        found.extend(addresses.map(|address| (host.as_str(), address, entry.at)));
    }
    let mut hosts = Vec::new();
    for (host, address, at) in found {
        if host.is_empty() || host.contains([':', '=']) {
            return Err(invalid(&format!("{host}={address}"), at));
        }
        let bare =
            address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).filter(|bare| !bare.is_empty());
        hosts.push(Node::new(format!("{host}={}", bare.unwrap_or(address)), at));
    }
    hosts.sort_by(|a, b| a.text().cmp(&b.text()));
    Ok(hosts)
}

fn ssh_key((id, path): (&String, &Node)) -> Result<Node> {
    Ok(Node::new(if path.is_null() { id.clone() } else { format!("{id}={}", path.spelling()?) }, path.at))
}
