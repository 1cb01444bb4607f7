//! Runs the gateway's upgrade hook.

use std::sync::Arc;

use covey_shared::upkeep::Action;

use super::Drivers;

#[derive(Clone, Debug, Default, clap::Args, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hooks {}

impl Hooks {
    pub fn or(self, _file: Self) -> Self {
        self
    }
}

pub(super) async fn start(_drivers: Arc<Drivers>) {}

pub(super) async fn perform(_drivers: Arc<Drivers>, _action: Action) {}
