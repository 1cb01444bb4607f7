//! Input at a limit is read, and input past it is refused by name.

use covey_compose::{
    MAX_ADDRESS_POOLS, MAX_CHAIN, MAX_FILE_BYTES, MAX_FILES, MAX_LAYERS, MAX_NESTING, MAX_PORTS,
    MAX_TEXT_BYTES, MAX_VALUES,
};

use crate::{Folder, service_names};

const APP: &str = "services: {app: {image: app}}\n";

#[track_caller]
fn assert_refused(folder: &Folder, cause: &str) {
    let error = folder.run().error();
    assert!(error.message.contains(cause) && error.help.is_some(), "wanted {cause:?}: {error}");
}

#[track_caller]
fn assert_limit(limit: usize, cause: &str, project: impl Fn(usize) -> Folder) {
    project(limit).run().load();
    assert_refused(&project(limit + 1), cause);
}

fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

#[test]
fn file_size() {
    let comment = |size: usize| format!("#{}", "x".repeat(size - 1));
    let compose = |size| Folder::new(APP.to_owned() + &comment(size - APP.len()));
    assert_limit(MAX_FILE_BYTES, "compose.yaml is larger than 4 MiB", compose);
    assert_limit(MAX_FILE_BYTES, ".env is larger than 4 MiB", |size| {
        Folder::new(APP).with(".env", comment(size))
    });
}

#[test]
fn a_file_without_an_end() {
    assert_refused(&Folder::app("env_file: /dev/zero"), "/dev/zero is larger than 4 MiB");
}

#[test]
fn aliases_that_multiply() {
    let too_many = format!("more than {MAX_VALUES} values");
    let lists = each(40, |level| format!("x-{0}: &a{0} [*a{level}, *a{level}, *a{level}]\n", level + 1));
    assert_refused(&Folder::new(format!("x-0: &a0 [x]\n{lists}{APP}")), &too_many);
    let merges = each(30, |level| format!("x-{0}: &a{0} {{<<: [*a{level}, *a{level}]}}\n", level + 1));
    assert_refused(&Folder::new(format!("x-0: &a0 {{a: b}}\n{merges}{APP}")), &too_many);
}

#[test]
fn text_that_multiplies() {
    let too_much = format!("more than {} MiB of text", MAX_TEXT_BYTES >> 20);
    let aliases = format!("x-a: &a {}\nx-b: [{}]\n{APP}", "x".repeat(1 << 16), "*a, ".repeat(1 << 11));
    assert_refused(&Folder::new(aliases), &too_much);
    assert_refused(&Folder::new(APP).with(".env", format!("A=x\n{}", "A=$A$A\n".repeat(60))), &too_much);
}

#[test]
fn a_large_file_counts_each_time_that_it_is_included() {
    let includes = format!("include: [{}]", "a.yaml, ".repeat(MAX_TEXT_BYTES / MAX_FILE_BYTES + 1));
    let folder = Folder::new(includes).with("a.yaml", format!("{APP}#{}", "x".repeat(MAX_FILE_BYTES - 100)));
    assert_refused(&folder, "MiB of text");
}

#[test]
fn includes_that_multiply() {
    let level = |folder: Folder, level: usize| {
        folder.with(format!("{level}.yaml"), format!("include: [{0}.yaml, {0}.yaml]\n", level + 1))
    };
    let folder = (0..20).fold(Folder::new("include: [0.yaml]\n"), level).with("20.yaml", APP);
    assert_refused(&folder, &format!("more than {MAX_FILES} Compose files"));
}

#[test]
fn nesting() {
    let lists =
        |depth: usize| Folder::new(format!("{APP}x-a: {}{}", "[".repeat(depth - 1), "]".repeat(depth - 1)));
    assert_limit(MAX_NESTING, "values are nested more than 64 deep", lists);
    assert_refused(&lists(100_000), "values are nested more than 64 deep");
    let defaults = |depth| Folder::app(&format!("user: {}{}", "${A:-".repeat(depth), "}".repeat(depth)));
    assert_limit(MAX_NESTING, "variables are nested more than 64 deep", defaults);
}

#[test]
fn chains() {
    assert_limit(MAX_CHAIN, "`extends` is chained more than 32 deep", |length| {
        let heirs = each(length, |link| format!("  s{}: {{extends: s{link}}}\n", link + 1));
        Folder::new(format!("services:\n  s0: {{image: app}}\n{heirs}"))
    });
    assert_limit(MAX_CHAIN, "`include` is chained more than 32 deep", |length| {
        let link = |folder: Folder, link: usize| {
            folder.with(format!("{link}.yaml"), format!("include: [{}.yaml]\n", link + 1))
        };
        (1..length).fold(Folder::new("include: [1.yaml]\n"), link).with(format!("{length}.yaml"), APP)
    });
}

#[test]
fn layers() {
    let documents = |count| Folder::new(format!("---\n{APP}").repeat(count));
    assert_limit(MAX_LAYERS, "more than 256 files and documents", documents);
}

#[test]
fn port_ranges() {
    assert_refused(&Folder::app("ports: [1-2, 1-65535/udp]"), &format!("more than {MAX_PORTS} ports"));
}

#[test]
fn address_pools() {
    let pools = |count| {
        let pools = each(count, |index| format!("{{subnet: 10.{index}.0.0/16}}, "));
        format!("networks: {{default: {{ipam: {{config: [{pools}]}}}}}}\n")
    };
    assert_limit(MAX_ADDRESS_POOLS, "more than 64 address pools", |count| {
        Folder::new(APP.to_owned() + &pools(1)).with("compose.override.yaml", pools(count - 1))
    });
}

#[test]
fn spellings_that_need_another_parse() {
    let padding = "x".repeat(MAX_FILE_BYTES / 4 - 1000);
    let dashes = |count| Folder::app(&format!("command: [{}]\n#{padding}", "-,".repeat(count)));
    assert_limit(4, "spellings that are not standard YAML", dashes);
}

#[test]
fn a_long_chain_of_dependencies_needs_no_deep_stack() {
    let services = each(5_000, |index| format!("  s{index}: {{image: app, depends_on: [s{}]}}\n", index + 1));
    let project = Folder::new(format!("services:\n{services}  s5000: {{image: app}}\n")).run().load();
    assert_eq!(service_names(&project).len(), 5_001);
}
