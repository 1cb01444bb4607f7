//! Limits and reservations of CPU, memory, processes and disk traffic.

use covey_compose::Error;
use covey_shared::spec::Class;
use covey_shared::units::{Bytes, Millicores, Resources};
use serde_json::json;

use super::Outline;
use crate::body::Body;
use crate::model::Key;

/// The engine refuses a smaller limit or reservation.
const LEAST_MEMORY: Bytes = Bytes::mib(6);

const HOST: &[(&str, &str)] = &[
    ("cgroup_parent", "CgroupParent"),
    ("cpu_period", "CpuPeriod"),
    ("cpu_quota", "CpuQuota"),
    ("cpu_rt_period", "CpuRealtimePeriod"),
    ("cpu_rt_runtime", "CpuRealtimeRuntime"),
    ("cpu_shares", "CpuShares"),
    ("cpuset", "CpusetCpus"),
    ("oom_kill_disable", "OomKillDisable"),
    ("oom_score_adj", "OomScoreAdj"),
    ("pids_limit", "PidsLimit"),
];

const THROTTLES: [(&str, &str); 4] = [
    ("device_read_bps", "BlkioDeviceReadBps"),
    ("device_read_iops", "BlkioDeviceReadIOps"),
    ("device_write_bps", "BlkioDeviceWriteBps"),
    ("device_write_iops", "BlkioDeviceWriteIOps"),
];

pub fn read(key: &Key, Outline { host, service, .. }: &mut Outline) -> Result<(), Error> {
    let resources = key.at("deploy").at("resources");
    let (limits, reservations) = (resources.at("limits"), resources.at("reservations"));
    reservations
        .at("generic_resources")
        .forbid("is not supported", "use `devices`, or a label constraint")?;

    let is_elastic = service.class == Class::Elastic;
    if is_elastic {
        // It yields CPU to all others and is the first to be killed, unless the file says otherwise below.
        host.set("CpuShares", 2).set("OomScoreAdj", 1000);
    }
    host.copy(key, HOST);
    host.copy(&limits, &[("pids", "PidsLimit")]);
    host.set("ShmSize", size(&key.at("shm_size"))?).set("MemorySwappiness", size(&key.at("mem_swappiness"))?);
    ulimits(&key.at("ulimits"), host)?;
    block_io(&key.at("blkio_config"), host)?;

    let cpu_limit = cpu_limit(key)?;
    // Compose multiplies in single precision too.
    host.set("NanoCpus", cpu_limit.map(|cpus| (cpus * 1e9) as i64));
    let memory_limit = memory(&limits.at("memory"))?.or(memory(&key.at("mem_limit"))?);
    let reserved = memory(&reservations.at("memory"))?.or(memory(&key.at("mem_reservation"))?);
    if memory_limit.is_some_and(|limit| reserved > Some(limit)) {
        return Err(
            key.refuse("reserves more memory than its limit", "lower the reservation or raise the limit")
        );
    }
    let swap = key.at("memswap_limit");
    if size(&swap)?
        .is_some_and(|swap| swap > 0 && memory_limit.is_none_or(|limit| swap.unsigned_abs() < limit))
    {
        return Err(
            swap.refuse("needs a memory limit that is no larger", "it counts memory and swap together")
        );
    }
    host.set("Memory", memory_limit).set("MemoryReservation", reserved).set("MemorySwap", size(&swap)?);

    let cpu = cpus(&reservations.at("cpus"))?.or(cpu_limit.filter(|_| is_elastic));
    service.reservation = Resources {
        cpu: millicores(cpu.unwrap_or_default()),
        memory: Bytes(reserved.or(memory_limit.filter(|_| is_elastic)).unwrap_or_default()),
    };
    Ok(())
}

pub fn cpu_limit(key: &Key) -> Result<Option<f32>, Error> {
    Ok(cpus(&key.at("deploy").at("resources").at("limits").at("cpus"))?.or(cpus(&key.at("cpus"))?))
}

pub fn millicores(cpus: f32) -> Millicores {
    Millicores((cpus * 1000.0).round() as u32)
}

/// -1 means unlimited, where the engine allows that.
pub fn size(key: &Key) -> Result<Option<i64>, Error> {
    key.parse("a size such as 64m")
}

fn memory(key: &Key) -> Result<Option<u64>, Error> {
    match size(key)?.map(u64::try_from) {
        None | Some(Ok(0) | Err(_)) => Ok(None),
        Some(Ok(bytes)) if bytes >= LEAST_MEMORY.0 => Ok(Some(bytes)),
        Some(Ok(bytes)) => Err(key.refuse(
            format_args!("is {}, and the engine needs at least {LEAST_MEMORY}", Bytes(bytes)),
            "give it a unit, as in 64m",
        )),
    }
}

fn cpus(key: &Key) -> Result<Option<f32>, Error> {
    const CORES: &str = "a number of cores, such as 0.5";
    match key.parse::<f32>(CORES)? {
        Some(cpus) if !cpus.is_finite() || cpus < 0.0 => Err(key.unexpected(CORES)),
        cpus => Ok(cpus.filter(|cpus| *cpus > 0.0)),
    }
}

fn ulimits(key: &Key, host: &mut Body) -> Result<(), Error> {
    let number = |key: &Key| key.parse::<i64>("a whole number").map(Option::unwrap_or_default);
    let mut ulimits = Vec::new();
    for (name, limit) in key.entries() {
        let (soft, hard) = if limit.peek().is_object() {
            (limit.at("soft"), limit.at("hard"))
        } else {
            (limit.clone(), limit)
        };
        ulimits.push(json!({"Name": name, "Soft": number(&soft)?, "Hard": number(&hard)?}));
    }
    host.set("Ulimits", ulimits);
    Ok(())
}

/// The model spells the keys of a device's entry with capitals.
fn block_io(key: &Key, host: &mut Body) -> Result<(), Error> {
    host.copy(key, &[("weight", "BlkioWeight")]);
    let weight = |device: &Key| Body::copied(device, &[("Path", "Path"), ("Weight", "Weight")]);
    host.set_sorted("BlkioWeightDevice", key.at("weight_device").items().iter().map(weight));
    for (name, field) in THROTTLES {
        let mut throttles = Vec::new();
        for device in key.at(name).items() {
            throttles.push(json!({"Path": device.at("Path").take(), "Rate": size(&device.at("Rate"))?}));
        }
        host.set_sorted(field, throttles);
    }
    Ok(())
}
