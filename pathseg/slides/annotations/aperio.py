"""Aperio ImageScope XML, whose coordinates are level-0 pixels whatever `MicronsPerPixel` says."""

import re

from pathseg.slides.annotations.layers import read_layers
from pathseg.slides.annotations.model import Annotation
from pathseg.slides.annotations.strokes import LayerRegion, Shape
from pathseg.slides.annotations.xml_document import XmlNode

_SHAPES: dict[str, Shape] = {"1": "rectangle", "2": "ellipse", "5": "points"}
_ARROW_AND_RULER_TYPES = {"3", "4"}
_ANALYSIS_LAYER_TYPE = "3"
_DEFAULT_LAYER_NAME = re.compile(r"layer \d+", re.IGNORECASE)
_MEASUREMENT = re.compile(r"[-+]?\d*[.,]\d*(e[-+]?\d+)?", re.IGNORECASE)


def read_aperio(root: XmlNode) -> list[Annotation]:
    """Read the regions of all layers under `root`."""
    layer_values = {id(layer): _get_text_value(layer) for layer in root.get_children("Annotation")}
    return read_layers(
        root, lambda layer, node: _convert_region(layer, node, layer_values[id(layer)])
    )


def _convert_region(layer: XmlNode, node: XmlNode, layer_value: str) -> LayerRegion:
    """Convert the region `node`. `layer_value` is the value of its layer's attribute."""
    layer_name = layer.get_attribute("Name")
    text = node.get_attribute("Text")
    value = _get_text_value(node)
    if not layer_name:
        class_name = text or value or layer_value
    elif _DEFAULT_LAYER_NAME.fullmatch(layer_name):
        class_name = value or layer_value
    else:
        class_name = ""
    skip_notice = _get_skip_notice(layer, node)
    notice = skip_notice
    if not notice and node.get_attribute("Analyze") == "0":
        notice = 'used regions that have Analyze="0" like any other'
    return LayerRegion(
        vertices=node.get_vertices(),
        shape=_SHAPES.get(node.get_attribute("Type"), "freehand"),
        is_hole=node.get_attribute("NegativeROA") == "1",
        class_name=class_name,
        object_name=text or value,
        notice=notice,
        is_skipped=bool(skip_notice),
    )


def _get_skip_notice(layer: XmlNode, node: XmlNode) -> str:
    if node.get_attribute("Type") in _ARROW_AND_RULER_TYPES:
        return "skipped rulers and arrows"
    is_copy = node.get_attribute("InputRegionId") not in {"", "0"}
    if is_copy and layer.get_attribute("Type") == _ANALYSIS_LAYER_TYPE:
        return "skipped the copies of regions in layers of analysis results"
    return ""


def _get_text_value(node: XmlNode) -> str:
    """Return the first `Value` among the `<Attribute>` children that is no measurement."""
    for attribute in node.get_children("Attribute"):
        value = attribute.get_attribute("Value")
        if value and not _MEASUREMENT.fullmatch(value):
            return value
    return ""
