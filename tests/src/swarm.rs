//! Docker Swarm on a rig, for benchmarks to compare with.

use std::ops::Deref;

use anyhow::Result;

use crate::rig::Rig;

/// Gateway 1 is the manager and the others are workers. Derefs to its rig.
pub struct Swarm(Rig);

impl Deref for Swarm {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.0
    }
}

impl Swarm {
    pub fn start(gateways: u8) -> Result<Self> {
        let rig = Rig::up(gateways)?;
        let manager = rig.gateway(1);
        let address = manager.address().to_string();
        manager.docker(&["swarm", "init", "--advertise-addr", &address])?;
        let token = manager.docker(&["swarm", "join-token", "--quiet", "worker"])?;
        for worker in rig.gateways().iter().skip(1) {
            worker.docker(&["swarm", "join", "--token", token.trim(), &address])?;
        }
        Ok(Self(rig))
    }

    /// Runs `docker service ARGS` on the manager.
    pub fn service(&self, args: &[&str]) -> Result<String> {
        self.gateway(1).docker(&[&["service"], args].concat())
    }

    /// The engine's version.
    pub fn version(&self) -> Result<String> {
        Ok(self.gateway(1).docker(&["version", "--format", "{{.Server.Version}}"])?.trim().to_owned())
    }
}
