import numpy as np
import onnx
import pytest
import torch
from support.networks import run_onnx
from torch import nn

from pathseg.networks.design import NetworkDesign
from pathseg.training.onnx.export import convert_to_int8, trace_network
from pathseg.training.onnx.graphs import read_attributes
from pathseg.training.onnx.repacking import repack_model

pytestmark = pytest.mark.needs_torch


class UpsamplingNetwork(nn.Module):
    """The two patterns that are rewritten, with the attributes that the export reads."""

    design = NetworkDesign()
    tile_size = None

    def __init__(self, kernel_size, stride):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.layers = nn.Sequential(
                nn.Conv2d(3, 8, kernel_size, stride, padding=kernel_size // 2),
                nn.ReLU(),
                nn.Upsample(scale_factor=2),
                nn.Conv2d(8, 2, 3, padding=1),
            )

    def forward(self, image):
        return {"scores": self.layers(image)}


@pytest.mark.parametrize(
    ("kernel_size", "stride", "expected_kernel_shape"),
    [(3, 2, [3, 2]), (5, 2, [5, 3]), (7, 2, [7, 3]), (3, 1, [3, 3])],
)
def test_repacked_graph_has_bit_identical_outputs(kernel_size, stride, expected_kernel_shape):
    rng = np.random.default_rng(0)
    batch = rng.integers(0, 256, (1, 32, 32, 3), np.uint8)
    float_model = trace_network(UpsamplingNetwork(kernel_size, stride), batch)
    int8_model = convert_to_int8(float_model, [batch], is_patch_classifier=False)
    repacked_model = repack_model(int8_model)

    onnx.checker.check_model(repacked_model)
    nodes = repacked_model.graph.node
    first_convolution = next(node for node in nodes if node.op_type == "Conv")
    assert read_attributes(first_convolution)["kernel_shape"] == expected_kernel_shape
    assert "Resize" not in {node.op_type for node in nodes}
    feed = {"rgb": rng.integers(0, 256, (1, 24, 44, 3), np.uint8)}
    np.testing.assert_array_equal(run_onnx(repacked_model, feed), run_onnx(int8_model, feed))
