//! An explanation, for people.

use std::fmt::{self, Display};
use std::time::Duration;

use super::{Explanation, Gateway, Pod, Scaling, Step};
use crate::cli::{printable, table};
use crate::operator::patches::queue_table;

impl Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rule = match self.placement {
            "everywhere" => "runs once on each gateway that can run it",
            "home" => "stays at its home, until `covey move` gives it another",
            _ => "is spread over the site, and fails over",
        };
        writeln!(f, "{}/{} {rule}.", self.project, self.service)?;
        if !self.pods.is_empty() {
            writeln!(f, "\n{}", table(["CONTAINER", "GATEWAY", "STATE"], self.pods.iter().map(Pod::row)))?;
        }
        let header = ["GATEWAY", "REPLICAS", "BALANCE", "ANOTHER REPLICA"];
        write!(f, "\n{}", table(header, self.gateways.iter().map(Gateway::row)))?;
        if let Some(scaling) = &self.autoscale {
            write!(f, "\n\n{scaling}")?;
        }
        queue_table(&self.patches).iter().try_for_each(|queue| write!(f, "\n\n{queue}"))?;
        let mut lead = "\n\n";
        for model in self.models.iter().filter(|model| model.tally.asked > 0) {
            let (task, asked, fallbacks) = (model.task, model.tally.asked, model.tally.fallbacks);
            write!(
                f,
                "{lead}The {task} model was asked {asked} times; its plain rule stood in for {fallbacks}."
            )?;
            lead = "\n";
        }
        Ok(())
    }
}

impl Pod {
    fn row(&self) -> [String; 3] {
        let cap = self.cap.map(|cap| format!("capped at {} and {}", cap.cpu, cap.memory));
        let evictions = (self.evictions > 0).then(|| format!("evictions: {}", self.evictions));
        let remarks: Vec<_> = [self.reason.clone(), cap, evictions].into_iter().flatten().collect();
        let state = match remarks.is_empty() {
            true => self.state.clone(),
            false => format!("{} ({})", self.state, remarks.join("; ")),
        };
        [printable(&self.name), self.gateway.clone(), printable(&state)]
    }
}

impl Gateway {
    fn row(&self) -> [String; 4] {
        let verdict =
            self.refusal.as_ref().map_or("would fit".into(), |why| format!("no: {}", printable(why)));
        [self.name.clone(), self.replicas.to_string(), format!("{:.2}", self.balance), verdict]
    }
}

impl Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (bounds, interval) = (&self.spec.bounds, humantime::format_duration(self.spec.interval));
        let what = if self.spec.recommend { "Recommendations only" } else { "Autoscaled" };
        write!(f, "{what}, every {interval}: from {} to {}", bounds.smallest(), bounds.largest())?;
        match bounds.latency {
            Some(latency) => write!(f, ", for a mean latency under {latency:?}.")?,
            None => write!(f, ", on CPU use alone.")?,
        }
        match &self.by {
            Some(gateway) if !self.steps.is_empty() => write!(f, " {gateway} decides.")?,
            _ => write!(f, " There has been no step yet.")?,
        }
        self.steps.iter().try_for_each(|step| write!(f, "\n{step}"))
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ago = humantime::format_duration(Duration::from_secs(self.seconds_ago.max(1))).to_string();
        match self.from == self.to {
            true => write!(f, "  {ago} ago: keep {}", self.to)?,
            false => write!(f, "  {ago} ago: {} -> {}", self.from, self.to)?,
        }
        let seen = [
            self.rate.map(|rate| format!("{rate:.1} req/s")),
            self.latency_ms.map(|latency| format!("{latency:.1} ms")),
            self.cpu_used.map(|cpu| format!("{cpu} used")),
            self.throttled
                .filter(|share| *share >= 0.005)
                .map(|share| format!("throttled {:.0}%", share * 100.0)),
        ];
        seen.iter().flatten().try_for_each(|figure| write!(f, ", {figure}"))?;
        write!(f, "\n    {}", self.reason)
    }
}
