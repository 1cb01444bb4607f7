//! `covey init`.

use std::fs;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use covey_shared::names::SiteName;
use covey_shared::trust::{Broker, Tls};
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{note, print};
use crate::operator::home::Home;
use crate::settings::BROKER_PORT;

#[derive(clap::Args)]
pub struct Init {
    #[arg(value_name = "SITE")]
    name: SiteName,
    /// The address of a gateway that runs the built-in broker; repeat for several
    #[arg(long, value_name = "ADDR[:PORT]")]
    host: Vec<String>,
    /// An existing broker, as mqtt[s]://[USER:PASSWORD@]HOST[:PORT]; repeat for several
    #[arg(long, value_name = "URL")]
    broker: Vec<String>,
    /// The CA of the mqtts brokers [default: the system's]
    #[arg(long, value_name = "PEM")]
    broker_ca: Option<PathBuf>,
    /// A client certificate for the mqtts brokers
    #[arg(long, value_name = "PEM", requires = "broker_key")]
    broker_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "PEM", requires = "broker_cert")]
    broker_key: Option<PathBuf>,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let read = |path: &Option<PathBuf>| {
            let read = |path: &PathBuf| {
                fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
            };
            path.as_ref()
                .map(|path| read(path).map(|text| text.trim_start_matches('\u{feff}').to_owned()))
                .transpose()
        };
        let tls = Tls {
            ca: read(&self.broker_ca)?,
            certificate_and_key: read(&self.broker_cert)?.zip(read(&self.broker_key)?),
        };
        let built_in = self.host.iter().map(|host| built_in(host));
        let brokers =
            built_in.chain(self.broker.iter().map(|url| outside(url, &tls))).collect::<Result<Vec<_>>>()?;
        ensure!(
            !brokers.is_empty(),
            "a site needs a broker\n  help: name a gateway that runs the built-in one with --host ADDR, or your own with --broker URL"
        );
        if let Some((_, twice)) = brokers
            .iter()
            .enumerate()
            .find(|(at, one)| brokers[..*at].iter().any(|other| other.address() == one.address()))
        {
            bail!("{twice} is given twice");
        }
        if brokers.iter().any(|broker| matches!(broker, Broker::Outside { tls: Some(_), .. })) {
            crate::mqtt::tls_config(&tls)?;
        } else {
            ensure!(
                tls == Tls::default(),
                "no broker uses TLS, so the certificates would not be used\n  help: write mqtts:// in its URL"
            );
        }

        let home = Home::create(self.name, brokers)?;
        print(format_args!(
            "Made site {}. Its keys are in {}; keep a copy, since nothing can be deployed without them.\n\
             Next, run `covey token` here, and `covey agent --join TOKEN` on each gateway.",
            home.site.charter.name,
            home.folder().display(),
        ))?;
        if let [only] = &home.site.charter.brokers[..] {
            note(format_args!(
                "{only} is the only broker. While it is down, containers keep running, but nothing is deployed or fails \
                 over. A second --host or --broker avoids that."
            ));
        }
        Ok(())
    }
}

fn built_in(address: &str) -> Result<Broker> {
    let bracketed =
        address.parse::<Ipv6Addr>().map_or_else(|_| address.into(), |address| format!("[{address}]"));
    let url = Url::parse(&format!("mqtt://{bracketed}"))
        .ok()
        .filter(|url| url.username().is_empty() && url.password().is_none());
    let host = url.as_ref().and_then(host_of).with_context(|| {
        format!("--host {address:?} is not a gateway's address or name, with or without a port\n  help: an existing broker's URL goes in --broker")
    })?;
    Ok(Broker::BuiltIn { host, port: url.and_then(|url| url.port()).unwrap_or(BROKER_PORT) })
}

/// The URL is not quoted in an error, since it may hold a password.
fn outside(url: &str, tls: &Tls) -> Result<Broker> {
    let bad = || "--broker needs a URL such as mqtts://USER:PASSWORD@HOST:8883\n  help: write special characters in a password as %XX";
    let url = Url::parse(url).ok().with_context(bad)?;
    let (port, tls) = match url.scheme() {
        "mqtt" | "tcp" => (1883, None),
        "mqtts" | "ssl" => (8883, Some(tls.clone())),
        _ => bail!(bad()),
    };
    let decode = |text| percent_decode_str(text).decode_utf8().map(String::from).ok().with_context(bad);
    let login = (decode(url.username())?, decode(url.password().unwrap_or_default())?);
    let login = Some(login).filter(|(user, password)| !user.is_empty() || !password.is_empty());
    Ok(Broker::Outside {
        host: host_of(&url).with_context(bad)?,
        port: url.port().unwrap_or(port),
        login,
        tls,
    })
}

/// `None` if the URL says more than where to connect.
fn host_of(url: &Url) -> Option<String> {
    let is_plain = ["", "/"].contains(&url.path())
        && url.query().is_none()
        && url.fragment().is_none()
        && url.port() != Some(0);
    match Host::parse(url.host_str().filter(|_| is_plain)?).ok()? {
        Host::Ipv4(address) if !address.is_unspecified() => Some(address.to_string()),
        Host::Ipv6(address) if !address.is_unspecified() => Some(address.to_string()),
        Host::Domain(name)
            if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) =>
        {
            Some(name)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_read_with_and_without_a_port() {
        for (given, read) in [
            ("10.0.0.5", "10.0.0.5:7483"),
            ("GW1.local:99", "gw1.local:99"),
            ("fd00::1", "[fd00::1]:7483"),
            ("[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(built_in(given).unwrap().to_string(), read);
        }
        for bad in ["", "0.0.0.0", "mqtt://gw1", "a,b", "gw1:0", "gw1:70000", "me@gw1", "10.0.0.300"] {
            assert!(built_in(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_password_is_decoded_and_never_shown() {
        let Broker::Outside { port, login, tls, .. } =
            outside("mqtts://me:p%40ss@hub", &Tls::default()).unwrap()
        else {
            panic!()
        };
        assert_eq!((port, login, tls.is_some()), (8883, Some(("me".into(), "p@ss".into())), true));
        assert!(!outside("mqtt://me:se#cret@hub", &Tls::default()).unwrap_err().to_string().contains("cret"));
    }
}
