//! `deploy --dry-run`: what would start, stop and be downloaded, where and why.

use std::collections::{BTreeMap, BTreeSet};

use covey_shared::placement::{Placement, Room};
use covey_shared::pods::{Duty, Pod};
use covey_shared::release::{Homes, Release};
use covey_shared::spec::{Copies, Origin};
use covey_shared::trust::Signed;
use covey_shared::units::Bytes;
use covey_shared::wire::Record;

use super::Session;
use crate::cli::table;

pub fn describe(session: &Session, release: &Signed<Release>, placement: &Placement) -> String {
    let papers = session.papers_of(&release.project);
    let running = papers.planned().map(|(_, running)| running);
    let homes = papers.all_homes();
    let (mut rows, mut downloads) = (Vec::new(), BTreeMap::<_, BTreeSet<_>>::new());
    let mut gateways = session.gateways();
    gateways.sort_by_key(|record| &record.member.name);
    for record in &gateways {
        let seats = placement.seats.iter().filter(|seat| seat.gateway == record.id());
        let duties: Vec<_> = seats
            .map(|seat| Duty { release: release.id(), group: seat.group.clone(), slot: seat.slot })
            .collect();
        let pods = Pod::of(release, &duties, &record.member.platform);
        let present = record.projects.get(&release.project).map_or(&[][..], |status| &status.pods);
        let mut row = |action: &str, name: String, why: String| {
            rows.push([record.member.name.to_string(), action.into(), name, why])
        };
        for pod in &pods {
            let before = running.and_then(|running| running.spec.services.get(&pod.key.service));
            let image_before = before.and_then(|before| before.images.get(&record.member.platform));
            match present.iter().find(|status| status.key == pod.key) {
                Some(status) if status.hash == pod.hash => {
                    row("keep", pod.name(), "unchanged".into());
                    continue;
                }
                Some(_) if image_before.is_some_and(|image| image.config != pod.image.config) => {
                    row(
                        "replace",
                        pod.name(),
                        format!("its image is now {} ({})", pod.image.name, pod.image.config.digest.short()),
                    );
                }
                Some(_) => row("replace", pod.name(), what_changed(pod, before).into()),
                None => row("start", pod.name(), why_here(pod, record, &homes)),
            }
            let shared = image_before.map_or(0, |old| {
                old.layers.iter().zip(&pod.image.layers).take_while(|(a, b)| a.diff_id == b.diff_id).count()
            });
            for (blob, origin) in session.missing(release, &pod.service, &pod.image, shared) {
                let source = match origin {
                    Origin::Registry { host, .. } => host.as_str(),
                    Origin::Operator => "this machine",
                };
                downloads.entry(source.to_owned()).or_default().insert(blob);
            }
        }
        for status in present.iter().filter(|status| pods.iter().all(|pod| pod.key != status.key)) {
            let why = match release.spec.services.contains_key(&status.key.service) {
                true => "this replica is no longer needed here",
                false => "it is no longer in the file; its volumes stay",
            };
            row("stop", status.name.clone(), why.into());
        }
    }
    for seat in
        placement.seats.iter().filter(|seat| gateways.iter().all(|record| record.id() != seat.gateway))
    {
        rows.push([
            session.roster.name(&seat.gateway),
            "wait".into(),
            seat.group.to_string(),
            "its home is away".into(),
        ]);
    }
    let mut text = table(["GATEWAY", "ACTION", "CONTAINER", "WHY"], rows) + "\n";
    for (source, blobs) in &downloads {
        let size: Bytes = blobs.iter().map(|blob| blob.size).sum();
        text += &format!("\nAt most {size} would come from {source}, once for the site.");
    }
    if downloads.is_empty() {
        text += "\nNothing would cross the uplink but the release itself.";
    }
    text + "\nThis was a dry run: nothing has changed."
}

fn what_changed(pod: &Pod, before: Option<&covey_shared::spec::Service>) -> &'static str {
    let now = &pod.service.container;
    match before.map(|before| &before.container) {
        Some(before) if (&before.shipped, &before.files) != (&now.shipped, &now.files) => {
            "its files have changed"
        }
        Some(before) if before == now => "its networks, its role or a service that it follows has changed",
        _ => "its settings have changed",
    }
}

fn why_here(pod: &Pod, record: &Record, homes: &Homes) -> String {
    let groups = pod.release.spec.groups();
    let Some(group) = groups.iter().find(|group| *group.name == pod.duty.group) else { return String::new() };
    let needs = group.services.iter().flat_map(|(_, service)| {
        service
            .devices
            .iter()
            .map(|device| format!("has {device}"))
            .chain(service.constraints.iter().map(|rule| format!("meets {rule}")))
    });
    let needs: Vec<_> = needs.collect();
    let choice = if needs.is_empty() {
        format!(
            "best balance of replicas and free resources (RBA {:.2})",
            Room::new(record, &pod.release.project).rba() as f64 / 1000.0
        )
    } else {
        format!("it {}", needs.join(" and "))
    };
    match group.copies {
        Copies::Everywhere => "one on every gateway".into(),
        Copies::Homed(_) if homes.home(group, pod.duty.slot).is_some() => "its home".into(),
        Copies::Homed(_) => format!("its new home: {choice}"),
        Copies::Stateless(_) => choice,
    }
}
