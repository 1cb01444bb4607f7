//! `include`: other projects, each read with its own folder and `.env`, whose resources join this one.

use std::path::{Path, PathBuf};

use super::validate::missing;
use super::{Files, Unit, assemble};
use crate::error::{Fault, Result};
use crate::limits::MAX_CHAIN;
use crate::reader::Reader;
use crate::syntax::paths;
use crate::tree::{Node, Value};
use crate::variables::{Variables, env_file};

pub fn apply(
    root: &mut Node,
    file: &Path,
    unit: &Unit,
    contents: &mut Variables,
    reader: &mut Reader,
) -> Result<()> {
    let Some(list) = root.remove("include") else { return Ok(()) };
    if !matches!(list.value, Value::List(_) | Value::Null) {
        return Err(list.mismatch("a list").within("include"));
    }
    let chain = [unit.included_by, &[file.to_owned()]].concat();
    let unit = Unit { included_by: &chain, ..*unit };
    for entry in list.items() {
        let included = read(entry, &unit, contents, reader).map_err(|fault| fault.at(entry.at))?;
        import(included, root, reader)?;
    }
    Ok(())
}

fn read(entry: &Node, outer: &Unit, contents: &mut Variables, reader: &mut Reader) -> Result<Node> {
    let known = ["path", "env_file", "project_directory"];
    for (key, value) in entry.entries().filter(|(key, _)| !known.contains(&key.as_str())) {
        reader.warn(value.at, format!("key {key:?} of an include is unknown and has no effect"));
    }
    let mut files = Files::new();
    for path in texts(if entry.is_map() { entry.get("path") } else { Some(entry) })? {
        let file = paths::compose_file(outer.directory, Path::new(path))?;
        check_chain(outer.included_by, &file, reader)?;
        let documents = reader.read_documents(&file)?;
        files.push((file, documents));
    }
    let (main, _) = files.first().ok_or_else(|| missing("path").within("include"))?;
    let directory = match texts(entry.get("project_directory"))?.first() {
        Some(directory) if !directory.is_empty() => paths::absolute(outer.directory, directory),
        _ => paths::folder_of(main),
    };
    let mut env_files: Vec<_> =
        texts(entry.get("env_file"))?.iter().map(|path| paths::absolute(outer.directory, path)).collect();
    if env_files.is_empty() {
        env_files.extend(Some(directory.join(".env")).filter(|file| file.is_file()));
    }
    let own = env_file::read_all(&env_files, outer.variables, reader)?;
    let variables = [outer.variables, &[&own]].concat();
    assemble(files, &Unit { directory: &directory, variables: &variables, ..*outer }, contents, reader)
}

fn texts(node: Option<&Node>) -> Result<Vec<&str>> {
    match node.filter(|node| !node.is_null()) {
        None => Ok(Vec::new()),
        Some(Node { value: Value::List(items), .. }) => items.iter().map(Node::expect_text).collect(),
        Some(node) => Ok(vec![node.expect_text()?]),
    }
}

fn check_chain(chain: &[PathBuf], file: &PathBuf, reader: &Reader) -> Result<()> {
    if chain.contains(file) {
        let names: Vec<_> =
            chain.iter().chain([file]).map(|file| reader.shown(file).to_string_lossy()).collect();
        let message = format!("files include each other in a cycle: {}", names.join(" -> "));
        return Err(Fault::new(message, "remove one `include`"));
    }
    if chain.len() > MAX_CHAIN {
        return Err(Fault::new(
            format!("`include` is chained more than {MAX_CHAIN} deep"),
            "shorten the chain",
        ));
    }
    Ok(())
}

fn import(mut included: Node, root: &mut Node, reader: &Reader) -> Result<()> {
    for kind in ["services", "volumes", "networks", "secrets", "configs"] {
        let Some(Value::Map(resources)) = included.remove(kind).map(|section| section.value) else {
            continue;
        };
        let Some(section) = root.section(kind) else { continue };
        for (name, resource) in resources {
            match section.get(&name) {
                None => section.insert(&name, resource),
                Some(own) if own.fingerprint() == resource.fingerprint() => {}
                Some(own) => {
                    let other =
                        resource.at.locate(&reader.files).map(|at| at.to_string()).unwrap_or_default();
                    let help = "rename one, or change the included one with an override file in the include's `path`";
                    let fault = Fault::new(format!("it is defined differently at {other}"), help);
                    return Err(fault.at(own.at).within(name).within(kind));
                }
            }
        }
    }
    Ok(())
}
