//! `extends`: a service that starts as a copy of another.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::validate::missing;
use super::{Layers, Unit, check_count, merge, prepare};
use crate::error::{Fault, Result};
use crate::keys::SERVICE;
use crate::limits::MAX_CHAIN;
use crate::reader::Reader;
use crate::syntax::paths;
use crate::tree::{Node, Value};
use crate::yaml::{Document, Resets};

pub fn apply(document: &mut Document, file: &Path, unit: &Unit, reader: &mut Reader) -> Result<()> {
    if let Some(services) = document.root.get("services").filter(|services| !services.is_map()) {
        return Err(services.mismatch("a mapping").within("services"));
    }
    let mut search = Search { unit, reader, files: BTreeMap::new(), chain: Vec::new() };
    let mut extended = Vec::new();
    for (name, _) in
        document.root.entries_of("services").filter(|(_, service)| service.get("extends").is_some())
    {
        let service = search.resolve(&document.root, file, name, &[&document.resets]);
        extended.push((name.clone(), service.map_err(|fault| fault.within(name).within("services"))?));
    }
    if let Some(services) = document.root.get_mut("services").and_then(Node::map_mut) {
        services.extend(extended);
    }
    Ok(())
}

struct Search<'a, 'r> {
    unit: &'a Unit<'a>,
    reader: &'a mut Reader<'r>,
    files: BTreeMap<PathBuf, Rc<Document>>,
    chain: Vec<(PathBuf, String)>,
}

impl Search<'_, '_> {
    /// A copy of the service `name` of `root`, with all that it inherits.
    fn resolve(&mut self, root: &Node, file: &Path, name: &str, resets: &[&Resets]) -> Result<Node> {
        let Some(service) = root.find(&["services", name]) else {
            let message =
                format!("there is no service {name:?} to extend in {}", self.reader.shown(file).display());
            let known = root.entries_of("services").map(|(name, _)| name);
            return Err(
                Fault::new(message, "name a service of that file, or give `file:`").suggest(name, known)
            );
        };
        self.reader.spend(service.weight())?;
        let mut service = service.clone();
        let Some(extends) = service.remove("extends") else { return Ok(service) };

        self.enter(file, name).map_err(|fault| fault.at(extends.at))?;
        let mut base = self.base(&extends, root, file, name, resets).map_err(|fault| fault.at(extends.at))?;
        self.chain.pop();
        base.at = service.at;
        merge::merge(&mut base, service, Some(&SERVICE), self.reader)?;
        Ok(base)
    }

    fn base(
        &mut self,
        extends: &Node,
        root: &Node,
        file: &Path,
        heir: &str,
        resets: &[&Resets],
    ) -> Result<Node> {
        let name = match extends.value {
            Value::Map(_) => extends.get("service").ok_or_else(|| missing("service"))?.expect_text()?,
            _ => extends.expect_text()?,
        };
        let mut base = match extends.get("file").filter(|other| !other.is_null()) {
            None => self.resolve(root, file, name, resets)?,
            Some(other) => {
                let file = paths::compose_file(self.unit.directory, Path::new(other.expect_text()?))?;
                let other = self.open(&file)?;
                let mut base =
                    self.resolve(&other.root, &file, name, &[resets, &[&other.resets]].concat())?;
                other.resets.of_service(heir).into_iter().for_each(|resets| resets.apply(&mut base));
                base
            }
        };
        resets.iter().filter_map(|resets| resets.of_service(heir)).for_each(|resets| resets.apply(&mut base));
        if base.is_map() || base.is_null() { Ok(base) } else { Err(base.mismatch("a mapping")) }
    }

    fn enter(&mut self, file: &Path, name: &str) -> Result<()> {
        let link = (file.to_owned(), name.to_owned());
        let repeated = self.chain.contains(&link);
        self.chain.push(link);
        if repeated {
            let names: Vec<_> = self.chain.iter().map(|(_, name)| name.as_str()).collect();
            let message = format!("services extend each other in a cycle: {}", names.join(" -> "));
            return Err(Fault::new(message, "remove one `extends`"));
        }
        if self.chain.len() > MAX_CHAIN {
            return Err(Fault::new(
                format!("`extends` is chained more than {MAX_CHAIN} deep"),
                "shorten the chain",
            ));
        }
        Ok(())
    }

    /// Such a file need not be a valid project: only what is inherited from it is checked, later.
    fn open(&mut self, file: &Path) -> Result<Rc<Document>> {
        if let Some(document) = self.files.get(file) {
            return Ok(Rc::clone(document));
        }
        let mut layers = Layers::default();
        let mut resets = Resets::default();
        let documents = self.reader.read_documents(file)?;
        check_count(&documents)?;
        for mut document in documents {
            prepare(&mut document, self.unit, self.reader)?;
            layers.add(document.root, &document.resets, self.reader)?;
            layers.write_out(self.reader)?;
            resets = document.resets;
        }
        paths::resolve(&mut layers.root, &paths::folder_of(file), self.reader)?;
        let document = Rc::new(Document { root: layers.root, resets });
        self.files.insert(file.to_owned(), Rc::clone(&document));
        Ok(document)
    }
}
