//! Training, quantisation and export.

use std::fs;

use candle_nn::loss;
use covey_inference::{CheckVector, Network};
use covey_models::network::int8::Int8Mlp;
use covey_models::network::{self, Mlp, train};
use covey_models::seed::{self, Purpose};

fn grid() -> Vec<[f32; 2]> {
    (0..1024u16).map(|at| [f32::from(at / 32) / 31.0, f32::from(at % 32) / 31.0]).collect()
}

/// Learns a distance, which no network without a working ReLU can.
fn learn_distance(epochs: usize) -> anyhow::Result<Mlp> {
    let mut examples: Vec<_> = grid().into_iter().map(|[a, b]| ([a, b], [(a - b).abs()])).collect();
    train::fit(
        &mut examples,
        &[32, 16, 1],
        loss::mse,
        epochs,
        &mut seed::random(7, Purpose::Training),
        |_, _| (),
    )
}

#[test]
fn a_seed_reproduces_a_network() {
    assert_eq!(learn_distance(2).unwrap(), learn_distance(2).unwrap());
}

#[test]
fn a_trained_network_survives_quantisation_export_and_tract() {
    let (inputs, folder) = (grid(), tempfile::tempdir().unwrap());
    let float = learn_distance(100).unwrap();
    let int8 = Int8Mlp::quantise(&float, &inputs);
    network::ship(&int8, "distance", &inputs[..40], folder.path()).unwrap();

    let read = |name| fs::read(folder.path().join(name)).unwrap();
    let network = Network::load(&read("distance.onnx")).unwrap();
    network
        .check(&serde_json::from_slice::<Vec<CheckVector>>(&read("distance.check.json")).unwrap())
        .unwrap();
    let outputs = network.run(inputs.as_flattened(), 2).unwrap();
    assert_eq!(outputs, inputs.iter().flat_map(|input| int8.run(input)).collect::<Vec<_>>());
    for ([a, b], output) in inputs.into_iter().zip(outputs) {
        let unrounded = float.run(&[a, b])[0];
        assert!((output - unrounded).abs() < 0.02, "{unrounded} became {output}");
        assert!((output - (a - b).abs()).abs() < 0.08, "|{a} - {b}| is not {output}");
    }
}
