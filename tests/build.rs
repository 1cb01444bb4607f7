//! Compiles the server that test images run. It must be static, which cargo cannot ask of one target.

use std::env;
use std::error::Error;
use std::process::Command;

const SOURCE: &str = "src/programs/server.rs";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let status = Command::new(env::var("RUSTC")?)
        .args(["--edition=2024", "-Ctarget-feature=+crt-static", "-Copt-level=s", "-Cpanic=abort"])
        .args(["-Cstrip=symbols", SOURCE, "--out-dir", &env::var("OUT_DIR")?])
        .status()?;
    if status.success() { Ok(()) } else { Err(format!("rustc failed on {SOURCE}: {status}").into()) }
}
