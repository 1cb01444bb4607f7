//! `covey status --json`, read as an outside script would read it.

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Status {
    pub site: String,
    pub gateways: Vec<GatewayStatus>,
    pub projects: Vec<ProjectStatus>,
    pub services: Vec<ServiceStatus>,
}

#[derive(Debug, Deserialize)]
pub struct GatewayStatus {
    pub name: String,
    pub state: String,
    pub address: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct ProjectStatus {
    pub name: String,
    pub generation: u64,
    pub state: String,
    pub remarks: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct ServiceStatus {
    pub project: String,
    pub name: String,
    pub desired: u32,
    pub ready: u32,
    pub pods: Vec<PodStatus>,
}

#[derive(Debug, Deserialize)]
pub struct PodStatus {
    pub name: String,
    pub gateway: Option<String>,
    pub state: String,
    pub class: String,
    /// The rigid pod that lends to an elastic one.
    pub peer: Option<String>,
}

impl Status {
    pub fn gateway(&self, name: &str) -> Result<&GatewayStatus> {
        let found = self.gateways.iter().find(|gateway| gateway.name == name);
        found.with_context(|| format!("no gateway {name} in {self:?}"))
    }

    pub fn project(&self, name: &str) -> Result<&ProjectStatus> {
        let found = self.projects.iter().find(|project| project.name == name);
        found.with_context(|| format!("no project {name} in {self:?}"))
    }

    pub fn service(&self, project: &str, name: &str) -> Result<&ServiceStatus> {
        let found = self.services.iter().find(|service| service.project == project && service.name == name);
        found.with_context(|| format!("no service {project}/{name} in {self:?}"))
    }
}
