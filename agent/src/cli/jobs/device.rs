//! `covey device`.

use anyhow::Result;
use covey_shared::jobs::Credentials;
use covey_shared::names::DeviceName;
use serde_json::json;

use crate::cli::print;
use crate::operator::home::Home;
use crate::settings::DEVICE_PORT;

#[derive(clap::Args)]
pub struct Device {
    /// As a template's `x-covey.job.devices` lists it
    name: DeviceName,
    #[arg(long)]
    json: bool,
}

impl Device {
    pub fn run(self, home: &Home) -> Result<()> {
        let (name, Credentials { password, pass }) =
            (&self.name, Credentials::derive(&home.salt(), &self.name));
        let prefix = pass.prefix(name);
        if self.json {
            return print(json!({"port": DEVICE_PORT, "user": name, "password": password, "prefix": prefix}));
        }
        print(format_args!(
            "Connect with MQTT 3.1.1 to port {DEVICE_PORT} of any gateway, once a deployed template lists {name}.\n\
             \n\
             User      {name}\n\
             Password  {password}\n\
             Publish   {prefix}run/PROJECT/TEMPLATE[/ID]\n\
             Result    {prefix}result/PROJECT/TEMPLATE[/ID]\n\
             Status    {prefix}status/PROJECT/TEMPLATE[/ID]\n\
             \n\
             On an outside broker, give it a login there that reaches only {prefix}#"
        ))
    }
}
