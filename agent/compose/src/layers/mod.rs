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
    check_count(files.iter().flat_map(|(_, documents)| documents))?;
    let mut project = Layers::default();
    for (file, documents) in files {
        for mut document in documents {
            prepare(&mut document, unit, reader)?;
            extends::apply(&mut document, &file, unit, reader)?;
            include::apply(&mut document.root, &file, unit, contents, reader)?;
            project.add(document.root, &document.resets, reader)?;
            PROJECT.walk(&mut project.root, &mut validate::check)?;
            if let Some(version) = project.root.remove("version") {
                reader.warn(version.at, "`version` is obsolete and has no effect".into());
            }
            project.write_out(reader)?;
        }
    }
    complete::complete(&mut project.root, unit.variables, contents)?;
    paths::resolve(&mut project.root, unit.directory, reader)?;
    Ok(project.root)
}

/// Checked before any merging, since each layer costs a walk over all that is below it.
fn check_count<'a>(documents: impl IntoIterator<Item = &'a Document>) -> Result<()> {
    let Some(excess) = documents.into_iter().nth(MAX_LAYERS) else { return Ok(()) };
    let message = format!("more than {MAX_LAYERS} files and documents are merged");
    Err(Fault::new(message, "join some of them, or use `include`").at(excess.root.at))
}

fn prepare(document: &mut Document, unit: &Unit, reader: &mut Reader) -> Result<()> {
    interpolate::tree(&mut document.root, unit.variables, reader)?;
    PROJECT.walk(&mut document.root, &mut convert::cast)
}

#[derive(Default)]
struct Layers {
    root: Node,
}

impl Layers {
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
