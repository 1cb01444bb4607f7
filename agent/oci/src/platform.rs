//! The names of CPU architectures, and which images run on which.

use std::fmt;

use covey_shared::spec::Platform;
use serde::Deserialize;

use crate::{Error, Result};

const OTHER_ARCHITECTURES: [&str; 8] =
    ["386", "loong64", "mips64", "mips64le", "ppc64", "ppc64le", "riscv64", "s390x"];

/// Normalises a Compose `platform:` (`linux/arm64/v8`) or an engine's name for its machine (`armv7l`).
pub fn parse_platform(text: &str) -> Result<Platform> {
    let lower = text.trim().to_ascii_lowercase();
    let rest = lower.strip_prefix("linux/").unwrap_or(&lower);
    let (architecture, variant) = rest.split_once('/').unwrap_or((rest, ""));
    normalise(architecture, variant).ok_or_else(|| Error::BadPlatform(text.into()))
}

fn normalise(architecture: &str, variant: &str) -> Option<Platform> {
    let (family, implied) = match architecture {
        "amd64" | "x86_64" | "x86-64" => ("amd64", "1"),
        "arm64" | "aarch64" => ("arm64", "8"),
        "armv8l" => ("arm", "8"),
        "arm" | "armhf" | "armv7" | "armv7l" => ("arm", "7"),
        "armel" | "armv6" | "armv6l" => ("arm", "6"),
        "armv5l" | "armv5tel" | "armv5tejl" => ("arm", "5"),
        "i386" | "i486" | "i586" | "i686" => ("386", ""),
        "loongarch64" => ("loong64", ""),
        other => (OTHER_ARCHITECTURES.into_iter().find(|known| *known == other)?, ""),
    };
    let version = if variant.is_empty() { implied } else { variant.trim_start_matches('v') };
    match (family, version.trim_end_matches(".0")) {
        ("amd64", "1") | ("arm64", "8") | (_, "") => Some(Platform(family.into())),
        (_, version) => level(version).map(|_| Platform(format!("{family}/v{version}"))),
    }
}

/// `8.2` as a number that sorts.
fn level(version: &str) -> Option<u32> {
    let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
    Some(u32::from(major.parse::<u8>().ok()?) * 256 + u32::from(minor.parse::<u8>().ok()?))
}

/// A family's baseline has no variant, and so the lowest level.
fn family_and_level(platform: &Platform) -> (&str, u32) {
    let (family, version) = platform.0.split_once("/v").unwrap_or((&platform.0, "0"));
    (family, level(version).unwrap_or_default())
}

/// Whether a gateway runs an image: the same architecture, and the same variant or an older one.
pub fn runs_on(image: &Platform, gateway: &Platform) -> bool {
    let ((family, needs), (gateway_family, has)) = (family_and_level(image), family_and_level(gateway));
    family == gateway_family && needs <= has
}

/// A platform as an index, a config or the engine states it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Target {
    #[serde(alias = "Os")]
    os: String,
    #[serde(alias = "Architecture")]
    architecture: String,
    #[serde(alias = "Variant")]
    variant: Option<String>,
}

impl Target {
    pub fn platform(&self) -> Result<Platform> {
        parse_platform(&self.to_string())
    }

    /// Attestations are listed in an index under `unknown/unknown`.
    pub fn is_unknown(&self) -> bool {
        self.architecture == "unknown"
    }

    /// How well the image suits a gateway, higher being better; `None` if it does not run there.
    pub fn fit(&self, gateway: &Platform) -> Option<u32> {
        let platform = self.platform().ok()?;
        // Older builders leave the variant out whatever it is, so such an image is the last resort of any ARM.
        if self.architecture == "arm" && self.variant.as_deref().unwrap_or_default().is_empty() {
            return (family_and_level(gateway).0 == "arm").then_some(0);
        }
        runs_on(&platform, gateway).then(|| family_and_level(&platform).1)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant
            .iter()
            .filter(|variant| !variant.is_empty())
            .try_for_each(|variant| write!(f, "/{variant}"))
    }
}
