"""Reading the attributes and the intermediate tensors of an ONNX graph."""

from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from typing import Any

import onnx
from onnx import helper

from pathseg.inference.onnx_runtime import import_onnxruntime
from pathseg.typing import Float32Array

type NamedTensors = dict[str, Float32Array]


def read_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Return the attributes of `node` as Python values, by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def extract_subgraph(
    graph: onnx.GraphProto, tensor_names: Collection[str]
) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
    """Return the nodes, in order, and the initializers on which `tensor_names` depend."""
    required_names = set(tensor_names)
    nodes = []
    for node in reversed(graph.node):
        if required_names.intersection(node.output):
            nodes.append(node)
            required_names.update(node.input)
    initializers = [tensor for tensor in graph.initializer if tensor.name in required_names]
    return nodes[::-1], initializers


def compute_activations(
    model: onnx.ModelProto, tensor_names: set[str], feeds: Sequence[NamedTensors]
) -> Iterator[NamedTensors]:
    """Run `model` on each of `feeds`, and yield its inputs with the tensors in `tensor_names`."""
    internal_names = sorted(tensor_names - feeds[0].keys())
    if not internal_names:  # ONNX Runtime would return all outputs
        yield from feeds
        return
    probe_model = deepcopy(model)
    probe_model.graph.output.extend(map(helper.make_empty_tensor_value_info, internal_names))
    session = import_onnxruntime().InferenceSession(probe_model.SerializeToString())
    for feed in feeds:
        yield feed | dict(zip(internal_names, session.run(internal_names, feed), strict=True))
