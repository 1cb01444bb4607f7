//! Fills in a service's environment, build arguments and labels from variables and files.

use std::path::Path;

use crate::error::{Fault, Result};
use crate::limits::Weight;
use crate::reader::Reader;
use crate::tree::{Node, Value};
use crate::variables::Variables;
use crate::variables::env_file::{self, Entries, Format};

pub fn resolve(service: &mut Node, variables: &Variables, reader: &mut Reader) -> Result<()> {
    fill_bare_names(service, "environment", variables, reader)?;
    if let Some(build) = service.get_mut("build") {
        fill_bare_names(build, "args", variables, reader)?;
        if let Some(arguments) = build.get_mut("args").and_then(Node::map_mut) {
            arguments.retain(|_, argument| !argument.is_null());
            if arguments.is_empty() {
                build.remove("args");
            }
        }
    }

    let own: Variables = service
        .entries_of("environment")
        .filter_map(|(name, entry)| Some((name.clone(), entry.text()?.into())))
        .collect();
    let (mut known, mut entries) = (Variables::new(), Entries::new());
    for file in service.remove("env_file").unwrap_or_default().items() {
        let read = read_env_file(file, &[variables, &own], &mut known, reader);
        entries.extend(read.map_err(|fault| fault.at(file.at).within("env_file"))?);
    }
    add_beneath(service, "environment", entries);

    let (mut earlier, mut entries) = (Variables::new(), Entries::new());
    for file in service.remove("label_file").unwrap_or_default().items() {
        let mut known = Variables::new();
        let read =
            env_file::read(Path::new(file.expect_text()?), Format::DotEnv, &[&earlier], &mut known, reader);
        entries.extend(read.map_err(|fault| fault.at(file.at).within("label_file"))?);
        earlier.extend(known);
    }
    add_beneath(service, "labels", entries);
    Ok(())
}

fn fill_bare_names(owner: &mut Node, key: &str, variables: &Variables, reader: &mut Reader) -> Result<()> {
    for (name, entry) in owner.entries_of_mut(key).filter(|(_, entry)| entry.is_null()) {
        if let Some(text) = variables.get(name) {
            reader.spend(Weight::text(&text.value))?;
            entry.value = Value::Text(text.value.clone());
        }
    }
    Ok(())
}

fn read_env_file(
    file: &Node,
    outer: &[&Variables],
    known: &mut Variables,
    reader: &mut Reader,
) -> Result<Entries> {
    let path = Path::new(file.text_of("path").unwrap_or_default());
    if path.try_exists().is_ok_and(|exists| !exists) {
        if file.get("required").is_some() && !file.is_true("required") {
            return Ok(Entries::new());
        }
        let message = format!("{} does not exist", reader.shown(path).display());
        return Err(Fault::new(message, "create it, or write it as `- path: FILE` with `required: false`"));
    }
    let format = match file.text_of("format") {
        None | Some(".env") => Format::DotEnv,
        Some("raw") => Format::Raw,
        Some(other) => {
            return Err(Fault::new(format!("unknown format {other:?}"), "write `raw`, or remove `format`"));
        }
    };
    env_file::read(path, format, outer, known, reader)
}

/// What the service itself sets wins, and after that the last entry.
fn add_beneath(service: &mut Node, key: &str, entries: Entries) {
    for (name, text, at) in entries.into_iter().rev() {
        if let Some(section) = service.section(key).and_then(Node::map_mut) {
            section.entry(name).or_insert(Node::new(text.value, at));
        }
    }
}
