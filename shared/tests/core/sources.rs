//! Where a gateway gets a blob.

use std::time::Duration;

use covey_shared::digest::Digest;
use covey_shared::images::{Failures, Rates, Seeker, Source, choose_source};
use covey_shared::spec::Origin;
use covey_shared::units::{Bytes, Resources};

use crate::Result;
use crate::placement::gateways;

#[test]
fn the_fastest_neighbour_comes_first_then_the_slower_then_the_registry() -> Result {
    let origin = Origin::Registry { host: "registry".into(), repository: "app".into() };
    for blob in (0..20).map(|number| Digest::of(&[number])) {
        let mut site = gateways(&[("arm64", Resources::default()); 3])?;
        site.iter_mut().for_each(|gateway| gateway.stock.held = [blob.prefix()].into());
        let [slow, fast] = [1, 2].map(|at| Source::Neighbour(site[at].id()));
        let (mut rates, mut failures) = (Rates::default(), Failures::default());
        rates.measure(slow, Bytes::mib(10), Duration::from_secs(10));
        rates.measure(fast, Bytes::mib(10), Duration::from_secs(1));
        for expected in [fast, slow, Source::Registry] {
            let seeker = Seeker {
                me: site[0].id(),
                others: &[&site[1], &site[2]],
                expected: &[],
                failures: &failures,
                rates: &rates,
            };
            assert_eq!(choose_source(blob, Some(&origin), &seeker), Some(expected));
            (0..2).for_each(|_| failures.count(expected));
        }
    }
    Ok(())
}
