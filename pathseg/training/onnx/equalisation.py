"""Cross-layer equalisation: evening out the ranges of a float graph's channels before quantisation.

All channels of a tensor share one int8 scale, so a channel with a wide range costs the others their
precision. A channel can be divided by a factor in the convolutions that write it and multiplied by
it in those that read it, without changing the function that the graph computes.
"""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, numpy_helper

from pathseg.training.onnx.graphs import NamedTensors, compute_activations, read_attributes
from pathseg.typing import Float32Array

# Below 1, since the weights that read a rescaled channel lose precision in turn.
_EQUALISATION_EXPONENT = 0.7
_MIN_RELATIVE_RANGE = 0.5  # a narrow channel may only have been inactive on the calibration inputs
_MAX_RELATIVE_RANGE = 100
# Operators that commute with the scale of a channel, and how many of their inputs carry it.
_SCALE_PRESERVING_INPUT_COUNTS = {"Relu": 1, "Add": 2, "Resize": 1, "MaxPool": 1}

type _TensorGroup = frozenset[str]  # tensors whose channels must be rescaled together


def equalise_channels(model: onnx.ModelProto, feeds: Sequence[NamedTensors]) -> onnx.ModelProto:
    """Return a copy of `model` with the same outputs, whose channels on `feeds` are more even."""
    model = deepcopy(model)
    initialisers = {tensor.name: tensor for tensor in model.graph.initializer}
    convolutions_by_group = _find_scalable_groups(model.graph.node, initialisers)
    # A ReLU is fused with the node before it, so its input is never quantised.
    relu_input_names = {node.input[0] for node in model.graph.node if node.op_type == "Relu"}
    quantised_names = set[str]().union(*convolutions_by_group) - relu_input_names
    ranges_by_tensor = _measure_channel_ranges(model, quantised_names, feeds)
    for group, convolutions in convolutions_by_group.items():
        factors = _compute_factors([ranges_by_tensor[name] for name in group & quantised_names])
        for convolution in convolutions:
            if convolution.output[0] in group:
                for weight_or_bias_name in convolution.input[1:]:
                    _scale_initialiser(initialisers[weight_or_bias_name], 1 / factors, axis=0)
            if convolution.input[0] in group:
                weight = initialisers[convolution.input[1]]
                is_depthwise = weight.dims[1] == 1
                _scale_initialiser(weight, factors, axis=0 if is_depthwise else 1)
    return model


def _compute_factors(channel_ranges: list[Float32Array]) -> Float32Array:
    """Return the divisor of each channel of a group, from the (C,) ranges of each of its tensors.

    Each tensor has its own int8 scale, so its ranges count relative to their median. Otherwise the
    last tensor of a residual stream, which is by far the widest, would decide for all.
    """
    ranges = np.array(channel_ranges)
    relative_ranges = ranges / (np.median(ranges, axis=1, keepdims=True) + 1e-6)
    widest = relative_ranges.max(axis=0).clip(_MIN_RELATIVE_RANGE, _MAX_RELATIVE_RANGE)
    return widest**_EQUALISATION_EXPONENT


def _find_scalable_groups(
    nodes: Sequence[NodeProto], initialisers: dict[str, TensorProto]
) -> dict[_TensorGroup, list[NodeProto]]:
    """Return the groups that only scalable convolutions write and read, with those convolutions."""
    group_by_tensor = {node.output[0]: frozenset(node.output) for node in nodes}
    for node in nodes:
        if node.op_type in _SCALE_PRESERVING_INPUT_COUNTS:
            input_count = _SCALE_PRESERVING_INPUT_COUNTS[node.op_type]
            linked_names = [*node.input[:input_count], *node.output]
            group = frozenset().union(*(group_by_tensor.get(name, {name}) for name in linked_names))
            group_by_tensor |= dict.fromkeys(group, group)

    convolutions_by_group = {}
    for group in dict.fromkeys(group_by_tensor.values()):
        boundary_nodes = [
            node
            for node in nodes
            if group & {*node.input, *node.output}
            and node.op_type not in _SCALE_PRESERVING_INPUT_COUNTS
        ]
        if len(boundary_nodes) > 1 and all(
            _is_scalable_convolution(node, initialisers) for node in boundary_nodes
        ):
            convolutions_by_group[group] = boundary_nodes
    return convolutions_by_group


def _is_scalable_convolution(node: NodeProto, initialisers: dict[str, TensorProto]) -> bool:
    """Return whether `node` is an ungrouped or depthwise convolution with constant weights."""
    if node.op_type != "Conv" or not all(name in initialisers for name in node.input[1:]):
        return False
    group_count = read_attributes(node).get("group", 1)
    return group_count == 1 or initialisers[node.input[1]].dims[:2] == [group_count, 1]


def _measure_channel_ranges(
    model: onnx.ModelProto, tensor_names: set[str], feeds: Sequence[NamedTensors]
) -> NamedTensors:
    """Return the largest absolute value of each channel of the named tensors, over all `feeds`."""
    ranges_by_tensor: NamedTensors = {}
    for activations in compute_activations(model, tensor_names, feeds):
        for name in tensor_names:
            ranges = np.abs(activations[name]).max(axis=(0, 2, 3))
            ranges_by_tensor[name] = np.maximum(ranges_by_tensor.get(name, ranges), ranges)
    return ranges_by_tensor


def _scale_initialiser(tensor: TensorProto, factors: NDArray[np.floating], *, axis: int) -> None:
    """Multiply `tensor` by `factors` along `axis`, in place."""
    values = numpy_helper.to_array(tensor).swapaxes(axis, -1) * factors
    tensor.raw_data = values.swapaxes(axis, -1).astype("<f4").tobytes()
