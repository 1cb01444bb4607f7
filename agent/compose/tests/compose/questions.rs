//! What a project tells beyond Compose's JSON: warnings, places, and how paths were written.

use covey_compose::BindSource;

use crate::{Folder, app};

#[test]
fn version_is_noted_once() {
    let folder = Folder::new("services: {app: {image: app}}\nversion: '3'\n");
    let warnings = folder.with("compose.override.yaml", "version: '3'\n").run().agreed().warnings;
    assert_eq!(warnings, ["compose.yaml:2:1: `version` is obsolete and has no effect"]);
}

#[test]
fn what_compose_drops_is_named() {
    let cases = [
        ("user: $WHO$WHO${SET:-x}", "compose.yaml:4:5: variable WHO is not set, so it is read as empty"),
        ("command: a && b", "compose.yaml:4:5: no shell reads the command on line 4, so it ends at '&'"),
        ("volumes: ['/a:/b:RO']", "compose.yaml:4:15: volume option \"RO\" is unknown"),
        ("volumes: ['v:/data']", "compose.yaml:4:15: \"v:/data\" is read as one Windows path"),
        ("mem_limit: 1.5", "compose.yaml:4:5: size 1.5 has no effect"),
        ("pull_refresh_after: 1h", "compose.yaml:4:5: key \"pull_refresh_after\" has no effect"),
    ];
    for (lines, warning) in cases {
        let warnings = Folder::app(lines).run().agreed().warnings;
        assert!(matches!(&warnings[..], [only] if only.starts_with(warning)), "{warnings:?}");
    }
}

#[test]
fn a_value_is_located_in_the_file_that_set_it() {
    let project = Folder::app("user: a\nports:\n  - 80\nenv_file: app.env")
        .with("compose.override.yaml", "services:\n  app:\n    user: b\n    ports: [81]\n")
        .with("app.env", "A='two\nlines'\nB=1\n")
        .run()
        .load();
    let place = |keys: &[&str]| project.locate(&[&["services", "app"], keys].concat()).unwrap().to_string();
    assert_eq!(place(&["user"]), "compose.override.yaml:3:5");
    assert_eq!(place(&["ports", "0", "target"]), "compose.yaml:6:9");
    assert_eq!(place(&["ports", "1"]), "compose.override.yaml:4:13");
    assert_eq!(place(&["environment", "B"]), "app.env:3:1");
    assert_eq!(place(&["absent"]), "compose.yaml:2:3");
}

#[test]
fn a_bind_remembers_how_its_source_was_written() {
    let variable = |name: &str| BindSource::FromVariable(name.into());
    let cases = [
        ("./a", BindSource::Relative),
        ("${NEAR}", BindSource::Relative),
        ("/a", BindSource::Absolute),
        ("${FIXED}/a", BindSource::Absolute),
        ("~/a", BindSource::Home),
        ("$PWD/a", variable("PWD")),
        ("${MINE}/a", variable("HOME")),
    ];
    for (source, expected) in cases {
        let folder = Folder::app(&format!("volumes: ['{source}:/data']"));
        let project = folder.with(".env", "NEAR=./a\nFIXED=/srv\nMINE=$HOME/site\n").run().load();
        assert_eq!(project.bind_source("app", "/data"), expected, "{source}");
    }
}

#[test]
fn the_model_keeps_extensions_and_single_dollars() {
    let project = Folder::app("x-covey: {class: elastic}\nuser: $$USER").run().agreed();
    assert_eq!(app(&project)["x-covey"]["class"], "elastic");
    assert_eq!(app(&project)["user"], "$USER");
}

#[test]
fn a_secret_of_an_included_project_finds_its_variable() {
    let project = Folder::new("include: [part/compose.yaml]\n")
        .with(
            "part/compose.yaml",
            "services: {app: {image: app, secrets: [key]}}\nsecrets: {key: {environment: KEY}}",
        )
        .with("part/.env", "KEY=open\nOTHER=1\n")
        .run()
        .agreed();
    assert_eq!(project.environment["KEY"], "open");
    assert!(!project.environment.contains_key("OTHER"));
}
