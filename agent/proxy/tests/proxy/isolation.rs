//! Running a test in network and mount namespaces of its own, which have no way out.

use std::process::Command;
use std::{env, thread};

const INSIDE: &str = "COVEY_PROXY_TEST_ISOLATED";

/// Runs the calling test again as a child process, and `test` only there.
pub fn isolated(test: impl Future<Output = ()>) {
    if env::var_os(INSIDE).is_some() {
        shell("ip link set lo up");
        return tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
    }
    let mut child = Command::new("unshare");
    child.args(["--net", "--mount"]).arg(env::current_exe().unwrap()).env(INSIDE, "1");
    let output = child.args(["--exact", thread::current().name().unwrap()]).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "this test needs root:\n{printed}");
}

pub fn shell(script: &str) -> String {
    assert!(env::var_os(INSIDE).is_some(), "this would change the machine's own network");
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
