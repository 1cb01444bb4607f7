//! `COVEY_HOME`: each site's keys, and what was last heard of it, which saves asking again.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use covey_shared::digest::Digest;
use covey_shared::names::SiteName;
use covey_shared::trust::{Broker, Identity, Site};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::run::state::{self, Enrolled};
use crate::{disk, random};

const KEYS: &str = "keys";

#[derive(Clone, Serialize, Deserialize)]
pub struct Home {
    pub site: Site,
    pub identity: Identity,
    #[serde(skip)]
    folder: PathBuf,
}

fn sites() -> Result<PathBuf> {
    let chosen = env::var_os("COVEY_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let home = chosen.or_else(|| Some(env::home_dir()?.join(".covey")));
    Ok(std::path::absolute(home.context("set COVEY_HOME: there is no home folder")?)?.join("sites"))
}

impl Home {
    pub fn create(name: SiteName, brokers: Vec<Broker>) -> Result<Self> {
        let folder = sites()?.join(name.as_str());
        ensure!(
            !folder.join(KEYS).exists(),
            "site {name} exists already in {}\n  help: choose another name; new keys would lock you out of its gateways",
            folder.display()
        );
        let mut rng = random::rng()?;
        let identity = Identity::generate(&mut rng);
        let home = Self { site: Site::found(name, brokers, &identity, &mut rng)?, identity, folder };
        disk::save(&home.folder.join(KEYS), &home)?;
        Ok(home)
    }

    pub fn names() -> Result<Vec<SiteName>> {
        let entries = fs::read_dir(sites()?)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.path().join(KEYS).exists());
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        names.sort();
        Ok(names)
    }

    pub fn find(name: &SiteName) -> Result<Option<Self>> {
        let folder = sites()?.join(name.as_str());
        Ok(disk::load(&folder.join(KEYS))?.map(|home| Self { folder, ..home }))
    }

    /// A gateway's own key, with which a command there can ask and pass on, but not sign.
    pub fn of_gateway(state_dir: &Path) -> Result<Option<Self>> {
        Ok(state::enrolled(state_dir)?.map(|Enrolled { site, identity, .. }| Self {
            site,
            identity,
            folder: state_dir.into(),
        }))
    }

    /// With several sites, none is guessed at.
    pub fn open(chosen: Option<&SiteName>) -> Result<Self> {
        let names = Self::names()?;
        let listed = names.iter().map(SiteName::as_str).collect::<Vec<_>>().join(", ");
        let name = match (chosen, &names[..]) {
            (_, []) => bail!(
                "there is no site in {}\n  help: make one with `covey init`, or set COVEY_HOME",
                sites()?.display()
            ),
            (Some(name), _) | (None, [name]) => name,
            (None, _) => {
                bail!("there are several sites: {listed}\n  help: choose one with --site or COVEY_SITE")
            }
        };
        Self::find(name)?.with_context(|| format!("there is no site {name}\n  help: choose one of {listed}"))
    }

    /// Keys the fingerprints of secrets, and the credentials of devices.
    pub fn salt(&self) -> [u8; 32] {
        self.identity.seed().derive("secret fingerprints").0
    }

    pub fn folder(&self) -> &PathBuf {
        &self.folder
    }

    /// A number that no other running command has, for as long as the file is held. Brokers remember each
    /// client id that they have seen, so the same few are used again.
    pub fn take_seat(&self) -> Result<(u32, File)> {
        let seats = self.folder.join("seats");
        disk::private_folder(&seats)?;
        for path in (0..1000).map(|number| seats.join(number.to_string())) {
            let seat = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
            if seat.try_lock().is_ok() {
                // A copy of the keys on another machine has other inodes and times.
                let folder = fs::metadata(&seats)?;
                let place = (
                    sysinfo::System::host_name().ok(),
                    path.to_string_lossy(),
                    folder.ino(),
                    folder.created().ok(),
                );
                return Ok((Digest::of_json(&place).prefix() as u32, seat));
            }
        }
        bail!("too many covey commands are running")
    }

    /// The gateways have the same, so a copy that cannot be read or written is no loss.
    pub fn recall<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        disk::load(&self.folder.join("cache").join(name)).ok().flatten().unwrap_or_default()
    }

    pub fn remember<T: Serialize + DeserializeOwned + Default + PartialEq>(&self, name: &str, value: &T) {
        if self.recall::<T>(name) != *value {
            let _ = disk::save(&self.folder.join("cache").join(name), value);
        }
    }
}
