"""Post-training quantisation of a float ONNX graph to int8.

Activations keep their whole calibrated range: clipping its rarest values shifts the scores of
entire regions, whereas rounding errors average out.

Weights get 7 bits, which cannot saturate on CPUs without VNNI; depthwise kernels, whose products
are widened before they are added, get 8. Rounded independently, such weights would change 1% of the
labels. So each weight's rounding error is compensated by the weights whose inputs are correlated
with its own, and what remains by the bias [1]_.

References
----------
.. [1] Frantar, Ashkboos, Hoefler and Alistarh, GPTQ, ICLR 2023. :arXiv:`2210.17323`
"""

import io
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, numpy_helper
from torch import Tensor
from torch.nn import functional

from pathseg.inference.onnx_runtime import import_onnxruntime
from pathseg.training.onnx.equalisation import equalise_channels
from pathseg.training.onnx.graphs import NamedTensors, compute_activations, read_attributes
from pathseg.typing import Float64Array

_MAX_WEIGHT_LEVEL = 63
_MAX_DEPTHWISE_WEIGHT_LEVEL = 127
_HESSIAN_DAMPING = 0.01
_WINDOWS_PER_FEED = 400
_MAX_COMPENSATED_FAN_IN = 1200  # the time of the compensation grows with the cube of the fan-in
_COLUMN_BLOCK_SIZE = 32


def quantise_model(
    model: onnx.ModelProto,
    feeds: Sequence[NamedTensors],
    *,
    float_node_names: list[str],
    tensor_overrides: dict[str, Any],
) -> onnx.ModelProto:
    """Return an int8 copy of `model`, calibrated on the inputs in `feeds`.

    The nodes in `float_node_names` are not quantised. `tensor_overrides` fixes the scale and the
    zero point of tensors, in the format of ONNX Runtime's `TensorQuantOverrides`.
    """
    float_model = equalise_channels(model, feeds)
    float_values = {
        tensor.name: numpy_helper.to_array(tensor) for tensor in float_model.graph.initializer
    }
    depthwise_overrides = {
        node.input[1]: [{"axis": 0, "reduce_range": False}]
        for node in float_model.graph.node
        if _is_depthwise(node, float_values)
    }
    int8_model = _quantise_to_nearest(
        float_model, feeds, float_node_names, tensor_overrides | depthwise_overrides
    )
    int8_initialisers = {tensor.name: tensor for tensor in int8_model.graph.initializer}
    int8_node_by_output = {node.output[0]: node for node in int8_model.graph.node}
    int8_node_by_name = {node.name: node for node in int8_model.graph.node}

    def get_levels_and_scale(dequantised_name: str) -> tuple[TensorProto, NDArray[Any]]:
        levels_name, scale_name, *_ = int8_node_by_output[dequantised_name].input
        return int8_initialisers[levels_name], numpy_helper.to_array(int8_initialisers[scale_name])

    convolutions = [
        node
        for node in float_model.graph.node
        if node.op_type == "Conv"
        and node.name not in float_node_names
        and sum(name in float_values for name in node.input[1:]) == 2  # constant weight and bias
        and float_values[node.input[1]][0].size <= _MAX_COMPENSATED_FAN_IN
    ]
    input_moments = _compute_input_moments(float_model, convolutions, feeds)
    for convolution, moments in zip(convolutions, input_moments, strict=True):
        _, weight_name, bias_name = convolution.input
        _, int8_weight_name, int8_bias_name = int8_node_by_name[convolution.name].input
        weight_tensor, weight_scale = get_levels_and_scale(int8_weight_name)
        bias_tensor, bias_scale = get_levels_and_scale(int8_bias_name)
        levels = float_values[weight_name].reshape(len(weight_scale), -1) / weight_scale[:, None]
        is_depthwise = weight_name in depthwise_overrides
        max_level = _MAX_DEPTHWISE_WEIGHT_LEVEL if is_depthwise else _MAX_WEIGHT_LEVEL
        weight_levels, bias_shift = round_with_compensation(levels, moments, max_level=max_level)
        bias_levels = np.round((float_values[bias_name] + bias_shift * weight_scale) / bias_scale)
        weight_tensor.raw_data = weight_levels.astype(np.int8).tobytes()
        bias_tensor.raw_data = bias_levels.clip(-(2**31), 2**31 - 1).astype("<i4").tobytes()
    return int8_model


def _is_depthwise(node: NodeProto, constants: NamedTensors) -> bool:
    """Return whether `node` convolves each channel with one kernel of `constants`."""
    if node.op_type != "Conv" or node.input[1] not in constants:
        return False
    return constants[node.input[1]].shape[:2] == (read_attributes(node).get("group", 1), 1)


def _quantise_to_nearest(
    model: onnx.ModelProto,
    feeds: Sequence[NamedTensors],
    float_node_names: list[str],
    tensor_overrides: dict[str, Any],
) -> onnx.ModelProto:
    """Quantise with ONNX Runtime, which rounds each weight to its nearest level."""
    import_onnxruntime()
    from onnxruntime import quantization

    pending_feeds = iter(feeds)

    class FeedReader(quantization.CalibrationDataReader):
        def get_next(self) -> NamedTensors | None:
            return next(pending_feeds, None)

    with tempfile.TemporaryDirectory() as directory, _suppress_quantiser_output():
        path = Path(directory, "int8.onnx")
        quantization.quantize_static(
            deepcopy(model),
            path,
            FeedReader(),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=float_node_names,
            calibrate_method=quantization.CalibrationMethod.MinMax,
            extra_options={"TensorQuantOverrides": tensor_overrides},
        )
        return onnx.load(path)


@contextmanager
def _suppress_quantiser_output() -> Iterator[None]:
    """ONNX Runtime's quantiser prints its progress, and logs advice through the root logger."""
    previous_level = logging.root.manager.disable
    logging.disable(max(previous_level, logging.WARNING))
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)


def _compute_input_moments(
    model: onnx.ModelProto, convolutions: list[NodeProto], feeds: Sequence[NamedTensors]
) -> list[Tensor]:
    """Return each convolution's (groups, D + 1, D + 1) second moments of its D inputs and of 1."""
    moments = [torch.zeros(())] * len(convolutions)
    generator = torch.Generator().manual_seed(0)
    input_names = {convolution.input[0] for convolution in convolutions}
    for activations in compute_activations(model, input_names, feeds):
        for index, convolution in enumerate(convolutions):
            attributes = read_attributes(convolution)
            planes = torch.from_numpy(activations[convolution.input[0]])
            windows = _sample_windows(planes, attributes, generator)
            windows = windows.unflatten(0, (attributes["group"], -1))
            windows = functional.pad(windows, (0, 0, 0, 1), value=1)  # the input of the bias
            moments[index] = moments[index] + windows @ windows.mT
    return moments


def _sample_windows(
    planes: Tensor, attributes: dict[str, Any], generator: torch.Generator
) -> Tensor:
    """Return (D, M): the inputs of a convolution at M random positions of (N, C, H, W) `planes`."""
    top, left, bottom, right = attributes["pads"]
    windows = functional.pad(planes, (left, right, top, bottom)).permute(0, 2, 3, 1)
    for axis, kernel_size, stride, dilation in zip(
        (1, 2),
        attributes["kernel_shape"],
        attributes["strides"],
        attributes["dilations"],
        strict=True,
    ):
        windows = windows.unfold(axis, (kernel_size - 1) * dilation + 1, stride)[..., ::dilation]
    output_shape = windows.shape[:3]
    indices = torch.randperm(output_shape.numel(), generator=generator)[:_WINDOWS_PER_FEED]
    return windows[np.unravel_index(indices.numpy(), output_shape)].flatten(1).T


def round_with_compensation(
    levels: NDArray[np.floating], moments: Tensor, *, max_level: int = _MAX_WEIGHT_LEVEL
) -> tuple[Float64Array, Float64Array]:
    """Round the (outputs, D) weights `levels` column by column, as in GPTQ.

    `moments` holds the (groups, D + 1, D + 1) second moments of the inputs and of a constant 1.
    Returns the integer levels, of at most `max_level` in magnitude, and the amount to add to each
    output's bias, also in levels.
    """
    group_count, column_count, _ = moments.shape
    fan_in = column_count - 1
    moments = moments.double()
    mean_diagonal = moments.diagonal(dim1=1, dim2=2)[:, :-1].mean(1)[:, None, None]
    damping = (_HESSIAN_DAMPING * mean_diagonal + 1e-6) * torch.eye(column_count)
    inverse = torch.linalg.inv(moments + damping)
    cholesky = torch.linalg.cholesky((inverse + inverse.mT) / 2, upper=True).numpy()

    # The last column accumulates the shift of the bias.
    weights = np.pad(levels.astype(np.float64), ((0, 0), (0, 1)))
    weights = weights.reshape(group_count, -1, column_count)
    for start in range(0, fan_in, _COLUMN_BLOCK_SIZE):
        stop = min(start + _COLUMN_BLOCK_SIZE, fan_in)
        errors = []
        for column in range(start, stop):
            rounded = weights[..., column].round().clip(-max_level, max_level)
            error = (weights[..., column] - rounded) / cholesky[:, None, column, column]
            weights[..., column:stop] -= error[..., None] * cholesky[:, None, column, column:stop]
            errors.append(error)
        weights[..., stop:] -= np.stack(errors, axis=2) @ cholesky[:, start:stop, stop:]
    rows = weights.reshape(-1, column_count)
    return rows[:, :-1].round(), rows[:, -1]
