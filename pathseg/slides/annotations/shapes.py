"""Geometry that the dialects share: repair, ellipses and subtraction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.affinity import scale

from pathseg.slides.annotations.model import Annotation

type Vertices = NDArray[np.float64]  # (N, 2), as x and y

MAX_COORDINATE = 1e9  # pixels
_MIN_ISLAND_OVERLAP = 0.9  # fraction of the island's area; a freehand island may cross the edge


def repair_geometry(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return a valid form of `geometry`. An outline that crosses itself encloses all its loops.

    Raises `ValueError` for a coordinate that is NaN or beyond `MAX_COORDINATE` pixels.
    """
    if not (np.abs(shapely.get_coordinates(geometry)) < MAX_COORDINATE).all():
        raise ValueError(f"a coordinate is not a number within ±{MAX_COORDINATE:,.0f} pixels")
    if isinstance(geometry, shapely.GeometryCollection) and geometry.area:
        return shapely.union_all([repair_geometry(part) for part in geometry.geoms if part.area])
    if geometry.is_valid:
        return geometry
    return shapely.make_valid(geometry, method="structure", keep_collapsed=False)


def build_ellipse(vertices: Vertices) -> shapely.Geometry:
    """Return the ellipse inscribed in the bounding box of `vertices`."""
    centre = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    unit_disc = shapely.Point(centre).buffer(1, quad_segs=64)
    return repair_geometry(scale(unit_disc, *np.ptp(vertices, axis=0) / 2))


def build_outline(vertices: Vertices, *, is_rectangle: bool = False) -> shapely.Geometry:
    """Return the polygon through `vertices`. Two vertices are a line, or a rectangle's corners."""
    if len(vertices) > 2:
        return repair_geometry(shapely.Polygon(vertices))
    if len(vertices) < 2:
        return repair_geometry(shapely.MultiPoint(vertices))
    line = shapely.LineString(vertices)
    return repair_geometry(line.envelope if is_rectangle else line)


def subtract_areas(
    annotations: Sequence[Annotation], areas: Sequence[shapely.Geometry], *, keep_islands: bool
) -> list[Annotation]:
    """Return `annotations`, each without the `areas` that it overlaps. Points and lines stay.

    With `keep_islands`, an area is not subtracted from a smaller object that lies inside it.
    """
    if not areas:
        return list(annotations)
    tree = shapely.STRtree(areas)
    remainders = []
    for annotation in annotations:
        geometry = annotation.geometry
        overlapping = list(tree.geometries[np.sort(tree.query(geometry, predicate="intersects"))])
        if keep_islands:
            overlapping = [area for area in overlapping if not _is_island(geometry, area)]
        if overlapping and geometry.area:
            remainder = geometry.difference(shapely.union_all(overlapping))
            remainders.append(replace(annotation, geometry=remainder))
        else:
            remainders.append(annotation)
    return remainders


def _is_island(geometry: shapely.Geometry, hole: shapely.Geometry) -> bool:
    if geometry.area >= hole.area:
        return False
    return bool(geometry.intersection(hole).area >= _MIN_ISLAND_OVERLAP * geometry.area)
