//! The use of a gateway's rigid pods over time, and the traces that hold it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use covey_shared::slack::forecast::{BIN, History};
use covey_shared::units::{Bytes, Millicores, Resources};

use crate::traces;

/// Two hours, in samples. No policy is scored before it has seen as many.
pub const WARM_UP: usize = 24;
/// One hour.
pub const AHEAD: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub reservation: Resources,
    /// One sample for each five minutes, at most the reservation.
    pub used: Vec<Resources>,
}

impl Pod {
    /// From millicores and MiB, and the shares of each that were used.
    pub fn new([cpu, memory]: [f64; 2], shares: impl Iterator<Item = (f64, f64)>) -> Self {
        let amount = |(of_cpu, of_memory): (f64, f64)| Resources {
            cpu: Millicores((cpu * of_cpu.clamp(0.0, 1.0)).round() as u32),
            memory: Bytes((memory * of_memory.clamp(0.0, 1.0) * Bytes::mib(1).0 as f64) as u64),
        };
        Self { reservation: amount((1.0, 1.0)), used: shares.map(amount).collect() }
    }
}

/// The pods of one gateway.
pub struct Group {
    pub pods: Vec<Pod>,
    pub reserved: Resources,
    /// Summed over the pods, for as long as all have samples.
    pub used: Vec<Resources>,
}

impl Group {
    pub fn new(pods: Vec<Pod>) -> Self {
        let samples = pods.iter().map(|pod| pod.used.len()).min().unwrap_or(0);
        let used = (0..samples).map(|at| pods.iter().map(|pod| pod.used[at]).sum()).collect();
        Self { reserved: pods.iter().map(|pod| pod.reservation).sum(), used, pods }
    }

    /// The samples at which policies are scored.
    pub fn scored(&self) -> std::ops::Range<usize> {
        WARM_UP - 1..self.used.len().saturating_sub(AHEAD)
    }

    /// The highest use in the `ahead` samples that follow `at`.
    pub fn peak_after(&self, at: usize, ahead: usize) -> Resources {
        self.used[at + 1..=at + ahead].iter().copied().fold(Resources::default(), Resources::max)
    }

    /// CPU and memory, as shares of the reservations.
    pub fn shares(&self, amount: Resources) -> [f64; 2] {
        let share = |part: u64, whole: u64| if whole == 0 { 1.0 } else { part as f64 / whole as f64 };
        [
            share(amount.cpu.0.into(), self.reserved.cpu.0.into()),
            share(amount.memory.0, self.reserved.memory.0),
        ]
    }

    /// Hands over each sample's number, with histories that end at that sample.
    pub fn replay(&self, mut step: impl FnMut(usize, &[&History])) {
        let mut histories: Vec<_> = self.pods.iter().map(|pod| History::new(pod.reservation)).collect();
        for at in 0..self.scored().end {
            histories.iter_mut().zip(&self.pods).for_each(|(history, pod)| history.record(pod.used[at], BIN));
            step(at, &histories.iter().collect::<Vec<_>>());
        }
    }
}

const KIND: &str = "a usage trace, whose columns are vm, resource, request and one for each sample";

/// A request in millicores or MiB, and the percentages of it that were used.
type Row = (f64, Vec<f64>);

/// A pod for each VM, in the file's order.
pub fn read(path: &Path) -> Result<Vec<Pod>> {
    let columns = traces::columns(path)?;
    ensure!(columns.iter().take(3).eq(["vm", "resource", "request"]), "{} is not {KIND}", path.display());
    pods(traces::read(path, KIND)?).with_context(|| format!("cannot use {}", path.display()))
}

fn pods(rows: Vec<(String, String, f64, Vec<f64>)>) -> Result<Vec<Pod>> {
    let mut order = BTreeMap::new();
    let mut vms: Vec<(String, [Option<Row>; 2])> = Vec::new();
    for (vm, resource, request, used) in rows {
        let Some(slot) = ["cpu", "mem"].iter().position(|name| *name == resource) else {
            bail!("VM {vm:?} has the resource {resource:?}, which is neither cpu nor mem")
        };
        let is_amount = |value: &f64| value.is_finite() && *value >= 0.0;
        ensure!(
            is_amount(&request) && used.iter().all(is_amount),
            "VM {vm:?} has an amount that is negative or not finite"
        );
        let least = WARM_UP + AHEAD;
        ensure!(used.len() >= least, "VM {vm:?} has {} samples, and a forecast needs {least}", used.len());
        let at = *order.entry(vm.clone()).or_insert(vms.len());
        if at == vms.len() {
            vms.push((vm.clone(), [None, None]));
        }
        ensure!(vms[at].1[slot].replace((request, used)).is_none(), "VM {vm:?} has two {resource} rows");
    }
    let pod = |(vm, rows): (String, [Option<Row>; 2])| match rows {
        [Some((cpu, of_cpu)), Some((memory, of_memory))] => {
            let percentages = of_cpu.into_iter().zip(of_memory);
            Ok(Pod::new([cpu, memory], percentages.map(|(cpu, memory)| (cpu / 100.0, memory / 100.0))))
        }
        _ => bail!("VM {vm:?} needs both a cpu and a mem row"),
    };
    vms.into_iter().map(pod).collect()
}
