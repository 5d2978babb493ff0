"""The encoder of a trained network, cut out of its ONNX graph, alone or with a new linear head."""

from contextlib import suppress
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_graph, make_node, make_tensor_value_info

from pathseg.errors import UsageError
from pathseg.inference.bundle import TRAINING_WEIGHTS_FILE, Bundle, load_bundle
from pathseg.inference.metadata import SIZE_MULTIPLE, ModelKind
from pathseg.inference.model import MIN_INPUT_SIDE, pad_symmetric
from pathseg.inference.onnx_runtime import INPUT_NAME, open_session
from pathseg.networks.node_names import find_encoder_outputs
from pathseg.review.linear_head import LinearHead
from pathseg.training.onnx.graphs import extract_subgraph
from pathseg.training.ood.encoder import DEFAULT_ENCODER_MODEL
from pathseg.typing import Float32Array, RgbImage

FEATURE_STRIDE = 8
_FEATURES_TENSOR = "taught/features"
_OUTPUT_TENSOR = "scores"
_COLOUR_SCALE = 1 / 32  # brings 8-bit colours to the range of the encoder's activations


class FeatureEncoder:
    """Computes features at `FEATURE_STRIDE`: mean colours, and two maps of a bundle's encoder."""

    def __init__(self, bundle: Bundle, precision: str) -> None:
        self._session = open_session(build_encoder_graph(bundle, precision, head=None))

    def compute_features(self, rgb: RgbImage) -> Float32Array:
        """Return (h, w, F) features of an (H, W, 3) image, padded at its right and bottom."""
        padded = pad_symmetric(rgb, multiple=SIZE_MULTIPLE, min_side=MIN_INPUT_SIDE)
        (features,) = self._session.run(None, {INPUT_NAME: padded[None]})
        return features[0]


@cache
def load_default_encoder() -> FeatureEncoder:
    """Return the int8 encoder of `DEFAULT_ENCODER_MODEL`, which is loaded once."""
    return FeatureEncoder(load_bundle(DEFAULT_ENCODER_MODEL), "int8")


def select_encoder_bundle(model: str) -> Bundle:
    """Return `model`'s bundle if it is a segmenter trained by pathseg, or else the default one."""
    with suppress(UsageError):  # `model` may be a method without a network
        bundle = load_bundle(model)
        metadata = bundle.metadata
        is_own_segmenter = (
            metadata.kind is ModelKind.SEGMENTER
            and not metadata.foreign
            and (bundle.directory / TRAINING_WEIGHTS_FILE).exists()
        )
        takes_any_block = not metadata.tile_size and metadata.size_multiple == SIZE_MULTIPLE
        if is_own_segmenter and takes_any_block:
            return bundle
    return load_bundle(DEFAULT_ENCODER_MODEL)


def build_encoder_graph(bundle: Bundle, precision: str, head: LinearHead | None) -> bytes:
    """Return a serialised ONNX model of the encoder of `bundle`, followed by `head`.

    Its only output, "scores", holds the head's logits or, without a head, the features.
    """
    model = onnx.load_from_string(bundle.read_weights(precision))
    graph = model.graph
    encoder_outputs = find_encoder_outputs(graph)
    if encoder_outputs is None:
        raise UsageError(
            f"{bundle.name}: the network has no encoder to teach on. "
            f"Choose {DEFAULT_ENCODER_MODEL}.",
            parameter="model",
        )
    nodes, initializers = extract_subgraph(graph, encoder_outputs)
    nodes += _build_feature_nodes(*encoder_outputs)
    constants = {
        "taught/twice": np.array([1, 1, 2, 2], np.float32),
        "taught/dim": np.array(_COLOUR_SCALE, np.float32),
    }
    if head:
        constants |= {"taught/weights": head.weights, "taught/bias": head.bias}
        nodes.append(make_node("MatMul", [_FEATURES_TENSOR, "taught/weights"], ["taught/sums"]))
        nodes.append(make_node("Add", ["taught/sums", "taught/bias"], [_OUTPUT_TENSOR]))
    else:
        nodes.append(make_node("Identity", [_FEATURES_TENSOR], [_OUTPUT_TENSOR]))
    for name, values in constants.items():
        initializers.append(numpy_helper.from_array(values.astype(np.float32), name))
    output_shape: list[int | str] = [1, "rows", "columns", len(head.bias) if head else "channels"]
    output = make_tensor_value_info(_OUTPUT_TENSOR, TensorProto.FLOAT, output_shape)
    graph.CopyFrom(make_graph(nodes, graph.name, graph.input, [output], initializers))
    return model.SerializeToString()


def _build_feature_nodes(coarse_tensor: str, fine_tensor: str) -> list[onnx.NodeProto]:
    """Return nodes that concatenate colours and both encoder maps into (N, h, w, F) features.

    `fine_tensor` has `FEATURE_STRIDE`, and `coarse_tensor` twice that.
    """
    window = [FEATURE_STRIDE, FEATURE_STRIDE]
    return [
        make_node("Cast", [INPUT_NAME], ["taught/rgb"], to=TensorProto.FLOAT),
        make_node("Transpose", ["taught/rgb"], ["taught/planes"], perm=[0, 3, 1, 2]),
        make_node(
            "AveragePool", ["taught/planes"], ["taught/colour"], kernel_shape=window, strides=window
        ),
        make_node("Resize", [coarse_tensor, "", "taught/twice"], ["taught/coarse"], mode="linear"),
        make_node(
            "AveragePool", [fine_tensor], ["taught/fine"], kernel_shape=[3, 3], pads=[1, 1, 1, 1]
        ),
        make_node("Mul", ["taught/colour", "taught/dim"], ["taught/dimmed"]),
        make_node(
            "Concat", ["taught/dimmed", "taught/fine", "taught/coarse"], ["taught/all"], axis=1
        ),
        make_node("Transpose", ["taught/all"], [_FEATURES_TENSOR], perm=[0, 2, 3, 1]),
    ]
