"""Two rewrites of an int8 graph that avoid ONNX Runtime's slowest kernels and change no output.

ONNX Runtime runs int8 layers channels-last, so it cancels the transposes that are added here.
"""

from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from pathseg.inference.onnx_runtime import INPUT_NAME
from pathseg.training.onnx.graphs import read_attributes

_PACKED_PIXELS = 4  # RGB pixels that become one of 12 channels; fast kernels need multiples of 4
_TO_CHANNELS_FIRST = [0, 3, 1, 2]
_TO_CHANNELS_LAST = [0, 2, 3, 1]


def repack_model(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a faster copy of an int8 `model`. The width of its uint8 input must divide by 4."""
    model = deepcopy(model)
    editor = _GraphEditor(model.graph)
    for node in list(model.graph.node):
        dequantise = editor.node_by_output.get(node.input[0]) if node.input else None
        if not dequantise or dequantise.op_type != "DequantizeLinear":
            continue
        consumers = editor.find_consumers(node)
        if [consumer.op_type for consumer in consumers] != ["QuantizeLinear"]:
            continue
        source = editor.node_by_output.get(dequantise.input[0])
        if node.op_type == "Conv" and source and source.input[0] == INPUT_NAME:
            _pack_first_convolution(editor, dequantise, node, consumers[0])
        elif node.op_type == "Resize":
            _replace_resize_with_concat(editor, dequantise, node, consumers[0])
    editor.commit()
    return model


class _GraphEditor:
    """Collects new and replaced nodes, until `commit` writes them into the graph."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._name_count = 0
        self._original_nodes: list[NodeProto] = list(graph.node)
        self._initialisers = {tensor.name: tensor for tensor in graph.initializer}
        self.node_by_output = {name: node for node in self._original_nodes for name in node.output}

    def find_consumers(self, producer: NodeProto) -> list[NodeProto]:
        """Return the original nodes that read the first output of `producer`."""
        return [node for node in self._original_nodes if producer.output[0] in node.input]

    def get_constant(self, name: str) -> Any:
        """Return the array of the initialiser or of the Constant node that defines `name`."""
        tensor = self._initialisers.get(name) or self.node_by_output[name].attribute[0].t
        return numpy_helper.to_array(tensor)

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node whose `inputs` are tensor names or constants, and return its output's name."""
        input_names = [
            value if isinstance(value, str) else self._add_constant(value) for value in inputs
        ]
        output_name = self._generate_name()
        node = helper.make_node(op_type, input_names, [output_name], **attributes)
        self.node_by_output[output_name] = node
        return output_name

    def replace_node(self, node: NodeProto, channels_last_name: str) -> None:
        """Compute the output of `node` by transposing the tensor `channels_last_name`."""
        output_name = node.output[0]
        self.node_by_output[output_name] = helper.make_node(
            "Transpose", [channels_last_name], [output_name], perm=_TO_CHANNELS_FIRST
        )

    def commit(self) -> None:
        """Rewrite the graph with only what its outputs depend on, in topological order."""
        producer_by_tensor: dict[str, NodeProto | None] = {}
        stack = [output.name for output in self._graph.output]
        while stack:
            node = self.node_by_output.get(stack[-1])
            input_names = node.input if node else ()
            if unvisited := [name for name in input_names if name not in producer_by_tensor]:
                stack += reversed(unvisited)
            else:
                producer_by_tensor[stack.pop()] = node
        node_by_id = {id(node): node for node in producer_by_tensor.values() if node}
        nodes = deepcopy(list(node_by_id.values()))
        initialisers = deepcopy(
            [tensor for name, tensor in self._initialisers.items() if name in producer_by_tensor]
        )
        for field in ("node", "initializer", "value_info"):
            self._graph.ClearField(field)
        self._graph.node.extend(nodes)
        self._graph.initializer.extend(initialisers)

    def _add_constant(self, values: Any) -> str:
        name = self._generate_name()
        self._initialisers[name] = numpy_helper.from_array(np.asarray(values), name)
        return name

    def _generate_name(self) -> str:
        self._name_count += 1
        return f"repacked_{self._name_count}"


def _pack_first_convolution(
    editor: _GraphEditor, dequantise: NodeProto, convolution: NodeProto, quantise: NodeProto
) -> None:
    """Turn a convolution of stride 2 on 3 channels into one on 12, which outputs pixel pairs.

    `dequantise` precedes the convolution and `quantise` follows it. Any other shape is left as is.
    """
    attributes = read_attributes(convolution)
    kernel_size = attributes["kernel_shape"][0]
    padding = kernel_size // 2
    supported_attributes = {
        "dilations": [1, 1],
        "group": 1,
        "kernel_shape": [kernel_size] * 2,
        "pads": [padding] * 4,
        "strides": [2, 2],
    }
    has_bias = len(convolution.input) == 3
    if attributes != supported_attributes or kernel_size not in {3, 5, 7} or not has_bias:
        return
    # Each is a list of the integer levels, the scales and the zero points.
    weight_arrays, bias_arrays = (
        [editor.get_constant(name) for name in editor.node_by_output[dequantised_name].input]
        for dequantised_name in convolution.input[1:]
    )
    kernel, *weight_quantisation = weight_arrays
    packed_kernel = _pack_kernel(kernel)
    packed_width = packed_kernel.shape[3]

    packed_pixels = editor.add_node("Reshape", INPUT_NAME, [0, 0, -1, 3 * _PACKED_PIXELS])
    packed_planes = editor.add_node("Transpose", packed_pixels, perm=_TO_CHANNELS_FIRST)
    packed_input = editor.add_node("DequantizeLinear", packed_planes, *dequantise.input[1:])
    paired_quantisation = [np.tile(array, 2) for array in weight_quantisation]
    weight = editor.add_node("DequantizeLinear", packed_kernel, *paired_quantisation, axis=0)
    paired_bias_arrays = [np.tile(array, 2) for array in bias_arrays]
    bias = editor.add_node("DequantizeLinear", *paired_bias_arrays, axis=0)
    pairs = editor.add_node(
        "Conv",
        packed_input,
        weight,
        bias,
        kernel_shape=[kernel_size, packed_width],
        pads=[padding, 1, padding, packed_width - 2],
        strides=[2, 1],
    )
    pairs = editor.add_node("QuantizeLinear", pairs, *quantise.input[1:])
    pairs = editor.add_node("Transpose", pairs, perm=_TO_CHANNELS_LAST)
    editor.replace_node(quantise, editor.add_node("Reshape", pairs, [0, 0, -1, len(kernel)]))


def _pack_kernel(kernel: np.ndarray) -> np.ndarray:
    """Rearrange a (C, 3, k, k) `kernel` of stride 2 as (2C, 12, k, 2 or 3), for packed pixels.

    The first C filters compute the even output columns, and the other C the odd ones.
    """
    filter_count, _, kernel_size, _ = kernel.shape
    packed_width = 2 if kernel_size == 3 else 3
    wide = np.zeros((2, filter_count, 3, kernel_size, packed_width * _PACKED_PIXELS), np.int8)
    for parity in range(2):
        first_column = _PACKED_PIXELS + 2 * parity - kernel_size // 2
        wide[parity, ..., first_column : first_column + kernel_size] = kernel
    packed = wide.reshape(2 * filter_count, 3, kernel_size, packed_width, _PACKED_PIXELS)
    return packed.transpose(0, 4, 1, 2, 3).reshape(2 * filter_count, -1, kernel_size, packed_width)


def _replace_resize_with_concat(
    editor: _GraphEditor, dequantise: NodeProto, resize: NodeProto, quantise: NodeProto
) -> None:
    """Compute a nearest-neighbour upsampling by 2 by duplicating the int8 pixels, then the rows.

    `dequantise` precedes the resize and `quantise` follows it. Any other resize is left as is.
    """
    scales = editor.get_constant(resize.input[2]).tolist() if len(resize.input) == 3 else None
    is_nearest = read_attributes(resize).get("mode") == b"nearest"
    has_same_quantisation = dequantise.input[1:] == quantise.input[1:]
    if not is_nearest or scales != [1, 1, 2, 2] or not has_same_quantisation:
        return
    planes = dequantise.input[0]
    pixels = editor.add_node("Transpose", planes, perm=_TO_CHANNELS_LAST)
    output_shape = editor.add_node("Mul", editor.add_node("Shape", planes), [1, 1, 2, 2])
    doubled_pixels = editor.add_node("Concat", pixels, pixels, axis=3)
    rows = editor.add_node("Reshape", doubled_pixels, [0, 0, -1])
    doubled_rows = editor.add_node("Concat", rows, rows, axis=2)
    channels_last_shape = editor.add_node("Gather", output_shape, _TO_CHANNELS_LAST)
    editor.replace_node(quantise, editor.add_node("Reshape", doubled_rows, channels_last_shape))
