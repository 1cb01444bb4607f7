//! `covey move`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use covey_shared::names::{ProjectName, ServiceName};
use covey_shared::placement::{Claims, Room, Tenure, admit, facts_of};
use covey_shared::pods::PodState;
use covey_shared::release::{self, Papers, Shift};
use covey_shared::rollout::{Plan, Standing};
use covey_shared::spec::{Access, Copies, Group, Spec, Storage};
use covey_shared::trust::GatewayId;

use super::{print, printable, report};
use crate::operator::Session;

/// A proposer that was away has caught up long before so many more have been made.
const SHIFTS_KEPT: usize = 16;

#[derive(clap::Args)]
pub struct Move {
    #[arg(value_name = "PROJECT/SERVICE", value_parser = super::service)]
    service: (ProjectName, ServiceName),
    /// Where it is to run
    gateway: String,
    /// Which replica moves, if they are on several gateways
    #[arg(long, value_name = "GATEWAY")]
    from: Option<String>,
    /// If the old gateway is away, start without its data and without its word that it has stopped
    #[arg(long)]
    force: bool,
    /// Move although the service writes to paths of the gateway, which are not copied
    #[arg(long)]
    leave_binds: bool,
    /// Give up waiting after this long without progress; the site carries on
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Move {
    pub async fn run(self, mut session: Session) -> Result<()> {
        let (project, service) = &self.service;
        let papers = session.project(project).await?;
        let is_steady = |(plan, _): &(&Plan, _)| {
            plan.is_proven() && papers.target().is_some_and(|latest| latest.id() == plan.target)
        };
        let (plan, release) = papers.planned().filter(is_steady).with_context(|| {
            format!("the latest release of {project} is not committed\n  help: wait for it, deploy a fix, or `covey rollback {project}`")
        })?;
        let groups = release.spec.groups();
        let group = groups
            .iter()
            .find(|group| group.contains(service))
            .with_context(|| format!("{project} has no service {service}"))?;
        ensure!(
            group.copies != Copies::Everywhere,
            "{project}/{service} runs on every gateway, so it cannot be moved"
        );
        let seats: Vec<_> = plan.placement.seats_of(group.name).collect();
        // A home has changed as soon as its move is signed, whatever the plan has heard.
        let homes = papers.homes(release);
        let at = |seat: &&covey_shared::placement::Seat| match group.copies {
            Copies::Homed(_) => homes.home(group, seat.slot),
            _ => Some(seat.gateway),
        };
        let seats: Vec<_> = seats.iter().filter_map(at).collect();
        let to = session.host_named(&self.gateway)?;
        let from = self.origin(&session, &seats, to)?;
        let names = (session.roster.name(&from), session.roster.name(&to));
        let copies = |gateway| seats.iter().filter(|seat| **seat == gateway).count();
        let is_homed = matches!(group.copies, Copies::Homed(_));
        match is_homed {
            true => ensure!(copies(to) == 0, "{} is the home of {service} already", names.1),
            false => ensure!(
                copies(to) < copies(from),
                "{} has as many replicas of {service} as {}, and they are kept even",
                names.1,
                names.0
            ),
        }

        session.survey(&facts_of(&release.spec)).await?;
        check_room(&session, project, (plan, &release.spec), group, to)
            .with_context(|| format!("{} cannot run {service}", names.1))?;
        let forced = is_homed && self.check_data(&session, &papers, group, from)?;
        let number = session
            .direct(project, |directions| {
                let number = directions.generation;
                if is_homed {
                    directions.moves.push(release::Move {
                        number,
                        anchors: group.anchors(),
                        from,
                        to,
                        forced,
                    });
                } else {
                    directions.shifts.push(Shift { number, group: group.name.clone(), from, to });
                    directions.shifts.drain(..directions.shifts.len().saturating_sub(SHIFTS_KEPT));
                }
            })?
            .generation;
        let moved: Vec<_> = group.services.iter().map(|(name, _)| name.as_str()).collect();
        report(format_args!("Moving {} from {} to {}", moved.join(", "), names.0, names.1));

        let dossier = session.adopt(project, None);
        let outcome = |session: &Session| {
            let plan = session.papers.get(project)?.plan.as_ref()?;
            let is_seated =
                plan.placement.seats_of(group.name).filter(|seat| seat.gateway == to).count() > copies(to);
            if !is_homed && plan.shifted >= number && !is_seated {
                return Some(Err(anyhow!("{} could not take the replica", names.1)));
            }
            (is_seated && session.standings(project).iter().all(Standing::is_done)).then_some(Ok(()))
        };
        session.follow(dossier, self.timeout, outcome).await?;
        let pods = session
            .statuses(project)
            .filter(|(record, _)| record.id() == to)
            .flat_map(|(_, status)| &status.pods);
        for pod in pods.filter(|pod| group.contains(&pod.key.service)) {
            if let PodState::Failing(why) = &pod.state {
                bail!("{} has moved to {}, and {}", pod.name, names.1, printable(why));
            }
        }
        print(format_args!("{project}/{service} runs on {}", names.1))
    }

    fn origin(&self, session: &Session, seats: &[GatewayId], to: GatewayId) -> Result<GatewayId> {
        let service = &self.service.1;
        if let Some(name) = &self.from {
            return Some(session.gateway_named(name)?)
                .filter(|from| seats.contains(from))
                .with_context(|| format!("{service} is not on {name}"));
        }
        let others: BTreeSet<_> = seats.iter().filter(|seat| **seat != to).collect();
        match Vec::from_iter(others)[..] {
            [from] => Ok(*from),
            [] if seats.is_empty() => bail!("{service} has no replica"),
            [] => bail!("{service} is on {} already", self.gateway),
            _ => bail!("{service} is on several gateways\n  help: choose one with --from"),
        }
    }

    /// Returns whether the move goes ahead without the old home.
    fn check_data(&self, session: &Session, papers: &Papers, group: &Group, from: GatewayId) -> Result<bool> {
        let ((project, service), name) = (&self.service, session.roster.name(&from));
        let Some((_, status)) =
            session.statuses(project).find(|(record, _)| record.id() == from && record.engine_up)
        else {
            ensure!(
                self.force,
                "{name} is away, so it can neither confirm that {service} has stopped nor hand over its data\n  \
                 help: wait for it, or start on {} without the data, with --force",
                self.gateway
            );
            return Ok(true);
        };
        let last = papers.directions.as_ref().and_then(|directions| directions.last_move(group, from));
        if last.is_some_and(|last| !last.forced && !status.arrived.contains(&last.number)) {
            ensure!(
                self.force,
                "the data of {service} has not reached {name} yet\n  help: wait for that move, or give it up with --force"
            );
            return Ok(true);
        }
        let mut storage = group.services.iter().flat_map(|(_, service)| &service.storage);
        if let Some((Storage::Bind(path), _)) =
            storage.find(|stored| matches!(stored, (Storage::Bind(_), Access::Write)))
        {
            ensure!(
                self.leave_binds,
                "{service} writes to {path:?} on {name}, and a gateway's own paths are not copied\n  \
                 help: see to that path yourself, and add --leave-binds"
            );
        }
        Ok(false)
    }
}

fn check_room(
    session: &Session,
    project: &ProjectName,
    (plan, spec): (&Plan, &Spec),
    group: &Group,
    to: GatewayId,
) -> Result<()> {
    let record = session.gateways().into_iter().find(|record| record.id() == to).context("it is away")?;
    let mut room = Room::new(record, project);
    room.claims.add(&Claims::of_proxy(spec));
    for other in spec.groups() {
        plan.placement.seats_of(other.name).filter(|seat| seat.gateway == to).for_each(|_| room.take(&other));
    }
    Ok(admit(spec, group, &room, Tenure::New)?)
}
