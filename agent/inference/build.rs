//! Lists the models that `scripts/train` has written, for embedding.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../../models");
    let mut list = String::new();
    for task in ["Peer", "Slack", "Scale", "Placement", "Rollout"] {
        let [onnx, check] =
            ["onnx", "check.json"].map(|end| folder.join(task.to_lowercase()).with_extension(end));
        println!("cargo::rerun-if-changed={}", folder.join("peer.onnx").display());
        if onnx.exists() {
            writeln!(
                list,
                "Shipped {{ task: Task::{task}, onnx: include_bytes!({onnx:?}), check_vectors: include_str!({check:?}) }},"
            )?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("shipped.rs"), format!("&[{list}]"))?)
}
