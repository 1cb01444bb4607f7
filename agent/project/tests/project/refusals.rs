//! No key is ignored in silence.

use serde_json::json;

use crate::{Folder, assert_says};

#[test]
fn what_cannot_run_is_refused_with_its_name_its_line_and_a_remedy() {
    for (keys, problem) in [
        ("post_start: [{command: x}]", "services.app.post_start is not supported"),
        ("pre_stop: [{command: x}]", "services.app.pre_stop is not supported"),
        ("credential_spec: {file: x}", "services.app.credential_spec is not supported"),
        ("use_api_socket: true", "services.app.use_api_socket is not supported"),
        ("isolation: hyperv", "isolation cannot be \"hyperv\""),
        ("x-covey: {clas: elastic}", "x-covey.clas is not a key of `x-covey`"),
        ("x-covey: {class: soft}", "one of: rigid, elastic"),
        ("x-covey: elastic", "x-covey cannot be \"elastic\""),
        ("x-covey: {duration: 10}", "duration cannot be 10"),
        ("x-covey: {autoscale: true}", "autoscale cannot be true"),
        ("x-covey: {autoscale: {}}", "has nothing to scale"),
        ("x-covey: {autoscale: {replica: {max: 2}}}", "is not a key of `autoscale`"),
        ("x-covey: {autoscale: {replicas: 4}}", "a map, such as {min: 1, max: 4}"),
        ("x-covey: {autoscale: {replicas: {min: 2}}}", "has no `max`"),
        ("x-covey: {autoscale: {replicas: {min: 0, max: 2}}}", "a number from 1 to 1000"),
        ("x-covey: {autoscale: {cpus: {min: 2, max: 1}}}", "a `min` above its `max`"),
        ("x-covey: {autoscale: {cpus: {max: nan}}}", "a number from 0.01 to 1024"),
        ("x-covey: {autoscale: {cpus: {max: 1}, latency: 50ms}}", "has no HTTP port"),
        ("x-covey: {autoscale: {cpus: {max: 1}, interval: 1s}}", "from 3s to 5m"),
        ("x-covey: {class: elastic, autoscale: {cpus: {max: 1}}}", "an elastic pod cannot count on"),
        ("cpus: 1, x-covey: {autoscale: {cpus: {max: 2}}}", "above the service's CPU limit"),
        ("scale: 5, x-covey: {autoscale: {replicas: {max: 2}}}", "does not allow the 5 replicas"),
        ("deploy: {mode: global}, x-covey: {autoscale: {cpus: {max: 1}}}", "runs on each gateway"),
        ("x-covey: {patch: {then: SIGHUP}}", "names no path"),
        ("x-covey: {patch: {paths: [/m]}}", "where nothing of the project is mounted"),
        ("volumes: ['./compose.yaml:/m'], x-covey: {patch: {paths: [/m]}}", "cannot be written to"),
        ("volumes: ['./none:/m:ro'], x-covey: {patch: {paths: [/m]}}", "cannot be packed"),
        ("volumes: ['./:/m/n:ro', /m], x-covey: {patch: {paths: [/m/n]}}", "overlaps the mount"),
        ("volumes: ['./:/m:ro'], x-covey: {patch: {paths: [/m], then: SIGKILL}}", "one of: restart, SIGHUP"),
        ("volumes: ['./:/m:ro'], x-covey: {patch: {paths: [/m], repository: me/models}}", "a registry and"),
        ("volumes: ['./:/m:ro'], x-covey: {patch: {paths: [/m], weights: {link: -1}}}", "from 0 to 10"),
        ("read_only: true, volumes: ['./:/m:ro'], x-covey: {patch: {paths: [/m]}}", "a link into"),
        ("devices: ['${METER}:/dev/meter']", "devices.0 has no source"),
        ("devices: ['/dev/by-path/pci-0:14:1']", "needs the long form"),
        ("extra_hosts: ['nas:${NAS}']", "gives \"nas\" the address \"\""),
        ("dns: router", "dns.0 cannot be \"router\""),
        ("labels: {covey.project: x}", "a label that covey keeps for itself"),
        ("restart: sometimes", "restart cannot be \"sometimes\""),
        ("mem_limit: 512", "the engine needs at least 6.0 MiB"),
        ("mem_limit: 8m, mem_reservation: 9m", "reserves more memory than its limit"),
        ("memswap_limit: 1g", "needs a memory limit"),
        ("working_dir: srv", "an absolute path"),
        ("volumes: ['/srv:data']", "mounts at \"data\""),
        ("volumes: [{type: image, source: x, target: /x}]", "type cannot be \"image\""),
        ("network_mode: host, sysctls: {net.ipv4.ip_forward: 1}", "cannot be set on the host's network"),
        ("network_mode: 'container:vpn', ports: ['80:80']", "ports cannot be set with the network mode"),
        ("networks: {default: {ipv4_address: 192.0.2.2}}", "needs a network with a fixed subnet"),
        ("ports: ['80:80', '80:81']", "publishes 80/tcp"),
        ("expose: [http]", "expose.0 cannot be \"http\""),
        ("security_opt: ['seccomp=none.json']", "cannot be read"),
        ("healthcheck: {test: x, start_interval: 1s}", "no effect without `start_period`"),
        ("expose: [1-65535, 1-65535/udp]", "past 100000 exposed ports"),
        ("scale: 1001", "at most 1000"),
        ("deploy: {mode: global, replicas: 2}", "contradicts `mode: global`"),
        ("deploy: {placement: {constraints: [node.id == x]}}", "tests \"node.id\""),
        ("deploy: {placement: {constraints: [node.hostname = x]}}", "NAME == VALUE"),
        ("deploy: {placement: {constraints: [node.platform.os == windows]}}", "excludes every gateway"),
    ] {
        let refusal = Folder::app(keys).refusal();
        for part in [problem, "compose.yaml:2:", "help: "] {
            assert_says(&refusal, part);
        }
    }
}

#[test]
fn projects_that_pass_config_and_cannot_run_are_refused() {
    for (services, rest, problem) in [
        ("a: {image: 'app:${TAG}'}", "", "services.a.image is \"app:\""),
        ("a: {image: '${HUB}/app'}", "", "services.a.image is \"/app\""),
        ("a: {provider: {type: cloud}}", "", "services.a.provider is not supported"),
        ("a: {image: a, profiles: [debug]}", "", "services is empty"),
        ("a: {image: a, secrets: [s]}", "secrets: {s: {external: true}}", "secrets.s.external is for Swarm"),
        ("a: {image: a, secrets: [s]}", "secrets: {s: {environment: KEY}}", "\"KEY\", which is not set"),
        ("a: {image: a, configs: [c]}", "configs: {c: {file: .}}", "which is not a file"),
        ("a: {image: a}", "x-covey: {class: elastic}", "x-covey is not a key of the project"),
        (
            "a: {image: a}",
            "networks: {default: {driver: overlay, driver_opts: {encrypted: ''}}}",
            "encrypted works only on Swarm's overlay networks",
        ),
        (
            "a: {image: a, ports: ['80:80']}, b: {image: b, ports: ['127.0.0.1:80:81']}",
            "",
            "services.b.ports publishes 80/tcp, which service \"a\" already publishes",
        ),
        (
            "a: {image: a, restart: always}, b: {image: b, depends_on: {a: {condition: service_completed_successfully}}}",
            "",
            "waits for the end of a service that is always restarted",
        ),
        (
            "a: {image: a, healthcheck: {disable: true}}, b: {image: b, depends_on: {a: {condition: service_healthy}}}",
            "",
            "has no health check",
        ),
        ("a: {image: a, scale: 0}, b: {image: b, pid: 'service:a'}", "", "has no container to share with"),
    ] {
        assert_says(&Folder::new(&format!("services: {{{services}}}\n{rest}")).refusal(), problem);
    }
}

#[test]
fn a_key_that_nothing_reads_is_refused_at_any_depth() {
    let folder = Folder::app("healthcheck: {test: x}, ports: ['80']");
    let options = covey_compose::Options { working_dir: folder.path(""), ..Default::default() };
    for parent in
        ["", "/services/app", "/services/app/healthcheck", "/services/app/ports/0", "/networks/default"]
    {
        let mut project = covey_compose::load(&options).unwrap();
        project.model.pointer_mut(parent).unwrap()["novelty"] = json!({});
        let path = format!("{parent}/novelty")[1..].replace('/', ".");
        assert_eq!(
            covey_project::draft(&project, false).unwrap_err().message,
            format!("{path} is not supported")
        );
    }
}

#[test]
fn a_harmless_key_is_reported_once_for_all_services() {
    for (keys, note) in [
        ("labels: {io.balena.features.dbus: '1'}", "balena's labels"),
        ("develop: {watch: [{action: rebuild, path: .}]}", "`develop` is skipped"),
        ("x-ports: ['80/https']", "`x-ports` is skipped"),
        ("x-machines: gw1", "`x-machines` is skipped"),
        ("healthcheck: {test: x, x-owner: me}", "`healthcheck.x-owner` is skipped"),
        ("deploy: {labels: {a: b}}", "`deploy.labels` is skipped"),
        ("deploy: {endpoint_mode: dnsrr}", "`deploy.endpoint_mode` is skipped"),
        ("deploy: {restart_policy: {delay: 5s}}", "`deploy.restart_policy.delay` is skipped"),
        ("deploy: {placement: {constraints: [node.role == manager]}}", "`node.role` constraints are skipped"),
        ("environment: {A: '{{.Node.ID}}', B: '{{ .Task.Slot }}'}", "Swarm's templates"),
        ("volumes: ['~/data:/data']", "\"/home/op/data\" means that path on the gateway"),
        ("volumes: ['$HOME/data:/data']", "\"/home/op/data\" means that path on the gateway"),
    ] {
        let notes =
            Folder::new(&format!("services: {{a: {{image: a, {keys}}}, b: {{image: b, {keys}}}}}")).notes();
        assert_eq!(notes.len(), 1, "{keys}: {notes:?}");
        assert_says(&notes[0], &format!("a, b: {note}"));
    }
}
