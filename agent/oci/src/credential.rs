//! The operator's registry logins, from where `docker login` keeps them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt, fs};

use data_encoding::BASE64_NOPAD;
use serde::{Deserialize, Serialize};

use crate::reference::{DOCKER_HUB, canonical_host};
use crate::{Error, Result};

/// The name under which Docker files a login to Docker Hub.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    Password {
        username: String,
        password: String,
    },
    /// An OAuth refresh token.
    IdentityToken(String),
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Password { username, .. } => write!(f, "Password({username:?}, ..)"),
            Self::IdentityToken(_) => f.write_str("IdentityToken(..)"),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DockerConfig {
    auths: Option<BTreeMap<String, Login>>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
}

/// The login for a registry, from `$DOCKER_CONFIG` or `~/.docker`. It blocks while a credential helper runs.
pub fn credential(host: &str) -> Result<Option<Credential>> {
    let chosen = env::var_os("DOCKER_CONFIG").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let dir = chosen.or_else(|| Some(env::home_dir()?.join(".docker")));
    dir.map_or(Ok(None), |dir| credential_in(&dir, host))
}

/// As [`credential`], from the `config.json` in `dir`.
pub fn credential_in(dir: &Path, host: &str) -> Result<Option<Credential>> {
    look_up(&dir.join("config.json"), canonical_host(host))
        .map_err(|why| Error::Credential { host: host.into(), why })
}

fn look_up(path: &Path, host: &str) -> Result<Option<Credential>, String> {
    let in_file = |why: &dyn fmt::Display| format!("{}: {why}", path.display());
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| in_file(&error))?,
    };
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(None);
    }
    // The parser's own message may quote a secret.
    let config: DockerConfig = serde_json::from_str(text).map_err(|error| {
        in_file(&format!("malformed at line {}, column {}", error.line(), error.column()))
    })?;
    let server = if host == DOCKER_HUB { DOCKER_HUB_KEY } else { host };
    let helper = entry(config.cred_helpers, server).or(config.creds_store).filter(|name| !name.is_empty());
    let login = match helper {
        Some(helper) => ask_helper(&format!("docker-credential-{helper}"), server)?,
        None => entry(config.auths, server),
    };
    login.map_or(Ok(None), |login| login.credential().map_err(|why| in_file(&why)))
}

/// Older clients filed logins under a URL.
fn entry<T>(map: Option<BTreeMap<String, T>>, server: &str) -> Option<T> {
    fn host(key: &str) -> &str {
        let rest = key.split_once("://").map_or(key, |(_, rest)| rest);
        canonical_host(rest.split_once('/').map_or(rest, |(host, _)| host))
    }
    let mut map = map?;
    map.remove(server).or_else(|| Some(map.into_iter().find(|(key, _)| host(key) == host(server))?.1))
}

fn ask_helper(program: &str, server: &str) -> Result<Option<Login>, String> {
    let cannot_run = |error| format!("cannot run {program}, which Docker's config.json names: {error}");
    let mut command = Command::new(program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(cannot_run)?;
    if let Some(mut input) = child.stdin.take() {
        // A helper that exits without reading is judged by its status.
        let _ = input.write_all(server.as_bytes());
    }
    let output = child.wait_with_output().map_err(cannot_run)?;
    if output.status.success() {
        return serde_json::from_slice(&output.stdout)
            .map_err(|_| format!("{program} did not print a login"));
    }
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned();
    if said.contains("credentials not found") { Ok(None) } else { Err(format!("{program} failed: {said}")) }
}

impl Login {
    fn credential(self) -> Result<Option<Credential>, &'static str> {
        if !self.identitytoken.is_empty() {
            return Ok(Some(Credential::IdentityToken(self.identitytoken)));
        }
        let (username, password) = match self.auth.trim() {
            "" => (self.username, self.password),
            auth => decode(auth).ok_or("\"auth\" is not USER:PASSWORD in base64")?,
        };
        Ok(match username.as_str() {
            "" if password.is_empty() => None,
            "<token>" => Some(Credential::IdentityToken(password)),
            _ => Some(Credential::Password { username, password }),
        })
    }
}

fn decode(auth: &str) -> Option<(String, String)> {
    let text = String::from_utf8(BASE64_NOPAD.decode(auth.trim_end_matches('=').as_bytes()).ok()?).ok()?;
    text.split_once(':').map(|(username, password)| (username.into(), password.into()))
}
