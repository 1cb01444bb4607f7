//! Which gateway a replica goes to.

use std::collections::BTreeSet;

use covey_shared::digest::Digest;
use covey_shared::placement::{Placement, Refusal, Request, place};
use covey_shared::release::{Homes, Release};
use covey_shared::spec::{Blob, Image, Origin, Platform, Scale, Service, Spec};
use covey_shared::trust::{Identity, Member, Site, Token};
use covey_shared::units::{Bytes, Millicores, Resources};
use covey_shared::wire::{Profile, Record, Version};
use rand::SeedableRng;
use rand_chacha::ChaCha20Rng;

use crate::Result;

fn amount(millicores: u32, mib: u64) -> Resources {
    Resources { cpu: Millicores(millicores), memory: Bytes::mib(mib) }
}

/// Each has 4 cores and 1000 MiB, and is given with its platform and its use.
pub fn gateways(each: &[(&str, Resources)]) -> Result<Vec<Record>> {
    let mut rng = ChaCha20Rng::seed_from_u64(1);
    let operator = Identity::generate(&mut rng);
    let token =
        Token::issue(&Site::found("shop".parse()?, Vec::new(), &operator, &mut rng)?, &operator, 9, &mut rng);
    let gateway = |(platform, used): &(&str, Resources)| {
        let member = Member {
            cloud: false,
            enrolment: token.enrol(&Identity::generate(&mut rng)),
            name: "gw".parse()?,
            platform: Platform(platform.to_string()),
        };
        let mut record = Record::new(
            Version::default(),
            member,
            Profile { capacity: amount(4000, 1000), ..Profile::default() },
        );
        record.load.used = *used;
        Ok(record)
    };
    each.iter().map(gateway).collect()
}

/// Places a service whose image is for arm64, and gives each replica's gateway by its index.
fn seats(
    gateways: &[Record],
    replicas: u32,
    reservation: Resources,
    before: &Placement,
) -> Result<(Vec<usize>, Placement)> {
    let config = Blob { digest: Digest::default(), size: Bytes(1) };
    let images = [(
        Platform("arm64".into()),
        Image { name: "web".into(), origin: Origin::Operator, config, layers: Vec::new() },
    )]
    .into();
    let web =
        Service { images, spread: true, scale: Scale::Replicas(replicas), reservation, ..Service::default() };
    let (parent, homes, directions, vault, deltas, is_rollback) = Default::default();
    let spec = Spec { services: [("web".parse()?, web)].into(), ..Spec::default() };
    let release = Release {
        site: gateways[0].id(),
        project: "app".parse()?,
        generation: 1,
        parent,
        spec,
        homes,
        directions,
        vault,
        deltas,
        is_rollback,
    };
    let (live, homes, steady) = (Vec::from_iter(gateways), Homes::default(), BTreeSet::new());
    let placed = place(&Request {
        release: &release,
        homes: &homes,
        gateways: &live,
        before,
        steady: &steady,
        slack_known: true,
        committed: false,
        advisor: &covey_shared::models::Advisor::rules_only(),
    });
    Ok((
        placed
            .seats
            .iter()
            .filter_map(|seat| gateways.iter().position(|gateway| gateway.id() == seat.gateway))
            .collect(),
        placed,
    ))
}

#[test]
fn replicas_go_to_the_highest_sums_of_free_cpu_and_memory_one_each() -> Result {
    let site =
        gateways(&[("arm64", amount(400, 900)), ("arm64", amount(1200, 300)), ("arm64", amount(3200, 0))])?;
    assert_eq!(seats(&site, 4, Resources::default(), &Placement::default())?.0, [1, 2, 0, 1]);
    Ok(())
}

#[test]
fn a_seated_replica_stays_when_its_gateway_gets_busy() -> Result {
    let mut site = gateways(&[("arm64", amount(0, 0)), ("arm64", amount(1000, 100))])?;
    let (first, placed) = seats(&site, 1, Resources::default(), &Placement::default())?;
    site[0].load.used = amount(4000, 900);
    assert_eq!((first, seats(&site, 1, Resources::default(), &placed)?.0), (vec![0], vec![0]));
    Ok(())
}

#[test]
fn a_replica_with_no_room_has_each_gateways_reason() -> Result {
    let site = gateways(&[("amd64", amount(0, 0)), ("arm64", amount(0, 0))])?;
    let (seated, placed) = seats(&site, 2, amount(100, 600), &Placement::default())?;
    let reasons: Vec<_> = placed.unplaced.into_values().flatten().map(|(_, why)| why).collect();
    let no_image = Refusal::NoImage { image: "web".into(), platform: Platform("amd64".into()) };
    assert_eq!(
        (seated, reasons),
        (vec![1], vec![no_image, Refusal::ShortOfMemory { needed: Bytes::mib(600), free: Bytes::mib(400) }])
    );
    Ok(())
}

#[test]
fn a_drained_gateway_hands_over_what_has_room_elsewhere_and_keeps_the_rest() -> Result {
    let mut site =
        gateways(&[("arm64", amount(0, 0)), ("arm64", amount(1000, 100)), ("arm64", amount(2000, 200))])?;
    let large = amount(100, 600);
    let (seated, placed) = seats(&site, 2, large, &Placement::default())?;
    assert_eq!(seated, [0, 1]);
    (site[0].upkeep.drained, site[1].upkeep.drained) = (true, true);
    let (seated, placed) = seats(&site, 2, large, &placed)?;
    assert_eq!((seated, placed.seats[0].origin), (vec![2, 1], Some(site[0].id())));
    let full = Refusal::ShortOfMemory { needed: Bytes::mib(600), free: Bytes::mib(400) };
    assert_eq!(placed.stranded[0].reasons, [(site[0].id(), Refusal::Draining), (site[2].id(), full)]);

    // Its new gateway is lost, and the site would otherwise lack it.
    assert_eq!(seats(&site[..2], 2, large, &placed)?.0, [0, 1]);
    assert_eq!(seats(&site, 3, large, &placed)?.0, [2, 1], "a new replica does not go to a drained gateway");
    Ok(())
}
