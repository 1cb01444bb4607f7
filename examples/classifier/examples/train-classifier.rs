//! `train-classifier EPOCHS FILE`: writes a model of the spirals. More epochs give a better one.

use anyhow::{Result, bail};
use covey_models::network::int8::Int8Mlp;
use covey_models::network::{onnx, train};
use covey_models::seed::{Purpose, random};

fn main() -> Result<()> {
    let [_, epochs, file] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: train-classifier EPOCHS FILE")
    };
    let (mut examples, random) =
        (Vec::from_iter(classifier::spirals(4096)), &mut random(1, Purpose::Training));
    let model =
        train::fit(&mut examples, &[48, 48, 1], candle_nn::loss::mse, epochs.parse()?, random, |_, _| ())?;
    let inputs: Vec<_> = examples.iter().map(|(point, _)| *point).collect();
    Ok(std::fs::write(file, onnx::export(&Int8Mlp::quantise(&model, &inputs), "classifier"))?)
}
