//! HTTP from a host of the rig: single requests, and a steady load that counts what fails.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use super::host::Host;
use super::{lock, wait_for};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// A client that keeps no connection for reuse, so it has nothing to retry on.
pub(crate) fn http_client(timeout: Duration) -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).max_idle_connections(0);
    config.timeout_global(Some(timeout)).build().into()
}

fn get(url: &str) -> Result<String> {
    Ok(http_client(REQUEST_TIMEOUT).get(url).call()?.body_mut().read_to_string()?.trim_end().to_owned())
}

/// Requests at a fixed rate, whether or not earlier ones have been answered. Stops on drop.
pub struct Load {
    running: mpsc::Sender<()>,
    thread: JoinHandle<Result<LoadReport>>,
}

#[derive(Debug, Default)]
pub struct LoadReport {
    /// How often each body came back.
    pub answers: BTreeMap<String, usize>,
    pub failures: Vec<Failure>,
    /// Of each answer: when its request was due, and how long it took.
    pub latencies: Vec<(Duration, Duration)>,
}

#[derive(Debug)]
pub struct Failure {
    /// When the request was due, from the start of the load.
    pub at: Duration,
    pub url: String,
    pub error: String,
}

impl LoadReport {
    pub fn answered(&self) -> usize {
        self.answers.values().sum()
    }
}

impl Load {
    /// Waits for the requests that are under way.
    pub fn finish(self) -> Result<LoadReport> {
        drop(self.running);
        self.thread.join().map_err(|_| anyhow!("the load generator panicked"))?
    }
}

impl Host {
    /// One GET on a new connection. Gives the body without its last newline; 4xx and 5xx are errors.
    pub fn get(&self, url: &str) -> Result<String> {
        self.inside(|| get(url))
    }

    /// Asks until the body starts with `prefix`, and gives it.
    pub fn wait_for_answer(&self, url: &str, prefix: &str, timeout: Duration) -> Result<String> {
        wait_for(&format!("{url} to answer {prefix:?}"), timeout, || {
            let answer = self.get(url)?;
            ensure!(answer.starts_with(prefix), "it answers {answer:?}");
            Ok(answer)
        })
    }

    /// Sends `per_second` requests to each of `urls`, on a new connection each and with no retries.
    pub fn load(&self, urls: &[String], per_second: u32) -> Result<Load> {
        ensure!(per_second > 0 && !urls.is_empty(), "a load needs a rate and a URL");
        let interval = Duration::from_secs(1) / per_second / u32::try_from(urls.len())?;
        let urls = urls.to_vec();
        let (running, stopped) = mpsc::channel();
        let thread = self.spawn_inside(move || Ok(generate(&urls, interval, &stopped)))?;
        Ok(Load { running, thread })
    }
}

fn generate(urls: &[String], interval: Duration, stopped: &mpsc::Receiver<()>) -> LoadReport {
    let report = Mutex::new(LoadReport::default());
    let start = Instant::now();
    thread::scope(|scope| {
        for (url, sent) in urls.iter().cycle().zip(0..) {
            let (at, report) = (interval * sent, &report);
            scope.spawn(move || match (Instant::now(), get(url)) {
                (began, Ok(body)) => {
                    let (took, mut report) = (began.elapsed(), lock(report));
                    *report.answers.entry(body).or_default() += 1;
                    report.latencies.push((at, took));
                }
                (_, Err(error)) => {
                    lock(report).failures.push(Failure { at, url: url.clone(), error: error.to_string() });
                }
            });
            let pause = (at + interval).saturating_sub(start.elapsed());
            if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
    });
    report.into_inner().unwrap_or_else(PoisonError::into_inner)
}
