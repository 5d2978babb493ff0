"""HALO XML, which has Aperio's structure but names its shapes, and its vertices `<V>`."""

from functools import partial
from pathlib import Path

from pathseg.errors import UsageError
from pathseg.slides.annotations.layers import read_layers
from pathseg.slides.annotations.model import Annotation, SlidePlacement
from pathseg.slides.annotations.strokes import LayerRegion, Shape
from pathseg.slides.annotations.xml_document import XmlNode

_SHAPES: dict[str, Shape] = {"Rectangle": "rectangle", "Ellipse": "ellipse", "Pin": "points"}
_MIRAX_GRID = 256  # pixels


def is_halo(root: XmlNode) -> bool:
    """Whether the `<Annotations>` element `root` was written by HALO, and not by ImageScope."""
    return any(node.vertex_tag == "V" for layer in root.children for node in layer.children)


def read_halo(path: Path, root: XmlNode, placement: SlidePlacement) -> list[Annotation]:
    """Read the regions of all layers under `root`, the root element of the file `path`."""
    return read_layers(root, partial(_convert_region, _compute_offset(path, placement)))


def _compute_offset(path: Path, placement: SlidePlacement) -> tuple[int, int]:
    """Return the corner of the scanned area in HALO's coordinates.

    On a MIRAX slide, HALO counts from that corner rounded down to a multiple of 256 pixels
    (NKI-AI/dlup, `annotations/importers/halo_xml.py`). No source covers other formats.
    """
    left, top = placement.origin
    if (left or top) and not placement.canvas_format.startswith("mirax"):
        raise UsageError(
            f"{path}: the scanned area of this slide starts at ({left}, {top}) on its canvas, and "
            f"HALO's origin is unknown for the format {placement.canvas_format}. Import the "
            "regions into QuPath, align them with the slide, and export them as GeoJSON."
        )
    return left % _MIRAX_GRID, top % _MIRAX_GRID


def _convert_region(offset: tuple[int, int], layer: XmlNode, node: XmlNode) -> LayerRegion:
    shape_type = node.get_attribute("Type")
    is_ruler = shape_type == "Ruler"
    notice = ""
    if is_ruler:
        notice = "skipped rulers"
    elif node.get_attribute("HasEndcaps") == "1":
        notice = 'used regions that have HasEndcaps="1" like any other'
    return LayerRegion(
        vertices=node.get_vertices() - offset,
        shape=_SHAPES.get(shape_type, "freehand"),
        is_hole=node.get_attribute("NegativeROA") == "1",
        class_name="" if layer.get_attribute("Name") else node.get_attribute("Text"),
        notice=notice,
        is_skipped=is_ruler,
    )
