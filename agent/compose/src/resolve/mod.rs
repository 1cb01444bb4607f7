//! From the merged files to the model.

mod consistency;
pub mod convert;
mod environment;
mod implied;
mod references;

use std::collections::BTreeSet;

use crate::error::Result;
use crate::keys::PROJECT;
use crate::reader::Reader;
use crate::tree::Node;
use crate::variables::Variables;

/// Returns the services that no active profile selects, which leave the model.
pub fn resolve(
    project: &mut Node,
    name: &str,
    profiles: &[String],
    variables: &Variables,
    reader: &mut Reader,
) -> Result<BTreeSet<String>> {
    implied::add(project, name);
    convert::convert(&PROJECT, project, reader)?;
    let inactive = remove_inactive(project, profiles);
    consistency::check(project)?;
    references::check(project, &inactive)?;
    for (name, service) in project.entries_of_mut("services") {
        environment::resolve(service, variables, reader)
            .map_err(|fault| fault.within(name).within("services"))?;
        if let (Some(scale), Some(deploy)) = (service.get("scale").cloned(), service.get_mut("deploy")) {
            deploy.insert("replicas", scale);
        }
    }
    references::remove_unused(project);
    Ok(inactive)
}

fn remove_inactive(project: &mut Node, profiles: &[String]) -> BTreeSet<String> {
    let is_on = |profile: &Node| profiles.iter().any(|on| on == "*" || Some(on.as_str()) == profile.text());
    let is_active = |own: &[Node]| own.is_empty() || own.iter().any(is_on);
    let Some(services) = project.get_mut("services").and_then(Node::map_mut) else { return BTreeSet::new() };
    services
        .extract_if(.., |_, service| !is_active(service.items_of("profiles")))
        .map(|(name, _)| name)
        .collect()
}
