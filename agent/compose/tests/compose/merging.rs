//! Every spelling of a key on top of every other, in each way that files are merged.

use crate::Folder;

const SPELLINGS: &[(&str, &[&str])] = &[
    ("build", &["./x", "{args: [A=1]}", "{context: y, args: {A: 2}, additional_contexts: [a=./b]}"]),
    ("cap_add", &["[A]", "[A, B]"]),
    ("command", &["a b", "[c]", "null", "[]"]),
    ("configs", &["[c]", "[{source: c, target: /c}]", "[{source: c, uid: '1'}]"]),
    ("depends_on", &["[other]", "{other: {condition: service_healthy, required: false}}"]),
    ("deploy", &["{labels: [a=1], placement: {constraints: [a]}}", "{labels: {a: 2}, replicas: 2}"]),
    ("devices", &["[/dev/a]", "['/dev/b:/dev/a:r']", "[{source: /dev/c, target: /dev/a}]"]),
    ("dns", &["10.0.0.1", "[10.0.0.1, 10.0.0.2]"]),
    ("env_file", &["a.env", "[./a.env]", "[{path: absent, required: false}]"]),
    ("environment", &["[A=1, B]", "{A: 2, C: null, D: 1.10}", "[]"]),
    ("expose", &["[80]", "['80', 81/udp]"]),
    ("extra_hosts", &["['a:10.0.0.1']", "{a: [10.0.0.2, '::1']}"]),
    ("healthcheck", &["{test: a, retries: 1}", "{test: [CMD, b]}", "{disable: true}"]),
    ("labels", &["[a=1, b]", "{a: 2, c: null}"]),
    ("logging", &["{driver: a, options: {x: 1}}", "{driver: b}", "{options: {y: 2}}"]),
    ("networks", &["[n]", "{n: {aliases: [a]}}", "{n: null, default: {priority: 1}}"]),
    ("ports", &["['80:80', 81]", "[{target: 80, published: '80', mode: host}]", "[79-81:79-81/tcp]"]),
    ("secrets", &["[s]", "[{source: s, mode: 0400}]", "[{source: s, target: s}]"]),
    ("sysctls", &["[a=1]", "{a: 2}"]),
    ("tmpfs", &["/t", "[/t, /u]"]),
    ("ulimits", &["{nofile: 1}", "{nofile: {soft: 1, hard: 2}}"]),
    ("volumes", &["['./a:/a:ro', /c]", "[{type: bind, source: b, target: /a}]", "['data:/a']"]),
];

const RESOURCES: &str = "  other: {image: other}
networks: {n: }
volumes: {data: }
secrets: {s: {file: s}}
configs: {c: {file: c}}
";

/// Two `services` sections with a service for each pair. `start` gives an upper one's first line from its name.
fn layers(start: impl Fn(&str) -> String) -> (String, String) {
    let (mut lower, mut upper) = ("services:\n".to_owned(), "services:\n".to_owned());
    for (key, spellings) in SPELLINGS {
        let tagged = ["!reset null".to_owned(), format!("!override {}", spellings[0])];
        for (row, below) in spellings.iter().enumerate() {
            for (column, above) in
                spellings.iter().copied().chain(tagged.iter().map(String::as_str)).enumerate()
            {
                let name = format!("{key}-{row}-{column}");
                lower += &format!("  {name}:\n    image: app\n    {key}: {below}\n");
                upper += &format!("  {}\n    {key}: {above}\n", start(&name));
            }
        }
    }
    (lower, upper)
}

fn folder(compose: String) -> Folder {
    Folder::new(compose).with("a.env", "A=beside\n").with("lower/a.env", "A=lower\nB=lower\n")
}

#[test]
fn in_an_override_file() {
    let (lower, upper) = layers(|name| format!("{name}:"));
    folder(lower + RESOURCES).with("compose.override.yaml", upper).run().agreed();
}

#[test]
fn over_an_included_file() {
    let (lower, upper) = layers(|name| format!("{name}:"));
    let folder =
        folder("include: [lower/compose.yaml]\n".into()).with("lower/compose.yaml", lower + RESOURCES);
    folder.with("compose.override.yaml", upper).run().agreed();
}

#[test]
fn extending_a_service_of_the_same_file() {
    let (lower, upper) = layers(|name| format!("{name}-heir:\n    extends: {name}"));
    folder(lower + &upper.replace("services:\n", "") + RESOURCES).run().agreed();
}

#[test]
fn extending_a_service_of_another_file() {
    let (lower, upper) =
        layers(|name| format!("{name}:\n    extends: {{file: lower/base.yaml, service: {name}}}"));
    folder(upper + RESOURCES).with("lower/base.yaml", lower).run().agreed();
}

#[test]
fn address_pools_merge_by_subnet() {
    let pools = |pools: &str| format!("networks: {{default: {{ipam: {{config: [{pools}]}}}}}}\n");
    Folder::new(format!(
        "services: {{app: {{image: app}}}}\n{}",
        pools("{subnet: 10.1.0.0/24, gateway: 10.1.0.1}")
    ))
    .with(
        "compose.override.yaml",
        pools("{subnet: 10.1.0.0/24, ip_range: 10.1.0.0/28}, {subnet: 10.2.0.0/24}"),
    )
    .run()
    .agreed();
}
