//! How `covey` stands against the baselines that it must beat.

use super::rls::Weights;

/// Below this share of violations, policies are compared by their CPU.
const RARE: f64 = 0.001;

/// A policy's means.
#[derive(Clone, Debug)]
pub struct Standing {
    pub name: String,
    pub violations: f64,
    pub cpu: f64,
}

#[derive(Debug)]
pub struct Verdict {
    pub met: bool,
    pub claim: String,
}

/// The one with the fewest violations among those within `cpu`, or else the cheapest.
pub fn best_within<T>(all: &[T], cpu: f64, standing: impl Fn(&T) -> &Standing) -> Option<&T> {
    let rank = |one: &T| {
        let one = standing(one);
        if one.cpu <= cpu { (false, one.violations, one.cpu) } else { (true, one.cpu, one.violations) }
    };
    all.iter().min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal))
}

pub fn verdicts(covey: &Standing, baselines: &[Standing]) -> Vec<Verdict> {
    let named = |prefix| baselines.iter().filter(move |baseline| baseline.name.starts_with(prefix));
    let hpas: Vec<_> = named("hpa@").cloned().collect();
    let cpu = named("hpa@50").map(|hpa| Verdict {
        met: covey.cpu <= hpa.cpu,
        claim: format!("no more CPU than hpa@50 ({:.2} of it)", covey.cpu / hpa.cpu),
    });
    cpu.chain(against_hpa(covey, &hpas)).chain(named("rls").flat_map(|rls| against_rls(covey, rls))).collect()
}

fn against_hpa(covey: &Standing, hpas: &[Standing]) -> Option<Verdict> {
    let rival = best_within(hpas, covey.cpu, |hpa| hpa)?;
    if rival.violations >= RARE {
        let which = if rival.cpu <= covey.cpu {
            "the best HPA with no more CPU"
        } else {
            "the cheapest HPA, which uses more CPU"
        };
        let share = covey.violations / rival.violations;
        let claim = format!("at most half the violations of {}, {which} ({share:.2} of them)", rival.name);
        return Some(Verdict { met: share <= 0.5, claim });
    }
    let rival = hpas.iter().filter(|hpa| hpa.violations < RARE).min_by(|a, b| a.cpu.total_cmp(&b.cpu))?;
    let share = covey.cpu / rival.cpu;
    let claim = format!(
        "violations under 0.1% ({:.3}%), with 10% less CPU than {}, the cheapest HPA under that ({share:.2} of it)",
        100.0 * covey.violations,
        rival.name
    );
    Some(Verdict { met: covey.violations < RARE && share <= 0.9, claim })
}

/// The learner saves CPU by violating far more often, so the two are also weighed as its own cost weighs them.
fn against_rls(covey: &Standing, rls: &Standing) -> [Verdict; 2] {
    let weights = if rls.name == "rls" { Weights::PAPER } else { Weights::ROSSI };
    let [ours, theirs] = [covey, rls].map(|one| weights.cost(one.violations, one.cpu));
    let (name, cpu) = (&rls.name, covey.cpu / rls.cpu);
    [
        Verdict {
            met: covey.violations < rls.violations,
            claim: format!("fewer violations than {name} (with {cpu:.2} of its CPU)"),
        },
        Verdict {
            met: ours < theirs,
            claim: format!("a lower cost than {name}, by its own weights ({:.2} of it)", ours / theirs),
        },
    ]
}
