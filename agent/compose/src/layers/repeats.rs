//! Lists in which a later item takes the place of an earlier one for the same thing.

use std::collections::BTreeMap;

use super::validate::missing;
use crate::error::Result;
use crate::keys::{Identity, Shape};
use crate::syntax::mounts;
use crate::tree::{Node, Value};

pub fn drop_repeats(shape: &Shape, node: &mut Node) -> Result<()> {
    let (Some(identity), Value::List(items)) = (shape.identity, &mut node.value) else { return Ok(()) };
    let mut slots = BTreeMap::new();
    for (index, item) in std::mem::take(items).into_iter().enumerate() {
        let key = identify(identity, &item).map_err(|fault| fault.at(item.at).within(index))?;
        let slot = *slots.entry(key).or_insert(items.len());
        match items.get_mut(slot) {
            Some(earlier) => *earlier = item,
            None => items.push(item),
        }
    }
    Ok(())
}

fn identify(identity: Identity, item: &Node) -> Result<String> {
    let required = |key| item.get(key).ok_or_else(|| missing(key));
    let optional = |key, default: &str| item.get(key).map_or(Ok(default.to_owned()), Node::spelling);
    Ok(match (identity, &item.value) {
        (Identity::Exposed | Identity::Port, Value::Int(port)) => port.to_string(),
        (Identity::Port, Value::Map(_)) => {
            // Compose tells `published: 80` from `published: "80"` here.
            let published = item.get("published").map(Node::fingerprint).unwrap_or_default();
            let (address, protocol) = (optional("host_ip", "0.0.0.0")?, optional("protocol", "tcp")?);
            format!("{address}:{published}:{}/{protocol}", required("target")?.fingerprint())
        }
        (Identity::Mount | Identity::Device, Value::Map(_)) => required("target")?.expect_text()?.to_owned(),
        (Identity::EnvFile, Value::Map(_)) => required("path")?.expect_text()?.to_owned(),
        (Identity::Target(folder), Value::Map(_)) => {
            optional("target", &format!("{folder}/{}", optional("source", "")?))?
        }
        (Identity::Target(folder), Value::Text(source)) => format!("{folder}/{source}"),
        (Identity::Mount, Value::Text(spec)) => mounts::split_volume(spec)?[1].to_owned(),
        (Identity::Device, Value::Text(spec)) => spec.split(':').nth(1).unwrap_or(spec).to_owned(),
        (Identity::Name, Value::Text(pair)) => pair.split('=').next().unwrap_or(pair).to_owned(),
        _ => item.expect_text()?.to_owned(),
    })
}
