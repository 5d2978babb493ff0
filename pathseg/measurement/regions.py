"""Regions as polygons: tracing them in label images, and finding the points in them."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from pathseg.results.vector.contours import trace_contours
from pathseg.typing import Float64Array

type Indices = NDArray[np.intp]

_UNITS_PER_PIXEL = 64.0  # of the fixed-point coordinates that `trace_contours` returns


def trace_polygons(
    labels: NDArray[np.integer | np.bool_], *, origin: ArrayLike, pixel_size: ArrayLike
) -> tuple[NDArray[np.object_], NDArray[np.int64]]:
    """Return a polygon for each non-zero region of the (H, W) `labels`, and the region's label.

    The image's corner is at `origin`, and its pixels have `pixel_size`; both are x and y.
    """
    contours = trace_contours(
        labels.astype(np.int32), origin=(0, 0), scale=(_UNITS_PER_PIXEL, _UNITS_PER_PIXEL)
    )
    ring_count = len(contours.labels)
    if not ring_count:
        return np.empty(0, object), np.empty(0, np.int64)
    points = contours.points * np.divide(pixel_size, _UNITS_PER_PIXEL) + np.asarray(origin)
    ring_indices = np.arange(ring_count)
    rings = shapely.linearrings(points, indices=np.repeat(ring_indices, np.diff(contours.starts)))
    shells_first = np.lexsort((contours.shells != ring_indices, contours.shells))
    shells, polygon_indices = np.unique(contours.shells[shells_first], return_inverse=True)
    return shapely.polygons(rings[shells_first], indices=polygon_indices), contours.labels[shells]


def extract_polygons(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    """Return `geometry` without the lines and points that an intersection may have left in it."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))


def find_points_in_regions(
    points: Float64Array, regions: Sequence[shapely.Geometry]
) -> list[Indices]:
    """Return the ascending indices of those (N, 2) `points` that lie in each of `regions`."""
    if not regions:
        return []
    order = np.argsort(points[:, 0])
    sorted_x, sorted_y = points[order, 0], points[order, 1]
    indices_by_region = []
    for region in regions:
        left, top, right, bottom = region.bounds
        strip = slice(np.searchsorted(sorted_x, left), np.searchsorted(sorted_x, right, "right"))
        candidates = np.sort(order[strip][(sorted_y[strip] >= top) & (sorted_y[strip] <= bottom)])
        indices_by_region.append(candidates[shapely.intersects_xy(region, points[candidates])])
    return indices_by_region
