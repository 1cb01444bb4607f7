//! Device nodes, device rules and GPUs.

use covey_compose::Error;
use serde_json::{Value, json};

use super::Outline;
use crate::body::Body;
use crate::model::Key;

pub fn read(key: &Key, Outline { host, service, .. }: &mut Outline) -> Result<(), Error> {
    let (mut nodes, mut cdi_names) = (Vec::new(), Vec::new());
    for device in key.at("devices").items() {
        let source = device.at("source").text().unwrap_or_default();
        let target = device.at("target").text().unwrap_or(source);
        let permissions = device.at("permissions").text().unwrap_or("rwm");
        if source.is_empty() {
            let help = "set the variable that should name it, or remove the device";
            return Err(device.refuse("has no source", help));
        } else if source == target && !source.starts_with('/') && source.contains('=') {
            cdi_names.push(source);
        } else if !source.starts_with('/') || !target.starts_with('/') {
            let help = "use absolute paths; one with a colon needs the long form, with `source` and `target`";
            return Err(device.refuse(format_args!("maps {source:?} to {target:?}"), help));
        } else if !permissions.chars().all(|letter| "rwm".contains(letter)) {
            return Err(device.at("permissions").unexpected("some of the letters r, w and m"));
        } else {
            nodes.push(
                json!({"PathOnHost": source, "PathInContainer": target, "CgroupPermissions": permissions}),
            );
            service.devices.insert(source.into());
        }
    }
    host.set_sorted("Devices", nodes);
    host.set_sorted("DeviceCgroupRules", key.at("device_cgroup_rules").texts());

    let reserved = key.at("deploy").at("resources").at("reservations").at("devices");
    let mut requests = Vec::from_iter(reserved.items().iter().map(|device| request(device, None)));
    requests.extend(key.at("gpus").items().iter().map(|gpu| request(gpu, Some("gpu"))));
    if !cdi_names.is_empty() {
        cdi_names.sort_unstable();
        requests.push(json!({"Driver": "cdi", "DeviceIDs": cdi_names}));
    }
    host.set_sorted("DeviceRequests", requests);

    let grants = ["Devices", "DeviceCgroupRules", "DeviceRequests"];
    service.hardware |= key.at("privileged").flag() || grants.iter().any(|field| host.get(field).is_some());
    Ok(())
}

fn request(key: &Key, implied: Option<&str>) -> Value {
    let fields =
        [("driver", "Driver"), ("count", "Count"), ("device_ids", "DeviceIDs"), ("options", "Options")];
    let mut request = Body::copied(key, &fields);
    let capabilities = Vec::from_iter(key.at("capabilities").texts().into_iter().chain(implied));
    request.set("Capabilities", vec![capabilities]);
    request.into()
}
