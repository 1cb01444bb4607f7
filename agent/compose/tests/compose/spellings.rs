//! The same file as other editors, systems and people write it.

use serde_json::json;

use crate::{Folder, app};

const COMPOSE: &str = "services:
  app:
    image: app:${TAG}
    env_file: app.env
    command: |
      greet
      'Zürich hall'
";
const ENV: &str = "# a comment\nTAG=1\nSITE=\"Zürich hall\"\nLAST=é\n";

#[test]
fn line_ends_marks_and_blank_lines_change_nothing() {
    let edits: [fn(&str) -> String; 5] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replacen('\n', "\r\n", 2),
        |text| format!("\u{feff}{text}"),
        |text| format!("\n  \n{text}\n\n"),
        |text| text.trim_end().into(),
    ];
    let read = |edit: fn(&str) -> String| {
        Folder::new(edit(COMPOSE)).with(".env", edit(ENV)).with("app.env", edit(ENV)).run().agreed()
    };
    let clean = read(str::to_owned);
    assert_eq!(app(&clean)["environment"], json!({"TAG": "1", "SITE": "Zürich hall", "LAST": "é"}));
    for project in edits.map(read) {
        assert_eq!((&project.model, project.warnings.len()), (&clean.model, 0));
    }
}

#[test]
fn a_compose_file_may_be_utf_16() {
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let text = "\u{feff}services: {app: {image: app, hostname: zürich}}\r\n";
        let folder = Folder::new(text.encode_utf16().flat_map(bytes).collect::<Vec<_>>());
        assert_eq!(app(&folder.run().agreed())["hostname"], "zürich");
    }
}

#[test]
fn a_compose_file_may_be_json() {
    let folder = Folder::new("{\n\t\"services\":{\"app\":{\"image\":\"app\"}}\n}");
    assert_eq!(app(&folder.run().agreed())["image"], "app");
}

#[test]
fn yaml_that_only_compose_accepts_is_read_as_compose_does() {
    let lines = r##"domainname: "zürich"# no space before this
entrypoint: [wget, -O, -, é, -]#nor this
command: [chown, app:, o'clock:]
user: &name "it\'s \\'ok\'"
labels:
  *name: |#nor this
    [-, a:] "b"#c \'
hostname: 'a\'
working_dir: a	b"##;
    let project = Folder::app(lines).run().agreed();
    assert_eq!(app(&project)["entrypoint"], json!(["wget", "-O", "-", "é", "-"]));
    assert_eq!(app(&project)["labels"], json!({r"it's \'ok'": "[-, a:] \"b\"#c \\'\n"}));
    assert_eq!(project.locate(&["services", "app", "hostname"]).unwrap().line, 11);
}

#[test]
fn tabs_may_indent_inside_brackets() {
    let compose = "services:\n  app:\n    image: app\n    command: [\n\t'a',\n\t# c\n \t\t'b'\n\t]\n    labels: {\n\ta: b}\n";
    assert_eq!(app(&Folder::new(compose).run().agreed())["command"], json!(["a", "b"]));
}

#[test]
fn an_env_file_that_compose_misreads_gets_a_warning() {
    let cases: [(&[u8], &str); 2] = [
        (
            b"A=1\n# old\rB=2\r",
            "app.env:2:1: a carriage return alone does not end a line; save app.env with LF",
        ),
        (b"# f\xfcr\nA=Z\xfcrich\n", "app.env:2:1: A holds bytes that are not UTF-8"),
    ];
    for (content, warning) in cases {
        let warnings = Folder::app("env_file: app.env").with("app.env", content).run().load().warnings;
        assert!(matches!(&warnings[..], [only] if only.starts_with(warning)), "{warnings:?}");
    }
}

#[test]
fn a_name_alone_on_an_unfinished_last_line_is_passed_through() {
    let folder = Folder::app("env_file: app.env").with("app.env", "TOKEN");
    assert_eq!(app(&folder.run().variable("TOKEN", "1").load())["environment"], json!({"TOKEN": "1"}));
}
