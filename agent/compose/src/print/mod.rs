//! The model as JSON data, and as the text that `docker compose config` prints.

pub mod json;
pub mod yaml;

use serde_json::{Map, Value as Json};

use crate::keys::Shape;
use crate::tree::{Node, Value};
use crate::yaml::scalar::spell_float;

pub fn model(node: &Node, shape: Option<&Shape>) -> Json {
    let child = |key| shape.and_then(|shape| shape.child(key));
    match &node.value {
        Value::Null => Json::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => serde_json::Number::from_i128(*number).into(),
        Value::Float(number) if !number.is_finite() => spell_float(*number).into(),
        // JSON has one kind of number, and Compose prints 2.0 as 2.
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => (*number as i64).into(),
        Value::Float(number) => (*number).into(),
        Value::Text(text) => text.as_str().into(),
        Value::Time(time) => time.rfc3339().into(),
        Value::List(items) => items.iter().map(|item| model(item, child(None))).collect(),
        Value::Map(entries) => {
            let named = entries.iter().map(|(key, entry)| {
                let shape = child(Some(key));
                (shape.and_then(|shape| shape.json_name).unwrap_or(key), model(entry, shape))
            });
            named.collect()
        }
    }
}

struct Member<'a> {
    /// As a Compose file spells it.
    key: &'a str,
    value: &'a Json,
    shape: Option<&'static Shape>,
}

/// The keys that the table names, in its order, and then the others, sorted.
fn members<'a>(entries: &'a Map<String, Json>, shape: Option<&Shape>) -> (Vec<Member<'a>>, Vec<Member<'a>>) {
    let keys = shape.map(|shape| shape.keys).unwrap_or_default();
    let named = keys.iter().filter_map(|(key, shape)| {
        Some(Member { key, value: entries.get(shape.json_name.unwrap_or(key))?, shape: Some(shape) })
    });
    let mut others: Vec<_> = entries
        .iter()
        .filter(|(name, _)| !keys.iter().any(|(key, shape)| shape.json_name.unwrap_or(key) == *name))
        .map(|(key, value)| Member { key, value, shape: shape.and_then(|shape| shape.entries) })
        .collect();
    others.sort_by_key(|member| member.key);
    (named.collect(), others)
}
