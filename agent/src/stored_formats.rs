//! What users have stored must open whole in every later release. `stored/N` was written in format N, by a
//! throwaway site of one gateway, and is never rewritten.

use std::path::Path;

use covey_shared::jobs;
use covey_shared::models::Edition;
use covey_shared::pods::{Badge, Pod};
use covey_shared::trust::{Token, Unchecked};

use crate::disk;
use crate::operator::home::Home;
use crate::run::state;

#[test]
fn format_1_opens_and_its_containers_are_still_current() {
    let folder = Path::new("stored/1");
    let (gateway, stored) = (state::enrolled(folder).unwrap().unwrap(), state::stored(folder).unwrap());
    let operator: Home = disk::load(&folder.join("keys")).unwrap().unwrap();
    let token: Token = std::fs::read_to_string(folder.join("token")).unwrap().parse().unwrap();
    assert!(
        gateway.site == operator.site
            && token.site == operator.site
            && gateway.enrolment.is_valid(&operator.site)
    );
    assert!(operator.site.is_operator(&operator.identity.public()));

    let ledger = &stored.projects[&"shop".parse().unwrap()];
    let (applied, release) = (ledger.applied.as_ref().unwrap(), ledger.papers.committed().unwrap());
    let badge: Badge = serde_json::from_slice(&std::fs::read(folder.join("label")).unwrap()).unwrap();
    let pods = Pod::of(release, &applied.duties, &gateway.platform);
    assert!(
        pods.iter().any(|pod| pod.key == badge.pod && pod.hash == badge.hash),
        "an upgrade would replace containers"
    );
    assert_eq!(
        ledger.papers.plan.as_ref().unwrap().assignment(gateway.identity.public()).digest(),
        applied.assignment
    );

    let locker = release.locker(&badge.pod.service).unwrap();
    let contents = locker.open(&locker.key(&gateway.identity, &ledger.keys).unwrap()).unwrap();
    assert_eq!(contents.secrets.into_values().map(|secret| secret.0).collect::<Vec<_>>(), [b"hush\n"]);
}

#[test]
fn format_1_opens_with_a_job_a_patch_a_lesson_a_drain_and_a_signed_model() {
    let folder = Path::new("stored/1/with-jobs-and-patches");
    let (gateway, stored) = (state::enrolled(folder).unwrap().unwrap(), state::stored(folder).unwrap());
    assert_ne!(stored.upkeep, Default::default());
    let job: jobs::Entry = disk::load(&folder.join("job")).unwrap().unwrap();
    assert_eq!(job.job.key().to_string(), "e13814f011fed161809496ad69ad208b");
    let editions: Vec<Unchecked> = disk::load(&folder.join("models")).unwrap().unwrap();
    assert!(gateway.site.open::<Edition>(editions[0].clone()).unwrap().model.is_some());

    let ledger = &stored.projects[&"shop".parse().unwrap()];
    assert_ne!(ledger.lessons[&"web".parse().unwrap()].learnt, Default::default());
    assert!(ledger.papers.plan.as_ref().unwrap().patching.good.contains(&ledger.papers.patches()[0].id));
    let duties = &ledger.applied.as_ref().unwrap().duties;
    let mut pod = Pod::of(ledger.papers.committed().unwrap(), duties, &gateway.platform).remove(0);
    pod.hold(&ledger.installed[&pod.lineage()].contents);
    let badge: Badge = serde_json::from_slice(&std::fs::read(folder.join("label")).unwrap()).unwrap();
    assert_eq!(pod.hash, badge.hash, "an upgrade would replace patched containers");
}
