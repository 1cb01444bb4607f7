//! What services refer to: each other, and the project's networks, volumes, secrets, configs and models.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Fault, Position, Result};
use crate::tree::Node;

const KINDS: [&str; 5] = ["networks", "volumes", "secrets", "configs", "models"];

/// The resources of one of [`KINDS`] that a service uses.
fn used<'a>(service: &'a Node, kind: &str) -> Vec<(&'a str, Position)> {
    let for_build = service.find(&["build", kind]).map(Node::items).unwrap_or_default();
    let listed = service.items_of(kind).iter().chain(for_build);
    let sources = listed
        .filter(|item| {
            kind != "volumes" || (item.text_of("type") == Some("volume") && item.get("source").is_some())
        })
        .map(|item| (item.text_of("source").unwrap_or_default(), item.at));
    sources.chain(service.entries_of(kind).map(|(name, entry)| (name.as_str(), entry.at))).collect()
}

pub fn remove_unused(project: &mut Node) {
    for kind in KINDS {
        let uses = project.entries_of("services").flat_map(|(_, service)| used(service, kind));
        let names: BTreeSet<String> = uses.map(|(name, _)| name.to_owned()).collect();
        if names.is_empty() {
            project.remove(kind);
        } else if let Some(resources) = project.get_mut(kind).and_then(Node::map_mut) {
            resources.retain(|name, _| names.contains(name));
        }
    }
}

pub fn check(project: &Node, inactive: &BTreeSet<String>) -> Result<()> {
    for (name, service) in project.entries_of("services") {
        check_service(project, service, inactive).map_err(|fault| fault.within(name).within("services"))?;
    }
    check_cycles(project)
}

fn check_service(project: &Node, service: &Node, inactive: &BTreeSet<String>) -> Result<()> {
    let declared = |kind: &str, name: &str, at: Position| {
        project.find(&[kind, name]).ok_or_else(|| {
            if kind == "services" && inactive.contains(name) {
                let help = "turn its profile on, or mark the dependency `required: false`";
                return Fault::new(format!("it needs service {name:?}, whose profile is off"), help).at(at);
            }
            let paths = if kind == "volumes" { ", or start a path with ./" } else { "" };
            let message = format!("{} {name:?} is not defined", kind.trim_end_matches('s'));
            Fault::new(message, format!("define it under the top-level `{kind}:`{paths}"))
                .suggest(name, project.entries_of(kind).map(|(name, _)| name))
                .at(at)
        })
    };
    for kind in KINDS {
        used(service, kind).into_iter().try_for_each(|(name, at)| declared(kind, name, at).map(drop))?;
    }
    for (name, dependency) in service.entries_of("depends_on") {
        if dependency.is_true("required") || !inactive.contains(name) {
            declared("services", name, dependency.at)?;
        }
    }
    let named = |node: &Node| Some((node.text()?.strip_prefix("service:")?.to_owned(), node.at));
    if let Some((name, at)) = service.get("network_mode").and_then(named) {
        declared("services", &name, at)?;
    }
    let contexts = service.find(&["build", "additional_contexts"]).into_iter().flat_map(Node::entries);
    for (name, at) in contexts.filter_map(|(_, context)| named(context)) {
        if declared("services", &name, at)?.get("build").is_none() {
            let message = format!("service {name:?} is a build context, but has no `build`");
            return Err(Fault::new(message, "name its image as docker-image://IMAGE").at(at));
        }
    }
    Ok(())
}

/// A depth-first search with a stack of its own, since a chain may be as long as the project.
fn check_cycles(project: &Node) -> Result<()> {
    let dependencies =
        |name: &str| project.find(&["services", name, "depends_on"]).into_iter().flat_map(Node::entries);
    let mut on_path = BTreeMap::new();
    for (start, _) in project.entries_of("services") {
        let mut path = vec![(start, dependencies(start))];
        while let Some((name, rest)) = path.last_mut() {
            let next = rest.next();
            on_path.insert(*name, next.is_some());
            match next.map(|(name, dependency)| (name, dependency, on_path.get(name))) {
                None => drop(path.pop()),
                Some((name, _, None)) => path.push((name, dependencies(name))),
                Some((_, _, Some(false))) => {}
                Some((name, dependency, Some(true))) => {
                    let cycle = path.iter().map(|(step, _)| step.as_str()).skip_while(|step| step != name);
                    let cycle = cycle.chain([name.as_str()]).collect::<Vec<_>>().join(" -> ");
                    let message = format!("services depend on each other in a cycle: {cycle}");
                    return Err(Fault::new(message, "remove one of these dependencies").at(dependency.at));
                }
            }
        }
    }
    Ok(())
}
