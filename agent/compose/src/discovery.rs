//! Which files, variables, profiles and name a project has, given the flags and the environment.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::error::{Fault, Position, Result};
use crate::layers::Files;
use crate::reader::{Reader, STDIN};
use crate::syntax::paths;
use crate::variables::{Text, Variables, env_file, interpolate};
use crate::{BindSource, Options};

const FILE_NAMES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDE_NAMES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];
const PROJECT_NAME: &str = "COMPOSE_PROJECT_NAME";

pub struct Found {
    pub name: String,
    pub directory: PathBuf,
    pub files: Files,
    pub variables: Variables,
    pub profiles: Vec<String>,
}

pub fn discover(reader: &mut Reader) -> Result<Found> {
    let options = reader.options;
    let mut variables = process_variables(options);
    let mut paths = named_files(options, &options.files)?;

    // The first .env may name the files, and their folder may then hold a second.
    let first = directory(options, &paths);
    add_env_files(&mut variables, &first, reader)?;
    if paths.is_empty() {
        paths = match setting(&variables, "COMPOSE_FILE") {
            Some(list) => named_files(
                options,
                list.split(setting(&variables, "COMPOSE_PATH_SEPARATOR").unwrap_or(":")),
            )?,
            None => default_files(&first, reader)?,
        };
    }
    let directory = directory(options, &paths);
    if directory != first {
        add_env_files(&mut variables, &directory, reader)?;
    }

    let mut files = Files::new();
    for path in paths {
        let documents = reader.read_documents(&path)?;
        files.push((path, documents));
    }
    let name = project_name(&files, &directory, &variables, reader)?;
    variables.insert(PROJECT_NAME.into(), name.as_str().into());
    let mut profiles = options.profiles.clone();
    if profiles.is_empty() {
        // With none named, the profile "" is on. Files rely on it: `profiles: ["${ONLY_IN:-}"]`.
        let list = setting(&variables, "COMPOSE_PROFILES").unwrap_or_default();
        profiles.extend(list.split(',').map(|profile| profile.trim().into()));
    }
    Ok(Found { name, directory, files, variables, profiles })
}

fn setting<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.get(name).map(|text| text.value.as_str()).filter(|value| !value.is_empty())
}

fn process_variables(options: &Options) -> Variables {
    let mut values = options.environment.clone();
    values.entry("PWD".into()).or_insert_with(|| options.working_dir.to_string_lossy().into_owned());
    let traced = |(name, value): (String, String)| {
        (name.clone(), Text { value, origin: Some(Rc::new(BindSource::FromVariable(name))) })
    };
    values.into_iter().map(traced).collect()
}

fn named_files(options: &Options, names: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<PathBuf>> {
    let file = |name: &Path| match name == Path::new(STDIN) {
        true => Ok(name.to_owned()),
        false => paths::compose_file(&options.working_dir, name),
    };
    names.into_iter().map(|name| file(name.as_ref())).collect()
}

fn directory(options: &Options, files: &[PathBuf]) -> PathBuf {
    let beside_file = files.iter().find(|file| *file != Path::new(STDIN)).map(|file| paths::folder_of(file));
    paths::absolute(
        &options.working_dir,
        options.project_directory.clone().or(beside_file).unwrap_or_default(),
    )
}

fn add_env_files(variables: &mut Variables, directory: &Path, reader: &mut Reader) -> Result<()> {
    let options = reader.options;
    let mut files = options.env_files.clone();
    if let Some(list) = options.environment.get("COMPOSE_ENV_FILES").filter(|_| files.is_empty()) {
        files.extend(list.split(',').filter(|name| !name.is_empty()).map(PathBuf::from));
    }
    if files.is_empty() && !default_env_file_is_off(options)? {
        files.extend(Some(directory.join(".env")).filter(|file| file.exists() && !file.is_dir()));
    }
    let files: Vec<_> = files.iter().map(|file| paths::absolute(&options.working_dir, file)).collect();
    for (name, text) in env_file::read_all(&files, &[variables], reader)? {
        variables.entry(name).or_insert(text);
    }
    Ok(())
}

fn default_env_file_is_off(options: &Options) -> Result<bool> {
    match options.environment.get("COMPOSE_DISABLE_ENV_FILE").map(String::as_str) {
        None | Some("0" | "f" | "F" | "false" | "False" | "FALSE") => Ok(false),
        Some("1" | "t" | "T" | "true" | "True" | "TRUE") => Ok(true),
        Some(other) => {
            Err(Fault::new(format!("COMPOSE_DISABLE_ENV_FILE is {other:?}"), "set it to true or false"))
        }
    }
}

fn default_files(start: &Path, reader: &mut Reader) -> Result<Vec<PathBuf>> {
    let mut first_of = |folder: &Path, names: [&str; 4]| {
        let mut present = names.into_iter().filter(|name| folder.join(name).exists());
        let chosen = present.next()?;
        for other in present {
            reader.warn(Position::default(), format!("{other} is not read, since {chosen} is beside it"));
        }
        Some(folder.join(chosen))
    };
    for folder in start.ancestors() {
        if let Some(main) = first_of(folder, FILE_NAMES) {
            return Ok([main].into_iter().chain(first_of(folder, OVERRIDE_NAMES)).collect());
        }
    }
    let message = format!("there is no Compose file in {} or a folder above it", start.display());
    Err(Fault::new(message, "create compose.yaml, or name a file with -f"))
}

fn project_name(
    files: &Files,
    directory: &Path,
    variables: &Variables,
    reader: &mut Reader,
) -> Result<String> {
    let help = "use lower-case letters, digits, hyphens and underscores, starting with a letter or digit";
    let flag = reader.options.project_name.as_deref().filter(|name| !name.is_empty());
    if let Some(name) = flag.or(setting(variables, PROJECT_NAME)) {
        let valid = Some(tidy_name(name)).filter(|tidy| tidy == name);
        return valid.ok_or_else(|| Fault::new(format!("{name:?} is not a valid project name"), help));
    }
    let names =
        files.iter().flat_map(|(_, documents)| documents).filter_map(|document| document.root.get("name"));
    let (name, at) = match names
        .filter_map(|name| Some((name.text().filter(|text| !text.is_empty())?, name.at)))
        .next_back()
    {
        Some((template, at)) => (interpolate::text(template, at, &[variables], reader)?.value, at),
        None => {
            (directory.file_name().unwrap_or_default().to_string_lossy().into_owned(), Position::default())
        }
    };
    let unusable = || {
        Fault::new(format!("no project name can be made of {name:?}"), format!("set `name:`; {help}")).at(at)
    };
    Some(tidy_name(&name)).filter(|name| !name.is_empty()).ok_or_else(unusable)
}

fn tidy_name(name: &str) -> String {
    let mut name = name.to_lowercase();
    name.retain(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    name.trim_start_matches(['_', '-']).to_owned()
}
