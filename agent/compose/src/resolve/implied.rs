//! What a file implies without saying it: the default network, names, and dependencies.

use crate::syntax::paths;
use crate::tree::{Map, Node, Value};

pub fn add(project: &mut Node, name: &str) {
    project.set("name", name);
    let mut uses_default = false;
    for (_, service) in project.entries_of_mut("services") {
        uses_default |= join_default_network(service);
        add_dependencies(service);
        tidy(service);
    }
    if uses_default && let Some(networks) = project.section("networks") {
        networks.set_default("default", Value::Null);
    }
    for kind in ["networks", "volumes", "configs", "secrets"] {
        for (key, resource) in project.entries_of_mut(kind) {
            if resource.is_null() {
                resource.value = Value::Map(Map::new());
            }
            let full = if resource.is_true("external") { key.clone() } else { format!("{name}_{key}") };
            resource.set_default("name", full);
        }
    }
}

fn join_default_network(service: &mut Node) -> bool {
    if service.get("provider").or(service.get("network_mode")).is_some() {
        return false;
    }
    service.section("networks").is_some_and(|networks| {
        if networks.entries().next().is_none() {
            networks.set("default", Value::Null);
        }
        networks.get("default").is_some()
    })
}

fn add_dependencies(service: &mut Node) {
    let mut found = Vec::new();
    let mut add = |node: &Node, restart: bool, name: fn(&str) -> Option<&str>| {
        let dependency = Node::mapping(node.at).with("condition", "service_started").with("required", true);
        found.extend(
            node.text().and_then(name).map(|name| (name.to_owned(), dependency.with("restart", restart))),
        );
    };
    for link in service.items_of("links") {
        add(link, true, |link| link.split(':').next());
    }
    for namespace in ["network_mode", "ipc", "pid", "uts"].iter().filter_map(|key| service.get(key)) {
        add(namespace, true, |mode| mode.strip_prefix("service:"));
    }
    for lender in service.items_of("volumes_from") {
        add(lender, false, |lender| lender.split(':').next().filter(|_| !lender.starts_with("container:")));
    }
    if let Some(dependencies) = service.section("depends_on").and_then(Node::map_mut) {
        for (name, dependency) in found {
            dependencies.entry(name).or_insert(dependency);
        }
    }
}

fn tidy(service: &mut Node) {
    if let Some(policy) =
        service.get_mut("pull_policy").filter(|policy| policy.text() == Some("if_not_present"))
    {
        policy.value = "missing".into();
    }
    if let Some(build) = service.get_mut("build").filter(|build| build.get("dockerfile_inline").is_none()) {
        build.set_default("dockerfile", "Dockerfile");
    }
    let mounts = service.get_mut("volumes").map(Node::items_mut).unwrap_or_default();
    for target in mounts.iter_mut().filter_map(|mount| mount.get_mut("target")) {
        target.value = paths::clean(target.text().unwrap_or_default()).into();
    }
}
