//! Training, quantisation and export.

use std::fs;

use candle_core::{Device, Tensor};
use candle_nn::loss;
use covey_inference::{CheckVector, Network};
use covey_models::network::attention::{self, Attention, ENCODED};
use covey_models::network::int8::Int8Mlp;
use covey_models::network::train::Perceptron;
use covey_models::network::{self, Mlp, train};
use covey_models::seed::{self, Purpose};
use covey_shared::models::{Networks, Task};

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

#[test]
fn attention_gives_the_same_scores_in_training_in_floats_in_int8_and_in_tract() {
    let encoder = Perceptron::new(&[2, 16, ENCODED], &mut seed::random(7, Purpose::Training)).unwrap();
    let (float, folder) = (Attention(encoder.to_mlp().unwrap()), tempfile::tempdir().unwrap());
    let set: Vec<_> = grid().into_iter().step_by(101).collect();
    let scores =
        |model: &dyn Networks, rows: &[[f32; 2]]| model.run(Task::Placement, rows.as_flattened(), 2).unwrap();
    let gap = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);

    // Rows that only pad a batch count for nothing, though real ones do.
    let padding: Vec<_> = (0..set.len()).map(|row| if row < 3 { 0f32 } else { -1e4 }).collect();
    let padding = Tensor::from_vec(padding, (1, set.len()), &Device::Cpu).unwrap();
    let encoded = encoder.forward(&train::matrix(&set).unwrap()).unwrap().unsqueeze(0).unwrap();
    let learning = attention::forward(&encoded, &padding).unwrap().to_vec2::<f32>().unwrap();
    assert!(gap(&learning[0], &scores(&float, &set[..3])) < 1e-5);
    assert!(gap(&learning[0][..3], &scores(&float, &set)) > 1e-3);

    let int8 = Attention(Int8Mlp::quantise(&float.0, &grid()));
    assert!(gap(&scores(&int8, &set), &scores(&float, &set)) < 0.02);
    attention::ship(&int8, Task::Placement, &[set[..1].to_vec(), set], folder.path()).unwrap();
    let read = |name| fs::read(folder.path().join(name)).unwrap();
    let network = Network::load(&read("placement.onnx")).unwrap();
    let mut vectors: Vec<CheckVector> = serde_json::from_slice(&read("placement.check.json")).unwrap();
    network.check(&vectors).unwrap();
    vectors[1].output[4] += 0.001;
    assert!(network.check(&vectors).is_err());
}
