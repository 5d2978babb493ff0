import numpy as np
import pytest
import torch
from support.networks import export_onnx, run_onnx
from torch import nn

from pathseg.training.onnx.equalisation import equalise_channels
from pathseg.training.onnx.graphs import compute_activations

pytestmark = pytest.mark.needs_torch

FEED = {"x": np.random.default_rng(0).normal(size=(1, 3, 16, 16)).astype(np.float32)}


class ResidualNetwork(nn.Module):
    """Channel 0 of its first layer has 100 times the range of the others."""

    def __init__(self, activation):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.first = nn.Conv2d(3, 8, 3, padding=1)
            self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
            self.last = nn.Conv2d(8, 2, 1)
        self.activation = activation
        self.first.weight.data[0] *= 100

    def forward(self, image):
        features = self.activation(self.first(image))
        return self.last(features + self.depthwise(features))


def compute_range_ratio(model):
    """Return the widest channel range at the input of the last layer, over the median range."""
    name = model.graph.node[-1].input[0]
    (activations,) = compute_activations(model, {name}, [FEED])
    ranges = np.abs(activations[name]).max(axis=(0, 2, 3))
    return ranges.max() / np.median(ranges)


def test_wide_channel_is_narrowed_without_changing_the_output():
    model = export_onnx(ResidualNetwork(nn.ReLU()), FEED["x"].shape)
    equalised_model = equalise_channels(model, [FEED])
    assert compute_range_ratio(equalised_model) < compute_range_ratio(model) / 5
    np.testing.assert_allclose(run_onnx(equalised_model, FEED), run_onnx(model, FEED), atol=1e-4)


def test_channels_are_not_rescaled_across_a_nonlinear_operator():
    network = nn.Sequential(nn.Conv2d(3, 3, 1), ResidualNetwork(nn.Sigmoid()))
    model = export_onnx(network, FEED["x"].shape)
    equalised_model = equalise_channels(model, [FEED])
    np.testing.assert_allclose(run_onnx(equalised_model, FEED), run_onnx(model, FEED), atol=1e-4)
