//! `scripts/bench NAME`: covey beside its peers, on the same rig in the same run.

mod proxy;
mod uplink;

use anyhow::{Result, bail};

type Benchmark = fn() -> Result<()>;

const BENCHMARKS: &[(&str, Benchmark)] = &[("proxy", proxy::run), ("uplink", uplink::run)];

fn main() -> Result<()> {
    let wanted = std::env::args().nth(1).unwrap_or_default();
    let Some((_, run)) = BENCHMARKS.iter().find(|(name, _)| *name == wanted) else {
        let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
        bail!("no benchmark is named {wanted:?}; choose from: {}", names.join(", "));
    };
    covey_tests::rig::clean_up_before_exit()?;
    run()
}
