//! The requests that the engine gets.

use covey_shared::spec::Restart;
use serde_json::{Value, json};

use crate::{Folder, to_json};

#[test]
fn each_key_reaches_its_field_of_the_create_request() {
    let folder = Folder::new(include_str!("everything.yaml"));
    let expected: Value = serde_json::from_str(include_str!("everything.json")).unwrap();
    assert_eq!(folder.service("app").container.create, expected);
    assert_eq!(folder.notes(), [""; 0]);
}

#[test]
fn a_bare_service_asks_for_nothing_but_the_default_network() {
    let packed = Folder::app("").pack();
    let app = packed.spec.services.values().next().unwrap();
    let create = json!({"AttachStderr": true, "AttachStdout": true});
    let networks = json!([["shop_default", {"Aliases": ["app"]}]]);
    assert_eq!(to_json(&app.container), json!({"create": create, "networks": networks}));
    assert_eq!(to_json(&packed.spec.networks), json!({"shop_default": {"create": {"Name": "shop_default"}}}));
}

#[test]
fn reordering_lists_in_the_file_is_no_change() {
    let lists = [
        ("ports", ["'81:80'", "'80:80'", "'53:53/udp'"]),
        ("environment", ["A=1", "B=2", "C=3"]),
        ("volumes", ["'/a:/a'", "'/b:/b'", "/anonymous"]),
        ("devices", ["/dev/a", "/dev/b", "/dev/c"]),
        ("cap_add", ["CHOWN", "KILL", "MKNOD"]),
        ("extra_hosts", ["a=192.0.2.1", "b=192.0.2.2", "c=192.0.2.3"]),
    ];
    let spec = |order: [usize; 3]| {
        let keys = lists.map(|(key, items)| format!("{key}: [{}]", order.map(|at| items[at]).join(", ")));
        serde_json::to_string(&Folder::app(&keys.join(", ")).pack().spec).unwrap()
    };
    assert_eq!(spec([0, 1, 2]), spec([2, 1, 0]));
}

#[test]
fn networks_come_by_priority_with_their_endpoint_settings() {
    let folder = Folder::new(
        "services:
  app:
    image: app
    mac_address: 02:00:00:00:00:01
    links: ['db:store']
    networks:
      back: {aliases: [api], interface_name: back0, gw_priority: 2}
      lan: {priority: 5, ipv4_address: 192.0.2.5}
      proxy:
  db: {image: db, container_name: shop-db, hostname: base, networks: [back]}
networks:
  back: {driver: overlay, internal: true, labels: {zone: b}}
  proxy: {external: true}
  lan:
    driver: macvlan
    driver_opts: {parent: eth0}
    enable_ipv6: false
    ipam: {config: [{subnet: 192.0.2.0/24, gateway: 192.0.2.1, aux_addresses: {plc: 192.0.2.7}}]}
",
    );
    let links = json!(["db:store"]);
    assert_eq!(
        to_json(folder.service("app").container.networks),
        json!([
            ["shop_lan", {"Aliases": ["app"], "Links": links, "MacAddress": "02:00:00:00:00:01",
                "IPAMConfig": {"IPv4Address": "192.0.2.5"}}],
            ["shop_back", {"Aliases": ["api", "app"], "Links": links, "GwPriority": 2,
                "DriverOpts": {"com.docker.network.endpoint.ifname": "back0"}}],
            ["proxy", {"Aliases": ["app"], "Links": links}],
        ])
    );
    assert_eq!(to_json(folder.service("db").aliases), json!(["base", "shop-db", "store"]));
    let pool =
        json!({"Subnet": "192.0.2.0/24", "Gateway": "192.0.2.1", "AuxiliaryAddresses": {"plc": "192.0.2.7"}});
    assert_eq!(
        to_json(folder.pack().spec.networks),
        json!({
            "proxy": "external",
            "shop_back": {"create": {"Name": "shop_back", "Driver": "bridge", "Internal": true, "Labels": {"zone": "b"}}},
            "shop_lan": {"create": {"Name": "shop_lan", "Driver": "macvlan", "Options": {"parent": "eth0"},
                "EnableIPv6": false, "IPAM": {"Config": [pool]}}},
        })
    );
}

#[test]
fn the_host_network_has_no_endpoint_and_holds_no_published_port() {
    let swarm = "services: {app: {image: a, ports: ['80:80'], networks: [h]}}\nnetworks: {h: {external: true, name: host}}";
    for folder in [Folder::app("network_mode: host, ports: ['80:80']"), Folder::new(swarm)] {
        let app = folder.service("app");
        assert_eq!(app.container.create["HostConfig"]["NetworkMode"], "host");
        assert!(app.container.networks.is_empty() && app.ports.is_empty());
        assert_eq!(folder.notes(), ["app: `ports` publish nothing with the network mode `host`"]);
    }
}

#[test]
fn volumes_are_created_under_their_engine_names() {
    let folder = Folder::new(
        "services: {app: {image: app, volumes: ['ram:/a', 'kept:/b']}}
volumes:
  ram: {driver: local, driver_opts: {type: tmpfs, device: tmpfs}}
  kept: {external: true, name: old}",
    );
    let body =
        json!({"Name": "shop_ram", "Driver": "local", "DriverOpts": {"type": "tmpfs", "device": "tmpfs"}});
    assert_eq!(to_json(folder.pack().spec.volumes), json!({"old": "external", "shop_ram": {"create": body}}));
}

#[test]
fn restart_policies_map_to_the_engines() {
    for (keys, restart, policy) in [
        ("", Restart::Unstated, Value::Null),
        ("restart: 'no'", Restart::No, json!({"Name": "no"})),
        ("restart: unless-stopped", Restart::Always, json!({"Name": "unless-stopped"})),
        (
            "restart: always, deploy: {restart_policy: {condition: on-failure, max_attempts: 3}}",
            Restart::OnFailure,
            json!({"Name": "on-failure", "MaximumRetryCount": 3}),
        ),
        (
            "deploy: {restart_policy: {condition: any, max_attempts: 3}}",
            Restart::Always,
            json!({"Name": "always"}),
        ),
    ] {
        let app = Folder::app(keys).service("app");
        assert_eq!((app.restart, &app.container.create["HostConfig"]["RestartPolicy"]), (restart, &policy));
    }
}

#[test]
fn a_seccomp_profile_travels_in_the_request_however_it_was_saved() {
    let folder = Folder::app("security_opt: ['seccomp=./rules.json']");
    folder.write("rules.json", "\u{feff}{\r\n  \"defaultAction\": \"SCMP_ACT_LOG\"\r\n}\r\n");
    let options = &folder.service("app").container.create["HostConfig"]["SecurityOpt"];
    assert_eq!(*options, json!([r#"seccomp={"defaultAction":"SCMP_ACT_LOG"}"#]));
}

#[test]
fn the_image_adds_its_ports_and_its_uncovered_volumes() {
    let mut folder = Folder::new(
        "services:
  app: {image: app, expose: [81], tmpfs: [/run], volumes: ['/srv/data:/data', /cache]}
  backup: {image: app, volumes_from: ['app:ro']}",
    );
    folder.image = json!({
        "ExposedPorts": {"80/tcp": {}, "53/udp": {}},
        "Volumes": {"/data/": {}, "/run": {}, "/cache": {}, "/data/db": {}},
    });
    let app = folder.service("app");
    assert_eq!(to_json(app.exposed), json!([[53, "udp"], [80, "tcp"], [81, "tcp"]]));
    assert_eq!(app.container.create["ExposedPorts"], json!({"81/tcp": {}}));
    let targets = Vec::from_iter(app.container.anonymous_volumes.iter().map(|volume| &volume.target));
    assert_eq!(targets, ["/cache", "/data/db"]);
    assert_eq!(folder.service("backup").container.anonymous_volumes, []);
}

#[test]
fn a_built_service_gets_composes_default_image_name() {
    let folder = Folder::new("services: {app: {build: ., platform: linux/arm64, pull_policy: build}}");
    let request = folder.draft().unwrap().images.into_values().next().unwrap();
    assert_eq!(request.name, "shop-app");
    assert_eq!(
        (request.platform.unwrap(), request.pull_policy.unwrap()),
        ("linux/arm64".into(), "build".into())
    );
    assert_eq!(request.build.unwrap()["dockerfile"], "Dockerfile");
}
