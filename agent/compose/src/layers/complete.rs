//! The defaults and checks that wait until every file is merged, and that hold for inactive services too.

use std::net::IpAddr;

use crate::error::{Fault, Result};
use crate::keys::is_extension;
use crate::tree::Node;
use crate::variables::{Scopes, Variables, look_up};

pub fn complete(project: &mut Node, variables: &Scopes, contents: &mut Variables) -> Result<()> {
    each(project, &["services"], &mut |service| complete_service(service, variables))?;
    each(project, &["volumes"], &mut check_external_volume)?;
    for (kind, sources) in
        [("secrets", &["file", "environment"][..]), ("configs", &["file", "environment", "content"])]
    {
        each(project, &[kind], &mut |resource| {
            if let Some((name, text)) =
                resource.text_of("environment").and_then(|name| Some((name, look_up(variables, name)?)))
            {
                contents.entry(name.to_owned()).or_insert_with(|| text.clone());
            }
            check_source(resource, sources)
        })?;
    }
    Ok(())
}

/// Visits the members of the list or mapping at `path`, if there is one.
fn each(node: &mut Node, path: &[&str], visit: &mut dyn FnMut(&mut Node) -> Result<()>) -> Result<()> {
    let Some((key, rest)) = path.split_first() else { return node.each_child(|_, member| visit(member)) };
    node.get_mut(key).map_or(Ok(()), |child| each(child, rest, visit).map_err(|fault| fault.within(key)))
}

fn complete_service(service: &mut Node, variables: &Scopes) -> Result<()> {
    if let Some(build) = service.get_mut("build") {
        build.set_default("context", ".");
    }
    // In a list, and only there, a name alone also finds the `.env` of an included project.
    for item in service.get_mut("environment").map(Node::items_mut).unwrap_or_default() {
        if let Some((name, text)) = item.text().and_then(|name| Some((name, look_up(variables, name)?))) {
            item.value = format!("{name}={}", text.value).into();
        }
    }
    each(service, &["secrets"], &mut |secret| {
        secret
            .set_default("target", format!("/run/secrets/{}", secret.text_of("source").unwrap_or_default()));
        Ok(())
    })?;
    each(service, &["ports"], &mut complete_port)?;
    each(service, &["gpus"], &mut complete_device_request)?;
    each(service, &["deploy", "resources", "reservations", "devices"], &mut complete_device_request)?;
    each(service, &["develop", "watch"], &mut |watch| match watch.text_of("path") {
        Some("") => Err(Fault::new("the path is empty", "name the file or folder to watch")),
        _ => Ok(()),
    })
}

fn complete_port(port: &mut Node) -> Result<()> {
    port.set_default("protocol", "tcp");
    port.set_default("mode", "ingress");
    match port.text_of("host_ip").filter(|address| address.parse::<IpAddr>().is_err()) {
        Some(address) => {
            Err(Fault::new(format!("{address:?} is not an IP address"), "correct `host_ip`, or remove it"))
        }
        None => Ok(()),
    }
}

fn complete_device_request(request: &mut Node) -> Result<()> {
    match (request.get("count"), request.get("device_ids")) {
        (Some(_), Some(_)) => return Err(Fault::exclusive("count", "device_ids")),
        (None, None) => request.set("count", "all"),
        _ => {}
    }
    Ok(())
}

fn check_external_volume(volume: &mut Node) -> Result<()> {
    let allowed = |key: &str| key == "name" || key == "external" || is_extension(key);
    match volume.entries().find(|(key, _)| volume.is_true("external") && !allowed(key)) {
        Some((key, setting)) => Err(Fault::exclusive("external", key).at(setting.at)),
        None => Ok(()),
    }
}

fn check_source(resource: &Node, sources: &[&str]) -> Result<()> {
    match sources.iter().filter(|key| resource.get(key).is_some()).collect::<Vec<_>>()[..] {
        [first, second, ..] => Err(Fault::exclusive(first, second)),
        [] if resource.get("driver").or(resource.get("external")).is_none() => Err(Fault::new(
            "nothing says where its content comes from",
            format!("set one of: {}", sources.join(", ")),
        )),
        _ => Ok(()),
    }
}
