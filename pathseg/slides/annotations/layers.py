"""The structure that Aperio and HALO share: layers of positive and negative regions."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import shapely

from pathseg.slides.annotations.model import Annotation
from pathseg.slides.annotations.shapes import (
    build_ellipse,
    build_outline,
    repair_geometry,
    subtract_areas,
)
from pathseg.slides.annotations.strokes import MAX_GAP, LayerRegion, join_strokes
from pathseg.slides.annotations.xml_document import XmlNode


def read_layers(
    root: XmlNode, convert_region: Callable[[XmlNode, XmlNode], LayerRegion]
) -> list[Annotation]:
    """Read the layers under `root`; `convert_region` takes a layer's node and a region's.

    A hole is subtracted within its layer or, if that has no positive area, from all layers.
    """
    annotations = []
    global_holes = []
    for layer_number, layer in enumerate(root.get_children("Annotation"), 1):
        layer_name = layer.get_attribute("Name")
        if not layer_name:
            layer_name = f"layer {layer.get_attribute('Id') or layer_number}"
        colour = _parse_colour(layer.get_attribute("LineColor"))
        regions = [convert_region(layer, node) for node in layer.get_children("Region")]
        objects = [_build_object(region, layer_name, colour) for region in join_strokes(regions)]
        holes = [annotation for annotation in objects if annotation.is_hole]
        positives = [annotation for annotation in objects if not annotation.is_hole]
        if any(annotation.geometry.area and not annotation.is_skipped for annotation in positives):
            annotations += _subtract_holes(positives, holes)
        else:
            annotations += positives
            global_holes += holes
    return _subtract_holes(annotations, global_holes)


def _subtract_holes(annotations: list[Annotation], holes: list[Annotation]) -> list[Annotation]:
    """Return `annotations` without `holes`, followed by the holes themselves."""
    if not holes:
        return annotations
    areas = [hole.geometry for hole in holes if hole.geometry.area and not hole.is_skipped]
    result = subtract_areas(annotations, areas, keep_islands=True)
    tree = shapely.STRtree([annotation.geometry for annotation in annotations])
    for hole in holes:
        if annotations and len(tree.query(hole.geometry, predicate="intersects")) == 0:
            notice = hole.notice or "negative regions overlap no region that they apply to"
            result.append(replace(hole, notice=notice))
        else:
            result.append(hole)
    return result


def _build_object(region: LayerRegion, layer_name: str, colour: str | None) -> Annotation:
    notice = region.notice
    if region.is_open and region.gap > MAX_GAP and len(region.vertices) > 2:
        notice = f"closed outlines whose ends lie more than {MAX_GAP} px apart by a straight line"
    return Annotation(
        class_name=region.class_name or layer_name,
        geometry=_build_geometry(region),
        is_hole=region.is_hole,
        object_name=region.object_name,
        colour=None if region.class_name else colour,  # the classes of one layer share its colour
        notice=notice,
        is_skipped=region.is_skipped,
    )


def _build_geometry(region: LayerRegion) -> shapely.Geometry:
    """Corners span a rectangle or an ellipse. Real files also hold outlines under these types."""
    vertices = region.vertices
    if region.shape == "points":
        return repair_geometry(shapely.MultiPoint(vertices))
    if region.shape == "ellipse" and len(vertices) > 1:
        is_corner = (vertices == vertices.min(axis=0)) | (vertices == vertices.max(axis=0))
        if np.all(is_corner):
            return build_ellipse(vertices)
    return build_outline(vertices, is_rectangle=region.shape == "rectangle")


def _parse_colour(line_color: str) -> str | None:
    """Convert a Windows COLORREF, whose lowest byte is red, to "#rrggbb"."""
    if not line_color.isdecimal():
        return None
    return "#" + (int(line_color) & 0xFFFFFF).to_bytes(3, "little").hex()
