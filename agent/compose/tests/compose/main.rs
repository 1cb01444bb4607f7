//! Files in, a model or an error out. Docker Compose itself says which is right.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod discovery;
mod limits;
mod merging;
mod projects;
mod questions;
mod refusals;
mod spellings;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use covey_compose::{Error, Options, Project};
use serde_json::Value;
use tempfile::TempDir;

/// One reading of a folder, which covey and Docker Compose can both do.
#[derive(Clone)]
struct Run(Options);

impl Run {
    fn at(folder: impl Into<PathBuf>) -> Self {
        Self(Options { working_dir: folder.into(), ..Options::default() }).variable("HOME", "/home/operator")
    }

    fn variable(mut self, name: &str, value: &str) -> Self {
        self.0.environment.insert(name.into(), value.into());
        self
    }

    fn flag(mut self, flag: &str, value: &str) -> Self {
        match flag {
            "-f" => self.0.files.push(value.into()),
            "-p" => self.0.project_name = Some(value.into()),
            "--env-file" => self.0.env_files.push(value.into()),
            "--profile" => self.0.profiles.push(value.into()),
            "--project-directory" => self.0.project_directory = Some(value.into()),
            _ => panic!("unknown flag {flag}"),
        }
        self
    }

    fn load(&self) -> Project {
        covey_compose::load(&self.0).unwrap_or_else(|error| panic!("{error}"))
    }

    fn error(&self) -> Error {
        covey_compose::load(&self.0).map(|project| project.name).expect_err("the project was accepted")
    }

    fn docker_compose(&self, format: &str) -> Output {
        let program = std::env::var_os("COVEY_TEST_COMPOSE")
            .expect("COVEY_TEST_COMPOSE must name Docker Compose 2.40.1; scripts/test installs it");
        let Self(options) = self;
        let mut command = Command::new(program);
        command.current_dir(&options.working_dir).env_clear().envs(&options.environment);
        // `config` needs no engine, so it is given none.
        command.env("DOCKER_HOST", format!("unix://{}/absent.sock", env!("CARGO_TARGET_TMPDIR")));
        let flags = (options.files.iter().map(|file| ("-f", file.as_os_str())))
            .chain(options.env_files.iter().map(|file| ("--env-file", file.as_os_str())))
            .chain(options.project_directory.iter().map(|folder| ("--project-directory", folder.as_os_str())))
            .chain(options.project_name.iter().map(|name| ("-p", name.as_ref())))
            .chain(options.profiles.iter().map(|profile| ("--profile", profile.as_ref())));
        for (flag, value) in flags {
            command.arg(flag).arg(value);
        }
        command.args(["config", "--format", format]).output().expect("COVEY_TEST_COMPOSE is not a program")
    }

    #[track_caller]
    fn assert_prints(&self, format: &str, ours: &str) {
        let output = self.docker_compose(format);
        assert!(output.status.success(), "Compose refuses it: {}", String::from_utf8_lossy(&output.stderr));
        let theirs = String::from_utf8(output.stdout).unwrap();
        let line = ours.lines().zip(theirs.lines()).take_while(|(ours, theirs)| ours == theirs).count();
        let near =
            |text: &str| text.lines().skip(line.saturating_sub(8)).take(12).collect::<Vec<_>>().join("\n");
        assert!(
            ours == theirs,
            "line {} differs\ncovey:\n{}\nCompose:\n{}",
            line + 1,
            near(ours),
            near(&theirs)
        );
    }

    /// Checks that both print the same JSON, byte for byte.
    #[track_caller]
    fn agreed(&self) -> Project {
        let project = self.load();
        self.assert_prints("json", &project.to_json());
        project
    }
}

/// A project called `hall`, in a folder of its own.
struct Folder {
    path: PathBuf,
    _parent: TempDir,
}

impl Folder {
    fn empty() -> Self {
        let parent = TempDir::new().unwrap();
        let path = parent.path().canonicalize().unwrap().join("hall");
        fs::create_dir(&path).unwrap();
        Self { path, _parent: parent }
    }

    fn new(compose: impl AsRef<[u8]>) -> Self {
        Self::empty().with("compose.yaml", compose)
    }

    /// One service called `app`. The given lines are its keys, and start on line 4.
    fn app(lines: &str) -> Self {
        Self::new(format!("services:\n  app:\n    image: app\n    {}\n", lines.replace('\n', "\n    ")))
    }

    fn with(self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Self {
        let file = self.path.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
        self
    }

    fn run(&self) -> Run {
        Run::at(&self.path)
    }
}

fn app(project: &Project) -> &Value {
    &project.model["services"]["app"]
}

fn service_names(project: &Project) -> Vec<&str> {
    project.model["services"].as_object().unwrap().keys().map(String::as_str).collect()
}
