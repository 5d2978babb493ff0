"""Exporting a trained network as the ONNX graphs of a bundle."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from pathseg.inference.bundle import WEIGHTS_FILES
from pathseg.inference.metadata import InputNormalisation
from pathseg.inference.onnx_runtime import INPUT_NAME
from pathseg.inference.patch_classifier import split_into_patches
from pathseg.networks.architectures import Network, normalise_pixels
from pathseg.networks.node_names import list_renormalisation_nodes, list_score_nodes
from pathseg.networks.torch_compat import export_traced_onnx
from pathseg.training.onnx.quantisation import quantise_model
from pathseg.training.onnx.repacking import repack_model
from pathseg.typing import RgbImage

_FLOAT_INPUT_NAME = "normalised"
_INPUT_SCALE = np.array(1 / InputNormalisation().scale, np.float32)
_INPUT_ZERO_POINT = np.array(InputNormalisation().offset, np.uint8)


def export_graphs(network: Network, directory: Path, *, calibration_crops: RgbImage) -> bool:
    """Write `float32.onnx` and, for a convolutional `network`, `int8.onnx` into `directory`.

    The int8 ranges are calibrated on the (N, H, W, 3) `calibration_crops`. Returns whether an int8
    graph was written.
    """
    patch_size = network.design.patch_size
    batches = [
        split_into_patches(crop, patch_size) if patch_size else crop[None]
        for crop in calibration_crops
    ]
    float_model = trace_network(network, batches[0])
    has_int8 = not network.tile_size
    if has_int8:
        int8_model = convert_to_int8(float_model, batches, is_patch_classifier=bool(patch_size))
        onnx.save(repack_model(int8_model), directory / WEIGHTS_FILES["int8"])
    add_uint8_input(float_model)
    onnx.save(float_model, directory / WEIGHTS_FILES["float32"])
    return has_int8


class _ChannelsLast(nn.Module):
    """Permutes the outputs to (N, H, W, C). The attribute name `network` starts all node names."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(output.permute(0, 2, 3, 1) for output in self.network(image).values())


def trace_network(network: Network, batch: RgbImage) -> onnx.ModelProto:
    """Return a float graph of `network` with normalised input, traced on the uint8 `batch`."""
    example = normalise_pixels(batch[:2])
    with torch.no_grad():
        output_names = list(network.eval()(example))
    dynamic_axes = {}
    if network.design.patch_size:
        dynamic_axes = {name: {0: "patches"} for name in (_FLOAT_INPUT_NAME, *output_names)}
    elif not network.tile_size:
        dynamic_axes = {name: {1: f"{name}_height", 2: f"{name}_width"} for name in output_names}
        dynamic_axes[_FLOAT_INPUT_NAME] = {2: "height", 3: "width"}
    serialised_model = export_traced_onnx(
        _ChannelsLast(network).eval(),
        example,
        input_name=_FLOAT_INPUT_NAME,
        output_names=output_names,
        dynamic_axes=dynamic_axes,
    )
    return onnx.load_from_string(serialised_model)


def convert_to_int8(
    float_model: onnx.ModelProto, batches: list[RgbImage], *, is_patch_classifier: bool
) -> onnx.ModelProto:
    """Return an int8 copy, with uint8 input, of a traced graph. It is calibrated on `batches`."""
    float_node_names = list_renormalisation_nodes(float_model.graph)
    float_node_names += list_score_nodes(float_model.graph, is_patch_classifier=is_patch_classifier)
    # With this quantisation of the input, its integers are the pixel values themselves.
    input_quantisation = {"scale": _INPUT_SCALE, "zero_point": _INPUT_ZERO_POINT}
    int8_model = quantise_model(
        float_model,
        [{_FLOAT_INPUT_NAME: normalise_pixels(batch).numpy()} for batch in batches],
        float_node_names=float_node_names,
        tensor_overrides={_FLOAT_INPUT_NAME: [input_quantisation]},
    )
    add_uint8_input(int8_model)
    return int8_model


def add_uint8_input(model: onnx.ModelProto) -> None:
    """Make a traced `model` take (N, H, W, 3) uint8 pixels, in place.

    In an int8 graph they replace the quantised input, so they are never converted to floats.
    """
    graph = model.graph
    batch_size, _, height, width = (
        dimension.dim_param or dimension.dim_value
        for dimension in graph.input[0].type.tensor_type.shape.dim
    )
    graph.input[0].CopyFrom(
        helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, [batch_size, height, width, 3])
    )
    graph.initializer.append(numpy_helper.from_array(_INPUT_SCALE, "rgb_scale"))
    graph.initializer.append(numpy_helper.from_array(_INPUT_ZERO_POINT, "rgb_offset"))
    first_consumer = next((node for node in graph.node if _FLOAT_INPUT_NAME in node.input), None)
    if first_consumer and first_consumer.op_type == "QuantizeLinear":
        planes_name = first_consumer.output[0]
        graph.node.remove(first_consumer)
    else:
        planes_name = "rgb_planes"
        inputs = [planes_name, "rgb_scale", "rgb_offset"]
        graph.node.insert(0, helper.make_node("DequantizeLinear", inputs, [_FLOAT_INPUT_NAME]))
    transpose = helper.make_node("Transpose", [INPUT_NAME], [planes_name], perm=[0, 3, 1, 2])
    graph.node.insert(0, transpose)
