//! What users have stored must open whole in every later release. `stored/N` was written in format N, by a
//! throwaway site of one gateway, and is never rewritten.

use std::path::Path;

use covey_shared::pods::{Badge, Pod};
use covey_shared::trust::Token;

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
