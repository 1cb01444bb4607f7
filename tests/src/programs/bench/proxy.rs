//! The proxy beside HAProxy, each on one thread, between wrk and nginx on one host's loopback.
//! Only the proxy's own CPU time counts, so that sharing the machine with the other two matters little.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use covey_tests::rig::{Process, Rig, wait_for};

const FRONT: &str = "127.0.0.1:8080";
const BACK: &str = "127.0.0.1:8081";
const MODES: [&str; 2] = ["tcp", "http"];
const CONTENDERS: [Contender; 2] = [Contender::Covey, Contender::HaProxy];
const ROUNDS: usize = 9;
const CLIENTS: usize = 64;
const MANY_CLIENTS: usize = 1000;
const BODY: &str = "hello";
/// The unit of CPU time in /proc.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
enum Contender {
    Covey,
    HaProxy,
}

/// How wrk uses its connections.
#[derive(Clone, Copy)]
enum Habit {
    KeepAlive,
    ConnectionPerRequest,
}

pub fn run() -> Result<()> {
    let rig = Rig::up(0)?;
    let _nginx = nginx(&rig)?;
    println!("{}", rig.client().run(&["haproxy", "-v"])?.lines().next().unwrap_or_default());

    println!("\nRequests per CPU second: median (range) of {ROUNDS} alternating runs, {CLIENTS} connections");
    println!("{:<30} {:>24} {:>24} {:>6}", "", "covey", "HAProxy", "ratio");
    for mode in MODES {
        compare_rates(&rig, mode, Habit::KeepAlive, "keep-alive")?;
        compare_rates(&rig, mode, Habit::ConnectionPerRequest, "a connection per request")?;
    }

    println!("\nPeak resident MB with {MANY_CLIENTS} connections: idle after one request each / all busy");
    println!("{:<30} {:>24} {:>24}", "", "covey", "HAProxy");
    for mode in MODES {
        let [ours, theirs] = CONTENDERS.map(|contender| {
            let (idle, busy) = megabytes(&rig, &mut start(&rig, contender, mode)?)?;
            anyhow::Ok(format!("{idle:.1} / {busy:.1}"))
        });
        println!("{mode:<30} {:>24} {:>24}", ours?, theirs?);
    }
    rig.discard_logs();
    Ok(())
}

fn compare_rates(rig: &Rig, mode: &str, habit: Habit, label: &str) -> Result<()> {
    let mut rates = CONTENDERS.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (contender, rates) in CONTENDERS.into_iter().zip(&mut rates) {
            let mut proxy = start(rig, contender, mode)?;
            let before = cpu_seconds(&mut proxy)?;
            rates.push(load(rig, CLIENTS, habit)? / (cpu_seconds(&mut proxy)? - before));
        }
    }
    rates.iter_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
    let ratio = rates[0][ROUNDS / 2] / rates[1][ROUNDS / 2];
    let [ours, theirs] =
        rates.map(|rates| format!("{:.0} ({:.0}-{:.0})", rates[ROUNDS / 2], rates[0], rates[ROUNDS - 1]));
    println!("{:<30} {ours:>24} {theirs:>24} {ratio:>6.2}", format!("{mode}, {label}"));
    Ok(())
}

fn megabytes(rig: &Rig, proxy: &mut Process) -> Result<(f64, f64)> {
    // This process holds the connections too.
    let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    files.current = files.maximum;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, files)?;

    let open = rig.client().inside(|| (0..MANY_CLIENTS).map(|_| fetch(FRONT)).collect::<Result<Vec<_>>>())?;
    let idle = peak_megabytes(proxy)?;
    drop(open);
    load(rig, MANY_CLIENTS, Habit::KeepAlive)?;
    Ok((idle, peak_megabytes(proxy)?))
}

/// Returns how many requests were answered, and fails if any was not.
fn load(rig: &Rig, clients: usize, habit: Habit) -> Result<f64> {
    let (clients, url) = (format!("--connections={clients}"), format!("http://{FRONT}/"));
    let mut words = vec!["wrk", "--threads=1", "--duration=2s", "--timeout=9s", &clients, &url];
    if let Habit::ConnectionPerRequest = habit {
        words.push("--header=Connection: close");
    }
    let report = rig.client().run(&words)?;
    ensure!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "requests failed:\n{report}");
    let count = report.lines().find_map(|line| line.split_once(" requests in "));
    Ok(count.context("wrk gave no count")?.0.trim().parse()?)
}

fn nginx(rig: &Rig) -> Result<Process> {
    let (config, pid) = (rig.folder().join("nginx.conf"), rig.folder().join("nginx.pid"));
    let text = format!(
        "daemon off; master_process off; pid {pid:?}; events {{ worker_connections 4096; }}
         http {{ access_log off; keepalive_requests 1000000000;
                 server {{ listen {BACK} backlog=4096; return 200 {BODY}; }} }}"
    );
    fs::write(&config, text)?;
    serve(rig, "nginx", &["nginx".into(), "-e".into(), "stderr".into(), "-c".into(), config], BACK)
}

fn start(rig: &Rig, contender: Contender, mode: &str) -> Result<Process> {
    match contender {
        Contender::Covey => {
            // scripts/bench names the proxy's `forward` example here.
            let program =
                env::var_os("COVEY_BIN").context("COVEY_BIN is not set; run `scripts/bench proxy`")?;
            let mut words = vec![program.into(), FRONT.into(), BACK.into()];
            words.extend((mode == "http").then(|| "--http".into()));
            serve(rig, "covey", &words, FRONT)
        }
        Contender::HaProxy => {
            let config = rig.folder().join("haproxy.cfg");
            let http = if mode == "http" { "option forwardfor\nhttp-reuse always\n" } else { "" };
            let text = format!(
                "global\nnbthread 1\nmaxconn 2000\n\
                 listen front\nmode {mode}\n{http}timeout connect 5s\ntimeout client 60s\ntimeout server 60s\n\
                 bind {FRONT}\nserver back {BACK}\n"
            );
            fs::write(&config, text)?;
            serve(rig, "haproxy", &["haproxy".into(), "-db".into(), "-f".into(), config], FRONT)
        }
    }
}

fn serve(rig: &Rig, name: &str, words: &[PathBuf], address: &str) -> Result<Process> {
    let host = rig.client();
    let process = host.spawn(name, host.command("prlimit")?.arg("--nofile=8192").args(words))?;
    host.inside(|| wait_for(&format!("{name} to answer"), Duration::from_secs(10), || fetch(address)))?;
    Ok(process)
}

/// Makes one request, and leaves the connection open.
fn fetch(address: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n")?;
    let (mut response, mut piece) = (Vec::new(), [0; 512]);
    while !response.ends_with(BODY.as_bytes()) {
        let length = stream.read(&mut piece)?;
        ensure!(length > 0, "the connection closed after {:?}", String::from_utf8_lossy(&response));
        response.extend(&piece[..length]);
    }
    Ok(stream)
}

fn proc_file(process: &mut Process, name: &str) -> Result<String> {
    let pid = process.pid()?.context("the proxy has ended")?;
    Ok(fs::read_to_string(format!("/proc/{}/{name}", pid.as_raw_pid()))?)
}

fn cpu_seconds(process: &mut Process) -> Result<f64> {
    let stat = proc_file(process, "stat")?;
    let user_and_system = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

fn peak_megabytes(process: &mut Process) -> Result<f64> {
    let status = proc_file(process, "status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok(peak.context("no VmHWM")?.parse::<f64>()? * 1024.0 / 1e6)
}
