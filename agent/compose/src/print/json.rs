//! The text of `docker compose config --format json`.

use serde_json::Value as Json;

use super::{Member, members};
use crate::keys::{PROJECT, Shape};
use crate::yaml::scalar::format_float;

pub fn print(model: &Json) -> String {
    let mut out = String::new();
    write(&mut out, model, Some(&PROJECT), 0);
    out
}

fn write(out: &mut String, value: &Json, shape: Option<&Shape>, depth: usize) {
    match value {
        Json::String(text) => write_text(out, text),
        Json::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) => out.push_str(&format_float(float, -6..=20, 1)),
            None => out.push_str(&number.to_string()),
        },
        // Compose prints an empty list under an `x-` key so.
        Json::Array(items) if items.is_empty() && shape.is_none() => out.push_str("null"),
        Json::Array(items) => write_each(out, ['[', ']'], items, depth, |out, item| {
            write(out, item, shape.and_then(|shape| shape.items), depth + 1);
        }),
        Json::Object(entries) => {
            write_each(out, ['{', '}'], &shown(entries, shape, depth), depth, |out, member| {
                write_text(out, member.shape.and_then(|shape| shape.json_name).unwrap_or(member.key));
                out.push_str(": ");
                write(out, member.value, member.shape, depth + 1);
            })
        }
        Json::Null | Json::Bool(_) => out.push_str(&value.to_string()),
    }
}

/// Compose's JSON has `x-` keys only at the top level, which is sorted and lacks `models`.
fn shown<'a>(
    entries: &'a serde_json::Map<String, Json>,
    shape: Option<&Shape>,
    depth: usize,
) -> Vec<Member<'a>> {
    let (mut named, others) = members(entries, shape);
    if depth == 0 {
        named.retain(|member| member.key != "models");
        named.extend(others);
        named.sort_by_key(|member| member.key);
        return named;
    }
    if shape.is_some_and(|shape| !shape.keys.is_empty()) { named } else { others }
}

fn write_each<T>(
    out: &mut String,
    [open, close]: [char; 2],
    all: &[T],
    depth: usize,
    write_one: impl Fn(&mut String, &T),
) {
    out.push(open);
    for (index, one) in all.iter().enumerate() {
        out.push_str(if index == 0 { "\n" } else { ",\n" });
        out.push_str(&"  ".repeat(depth + 1));
        write_one(out, one);
    }
    if !all.is_empty() {
        out.push('\n');
        out.push_str(&"  ".repeat(depth));
    }
    out.push(close);
}

fn write_text(out: &mut String, text: &str) {
    for c in Json::from(text).to_string().chars() {
        match c {
            '$' => out.push_str("$$"),
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => out.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => out.push(c),
        }
    }
}
