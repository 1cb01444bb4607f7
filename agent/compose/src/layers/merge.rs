//! Puts one value on top of another.

use std::collections::BTreeSet;
use std::mem::take;

use super::long_form;
use crate::error::{Fault, Result};
use crate::keys::{Merge, Shape};
use crate::limits::MAX_ADDRESS_POOLS;
use crate::reader::Reader;
use crate::tree::{Node, Value};

pub fn merge(base: &mut Node, mut layer: Node, shape: Option<&Shape>, reader: &mut Reader) -> Result<()> {
    let Some(described) = shape else { return deep(base, layer, None, reader) };
    match described.merge {
        Merge::Deep => {}
        Merge::Replace => *base = Node::new(Value::Null, layer.at),
        Merge::AsLists | Merge::AsSets => {
            let (mut items, mut added) =
                (as_list(take(&mut base.value), base)?, as_list(take(&mut layer.value), &layer)?);
            if described.merge == Merge::AsSets {
                let present: BTreeSet<_> = items.iter().map(Node::fingerprint).collect();
                added.retain(|item| !present.contains(&item.fingerprint()));
            }
            items.append(&mut added);
            base.value = Value::List(items);
            return Ok(());
        }
        Merge::AsLongForms => {
            for node in [&mut *base, &mut layer].into_iter().filter(|node| !node.is_map()) {
                long_form::write_out(described, node, reader)?;
            }
        }
        Merge::Logging => {
            if base.text_of("driver").zip(layer.text_of("driver")).is_some_and(|(old, new)| old != new) {
                base.value = Value::Null;
            }
        }
        Merge::AddressPools => return address_pools(base, &layer, reader),
    }
    deep(base, layer, shape, reader)
}

fn deep(base: &mut Node, layer: Node, shape: Option<&Shape>, reader: &mut Reader) -> Result<()> {
    match (&mut base.value, layer.value) {
        (_, Value::Null) => {}
        (Value::List(items), Value::List(mut added)) => items.append(&mut added),
        (Value::Map(entries), Value::Map(added)) => {
            for (key, entry) in added {
                let Some(present) = entries.get_mut(&key) else {
                    entries.insert(key, entry);
                    continue;
                };
                let at = entry.at;
                let shape = shape.and_then(|shape| shape.child(Some(&key)));
                merge(present, entry, shape, reader).map_err(|fault| fault.at(at).within(key))?;
            }
        }
        (Value::List(_), _) => return Err(clash("a list")),
        (Value::Map(_), _) => return Err(clash("a mapping")),
        (_, value) => *base = Node { value, ..layer },
    }
    Ok(())
}

fn clash(earlier: &str) -> Fault {
    let help = format!("write it as {earlier} too, or tag it !override to replace the earlier value");
    Fault::new(format!("cannot merge this with {earlier} that was set earlier"), help)
}

/// `value` was taken out of `owner`.
fn as_list(value: Value, owner: &Node) -> Result<Vec<Node>> {
    match value {
        Value::Null => Ok(Vec::new()),
        Value::List(items) => Ok(items),
        Value::Text(_) => Ok(vec![Node::new(value, owner.at)]),
        Value::Map(entries) => {
            let mut items = Vec::new();
            for (key, entry) in &entries {
                let values =
                    if let Value::List(values) = &entry.value { values } else { std::slice::from_ref(entry) };
                for value in values {
                    let pair =
                        if value.is_null() { key.clone() } else { format!("{key}={}", value.spelling()?) };
                    items.push(Node::new(pair, value.at));
                }
            }
            items.sort_by(|a, b| a.text().cmp(&b.text()));
            Ok(items)
        }
        _ => Err(Node::new(value, owner.at).mismatch("a mapping or a list")),
    }
}

/// Pools are matched by subnet. As in Compose, an earlier pool that the later file does not name is lost.
fn address_pools(base: &mut Node, layer: &Node, reader: &mut Reader) -> Result<()> {
    if !matches!(layer.value, Value::List(_)) {
        return Err(layer.mismatch("a list"));
    }
    let earlier = base.items().len();
    let mut pools = [base.items(), layer.items()].concat();
    if pools.len() > MAX_ADDRESS_POOLS {
        return Err(Fault::new(
            format!("a network has more than {MAX_ADDRESS_POOLS} address pools"),
            "use fewer",
        ));
    }
    let mut kept: Vec<usize> = Vec::new();
    for old in 0..earlier {
        for new in earlier..pools.len() {
            let slot = |pools: &[Node], of: usize| {
                kept.iter().position(|index| pools[*index].text_of("subnet") == pools[of].text_of("subnet"))
            };
            if pools[old].text_of("subnet") != pools[new].text_of("subnet") && slot(&pools, new).is_none() {
                kept.push(new);
                continue;
            }
            let pool = pools[new].clone();
            deep(&mut pools[old], pool, None, reader)?;
            match slot(&pools, old) {
                Some(slot) => kept[slot] = old,
                None => kept.push(old),
            }
        }
    }
    base.value = Value::List(kept.iter().map(|index| pools[*index].clone()).collect());
    Ok(())
}
