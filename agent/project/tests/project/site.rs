//! The typed fields, on which a site decides.

use std::time::Duration;

use covey_shared::spec::{Class, Condition, FailureAction, Scale, Update};
use covey_shared::units::{Bytes, Millicores, Resources};
use serde_json::json;

use crate::{Folder, assert_says, to_json};

#[test]
fn a_service_is_spread_only_on_request() {
    for (keys, spread, scale) in [
        ("", false, Scale::Replicas(1)),
        ("deploy: {resources: {limits: {cpus: 1}}, placement: {}}", false, Scale::Replicas(1)),
        ("deploy: {update_config: {order: stop-first}}, x-covey: {duration: 5m}", false, Scale::Replicas(1)),
        ("deploy: {replicas: 1}", true, Scale::Replicas(1)),
        ("scale: 3", true, Scale::Replicas(3)),
        ("deploy: {mode: replicated}", true, Scale::Replicas(1)),
        ("deploy: {mode: global}", true, Scale::Global),
        ("deploy: {placement: {max_replicas_per_node: 1}}", true, Scale::Replicas(1)),
        ("deploy: {update_config: {order: start-first}}", true, Scale::Replicas(1)),
        ("x-covey: {class: rigid}", true, Scale::Replicas(1)),
    ] {
        let app = Folder::app(keys).service("app");
        assert_eq!((app.spread, app.scale), (spread, scale), "{keys}");
    }
}

#[test]
fn with_each_every_gateway_keeps_its_copy_together() {
    let folder = Folder { each: true, ..Folder::app("scale: 2") };
    assert!(folder.pack().spec.each && !folder.service("app").spread);
    let folder = Folder { each: true, ..Folder::app("scale: 2, ports: ['80:80']") };
    assert_says(&folder.refusal(), "publishes 80/tcp from several replicas on each gateway");
}

#[test]
fn an_elastic_pod_borrows_its_limits_and_yields_first() {
    let app =
        Folder::app("cpus: 0.25, mem_limit: 64m, x-covey: {class: elastic, duration: 1h30m}").service("app");
    assert_eq!((app.class, app.duration), (Class::Elastic, Some(Duration::from_secs(5400))));
    assert_eq!(app.reservation, Resources { cpu: Millicores(250), memory: Bytes::mib(64) });
    let host = &app.container.create["HostConfig"];
    assert_eq!((&host["CpuShares"], &host["OomScoreAdj"]), (&json!(2), &json!(1000)));

    let app = Folder::app("cpu_shares: 100, x-covey: {class: elastic}").service("app");
    assert_eq!(app.container.create["HostConfig"]["CpuShares"], 100);
}

#[test]
fn a_rigid_pod_is_guaranteed_only_what_it_reserves() {
    let app = Folder::app("deploy: {resources: {limits: {memory: 1g}, reservations: {cpus: '0.1'}}}")
        .service("app");
    assert_eq!(app.reservation, Resources { cpu: Millicores(100), memory: Bytes(0) });
}

#[test]
fn constraints_use_coveys_words() {
    let constraints = "node.platform.arch != armv6l, node.labels.zone==cold room, node.hostname == gw1, node.platform.os == linux";
    let app = Folder::app(&format!("deploy: {{placement: {{constraints: [{constraints}]}}}}")).service("app");
    assert_eq!(
        Vec::from_iter(app.constraints.iter().map(ToString::to_string)),
        ["node.hostname == gw1", "node.labels.zone == cold room", "node.platform.arch != arm/v6"]
    );
}

#[test]
fn update_and_rollback_settings_are_kept_apart() {
    let keys =
        "deploy: {update_config: {parallelism: 0, delay: 10s, failure_action: pause, max_failure_ratio: 0.5},
      rollback_config: {monitor: 1m}}";
    let app = Folder::app(keys).service("app");
    let update = Update {
        parallelism: Some(0),
        delay: Some(Duration::from_secs(10)),
        failure_action: Some(FailureAction::Pause),
        max_failure_ratio: Some(0.5),
        ..Update::default()
    };
    assert_eq!(app.update, update);
    assert_eq!(app.rollback, Update { monitor: Some(Duration::from_secs(60)), ..Update::default() });
}

#[test]
fn only_fixed_host_ports_are_listed() {
    let ports = "'81', '9000-9005:82', '127.0.0.1:53:5353/udp', {target: 80, published: 8080, mode: host, app_protocol: http}";
    assert_eq!(
        to_json(Folder::app(&format!("ports: [{ports}]")).service("app").ports),
        json!([
            {"address": null, "port": 8080, "protocol": "tcp", "target": 80, "host_mode": true, "http": true},
            {"address": "127.0.0.1", "port": 53, "protocol": "udp", "target": 5353, "host_mode": false, "http": false},
        ])
    );
    assert_eq!(Folder::app("ports: ['0.0.0.0:80:80', '[::]:80:80']").service("app").ports.len(), 2);
}

#[test]
fn the_systems_own_paths_are_not_storage() {
    let volumes = "'/var/run/docker.sock:/d', '/etc/localtime:/t:ro', '/run/mqtt/:/q', '/dev/shm/x:/x:ro'";
    let app = Folder::app(&format!("volumes: [{volumes}]")).service("app");
    assert_eq!(
        to_json(app.storage),
        json!([[{"bind": "/dev/shm/x"}, "read"], [{"bind": "/run/mqtt"}, "write"]])
    );
    assert!(!app.hardware);
}

#[test]
fn each_way_to_reach_a_device_counts_as_hardware() {
    for keys in ["privileged: true", "volumes: ['/dev/bus/usb:/usb']", "device_cgroup_rules: ['c 4:0 r']"] {
        let app = Folder::app(keys).service("app");
        assert!(app.hardware && app.devices.is_empty(), "{keys}");
    }
    let app = Folder::app("devices: [{source: '/dev/by-path/0:1', target: /dev/meter}]").service("app");
    assert!(app.hardware && app.devices.contains("/dev/by-path/0:1"));
}

#[test]
fn a_shared_namespace_is_a_join_and_a_dependency_that_replaces() {
    let folder = Folder::new(
        "services:
  app: {image: app, network_mode: 'service:vpn', volumes_from: ['seed:ro'], depends_on: {vpn: {condition: service_healthy}}}
  vpn: {image: vpn, healthcheck: {test: 'true'}}
  seed: {image: seed}",
    );
    let app = folder.service("app");
    assert_eq!(to_json(&app.container.joins), json!([["network", "vpn"], [{"volumes": "read"}, "seed"]]));
    assert!(app.container.networks.is_empty() && app.container.create.get("HostConfig").is_none());
    assert_eq!(
        to_json(app.depends_on),
        json!({
            "seed": {"condition": "started", "restart": false, "required": true},
            "vpn": {"condition": "healthy", "restart": true, "required": true},
        })
    );
}

#[test]
fn waiting_for_health_needs_a_check_in_the_file_or_the_image() {
    let project = |required| {
        let dependency = format!("{{db: {{condition: service_healthy, required: {required}}}}}");
        Folder::new(&format!(
            "services:\n  db: {{image: db}}\n  app: {{image: app, depends_on: {dependency}}}"
        ))
    };
    let condition = |folder: Folder| folder.service("app").depends_on.into_values().next().unwrap().condition;
    let refusal = project(true).finish().unwrap_err().to_string();
    assert_says(
        &refusal,
        "services.app.depends_on.db waits for the health of a service that has no health check",
    );
    assert_says(&refusal, "compose.yaml:3:");
    assert_eq!(condition(project(false)), Condition::Started);
    let image = json!({"Healthcheck": {"Test": ["CMD", "probe"]}});
    assert_eq!(condition(Folder { image, ..project(true) }), Condition::Healthy);
}

#[test]
fn an_optional_dependency_that_a_profile_leaves_out_is_dropped() {
    let folder = Folder::new(
        "services:
  app: {image: app, depends_on: {debug: {condition: service_started, required: false}}}
  debug: {image: debug, profiles: [debug]}",
    );
    assert!(folder.service("app").depends_on.is_empty());
}
