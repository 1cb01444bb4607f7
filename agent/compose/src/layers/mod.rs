//! Puts files on top of each other, with what they include and extend.

mod complete;
mod extends;
mod include;
mod long_form;
mod merge;
mod repeats;
mod validate;

use std::path::{Path, PathBuf};

use crate::error::{Fault, Result};
use crate::keys::PROJECT;
use crate::limits::MAX_LAYERS;
use crate::reader::Reader;
use crate::resolve::convert;
use crate::syntax::paths;
use crate::tree::Node;
use crate::variables::{Scopes, Variables, interpolate};
use crate::yaml::{Document, Resets};

/// The project itself, or one that it includes.
pub struct Unit<'a> {
    /// What relative paths start from.
    pub directory: &'a Path,
    pub variables: &'a Scopes<'a>,
    /// The files whose `include` led here.
    pub included_by: &'a [PathBuf],
}

pub type Files = Vec<(PathBuf, Vec<Document>)>;

/// The merged files in their long form, with absolute paths.
///
/// The variables that secrets and configs take their content from are added to `contents`.
pub fn assemble(files: Files, unit: &Unit, contents: &mut Variables, reader: &mut Reader) -> Result<Node> {
    let mut project = Layers::default();
    for (file, documents) in files {
        for mut document in documents {
            project.prepare(&mut document, unit, reader)?;
            extends::apply(&mut document, &file, unit, reader)?;
            include::apply(&mut document.root, &file, unit, contents, reader)?;
            project.add(document.root, &document.resets, reader)?;
            PROJECT.walk(&mut project.root, &mut validate::check)?;
            project.root.remove("version");
            project.write_out(reader)?;
        }
    }
    complete::complete(&mut project.root, unit.variables, contents)?;
    paths::resolve(&mut project.root, unit.directory, reader)?;
    Ok(project.root)
}

#[derive(Default)]
struct Layers {
    root: Node,
    count: usize,
}

impl Layers {
    fn prepare(&mut self, document: &mut Document, unit: &Unit, reader: &mut Reader) -> Result<()> {
        self.count += 1;
        if self.count > MAX_LAYERS {
            let message = format!("more than {MAX_LAYERS} files and documents are merged");
            return Err(Fault::new(message, "join some of them, or use `include`").at(document.root.at));
        }
        interpolate::tree(&mut document.root, unit.variables, reader)?;
        PROJECT.walk(&mut document.root, &mut convert::cast)
    }

    fn add(&mut self, layer: Node, resets: &Resets, reader: &mut Reader) -> Result<()> {
        resets.apply(&mut self.root);
        merge::merge(&mut self.root, layer, Some(&PROJECT), reader)?;
        PROJECT.walk(&mut self.root, &mut repeats::drop_repeats)
    }

    fn write_out(&mut self, reader: &mut Reader) -> Result<()> {
        PROJECT.walk(&mut self.root, &mut |shape, node| long_form::write_out(shape, node, reader))?;
        PROJECT.walk(&mut self.root, &mut repeats::drop_repeats)
    }
}
