//! The folders in `projects/`, which between them use nearly every key and form.

use serde_json::json;

use crate::{Folder, Run, service_names};

fn project(name: &str) -> Run {
    // Cargo runs tests in their package. A path compiled in would outlive the checkout.
    Run::at(std::env::current_dir().unwrap_or_default().join("tests/compose/projects").join(name))
}

const ALL: [&str; 4] = ["short-forms", "long-forms", "variables", "layers"];

#[test]
fn json_and_yaml_are_those_of_docker_compose() {
    for run in ALL.map(project) {
        run.assert_prints("yaml", &run.agreed().to_yaml());
    }
}

#[test]
fn printed_yaml_reads_back_as_the_same_project() {
    for first in ALL.map(|name| project(name).load()) {
        assert_eq!(Folder::new(first.to_yaml()).run().load().to_json(), first.to_json());
    }
}

#[test]
fn a_dollar_in_a_key_is_kept_and_reads_back() {
    let first = Folder::app("labels: {$HALL: a}").run().variable("HALL", "north").agreed();
    assert_eq!(Folder::new(first.to_yaml()).run().load().to_json(), first.to_json());
}

#[test]
fn unquoted_ports_and_words_are_not_read_as_yaml_1_1() {
    let services = &project("short-forms").load().model["services"];
    let ports = &services["broker"]["ports"];
    assert_eq!(ports[0], json!({"mode": "ingress", "target": 1883, "protocol": "tcp"}));
    assert_eq!((&ports[1]["published"], &ports[1]["target"]), (&json!("2222"), &json!(22)));
    assert_eq!(ports[2]["host_ip"], "127.0.0.1");
    assert_eq!(services["broker"]["restart"], "no");
    assert_eq!(services["meter"]["environment"]["ENABLED"], "yes");
}

#[test]
fn the_process_wins_over_env_files() {
    let run = project("variables").variable("HALL", "east").variable("FROM_SHELL", "yes");
    assert_eq!(run.agreed().name, "hall-east");
}

#[test]
fn named_env_files_replace_the_default_and_the_last_wins() {
    let alone = project("variables").flag("--env-file", "other.env").variable("BLANK", "");
    assert_eq!(alone.agreed().model["services"]["meter"]["environment"]["TOPIC"], json!(null));
    let both = project("variables").flag("--env-file", ".env").flag("--env-file", "other.env").agreed();
    assert_eq!(both.name, "hall-south");
    let listed = project("variables").variable("COMPOSE_ENV_FILES", ".env,other.env").agreed();
    assert_eq!(listed.model, both.model);
}

#[test]
fn named_files_replace_the_override_file() {
    let ship = project("layers").flag("-f", "compose.yaml").flag("-f", "sites/ship.yaml").agreed();
    assert_eq!(service_names(&ship), ["logger", "panel", "radio", "usual", "web"]);
    assert_eq!(ship.model["services"]["web"]["ports"][0]["published"], "80");
}

#[test]
fn profiles_come_from_the_flag_or_else_the_variable() {
    let inactive = |run: Run| run.agreed().inactive_services;
    let trace = project("layers").variable("COMPOSE_PROFILES", "other, trace");
    assert_eq!(inactive(trace.clone()), ["debug", "usual"]);
    assert_eq!(inactive(trace.flag("--profile", "debug")), ["usual"]);
    assert!(inactive(project("layers").flag("--profile", "*")).is_empty());
}

#[test]
fn the_empty_profile_is_on_while_no_other_is() {
    assert_eq!(project("layers").agreed().inactive_services, ["debug", "trace"]);
    assert_eq!(
        project("layers").variable("ONLY_IN", "lab").agreed().inactive_services,
        ["debug", "trace", "usual"]
    );
}
