//! Prints a project as `docker compose config` does, with the same flags, to compare the two.

use std::error::Error;
use std::process::ExitCode;

use covey_compose::Options;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut options = Options {
        working_dir: std::env::current_dir()?,
        environment: std::env::vars().collect(),
        ..Options::default()
    };
    let mut yaml = false;
    let mut arguments = std::env::args().skip(1);
    while let Some(flag) = arguments.next() {
        let value = arguments.next().ok_or(format!("{flag} needs a value"))?;
        match flag.as_str() {
            "-f" => options.files.push(value.into()),
            "-p" => options.project_name = Some(value),
            "--project-directory" => options.project_directory = Some(value.into()),
            "--env-file" => options.env_files.push(value.into()),
            "--profile" => options.profiles.push(value),
            "--format" => yaml = value == "yaml",
            _ => return Err(format!("unknown flag {flag}").into()),
        }
    }
    let project = covey_compose::load(&options)?;
    project.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    print!("{}", if yaml { project.to_yaml() } else { project.to_json() });
    Ok(())
}
