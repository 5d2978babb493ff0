"""Tiny torch networks whose outputs are known, and their ONNX graphs."""

import numpy as np
import onnx
import torch
from torch import nn

from pathseg.inference.onnx_runtime import open_session
from pathseg.networks.torch_compat import export_traced_onnx


def build_darkness_network(output_count=2):
    """Build a convolution whose last channel is positive where the image is darker than 0.3."""
    layer = nn.Conv2d(3, output_count, 3, padding=1, padding_mode="replicate")
    with torch.no_grad():
        layer.weight.zero_()
        layer.bias.zero_()
        layer.weight[-1] = -30 / 27
        layer.bias[-1] = 9
    return layer.eval()


def predict_darkness(rgb):
    """Return the class index that the darkness network gives each pixel of `rgb`."""
    planes = torch.tensor(rgb).permute(2, 0, 1) / 255
    return build_darkness_network()(planes).argmax(0).numpy().astype(np.uint8)


def export_onnx(module, input_shape, dynamic_axes=()):
    """Return `module` as an ONNX model whose input is named "x"."""
    axis_names = {axis: f"n{axis}" for axis in dynamic_axes}
    example = torch.zeros(input_shape)
    graph = export_traced_onnx(module, example, input_name="x", dynamic_axes={"x": axis_names})
    return onnx.load_from_string(graph)


def run_onnx(model, feed):
    """Return the list of outputs of the ONNX `model`."""
    return open_session(model.SerializeToString()).run(None, feed)
