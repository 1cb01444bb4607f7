//! Writes an int8 network as ONNX.
//!
//! Layers use `MatMulInteger`, which tract runs on integer kernels; it would run the more usual
//! quantise-dequantise pairs in floats. Each `QuantizeLinear` has scale 1 after an explicit `Mul`,
//! because some runtimes divide by the scale and others multiply by its rounded inverse.

use prost::Message;
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::{Dimension, dimension};
use tract_onnx::pb::{self, type_proto};

use super::attention::{PARTS, SIGNS};
use super::int8::{Int8Mlp, Int8Neuron, LEVELS, ZERO_POINT};

const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;
const INPUT: &str = "features";

pub fn export(model: &Int8Mlp, name: &str) -> Vec<u8> {
    Chain::of(model, name).finish(model.layers.last().map_or(0, Vec::len))
}

/// The encoder runs on integers. Attention itself multiplies activations by activations, in floats.
pub fn export_attention(encoder: &Int8Mlp, name: &str) -> Vec<u8> {
    let mut chain = Chain::of(encoder, name);
    let widths = PARTS.iter().flat_map(|&width| (width as i64).to_le_bytes());
    let split = chain.then("Split", [tensor(DataType::Int64, &[PARTS.len()], widths)]);
    split.attribute.push(integer("axis", 1));
    split.output = ["query", "key", "value", "own"].map(String::from).into();

    let affinities = chain.then("Gemm", []);
    affinities.input = vec!["query".into(), "key".into()];
    affinities.attribute.push(integer("transB", 1));
    chain.then("Softmax", []);
    chain.then("MatMul", []).input.push("value".into());
    chain.then("Add", []).input.push("own".into());
    chain.then("Relu", []);
    chain.then("MatMul", [floats(&[SIGNS.len(), 1], SIGNS)]);
    chain.finish(1)
}

/// A graph in which each node reads the one before it, and constants, unless it is told otherwise.
struct Chain {
    graph: pb::GraphProto,
}

impl Chain {
    fn of(model: &Int8Mlp, name: &str) -> Self {
        let mut chain = Self { graph: pb::GraphProto { name: name.into(), ..Default::default() } };
        chain.graph.input.push(rows(INPUT.into(), model.layers.first().map_or(0, |layer| inputs_of(layer))));
        chain.then("Mul", [floats(&[], [LEVELS])]);
        for layer in &model.layers {
            chain.layer(layer);
        }
        chain
    }

    fn finish(mut self, outputs: usize) -> Vec<u8> {
        self.graph.output.push(rows(self.end(), outputs));
        let model = pb::ModelProto {
            ir_version: IR_VERSION,
            opset_import: vec![pb::OperatorSetIdProto { domain: String::new(), version: OPSET }],
            producer_name: "covey".into(),
            graph: Some(self.graph),
            ..Default::default()
        };
        model.encode_to_vec()
    }

    fn end(&self) -> String {
        self.graph.node.last().map_or(INPUT, |node| &node.name).into()
    }

    fn then(&mut self, op: &str, constants: impl IntoIterator<Item = pb::TensorProto>) -> &mut pb::NodeProto {
        let name = format!("{op}_{}", self.graph.node.len());
        let mut input = vec![self.end()];
        for constant in constants {
            let name = format!("{name}_input_{}", input.len());
            input.push(name.clone());
            self.graph.initializer.push(pb::TensorProto { name, ..constant });
        }
        let output = vec![name.clone()];
        self.graph.node.push_mut(pb::NodeProto {
            name,
            op_type: op.into(),
            input,
            output,
            ..Default::default()
        })
    }

    fn layer(&mut self, neurons: &[Int8Neuron]) {
        let (inputs, outputs) = (inputs_of(neurons), neurons.len());
        let weights = (0..inputs).flat_map(|input| neurons.iter().map(move |neuron| neuron.weights[input]));
        let biases = neurons.iter().flat_map(|neuron| neuron.bias.to_le_bytes());

        self.then("QuantizeLinear", [floats(&[], [1.0]), bytes(&[], [ZERO_POINT])]);
        self.then("MatMulInteger", [bytes(&[inputs, outputs], weights)]);
        self.then("Add", [tensor(DataType::Int32, &[outputs], biases)]);
        self.then("Cast", []).attribute.push(integer("to", DataType::Float as i64));
        self.then("Mul", [floats(&[outputs], neurons.iter().map(|neuron| neuron.multiplier))]);
    }
}

fn inputs_of(layer: &[Int8Neuron]) -> usize {
    layer.first().map_or(0, |neuron| neuron.weights.len())
}

fn integer(name: &str, i: i64) -> pb::AttributeProto {
    pb::AttributeProto { name: name.into(), r#type: AttributeType::Int as i32, i, ..Default::default() }
}

fn floats(shape: &[usize], values: impl IntoIterator<Item = f32>) -> pb::TensorProto {
    tensor(DataType::Float, shape, values.into_iter().flat_map(f32::to_le_bytes))
}

fn bytes(shape: &[usize], values: impl IntoIterator<Item = i8>) -> pb::TensorProto {
    tensor(DataType::Int8, shape, values.into_iter().map(i8::cast_unsigned))
}

fn tensor(data_type: DataType, shape: &[usize], raw: impl Iterator<Item = u8>) -> pb::TensorProto {
    let dims = shape.iter().map(|&size| size as i64).collect();
    pb::TensorProto { data_type: data_type as i32, dims, raw_data: raw.collect(), ..Default::default() }
}

/// Any number of rows of `width` floats.
fn rows(name: String, width: usize) -> pb::ValueInfoProto {
    let dim = [dimension::Value::DimParam("N".into()), dimension::Value::DimValue(width as i64)]
        .map(|value| Dimension { value: Some(value), ..Default::default() });
    let shape = Some(pb::TensorShapeProto { dim: dim.into() });
    let tensor =
        type_proto::Value::TensorType(type_proto::Tensor { elem_type: DataType::Float as i32, shape });
    let r#type = Some(pb::TypeProto { value: Some(tensor), ..Default::default() });
    pb::ValueInfoProto { name, r#type, ..Default::default() }
}
