//! A Compose `build:` section, run as `docker build`.

use std::path::Path;
use std::process::Stdio;
use std::{env, fs, io};

use covey_shared::digest::Digest;
use covey_shared::spec::Platform;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::{docker, inspection, succeeded};
use crate::reference::Reference;
use crate::{Error, Result, parse_platform, runs_on};

/// Builds and tags `name`, showing Docker's output on stderr, and gives the image's id.
///
/// `section` is in Compose's normalised form. Each of its `secrets` must also carry the `file` or
/// `environment` of the top-level secret that it names.
pub async fn build(name: &str, section: &Value, platform: &Platform) -> Result<Digest> {
    let arguments = build_arguments(name, section, platform)?;
    // This tells a missing engine from a failed build.
    succeeded("version", docker("version").output().await.map_err(Error::NoDocker)?)?;
    let scratch = tempfile::tempdir().map_err(Error::at(&env::temp_dir()))?;
    let id_file = scratch.path().join("id");
    let mut command = docker("build");
    // Attestations are dated, so they would give an unchanged image a new id.
    command.arg("--iidfile").arg(&id_file).args(arguments).env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1");
    let mut child = command.stdin(Stdio::piped()).stdout(io::stderr()).spawn().map_err(Error::NoDocker)?;
    if let (Some(mut input), Some(dockerfile)) = (child.stdin.take(), section["dockerfile_inline"].as_str()) {
        // A build that ends without reading is judged by its status.
        let _ = input.write_all(dockerfile.as_bytes()).await;
    }
    if !child.wait().await.map_err(Error::NoDocker)?.success() {
        return Err(Error::BuildFailed { name: name.into(), platform: platform.clone() });
    }
    let id = fs::read_to_string(&id_file).map_err(Error::at(&id_file))?;
    let elsewhere =
        || Error::bad_image(name, "the builder did not load it into the engine; unset BUILDX_BUILDER");
    let image = inspection(id.trim()).await?.ok_or_else(elsewhere)?;
    if image.target.fit(platform).is_none() {
        let built = image.target.platform()?;
        return Err(Error::BuiltWrongPlatform { name: name.into(), built, wanted: platform.clone() });
    }
    Ok(image.id)
}

/// The arguments for `docker build`. It runs nothing, so it also checks a section before any build starts.
pub fn build_arguments(name: &str, section: &Value, platform: &Platform) -> Result<Vec<String>> {
    Reference::parse(name)?;
    let refuse = |key: &str, why: String| Error::BuildKey { name: name.into(), key: key.into(), why };
    let context = section["context"].as_str().filter(|context| *context != "-");
    let context = context.ok_or_else(|| refuse("context", "must name a folder or a URL".into()))?;
    let mut arguments = vec![format!("--tag={name}"), format!("--platform={platform}")];
    for (key, value) in section.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        if key == "dockerfile" && section["dockerfile_inline"].is_string() {
            continue;
        }
        arguments.extend(flags(key, value, context, platform).map_err(|why| refuse(key, why))?);
    }
    arguments.extend(["--".into(), context.into()]);
    Ok(arguments)
}

fn flags(key: &str, value: &Value, context: &str, platform: &Platform) -> Result<Vec<String>, String> {
    let (flag, values) = match key {
        "dockerfile" => ("file", vec![dockerfile(context, text(value)?)]),
        "dockerfile_inline" => ("file", vec!["-".into()]),
        "args" => ("build-arg", items(value)?),
        "labels" => ("label", items(value)?),
        "tags" => ("tag", items(value)?),
        "target" | "network" | "isolation" | "ssh" | "cache_from" | "cache_to" | "shm_size" => {
            (key, items(value)?)
        }
        "entitlements" => ("allow", items(value)?),
        "no_cache_filter" => (key, items(value)?),
        "no_cache" | "pull" => (key, vec![text(value)?]),
        // Older CLIs know only the colon.
        "extra_hosts" => ("add-host", items(value)?.iter().map(|host| host.replacen('=', ":", 1)).collect()),
        "ulimits" => {
            ("ulimit", value.as_object().ok_or(SHAPE)?.iter().map(ulimit).collect::<Result<_, _>>()?)
        }
        "secrets" => ("secret", value.as_array().ok_or(SHAPE)?.iter().map(secret).collect::<Result<_, _>>()?),
        "additional_contexts" => ("build-context", contexts(value)?),
        "platforms" => return check_platforms(&items(value)?, platform).map(|()| Vec::new()),
        "privileged" | "provenance" | "sbom" if *value == false || *value == "false" => return Ok(Vec::new()),
        _ if key == "context" || key.starts_with("x-") => return Ok(Vec::new()),
        _ => {
            return Err(
                "is not supported; remove it, or build the image yourself and name it in `image:`".into()
            );
        }
    };
    Ok(values.iter().map(|value| format!("--{}={value}", flag.replace('_', "-"))).collect())
}

const SHAPE: &str = "has a value of the wrong kind; see the Compose build specification";

fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(SHAPE.into()),
    }
}

/// One value, a list of them, or a map as `KEY=VALUE`.
fn items(value: &Value) -> Result<Vec<String>, String> {
    let pair = |(key, value): (&String, &Value)| match value {
        Value::Null => Ok(key.clone()),
        _ => Ok(format!("{key}={}", text(value)?)),
    };
    match value {
        Value::Array(list) => list.iter().map(text).collect(),
        Value::Object(map) => map.iter().map(pair).collect(),
        _ => Ok(vec![text(value)?]),
    }
}

/// Compose reads the path from the context. Docker does so only when the context is remote.
fn dockerfile(context: &str, path: String) -> String {
    let remote = context.contains("://") || context.starts_with("git@") || context.starts_with("github.com/");
    if remote { path } else { Path::new(context).join(path).to_string_lossy().into_owned() }
}

fn ulimit((name, limit): (&String, &Value)) -> Result<String, String> {
    let part = |key| limit.get(key).map_or(Ok("0".into()), text);
    Ok(match limit {
        Value::Object(_) => format!("{name}={}:{}", part("soft")?, part("hard")?),
        _ => format!("{name}={}", text(limit)?),
    })
}

fn secret(entry: &Value) -> Result<String, String> {
    let id = entry["target"].as_str().or(entry["source"].as_str()).or(entry.as_str()).ok_or(SHAPE)?;
    let source = match (entry["file"].as_str(), entry["environment"].as_str()) {
        (Some(file), _) => format!("src={file}"),
        (None, Some(variable)) => format!("env={variable}"),
        (None, None) => return Err(format!("names {id:?}, which needs a `file` or an `environment`")),
    };
    // Docker reads this flag as a line of CSV.
    Ok([format!("id={id}"), source].map(|field| format!("\"{}\"", field.replace('"', "\"\""))).join(","))
}

fn contexts(value: &Value) -> Result<Vec<String>, String> {
    let contexts = items(value)?;
    let is_service =
        |context: &&String| context.split_once('=').is_some_and(|(_, from)| from.starts_with("service:"));
    match contexts.iter().find(is_service) {
        Some(context) => Err(format!("cannot name a service ({context}); use docker-image://IMAGE")),
        None => Ok(contexts),
    }
}

fn check_platforms(listed: &[String], gateway: &Platform) -> Result<(), String> {
    let suits = |text: &String| parse_platform(text).is_ok_and(|platform| runs_on(&platform, gateway));
    if listed.is_empty() || listed.iter().any(suits) {
        return Ok(());
    }
    Err(format!("lists {}, but a gateway is {gateway}; add that", listed.join(", ")))
}
