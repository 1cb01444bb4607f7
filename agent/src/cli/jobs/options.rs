//! The flags of `covey run` that describe a container. They become a Compose file, and so mean what its keys do.

use std::io::Write;

use anyhow::{Context, Result, anyhow, ensure};
use covey_compose::{Options, Project};
use covey_project::Draft;
use serde_json::{Map, Value, json};

/// The keys that an error may name, with their flags.
const FLAGS: [(&str, &str); 11] = [
    ("deploy.placement.constraints", "--constraint"),
    ("deploy.resources.limits.cpus", "--cpus"),
    ("deploy.resources.reservations.cpus", "--cpus"),
    ("deploy.resources.limits.memory", "--memory"),
    ("deploy.resources.reservations.memory", "--memory"),
    ("environment", "--env"),
    ("image", "the image"),
    ("network_mode", "--network"),
    ("volumes", "--volume"),
    ("working_dir", "--workdir"),
    ("platform", "--platform"),
];

#[derive(clap::Args)]
#[group(id = "container", multiple = true, conflicts_with = "template")]
#[command(next_help_heading = "The container")]
pub struct Container {
    /// Set a variable, or pass on this shell's; every gateway can read it
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Cores to reserve, and the most that it may use
    #[arg(long)]
    cpus: Option<String>,
    /// Memory to reserve, and the most that it may use, such as 64m
    #[arg(long, short, value_name = "SIZE")]
    memory: Option<String>,
    /// Live in what rigid pods reserve and do not use, and give way to them
    #[arg(long)]
    elastic: bool,
    /// How long it is expected to run [default: what earlier runs took]
    #[arg(long, value_name = "TIME")]
    duration: Option<humantime::Duration>,
    /// Run it on this gateway
    #[arg(long, value_name = "GATEWAY")]
    pub on: Option<String>,
    /// A placement constraint, such as node.labels.zone==north; repeat for several
    #[arg(long, value_name = "RULE")]
    constraint: Vec<String>,
    /// Replace the image's entrypoint
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<String>,
    /// The user in the container
    #[arg(long, short, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// The working folder in the container
    #[arg(long, short, value_name = "DIR")]
    workdir: Option<String>,
    /// Mount a path of the gateway
    #[arg(long, short, value_name = "/PATH:/PATH[:ro]")]
    volume: Vec<String>,
    /// The container's network
    #[arg(long, default_value = "bridge", value_parser = ["bridge", "host", "none"])]
    network: String,
    /// Run the engine's init as process 1
    #[arg(long)]
    init: bool,
    /// The image's platform [default: each gateway's own]
    #[arg(long)]
    platform: Option<String>,
}

impl Container {
    /// A project with one template, `job`.
    pub fn draft(&self, image: &str, command: &[String]) -> Result<(Project, Draft)> {
        let mut file =
            tempfile::Builder::new().suffix(".yaml").tempfile().context("cannot write a temporary file")?;
        // The shell has done all the interpolation that is wanted.
        let text = json!({"name": "run", "services": {"job": self.service(image, command)?}}).to_string();
        file.write_all(ascii(&text.replace('$', "$$")).as_bytes())?;
        // No .env of this folder or the temporary one has a say.
        let (folder, files) = (tempfile::tempdir()?, vec![file.path().into()]);
        let (working_dir, project_directory) = (folder.path().into(), Some(folder.path().into()));
        let project =
            covey_compose::load(&Options { files, working_dir, project_directory, ..Options::default() });
        let read =
            project.and_then(|project| covey_project::draft(&project, false).map(|draft| (project, draft)));
        read.map_err(in_flags)
    }

    fn service(&self, image: &str, command: &[String]) -> Result<Value> {
        if let Some(volume) =
            self.volume.iter().find(|volume| !volume.starts_with('/') || !volume.contains(':'))
        {
            return Err(anyhow!(
                "--volume {volume:?} is not a path of the gateway\n  help: write /PATH:/PATH, or send data with -i"
            ));
        }
        let mut environment = Map::new();
        for variable in &self.env {
            let given = variable.split_once('=').map(|(name, value)| (name, value.to_owned()));
            ensure!(!variable.is_empty() && !variable.starts_with('='), "--env {variable:?} has no name");
            let found = given.or_else(|| Some((variable.as_str(), std::env::var(variable).ok()?)));
            environment.extend(found.map(|(name, value)| (name.into(), value.into())));
        }
        let on = self.on.iter().map(|gateway| format!("node.hostname == {gateway}"));
        let amounts = json!({"cpus": self.cpus, "memory": self.memory});
        let mut service = json!({
            "image": image,
            "command": (!command.is_empty()).then_some(command),
            "entrypoint": self.entrypoint.as_ref().map(|program| Vec::from_iter(Some(program).filter(|it| !it.is_empty()))),
            "environment": environment,
            "user": self.user,
            "working_dir": self.workdir,
            "volumes": self.volume,
            "network_mode": self.network,
            "init": self.init.then_some(true),
            "platform": self.platform,
            "deploy": {
                "resources": {"limits": amounts, "reservations": amounts},
                "placement": {"constraints": Vec::from_iter(on.chain(self.constraint.iter().cloned()))},
            },
            "x-covey": {
                "job": true,
                "class": if self.elastic { "elastic" } else { "rigid" },
                "duration": self.duration.map(|duration| duration.to_string()),
            },
        });
        drop_nulls(&mut service);
        Ok(service)
    }
}

fn drop_nulls(value: &mut Value) {
    if let Some(map) = value.as_object_mut() {
        map.retain(|_, value| !value.is_null());
        map.values_mut().for_each(drop_nulls);
    }
}

/// YAML takes some characters for line breaks, and forbids others, where JSON does not.
fn ascii(json: &str) -> String {
    json.chars()
        .map(|c| if (' '..='~').contains(&c) { c.into() } else { format!("\\U{:08x}", u32::from(c)) })
        .collect()
}

/// The user wrote flags, and has never seen the file.
fn in_flags(mut error: covey_compose::Error) -> anyhow::Error {
    error.location = None;
    for (key, flag) in FLAGS {
        if let Some((before, rest)) = error.message.split_once(&format!("services.job.{key}")) {
            let rest = rest.trim_start_matches(|c: char| !c.is_whitespace() && c != ':');
            error.message = format!("{before}{flag}{rest}");
        }
    }
    error.into()
}
