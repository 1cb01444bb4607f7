//! Waiting for something to become true.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const PAUSE: Duration = Duration::from_millis(50);

/// Tries until `attempt` succeeds. A timeout reports its last error.
pub fn wait_for<T>(what: &str, timeout: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() >= timeout => {
                return Err(error.context(format!("waited {timeout:?} for {what}")));
            }
            Err(_) => thread::sleep(PAUSE),
        }
    }
}

/// Tries until `holds` is true. An error counts as not yet.
pub fn wait_until(what: &str, timeout: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, timeout, || {
        ensure!(holds()?, "it did not happen");
        Ok(())
    })
}
