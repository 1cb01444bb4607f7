//! Writes short forms out.

use std::mem::take;

use crate::error::{Fault, Result};
use crate::keys::{Read, Shape, Short};
use crate::reader::Reader;
use crate::syntax::{mounts, ports};
use crate::tree::{Node, Value};

pub fn write_out(shape: &Shape, node: &mut Node, reader: &mut Reader) -> Result<()> {
    let Some(short) = shape.short else { return Ok(()) };
    let at = node.at;
    match (short, &node.value) {
        (Short::Key(key), Value::Text(_)) => {
            let value = std::mem::replace(node, Node::mapping(at));
            node.insert(key, value);
        }
        (Short::List | Short::FilledList, Value::Text(_)) => {
            *node = Node::new(Value::List(vec![take(node)]), at)
        }
        (Short::Gpus, Value::Text(_)) => {
            node.value = Value::List(vec![Node::mapping(at).with("count", "all")])
        }
        (Short::Mount, Value::Text(spec)) => *node = mounts::volume(node, spec, reader)?,
        (Short::Device, Value::Text(spec)) => *node = mounts::device(node, spec)?,
        (Short::Names | Short::Dependencies | Short::Pairs, Value::List(items)) => {
            let entries = items.iter().map(|item| entry(short, shape, item));
            node.value = Value::Map(entries.collect::<Result<_>>()?);
        }
        (Short::Ports, Value::List(_)) => write_out_ports(node, reader)?,
        (Short::Resource, Value::Map(_)) => external_name(node)?,
        _ => {}
    }
    match (short, &mut node.value) {
        (Short::FilledList, Value::List(items)) => items.retain(|item| item.text() != Some("")),
        (Short::Dependencies, Value::Map(entries)) => entries.values_mut().for_each(|dependency| {
            dependency.set_default("condition", "service_started");
            dependency.set_default("required", true);
        }),
        _ => {}
    }
    Ok(())
}

fn entry(short: Short, shape: &Shape, item: &Node) -> Result<(String, Node)> {
    let text = item.expect_text()?;
    let (key, value) = match (short, text.split_once('=')) {
        (Short::Dependencies, _) => return Ok((text.to_owned(), Node::mapping(item.at))),
        (Short::Pairs, Some((key, value))) => (key, value.into()),
        (Short::Pairs, None) if !(shape.read == Read::SshKeys && text == "default") => {
            return Err(Fault::new(format!("{text:?} has no value"), "write NAME=PATH").at(item.at));
        }
        _ => (text, Value::Null),
    };
    Ok((key.to_owned(), Node::new(value, item.at)))
}

fn write_out_ports(node: &mut Node, reader: &mut Reader) -> Result<()> {
    let mut long = Vec::new();
    node.each_child(|_, port| {
        match port.is_map() {
            true => long.push(take(port)),
            false => long.extend(ports::expand(&port.spelling()?, port.at, reader)?),
        }
        Ok(())
    })?;
    node.value = Value::List(long);
    Ok(())
}

/// `external: {name: x}` is the old spelling of `external: true` with `name: x`.
fn external_name(resource: &mut Node) -> Result<()> {
    let Some(external) = resource.get_mut("external").filter(|external| external.is_map()) else {
        return Ok(());
    };
    let name = external.remove("name");
    external.value = Value::Bool(true);
    match (name, resource.get("name")) {
        (Some(old), Some(new)) if old.text() != new.text() => {
            let help = "keep `name:`, and write `external: true`";
            return Err(Fault::new("`name` and `external.name` differ", help).at(old.at));
        }
        (Some(old), None) => resource.insert("name", old),
        _ => {}
    }
    Ok(())
}
