//! What Compose refuses is refused, with the cause, the line and a remedy.

use crate::Folder;

#[track_caller]
fn assert_refused(folder: &Folder, cause: &str, place: &str, remedy: &str) {
    let error = folder.run().error();
    let location = error.location.as_ref().map(|at| format!("{}:{}", at.file.display(), at.line));
    assert!(error.message.contains(cause), "wanted {cause:?}: {error}");
    assert_eq!(location.as_deref(), Some(place), "{error}");
    assert!(error.help.as_ref().is_some_and(|help| help.contains(remedy)), "wanted {remedy:?}: {error}");
    assert!(!folder.run().docker_compose("json").status.success(), "Compose accepts it: {error}");
}

/// Each case is a service's keys from line 4 on, the cause, the line and the remedy.
fn assert_all_refused(cases: &[(&str, &str, usize, &str)]) {
    for (lines, cause, line, remedy) in cases {
        assert_refused(&Folder::app(lines), cause, &format!("compose.yaml:{line}"), remedy);
    }
}

#[test]
fn an_error_says_what_where_and_what_to_do() {
    assert_eq!(
        Folder::app("enviroment: []").run().error().to_string(),
        "services.app: unknown key \"enviroment\"\n  compose.yaml:4:5\n  help: did you mean \"environment\"?"
    );
}

#[test]
fn broken_yaml() {
    assert_all_refused(&[
        ("user: a\nuser: b", "\"user\" is already set on line 4", 5, "keep one"),
        ("user: a: b", "invalid YAML", 4, "quote values"),
        ("labels:\n\ta: b", "tabs", 5, "indent with spaces"),
        ("user:\u{a0}a\ntty: true", "no-break space", 4, "ordinary space"),
        (r#"user: "a\.b""#, "unknown escape", 4, "single quotes"),
        (r#"user: "it\'s a\.b""#, "unknown escape", 4, "single quotes"),
        ("user: &name a\nhostname: *nme", "unknown anchor \"nme\"", 5, "did you mean \"name\"?"),
        ("labels: &self {a: *self}", "alias is inside", 4, "move it"),
        ("<<: [a]", "`<<` needs a mapping", 4, "lists cannot be merged"),
        ("labels: {1: a}", "a key must be a string", 4, "quotes"),
        ("user: a\x1b", "control character", 4, "UTF-8"),
    ]);
    assert_refused(
        &Folder::new("```yaml\nservices: {}\n```\n"),
        "invalid YAML",
        "compose.yaml:1",
        "Markdown",
    );
    assert_refused(&Folder::new(b"services:\n  z\xfcrich:\n"), "not UTF-8", "compose.yaml:2", "save it");
    let tab_after_brackets = Folder::new("services:\n  app:\n    command: [a]\n\timage: app\n");
    assert_refused(&tab_after_brackets, "tabs", "compose.yaml:4", "indent with spaces");
    assert_refused(&Folder::new("- a\n"), "must be a mapping", "compose.yaml:1", "services:");
    assert_refused(
        &Folder::new("app:\n  image: a\n"),
        "unknown key \"app\"",
        "compose.yaml:1",
        "`services:`",
    );
}

#[test]
fn wrong_values() {
    assert_all_refused(&[
        ("ports: ['localhost:80:80']", "invalid IP address", 4, "8080:80"),
        ("ports:\n  - 80\n  - '80:${PORT}'", "no valid container port", 6, "variables are set"),
        ("ports: [0]", "no valid container port", 4, "8080:80"),
        ("ports: ['80-81:80-82']", "different lengths", 4, "8080:80"),
        ("ports: 80", "expected a list", 4, "line of its own"),
        ("devices: ['/dev/usb-0:1.2:1.0:/dev/a']", "too many colons", 4, "long form"),
        ("volumes: ['${DATA}:/data']", "empty part", 4, "variables are set"),
        ("volumes: [{type: bind, target: /a}]", "no source", 4, "source:"),
        ("environment: {DAY: 2024-03-01}", "found a date", 4, "quotes"),
        ("environment:\n  - A: b", "found a mapping", 5, "quotes"),
        ("environment: [A = b]", "ends in a space", 4, "NAME=value"),
        ("command: echo 'a", "without its partner", 4, "as a list"),
        ("mem_limit: lots", "not a size", 4, "512m"),
        ("stop_grace_period: '10'", "not a duration", 4, "30s"),
        ("privileged: maybe", "not a boolean", 4, "true or false"),
        ("oom_score_adj: 2000", "out of range", 4, "-1000 to 1000"),
        ("cgroup: hots", "not allowed", 4, "did you mean \"host\"?"),
        ("security_opt: [a, a]", "listed twice", 4, "remove one"),
        ("extra_hosts: [plc]", "not a host and an address", 4, "HOST=ADDRESS"),
        ("healthcheck: {test: [probe]}", "must start with CMD", 4, "one string"),
    ]);
}

#[test]
fn settings_that_do_not_fit_together() {
    assert_all_refused(&[
        ("depends_on: [db]", "service \"db\" is not defined", 4, "`services:`"),
        ("depends_on: [app]", "cycle: app -> app", 4, "remove one"),
        ("networks: [lan]", "network \"lan\" is not defined", 4, "`networks:`"),
        ("volumes: ['data:/data']", "volume \"data\" is not defined", 4, "./"),
        ("network_mode: host\nnetworks: [default]", "cannot be set together", 4, "remove one"),
        ("scale: 2\ncontainer_name: app", "share one container_name", 5, "remove"),
        ("cpus: 1\ndeploy: {resources: {limits: {cpus: 2}}}", "differs from", 4, "one place"),
        ("tmpfs: /a\nvolumes: [/a]", "/a is mounted twice", 5, "remove one"),
    ]);
    assert_refused(
        &Folder::new("services:\n  app: {user: a}\n"),
        "neither an image",
        "compose.yaml:2",
        "image:",
    );
    let off =
        Folder::new("services:\n  db: {image: db, profiles: [x]}\n  app: {image: app, depends_on: [db]}\n");
    assert_refused(&off, "whose profile is off", "compose.yaml:3", "required: false");
}

#[test]
fn variables_and_env_files() {
    assert_all_refused(&[
        ("user: ${WHO:?ask the shift}", "WHO has no value: ask the shift", 4, "set WHO"),
        ("user: ${WHO/a/b}", "invalid variable reference", 4, "$$"),
        ("env_file: absent.env", "absent.env does not exist", 4, "required: false"),
    ]);
    let env = |content: &[u8]| Folder::app("").with(".env", content);
    assert_refused(&env(b"A=1\nB='open\n"), "B has no closing quote", ".env:2", "end it with '");
    assert_refused(&env(b"A=1\n\nmy name=1\n"), "unexpected ' '", ".env:3", "NAME=value");
    assert_refused(&env(b"\xff\xfeA\0=\x001\0"), "in the name of a variable", ".env:1", "UTF-8");
}

#[test]
fn other_files() {
    assert_all_refused(&[
        ("extends: base", "no service \"base\" to extend", 4, "file:"),
        ("extends: app", "cycle: app -> app", 4, "remove one"),
        ("extends: {file: absent.yaml, service: a}", "cannot read absent.yaml", 4, "check that the path"),
    ]);
    let including =
        |rest: &str, part: &str| Folder::new(format!("include: [a.yaml]\n{rest}")).with("a.yaml", part);
    let cycle = including("", "\ninclude: [compose.yaml]\n");
    assert_refused(&cycle, "compose.yaml -> a.yaml -> compose.yaml", "a.yaml:2", "remove one");
    let twice = including("services: {app: {image: a}}\n", "services: {app: {image: b}}\n");
    assert_refused(&twice, "defined differently at a.yaml:1", "compose.yaml:2", "rename one");
    let clash =
        Folder::app("ports: [80]").with("compose.override.yaml", "services:\n  app:\n    ports: {a: b}\n");
    assert_refused(&clash, "cannot merge this with a list", "compose.override.yaml:3", "!override");
}

#[test]
fn a_missing_or_empty_file() {
    let missing = Folder::empty().run().flag("-f", "absent.yaml").error();
    assert!(missing.message.starts_with("cannot read absent.yaml"), "{missing}");
    assert_eq!(Folder::new("# nothing\n").run().error().message, "compose.yaml is empty");
}

#[test]
fn a_remote_file_is_not_fetched() {
    let error = Folder::new("include: ['oci://localhost/site:1']\n").run().error();
    assert!(error.message.contains("remote Compose file"), "{error}");
}
