//! These tests need `docker-registry`, `htpasswd`, `openssl`, a static `/bin/busybox` and a Docker engine.

#![allow(clippy::unwrap_used, clippy::panic)]

mod archives;
mod credentials;
mod engine;
mod images;
mod names;
mod protocol;
mod registry;
mod servers;
mod store;

use std::process::Command;

/// Runs a program to success and gives what it printed.
fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let said = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {said:?}");
    output.stdout
}

/// Runs the current test again in a process with these variables. True in that process.
fn with_environment(variables: &[(&str, &str)]) -> bool {
    const MARK: &str = "COVEY_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]).env(MARK, "1");
    assert!(String::from_utf8_lossy(&run(child.envs(variables.iter().copied()))).contains("1 passed"));
    false
}

#[track_caller]
fn fails<T>(result: covey_oci::Result<T>, words: &str) -> covey_oci::Error {
    let Err(error) = result else { panic!("it succeeded, but should say {words:?}") };
    assert!(error.to_string().contains(words), "{error:?} should say {words:?}");
    error
}
