//! Decides that a release has failed, or that it is committed.

use super::{Failure, Paces, Plan, Standing, Verdict};
use crate::pods::PodKey;
use crate::release::Release;
use crate::spec::FailureAction;
use crate::wire::Phase;

/// The verdict on `target`, if it changes now.
pub fn judge(
    plan: &Plan,
    target: &Release,
    committed: Option<&Release>,
    standings: &[Standing],
    paces: &Paces,
) -> Option<Verdict> {
    match plan.verdict {
        Verdict::Pending => match failure(plan, target, standings, paces) {
            Some((failure, FailureAction::Rollback))
                if committed.is_some_and(|committed| !committed.spec.is_empty()) && !target.is_rollback =>
            {
                Some(Verdict::Undone(failure))
            }
            Some((failure, _)) => Some(Verdict::Halted(failure)),
            None => has_run(plan, standings, Standing::is_done).then_some(Verdict::Committed),
        },
        // What was left running may come up after all, once a device is plugged in or a port is freed.
        Verdict::Halted(_) => {
            let whole = plan.placement.unplaced.is_empty() && has_run(plan, standings, Standing::is_settled);
            whole.then_some(Verdict::Committed)
        }
        Verdict::Undone(_) | Verdict::Committed => None,
    }
}

/// Absent gateways do not block a commit, but a release that has run nowhere has proved nothing.
fn has_run<'a>(plan: &Plan, standings: &[Standing<'a>], finished: impl Fn(&Standing<'a>) -> bool) -> bool {
    let tried =
        plan.placement.seats.is_empty() || standings.iter().any(|standing| !standing.services.is_empty());
    tried && !standings.is_empty() && plan.placement.deferred.is_empty() && standings.iter().all(finished)
}

fn failure(
    plan: &Plan,
    target: &Release,
    standings: &[Standing],
    paces: &Paces,
) -> Option<(Failure, FailureAction)> {
    let mut unplaced = plan.placement.unplaced.iter();
    if let Some((group, reasons)) =
        unplaced.find(|(group, _)| plan.placement.seats_of(group).next().is_none())
    {
        let (gateway, why) = reasons.first().map(|(gateway, why)| (*gateway, format!(": {why}"))).unzip();
        let reason = format!("no gateway can run {group}{}", why.unwrap_or_default());
        return Some((Failure { gateway, reason }, FailureAction::Rollback));
    }
    let failed = standings.iter().filter_map(|standing| match standing.phase {
        Some(Phase::Failed { reason, pods }) => Some((standing.gateway, reason, pods)),
        _ => None,
    });
    let all_pods: Vec<&PodKey> = failed.clone().flat_map(|(.., pods)| pods).collect();
    let action_for = |pod: &PodKey| {
        let config = &target.spec.services.get(&pod.service)?.update;
        let failures = all_pods.iter().filter(|other| other.service == pod.service).count() as f32;
        let tolerated = config.max_failure_ratio.unwrap_or(0.0) * paces.of(&pod.service).desired as f32;
        let action = config.failure_action.unwrap_or(FailureAction::Rollback);
        (failures > tolerated && action != FailureAction::Continue).then_some(action)
    };
    failed.into_iter().find_map(|(gateway, reason, pods)| {
        let action =
            if pods.is_empty() { Some(FailureAction::Rollback) } else { pods.iter().find_map(action_for) };
        Some((Failure { gateway: Some(gateway), reason: reason.clone() }, action?))
    })
}
