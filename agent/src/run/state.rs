//! The state folder: the gateway's key and site, and what the core has stored.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use covey_shared::gateway::Stored;
use covey_shared::spec::Platform;
use covey_shared::trust::{Enrolment, Identity, Site, Token};
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::settings::Settings;
use crate::{disk, random};

const KEY_FILE: &str = "gateway";
const STATE_FILE: &str = "state";

#[derive(Serialize, Deserialize)]
pub struct Enrolled {
    pub site: Site,
    pub identity: Identity,
    pub enrolment: Enrolment,
    /// The engine's, for a boot at which the engine is late.
    pub platform: Platform,
}

/// Only one process at a time has it.
#[derive(Clone)]
pub struct State {
    folder: PathBuf,
    _lock: Arc<File>,
}

pub fn enrolled(folder: &Path) -> Result<Option<Enrolled>> {
    disk::load(&folder.join(KEY_FILE))
}

pub fn stored(folder: &Path) -> Result<Stored> {
    Ok(disk::load(&folder.join(STATE_FILE))?.unwrap_or_default())
}

impl State {
    /// `None` if another agent is running on it.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        disk::private_folder(folder)?;
        let lock = File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { folder: folder.into(), _lock: Arc::new(lock) })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", folder.display()))
            }
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn load(&self) -> Result<Stored> {
        stored(&self.folder)
    }

    pub fn save(&self, stored: &Stored) -> Result<()> {
        disk::save(&self.folder.join(STATE_FILE), stored)
    }

    /// A token for the gateway's own site replaces its enrolment, and one for another site needs an unused folder.
    pub async fn enrol(&self, token: Option<Token>, settings: &Settings) -> Result<Enrolled> {
        let (known, folder) = (enrolled(&self.folder)?, self.folder.display());
        let enrolled = match (known, token) {
            (Some(known), None) => return Ok(known),
            (None, None) => bail!(
                "this gateway has joined no site: {folder} holds no key\n  help: run `covey token` where the site was made, then `covey agent --join TOKEN` here"
            ),
            (Some(known), Some(token)) if known.site.id() == token.site.id() => {
                let enrolment = token.enrol(&known.identity);
                if enrolment == known.enrolment {
                    return Ok(known);
                }
                Enrolled { enrolment, ..known }
            }
            (Some(known), Some(token)) if !self.load()?.projects.is_empty() => bail!(
                "the token is for another site, {}, and this gateway has projects of site {}\n  help: leave out --join, or choose an empty state folder in place of {folder}",
                token.site.charter.name,
                known.site.charter.name,
            ),
            (before, Some(token)) => {
                let platform = Engine::connect(settings.docker_host()).await?.info.platform.clone();
                if before.is_some() {
                    self.save(&Stored::default())?;
                }
                let identity = Identity::generate(&mut random::rng()?);
                Enrolled { enrolment: token.enrol(&identity), site: token.site, identity, platform }
            }
        };
        disk::save(&self.folder.join(KEY_FILE), &enrolled)?;
        Ok(enrolled)
    }
}
