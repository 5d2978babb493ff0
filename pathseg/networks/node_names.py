"""Lookups by name in the ONNX graphs that pathseg exports. No other module knows these names.

torch's tracing exporter names each node after the path of its module, as in
"/network/head/laterals.0/laterals.0.0/Conv". Released bundles contain these names.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import GraphProto

_LATERAL_SCOPE = "/network/head/laterals."
_SCORE_LAYER = "/network/scores/Conv"
_SCORE_SCOPES = ("/network/scores/", "/network/detail/", "/network/region/")
_RENORMALISATION_SCOPE = "renormalisation"


def find_encoder_outputs(graph: GraphProto) -> tuple[str, str] | None:
    """Return the names of the encoder's feature maps at strides 16 and 8 in a segmenter's `graph`.

    Returns None if the segmenter's head reads fewer than two feature maps.
    """
    input_by_lateral = {
        node.name: node.input[0]
        for node in graph.node
        if node.op_type == "Conv" and _LATERAL_SCOPE in node.name
    }
    if len(input_by_lateral) < 2:
        return None
    coarse_lateral, fine_lateral = sorted(input_by_lateral)[-2:]
    return input_by_lateral[coarse_lateral], input_by_lateral[fine_lateral]


def list_renormalisation_nodes(graph: GraphProto) -> list[str]:
    """List the nodes of `graph` that convert the input to the encoder's own mean and std."""
    return [node.name for node in graph.node if _RENORMALISATION_SCOPE in node.name]


def list_score_nodes(graph: GraphProto, *, is_patch_classifier: bool) -> list[str]:
    """List the nodes of `graph` that output class scores, or normalise a patch's features."""
    names = [node.name for node in graph.node]
    if is_patch_classifier:
        return names[names.index(_SCORE_LAYER) :]
    return [name for name in names if name.startswith(_SCORE_SCOPES)]
