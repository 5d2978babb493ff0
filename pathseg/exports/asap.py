"""Regions and cells as ASAP's XML, whose origin is the corner of the scanner's whole canvas."""

from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from pathseg.errors import Parameter, ResultError
from pathseg.exports.source import ExportSource
from pathseg.exports.xml_text import escape_xml
from pathseg.results.summary import ComponentName
from pathseg.typing import Float64Array

_FORMATS_WITH_ORIGIN = ("mirax", "leica")  # whose scanned area may be offset on the canvas


def write_regions(source: ExportSource, path: Path) -> None:
    """Write the tissue regions of `source` to `path`, with a group for each class."""
    _write_annotations(source, "labels", path)


def write_cells(source: ExportSource, path: Path) -> None:
    """Write the cell outlines of `source` to `path`, with a group for each class or grade."""
    _write_annotations(source, "cells", path)


def _write_annotations(source: ExportSource, component: ComponentName, path: Path) -> None:
    origin = _get_origin(source)
    groups = [
        (escape_xml(label_class.name), label_class.colour.upper())
        for label_class in source.list_classes(component)
    ]
    group_attributes = [
        f'Type="Polygon" PartOfGroup="{name}" Color="{colour}"' for name, colour in groups
    ]
    annotation_count = 0
    with path.open("w", encoding="ascii") as file:
        file.write('<?xml version="1.0"?>\n<ASAP_Annotations>\n<Annotations>\n')
        for polygons in source.iterate_polygons(component):
            coordinates = _format_coordinates(polygons.points + origin)
            vertex_ranges = pairwise(polygons.starts.tolist())
            class_indices = polygons.class_indices.tolist()
            for class_index, (start, stop) in zip(class_indices, vertex_ranges, strict=True):
                annotation_count += 1
                attributes = group_attributes[class_index]
                file.write(f'<Annotation Name="{annotation_count}" {attributes}>')
                file.write(_build_template(stop - start) % tuple(coordinates[2 * start : 2 * stop]))
        file.write("</Annotations>\n<AnnotationGroups>\n")
        for name, colour in groups:
            file.write(f'<Group Name="{name}" PartOfGroup="None" Color="{colour}">')
            file.write("<Attributes/></Group>\n")
        file.write("</AnnotationGroups>\n</ASAP_Annotations>\n")


def _get_origin(source: ExportSource) -> list[int]:
    """Return the x and y of the scanned area on the canvas, in level-0 pixels."""
    input_info = source.summary["input"]
    if "origin" not in input_info and input_info["format"].startswith(_FORMATS_WITH_ORIGIN):
        raise ResultError(
            t"{source.workspace.result_directory}: this older result does not record the origin "
            t"of the scanned area, which ASAP needs. Compute the result again, with "
            t"{Parameter('overwrite', True)}."
        )
    return input_info.get("origin", [0, 0])


def _format_coordinates(points: Float64Array) -> list[str]:
    """Return x0, y0, x1, y1, ... as text. Values repeat, so each is formatted only once."""
    unique_values, indices = np.unique(points.ravel(), return_inverse=True)
    texts = np.array([f"{value:.7g}" for value in unique_values.tolist()], object)
    return texts[indices].tolist()


@lru_cache(512)
def _build_template(vertex_count: int) -> str:
    """Return the rest of an annotation's element, with a `%s` for each coordinate."""
    vertices = (f'<Coordinate Order="{index}" X="%s" Y="%s"/>' for index in range(vertex_count))
    return f"<Coordinates>{''.join(vertices)}</Coordinates></Annotation>\n"
