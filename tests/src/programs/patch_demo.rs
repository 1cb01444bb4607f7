//! `scripts/demo patch`: a classifier on three gateways improves as it is patched, and a bad model is taken back.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use covey_tests::images::{Files, Image};
use covey_tests::rig::{CommandExt, Rig, clean_up_before_exit};
use covey_tests::site::Site;

const COMPOSE: &str = include_str!("../../../examples/classifier/compose.yaml");
/// Each model's epochs of training, and the accuracy that its maker claims.
const PATCHES: [(&str, &str); 3] = [("60", "0.9"), ("1", "0.99"), ("400", "0.99")];

fn main() -> Result<()> {
    clean_up_before_exit()?;
    let built = PathBuf::from(std::env::args().nth(1).context("name the folder with the built example")?);
    println!(
        "==> Starting 3 gateways, and deploying examples/classifier with a model that has hardly been trained"
    );
    let site = Site::on(Rig::up(3)?).name("demo").start()?;
    let program = built.join("classifier").display().to_string();
    let image = Image::new([Files::new().program(&program)?.pack()?]).command(&[&program]);
    site.registry().push("classifier:1", &image)?;
    let project = site.operator().write_project("spirals", COMPOSE, &[])?;
    let train = |epochs, file| {
        Command::new(built.join("examples/train-classifier")).arg(epochs).arg(project.join(file)).run()
    };
    let covey = |args: &[&str]| {
        println!("\n$ covey {}", args.join(" "));
        Ok::<_, anyhow::Error>(site.operator().command(&project)?.args(args).status()?.success())
    };
    train("5", "model.onnx")?;
    ensure!(covey(&["deploy"])?, "the deploy failed");
    measure(&site)?;

    let urls: Vec<_> =
        site.gateways().iter().map(|gateway| format!("{}0.3/0.6", gateway.url(8080))).collect();
    let load = site.client().load(&urls, 5)?;
    for (epochs, claimed) in PATCHES {
        println!("\n==> Training for {epochs} epochs, and claiming an accuracy of {claimed}");
        train(epochs, "next.onnx")?;
        covey(&["patch", "spirals/classifier=next.onnx", "--accuracy", claimed])?;
        measure(&site)?;
    }
    covey(&["status"])?;
    let load = load.finish()?;
    println!("\nMeanwhile {} requests were answered, and {} failed.", load.answered(), load.failures.len());
    site.discard_logs();
    Ok(())
}

/// From outside, by asking each gateway.
fn measure(site: &Site) -> Result<()> {
    for gateway in site.gateways() {
        let mut right = 0;
        for ([x, y], [spiral]) in classifier::spirals(100) {
            right +=
                u32::from(site.client().get(&format!("{}{x}/{y}", gateway.url(8080)))? == spiral.to_string());
        }
        println!("{} classifies {right} of 100 points correctly", gateway.name());
    }
    Ok(())
}
