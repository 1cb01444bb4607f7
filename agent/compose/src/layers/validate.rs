//! Holds a value against its shape.

use std::collections::BTreeSet;

use crate::error::{Fault, Result};
use crate::keys::{self, PROJECT, Rule, SERVICE, Shape};
use crate::tree::{Node, Value};

pub fn check(shape: &Shape, node: &mut Node) -> Result<()> {
    let found = match node.value {
        Value::Null => keys::NULL,
        Value::Bool(_) => keys::BOOL,
        Value::Float(number) if number.fract() != 0.0 => keys::NUMBER,
        Value::Int(_) | Value::Float(_) => keys::NUMBER | keys::INTEGER,
        Value::Text(_) => keys::STRING,
        Value::Time(_) => 0,
        Value::List(_) => keys::LIST,
        Value::Map(_) => keys::MAP,
    };
    if shape.types & found == 0 {
        return Err(node.mismatch(&describe(shape.types)));
    }
    for (key, entry) in node.entries() {
        check_key(shape, key).map_err(|fault| fault.at(entry.at))?;
    }
    if let Some(key) = shape.required.iter().find(|key| node.is_map() && node.get(key).is_none()) {
        return Err(missing(key));
    }
    check_rule(shape.rule, node)
}

pub fn missing(key: &str) -> Fault {
    Fault::new(format!("key {key:?} is missing"), format!("add `{key}:`"))
}

fn describe(types: u8) -> String {
    let names = [
        (keys::MAP, "a mapping"),
        (keys::LIST, "a list"),
        (keys::BOOL, "a boolean"),
        (keys::NUMBER, "a number"),
        (if types & keys::NUMBER == 0 { keys::INTEGER } else { 0 }, "a whole number"),
        (keys::STRING, "a string"),
    ];
    names.iter().filter(|(bit, _)| types & bit != 0).map(|(_, name)| *name).collect::<Vec<_>>().join(" or ")
}

fn check_key(shape: &Shape, key: &str) -> Result<()> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match shape.rule {
        Rule::Open => Ok(()),
        Rule::Names if key.is_empty() || !key.chars().all(in_name) => Err(Fault::new(
            format!("{key:?} is not a valid name"),
            "use only letters, digits, dots, hyphens and underscores; variables are not expanded in keys",
        )),
        Rule::Distinct if key.is_empty() => Err(Fault::new("a key is empty", "name it, or remove it")),
        _ if shape.child(Some(key)).is_some() || (shape.extensible && keys::is_extension(key)) => Ok(()),
        _ => {
            let help = if SERVICE.child(Some(key)).is_some() {
                "it is a key of a service; check the indentation"
            } else if std::ptr::eq(shape, &PROJECT) {
                "put services under `services:`, and start a key of your own with \"x-\""
            } else {
                "remove it, or check the indentation"
            };
            let known = shape.keys.iter().map(|(name, _)| name);
            Err(Fault::new(format!("unknown key {key:?}"), help).suggest(key, known))
        }
    }
}

fn check_rule(rule: Rule, node: &Node) -> Result<()> {
    let not_one_of = |text: &str, words: &[&str]| {
        let help = format!("write one of: {}", words.join(", "));
        Err(Fault::new(format!("{text:?} is not allowed here"), help).suggest(text, words))
    };
    match (rule, node.text(), node.number()) {
        (Rule::OneOf(words), Some(text), _) if !words.contains(&text) => not_one_of(text, words),
        (Rule::PullPolicy, Some(text), _) if !is_pull_policy(text) => not_one_of(text, &PULL_POLICIES),
        (Rule::ContainerName, Some(text), _) if !is_container_name(text) => Err(Fault::new(
            format!("{text:?} is not a valid container name"),
            "use two or more letters and digits, and check that its variables are set",
        )),
        (Rule::Between(low, high), _, Some(number)) if !(low.into()..=high.into()).contains(&number) => Err(
            Fault::new(format!("{number} is out of range"), format!("write a number from {low} to {high}")),
        ),
        (Rule::NotNegative, _, Some(number)) if number < 0.0 => Err(crate::resolve::convert::negative()),
        (Rule::Distinct | Rule::Names, ..) => {
            let mut seen = BTreeSet::new();
            let Some(item) = node.items().iter().find(|item| !seen.insert(item.fingerprint())) else {
                return Ok(());
            };
            let help = "remove one; to replace a list from an earlier file, tag it !override";
            Err(Fault::new(format!("{:?} is listed twice", item.spelling()?), help).at(item.at))
        }
        _ => Ok(()),
    }
}

const PULL_POLICIES: [&str; 9] =
    ["always", "never", "build", "if_not_present", "missing", "refresh", "daily", "weekly", "every_12h"];

// Compose looks for these two patterns anywhere in the text.

fn is_pull_policy(text: &str) -> bool {
    let is_period = |rest: &str| {
        let unit = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        unit.len() < rest.len() && unit.starts_with(['w', 'd', 'h', 'm', 's'])
    };
    PULL_POLICIES.iter().any(|policy| text.contains(policy)) || text.split("every_").skip(1).any(is_period)
}

fn is_container_name(text: &str) -> bool {
    let starts = |[first, second]: &[u8; 2]| {
        first.is_ascii_alphanumeric() && (second.is_ascii_alphanumeric() || b"_.-".contains(second))
    };
    text.as_bytes().array_windows().any(starts)
}
