"""The node names of released graphs and of newly exported ones are those that are looked up."""

import numpy as np
import onnx
import pytest
from support.networks import run_onnx

from pathseg.inference.bundle import load_bundle
from pathseg.networks import node_names
from pathseg.networks.architectures import build_network
from pathseg.networks.design import NetworkDesign
from pathseg.training.onnx.export import add_uint8_input, trace_network

pytestmark = pytest.mark.needs_torch

BATCH = np.zeros((1, 64, 64, 3), np.uint8)


def load_shipped_model(name, precision):
    return onnx.load_from_string(load_bundle(name).read_weights(precision))


def compute_encoder_strides(model):
    tensor_names = node_names.find_encoder_outputs(model.graph)
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, tensor_names))
    return [64 // output.shape[2] for output in run_onnx(model, {"rgb": BATCH})[-2:]]


@pytest.fixture(scope="module")
def traced_model():
    design = NetworkDesign(encoder="test_resnet", encoder_mean=(0, 0, 0), encoder_std=(1, 1, 1))
    model = trace_network(build_network(design, class_count=2), BATCH)
    add_uint8_input(model)
    return model


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_encoder_outputs_are_located_in_a_released_graph(precision):
    assert compute_encoder_strides(load_shipped_model("epithelium", precision)) == [16, 8]


def test_encoder_outputs_are_located_in_a_new_graph(traced_model):
    assert compute_encoder_strides(traced_model) == [16, 8]


def test_graph_without_a_head_has_no_encoder_outputs():
    assert node_names.find_encoder_outputs(onnx.GraphProto()) is None


def test_nodes_that_stay_in_float_are_located_in_a_new_graph(traced_model):
    graph = traced_model.graph
    assert node_names.list_score_nodes(graph, is_patch_classifier=False) == ["/network/scores/Conv"]
    op_type_by_name = {node.name: node.op_type for node in graph.node}
    op_types = {op_type_by_name[name] for name in node_names.list_renormalisation_nodes(graph)}
    assert {"Mul", "Add"} <= op_types
