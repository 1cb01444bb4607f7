//! Says why a site cannot run a release, and what to do about it.

use anyhow::anyhow;
use covey_compose::Project;
use covey_shared::names::{ProjectName, ServiceName};
use covey_shared::placement::{Problem, Refusal};
use covey_shared::trust::Roster;

/// `file` is where the services were written, if they came from one.
pub fn explain(
    problem: Problem,
    project: &ProjectName,
    roster: &Roster,
    file: Option<&Project>,
) -> anyhow::Error {
    let moving = |service: &ServiceName| format!("`covey move {project}/{service} GATEWAY`");
    let (service, message, help) = match problem {
        Problem::NoRoom { service, reasons, .. } if reasons.is_empty() => (
            service,
            "has no gateway with a working engine".into(),
            "run `covey doctor` on the gateways".into(),
        ),
        Problem::NoRoom { service, seated, reasons } => {
            let lines: String =
                reasons.iter().map(|(gateway, why)| format!("\n  {}: {why}", roster.name(gateway))).collect();
            let place = if seated == 0 {
                "can run on no gateway".into()
            } else {
                format!("has room for only {seated} of its replicas")
            };
            (
                service,
                format!("{place}{lines}"),
                reasons.first().map(|(_, why)| remedy(why)).unwrap_or_default().into(),
            )
        }
        Problem::HomeRefuses { service, home, refusal } => {
            let help = format!("{}; or give it another home with {}", remedy(&refusal), moving(&service));
            (service, format!("cannot run at its home, {}: {refusal}", roster.name(&home)), help)
        }
        Problem::ChoiceRefuses { service, gateway, refusal } => (
            service,
            format!("belongs on {}, and cannot run there: {refusal}", roster.name(&gateway)),
            remedy(&refusal).into(),
        ),
        Problem::DraggedEverywhere { service, by } => {
            let help = "give `mode: global` to every service that shares its namespaces or `volumes_from`, or to none";
            (
                service,
                format!("would have to run on every gateway, along with the global service \"{by}\""),
                help.into(),
            )
        }
        Problem::CannotScale { service } => (
            service,
            "cannot scale its replicas: it has a volume, a writable bind or hardware, or shares a namespace"
                .into(),
            "remove `autoscale.replicas` to scale only its CPU; a volume that its image declares counts too"
                .into(),
        ),
        Problem::TornHome { service, ties } => {
            let ties: Vec<_> = ties
                .iter()
                .map(|(gateway, anchor)| format!("{anchor} on {}", roster.name(gateway)))
                .collect();
            let help = format!(
                "first bring its services to one gateway with `covey move {project}/SERVICE GATEWAY`"
            );
            (service, format!("would need {}", ties.join(" and ")), help)
        }
        Problem::DataOnSeveral { service, gateways } => {
            let names: Vec<_> = gateways.iter().map(|gateway| roster.name(gateway)).collect();
            let help = "choose one with --on GATEWAY, or run a copy on each with --each";
            (service, format!("has volumes on several gateways: {}", names.join(", ")), help.into())
        }
        Problem::ProxyPortTaken { service, port, gateway } => {
            let help = "free the port, publish another, or give it `mode: host`";
            (
                service,
                format!(
                    "must answer on port {port} of every gateway, and that is in use on {}",
                    roster.name(&gateway)
                ),
                help.into(),
            )
        }
    };
    let location = file.and_then(|file| file.locate(&["services", service.as_str()]));
    anyhow!(covey_compose::Error {
        message: format!("service \"{service}\" {message}"),
        location,
        help: Some(help)
    })
}

fn remedy(refusal: &Refusal) -> &'static str {
    match refusal {
        Refusal::NoImage { .. } => "build the image for that platform, or choose another tag",
        Refusal::Constraint(_) => "change the constraint, or the gateway's name or labels",
        Refusal::MissingDevice(_) => "plug the device in, or correct its path",
        Refusal::MissingNetwork(_) | Refusal::MissingVolume(_) => {
            "create it on the gateway, or remove `external`"
        }
        Refusal::PortTaken(_) => {
            "stop what holds the port, such as the same project under Compose, or publish another"
        }
        Refusal::NameTaken(_) => "remove that container, or change `container_name`",
        Refusal::Draining => "put it back to work with `covey undrain`, or wait for its upgrade",
        Refusal::ReplicaLimit => "ask for fewer replicas, or add a gateway",
        Refusal::ShortOfCpu { .. } | Refusal::ShortOfMemory { .. } => "reserve less, or add a gateway",
    }
}
