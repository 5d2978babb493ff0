"""The graph of a detector's features: the first stages of a network's encoder, pooled."""

import onnx
from onnx import TensorProto
from onnx.helper import make_graph, make_node, make_tensor_value_info

from pathseg.inference.bundle import Bundle, load_bundle
from pathseg.inference.metadata import ModelKind
from pathseg.inference.onnx_runtime import INPUT_NAME, load_graph
from pathseg.inference.ood import FEATURE_STRIDE, FEATURES_OUTPUT, PATCH_SIZE, count_features
from pathseg.networks.node_names import find_encoder_outputs
from pathseg.training.onnx.graphs import extract_subgraph

DEFAULT_ENCODER_MODEL = "epithelium"  # lends its encoder where a model has no suitable one
_ENCODER_STRIDES = (16, 8)  # of the tensors of `find_encoder_outputs`
_MAX_FEATURE_COUNT = 256  # more would need more patches to fit, and overflow `trust.json`


def build_ood_encoder(bundle: Bundle) -> bytes:
    """Return the serialised graph of the features of `bundle`.

    A network that was imported, classifies patches, takes one input size or has a very wide encoder
    gets the graph of `DEFAULT_ENCODER_MODEL` instead.
    """
    metadata = bundle.metadata
    is_fully_convolutional = not (metadata.tile_size or metadata.kind is ModelKind.PATCH_CLASSIFIER)
    if is_fully_convolutional and not metadata.foreign:
        graph = _cut_encoder(bundle)
        if graph and count_features(load_graph(graph)) <= _MAX_FEATURE_COUNT:
            return graph
    graph = _cut_encoder(load_bundle(DEFAULT_ENCODER_MODEL))
    assert graph is not None
    return graph


def _cut_encoder(bundle: Bundle) -> bytes | None:
    """Return the pooled encoder of `bundle`, or None if its graph lacks the required tensors."""
    precision = "int8" if bundle.metadata.has_int8 else "float32"
    model = onnx.load_from_string(bundle.read_weights(precision))
    tensor_names = find_encoder_outputs(model.graph)
    if tensor_names is None:
        return None
    nodes, initializers = extract_subgraph(model.graph, tensor_names)
    pooled_names = [f"ood/pooled_{stride}" for stride in _ENCODER_STRIDES]
    for source, target, stride in zip(tensor_names, pooled_names, _ENCODER_STRIDES, strict=True):
        window = [FEATURE_STRIDE // stride] * 2
        nodes.append(
            make_node("AveragePool", [source], [target], kernel_shape=window, strides=window)
        )
    nodes.append(make_node("Concat", pooled_names, ["ood/planes"], axis=1))
    nodes.append(make_node("Transpose", ["ood/planes"], [FEATURES_OUTPUT], perm=[0, 2, 3, 1]))
    patch = make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, [1, PATCH_SIZE, PATCH_SIZE, 3])
    features = make_tensor_value_info(FEATURES_OUTPUT, TensorProto.FLOAT, None)
    model.graph.CopyFrom(make_graph(nodes, "ood-encoder", [patch], [features], initializers))
    return model.SerializeToString()
