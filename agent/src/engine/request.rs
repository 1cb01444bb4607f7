//! Completes a service's create request with what only the gateway knows.

use std::net::Ipv4Addr;

use anyhow::{Result, bail};
use covey_shared::pods::{Badge, Pod};
use covey_shared::spec::{Access, Class, Join};
use serde_json::{Value, json};

use super::{BADGE_LABEL, Engine};
use crate::resources::caps::ELASTIC_CGROUP;

/// Settings that an engine before this API version would skip in silence, with the Docker version that has it.
const NEWER_SETTINGS: [(&str, &str, usize, u32); 4] = [
    ("\"StartInterval\":", "healthcheck.start_interval", 44, 25),
    ("\"ReadOnlyForceRecursive\":", "bind.recursive: readonly", 44, 25),
    ("\"Subpath\":", "volume.subpath", 45, 26),
    ("\"com.docker.network.endpoint.ifname\":", "interface_name", 48, 28),
];

pub struct Provisions {
    pub binds: Vec<String>,
    /// Where the agent answers for service names on the pod's networks.
    pub resolvers: Vec<Ipv4Addr>,
}

impl Engine {
    pub(super) fn create_request(&self, pod: &Pod, badge: &Badge, provisions: &Provisions) -> Result<Value> {
        let container = &pod.service.container;
        let settings = json!([
            container.create["Healthcheck"],
            container.create["HostConfig"]["Mounts"],
            container.networks
        ])
        .to_string();
        if let Some((_, key, _, needed)) =
            NEWER_SETTINGS.iter().find(|(field, _, api, _)| self.info.api < *api && settings.contains(field))
        {
            let make = if self.info.is_podman { "Podman " } else { "" };
            bail!("`{key}` needs Docker {needed}, and this gateway has {make}{}", self.info.version);
        }
        let mut body = container.create.clone();
        body["Image"] = json!(badge.image);
        self.label(&mut body, &badge.project);
        body["Labels"]["covey.service"] = json!(pod.key.service);
        body["Labels"][BADGE_LABEL] = json!(serde_json::to_string(badge)?);
        if let Some((network, endpoint)) = endpoints(pod, !provisions.resolvers.is_empty()).next() {
            // Older engines take the first network's hardware address only from here.
            if self.info.api < 44 && endpoint["MacAddress"].is_string() {
                body["MacAddress"] = endpoint["MacAddress"].clone();
            }
            body["HostConfig"]["NetworkMode"] = json!(network);
            body["NetworkingConfig"]["EndpointsConfig"][network] = endpoint;
        }

        let host = &mut body["HostConfig"];
        extend(&mut host["Binds"], provisions.binds.iter().map(|bind| json!(bind)));
        let own_resolvers = host["Dns"].take();
        extend(&mut host["Dns"], provisions.resolvers.iter().map(|address| json!(address)));
        extend(&mut host["Dns"], own_resolvers.as_array().into_iter().flatten().cloned());
        for ((join, _), id) in container.joins.iter().zip(&badge.joined) {
            match join {
                Join::Network => host["NetworkMode"] = json!(format!("container:{id}")),
                Join::Pid => host["PidMode"] = json!(format!("container:{id}")),
                Join::Ipc => host["IpcMode"] = json!(format!("container:{id}")),
                Join::Volumes(Access::Read) => extend(&mut host["VolumesFrom"], [json!(format!("{id}:ro"))]),
                Join::Volumes(Access::Write) => extend(&mut host["VolumesFrom"], [json!(id)]),
            }
        }
        for port in &badge.proxied_ports {
            let is_ours = |binding: &Value| binding["HostPort"].as_str() == Some(&port.port.to_string());
            if let Some(bindings) = host["PortBindings"].as_object_mut() {
                let target = format!("{}/tcp", port.target);
                bindings
                    .get_mut(&target)
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .for_each(|list| list.retain(|binding| !is_ours(binding)));
                // An empty list would have the engine pick a port.
                bindings.retain(|_, list| *list != json!([]));
            }
        }
        if pod.service.class == Class::Elastic && host["CgroupParent"].is_null() {
            host["CgroupParent"] = match self.info.has_systemd_cgroups {
                true => json!(format!("{ELASTIC_CGROUP}.slice")),
                false => json!(format!("/{ELASTIC_CGROUP}")),
            };
        }
        self.cap_logs(&mut host["LogConfig"]);
        Ok(body)
    }

    /// The engine's default driver fills an SD card.
    fn cap_logs(&self, log: &mut Value) {
        if log["Type"].as_str().unwrap_or(&self.info.log_driver) == "json-file"
            && log["Config"]["max-size"].is_null()
        {
            log["Type"] = json!("json-file");
            log["Config"]["max-size"] = json!("10m");
            if log["Config"]["max-file"].is_null() {
                log["Config"]["max-file"] = json!("3");
            }
        }
    }
}

/// The engine's resolver would answer for a spread service with this gateway's replica alone, ready or not.
pub(super) fn endpoints(pod: &Pod, agent_resolves: bool) -> impl Iterator<Item = (&String, Value)> {
    pod.service.container.networks.iter().map(move |(network, endpoint)| {
        let mut endpoint = endpoint.clone();
        if agent_resolves && pod.service.spread {
            endpoint["Aliases"] = Value::Null;
        } else {
            // It has a passing name until the container that it replaces is gone.
            extend(&mut endpoint["Aliases"], [json!(pod.name())]);
        }
        (network, endpoint)
    })
}

fn extend(list: &mut Value, more: impl IntoIterator<Item = Value>) {
    let all: Vec<_> = list.as_array().into_iter().flatten().cloned().chain(more).collect();
    if !all.is_empty() {
        *list = all.into();
    }
}
