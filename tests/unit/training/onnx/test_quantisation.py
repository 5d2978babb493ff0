import logging

import numpy as np
import pytest
import torch
from onnx import TensorProto, numpy_helper
from support.networks import export_onnx, run_onnx
from torch import nn

from pathseg.training.onnx.quantisation import quantise_model, round_with_compensation

pytestmark = pytest.mark.needs_torch

FEEDS = [
    {"x": batch}
    for batch in np.random.default_rng(0).normal(size=(3, 1, 3, 24, 24)).astype(np.float32)
]


@pytest.fixture(scope="module")
def float_model():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 2, 1)]
    return export_onnx(nn.Sequential(*layers), FEEDS[0]["x"].shape)


@pytest.fixture(scope="module")
def int8_model(float_model):
    return quantise_model(float_model, FEEDS[1:], float_node_names=["/3/Conv"], tensor_overrides={})


def list_kernels(model, data_type):
    return [
        numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
        if tensor.data_type == data_type and len(tensor.dims) == 4
    ]


def test_int8_output_is_close_to_the_float_output(float_model, int8_model):
    (expected,) = run_onnx(float_model, FEEDS[0])
    (actual,) = run_onnx(int8_model, FEEDS[0])
    assert 0 < np.abs(actual - expected).mean() < 0.005 * np.ptp(expected)


def test_weights_have_seven_bits_and_depthwise_weights_eight(int8_model):
    kernels = list_kernels(int8_model, TensorProto.INT8)
    max_level_by_shape = {kernel.shape: np.abs(kernel).max() for kernel in kernels}
    assert max_level_by_shape == {(8, 3, 3, 3): 63, (8, 1, 3, 3): 127}


@pytest.mark.parametrize("channel_count", [8, 64])
@pytest.mark.parametrize("kernel_size", [3, 5])
@pytest.mark.parametrize("is_depthwise", [False, True])
def test_largest_products_do_not_saturate(channel_count, kernel_size, is_depthwise):
    group_count = channel_count if is_depthwise else 1
    layer = nn.Conv2d(channel_count, channel_count, kernel_size, groups=group_count)
    nn.init.ones_(layer.weight)
    nn.init.zeros_(layer.bias)
    feed = {"x": np.ones((1, channel_count, 8, 8), np.float32)}
    model = export_onnx(layer, feed["x"].shape)
    int8_model = quantise_model(model, [feed], float_node_names=[], tensor_overrides={})
    np.testing.assert_allclose(run_onnx(int8_model, feed)[0], layer.weight[0].numel(), rtol=0.01)


def test_excluded_node_keeps_float_weights(int8_model):
    assert [kernel.shape for kernel in list_kernels(int8_model, TensorProto.FLOAT)] == [
        (2, 8, 1, 1)
    ]


def test_disabled_logging_level_of_the_host_is_kept(float_model):
    logging.disable(logging.INFO)
    try:
        quantise_model(float_model, FEEDS[:1], float_node_names=[], tensor_overrides={})
        assert logging.root.manager.disable == logging.INFO
    finally:
        logging.disable(logging.NOTSET)


def test_compensated_rounding_beats_nearest_rounding_on_correlated_inputs():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(40, 4)) @ rng.normal(size=(4, 500)) + rng.normal(1, 0.1, (40, 500))
    inputs_with_constant = np.vstack([inputs, np.ones(500)])
    moments = torch.from_numpy(inputs_with_constant @ inputs_with_constant.T)[None]
    levels = rng.uniform(-60, 60, (6, 40))
    rounded, bias_shift = round_with_compensation(levels, moments)
    np.testing.assert_array_equal(rounded, rounded.round())
    compensated_error = (rounded - levels) @ inputs + bias_shift[:, None]
    nearest_error = (levels.round() - levels) @ inputs
    assert np.square(compensated_error).mean() < 0.2 * np.square(nearest_error).mean()
