"""Object outlines with a fixed number of vertices, as (N, vertices, 2) arrays of x and y.

The first pixel spans 0 to 1. Outlines have sub-pixel precision, and all measurements and exports of
cells are derived from them.
"""

import math
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from pathseg.fields.continuous.radial_boundary import radial_boundary
from pathseg.fields.validation import check_range
from pathseg.settings.schema import CellSettings
from pathseg.typing import Float32Array, Float64Array, InstanceLabels, RgbImage
from pathseg.utils.jit import inline_kernel, kernel
from pathseg.utils.rasterisation import fill_rings

DEFAULT_VERTEX_COUNT = 24
_VERTICES_PER_HARMONIC = 6
_MIN_RAY_COUNT = 6
_MAX_RAY_COUNT = 1024
_OBJECT_RADIUS_STEPS = 17
# The range of a boundary point's offset from the inner pixel's centre to the outer pixel's.
_MIN_CROSSING_OFFSET = 0.05
_MAX_CROSSING_OFFSET = 0.95


def refine_objects(
    objects: ArrayLike,
    image: ArrayLike,
    *,
    rays: int = 48,
    stiffness: float = 1.0,
    anchor: float = 1.0,
    reach: float = 0.4,
) -> InstanceLabels:
    """Move the boundaries of roughly star-convex objects, such as glands, onto an image's edges.

    Each connected component is outlined, refined by `pathseg.fields.radial_boundary`, and filled.

    Parameters
    ----------
    objects : (H, W) array of integers
        Instance labels from 1, with 0 for the background.
    image : (H, W) array
        Intensities. Each object may be darker or brighter than its surroundings.
    rays : int
        The number of vertices of each outline, from 6 to 1024.
    stiffness : float
        The pairwise cost of adjacent vertices that move differently. Increase it to bridge gaps.
    anchor : float
        The unary cost of moving a vertex, which holds it where the image has no edge.
    reach : float
        The largest displacement, as a fraction of a vertex's distance from the object's centre.

    Returns
    -------
    labels : (H, W) array of int32
        The refined objects. Each keeps its label.

    Raises
    ------
    ValueError
        If the shapes differ, `objects` is not an integer array, or a parameter is out of range.

    Examples
    --------
    A disc of radius 16 grows to the image's disc of radius 20:

    >>> import numpy as np
    >>> from pathseg.cells import refine_objects
    >>> distance = np.hypot(*np.mgrid[-32:32, -32:32])
    >>> labels = refine_objects(7 * (distance < 16), (distance < 20).astype(float), anchor=0.2)
    >>> np.unique(labels).tolist()
    [0, 7]
    >>> round(np.sqrt(np.count_nonzero(labels) / np.pi))
    20
    """
    from skimage.measure import label

    labels = np.asarray(objects)
    if labels.ndim != 2 or labels.shape != np.shape(image) or labels.dtype.kind not in "biu":
        raise ValueError(
            "objects must be an integer array of the same (H, W) shape as image; got "
            f"{labels.dtype} {labels.shape} and {np.shape(image)}."
        )
    check_range(_MIN_RAY_COUNT, _MAX_RAY_COUNT, rays=rays)
    components = label(labels, connectivity=1).astype(np.int32)
    component_to_label = np.zeros(components.max() + 1, np.int32)
    component_to_label[components] = labels
    outlines = radial_boundary(
        image,
        _smooth_outlines(trace_outlines(components, vertex_count=rays)),
        stiffness=stiffness,
        anchor=anchor,
        reach=reach,
        steps=_OBJECT_RADIUS_STEPS,
    )
    return component_to_label[rasterise_outlines(outlines, labels.shape)]


def refine_nucleus_outlines(
    rgb: RgbImage, outlines: Float64Array, settings: CellSettings
) -> Float64Array:
    """Move `outlines`, in pixels of `rgb`, onto the edges of the nuclei: the "radial" stage.

    Nuclei have the most contrast in the red channel, where eosin hardly absorbs.
    """
    return radial_boundary(
        rgb[..., 0],
        _smooth_outlines(outlines),
        stiffness=settings.radial_stiffness,
        anchor=settings.radial_anchor,
    )


def _smooth_outlines(outlines: Float64Array) -> Float64Array:
    """Keep the low Fourier harmonics of each outline. The first alone would give an ellipse."""
    vertex_count = outlines.shape[1]
    harmonic_count = vertex_count // _VERTICES_PER_HARMONIC
    spectrum = np.fft.rfft(outlines, axis=1)[:, : harmonic_count + 1]
    return np.fft.irfft(spectrum, vertex_count, axis=1)


def trace_outlines(
    labels: InstanceLabels,
    level_set: Float32Array | None = None,
    *,
    vertex_count: int = DEFAULT_VERTEX_COUNT,
) -> Float64Array:
    """Trace the outer outline of each 4-connected object in (H, W) `labels`, numbered from 1.

    An outline follows the zero crossing of `level_set`, an (H, W) array that is positive inside
    the objects. Without one, it passes midway between the centres of inner and outer pixels.
    """
    if level_set is None:
        level_set = np.zeros((0, 0), np.float32)
    return _trace_objects(labels, level_set, int(labels.max()), vertex_count)


@inline_kernel
def _has_label(labels: InstanceLabels, x: int, y: int, label: int) -> bool:
    return 0 <= y < labels.shape[0] and 0 <= x < labels.shape[1] and labels[y, x] == label


@kernel
def _trace_objects(
    labels: InstanceLabels, level_set: Float32Array, object_count: int, vertex_count: int
) -> Float64Array:
    outlines = np.zeros((object_count, vertex_count, 2))
    is_traced = np.zeros(object_count + 1, np.bool_)
    is_traced[0] = True
    # Rows of x, y and arc length. Only the rows that are written use physical memory.
    boundary = np.empty((2 * labels.size + 3, 3))
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            if not is_traced[label]:
                is_traced[label] = True
                point_count = _trace_boundary(labels, level_set, x, y, boundary)
                _resample_boundary(boundary[:point_count], outlines[label - 1])
    return outlines


@inline_kernel
def _trace_boundary(
    labels: InstanceLabels,
    level_set: Float32Array,
    start_x: int,
    start_y: int,
    boundary: Float64Array,
) -> int:
    """Write one point for each boundary edge of an object to `boundary`, and return their count.

    The start is the object's first pixel in raster order. The last point repeats the first.
    """
    label = labels[start_y, start_x]
    x, y = start_x, start_y
    normal_x, normal_y = 0, -1  # points out of the object
    point_count = 0
    while True:
        outer_x = x + normal_x
        outer_y = y + normal_y
        offset = 0.5
        if level_set.size and _has_label(labels, outer_x, outer_y, 0):
            inner_value = level_set[y, x]
            outer_value = level_set[outer_y, outer_x]
            if inner_value > 0 >= outer_value:
                crossing = inner_value / (inner_value - outer_value)
                offset = min(max(crossing, _MIN_CROSSING_OFFSET), _MAX_CROSSING_OFFSET)
        boundary[point_count, 0] = x + 0.5 + offset * normal_x
        boundary[point_count, 1] = y + 0.5 + offset * normal_y
        point_count += 1
        if point_count > 1 and x == start_x and y == start_y and normal_y == -1:
            return point_count
        tangent_x, tangent_y = -normal_y, normal_x
        if not _has_label(labels, x + tangent_x, y + tangent_y, label):  # a convex corner
            normal_x, normal_y = tangent_x, tangent_y
        elif _has_label(labels, outer_x + tangent_x, outer_y + tangent_y, label):  # a concave one
            x, y = outer_x + tangent_x, outer_y + tangent_y
            normal_x, normal_y = -tangent_x, -tangent_y
        else:
            x, y = x + tangent_x, y + tangent_y


@inline_kernel
def _resample_boundary(boundary: Float64Array, outline: Float64Array) -> None:
    """Fill `outline` with points at equal arc lengths along the closed `boundary`.

    `boundary` has rows of x and y; its third column is overwritten with the arc length.
    """
    boundary[0, 2] = 0
    for index in range(1, len(boundary)):
        delta_x = boundary[index, 0] - boundary[index - 1, 0]
        delta_y = boundary[index, 1] - boundary[index - 1, 1]
        boundary[index, 2] = boundary[index - 1, 2] + math.sqrt(delta_x**2 + delta_y**2)
    perimeter = boundary[len(boundary) - 1, 2]
    segment = 0
    for vertex in range(len(outline)):
        arc_length = perimeter * vertex / len(outline)
        while boundary[segment + 1, 2] <= arc_length:
            segment += 1
        segment_length = boundary[segment + 1, 2] - boundary[segment, 2]
        fraction = (arc_length - boundary[segment, 2]) / segment_length
        for axis in range(2):
            start = boundary[segment, axis]
            outline[vertex, axis] = start + fraction * (boundary[segment + 1, axis] - start)


def round_outlines(outlines: Float64Array) -> NDArray[np.int32]:
    """Round `outlines` to valid integer polygons. One that self-intersects becomes its hull."""
    rounded = np.rint(outlines).astype(np.int32)
    vertex_count = rounded.shape[1]
    candidates = np.flatnonzero(~_is_star_convex(rounded))
    for index in candidates[~shapely.is_valid(shapely.polygons(rounded[candidates]))]:
        hull = shapely.MultiPoint(rounded[index]).convex_hull
        if not hull.area:
            hull = hull.buffer(1, cap_style="square").envelope
        hull_points = np.rint(hull.exterior.coords[:-1])
        if not hull.exterior.is_ccw:
            hull_points = hull_points[::-1]
        rounded[index] = hull_points[np.arange(vertex_count) * len(hull_points) // vertex_count]
    return rounded


@kernel
def _is_star_convex(outlines: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Test whether each outline winds once around its centre: a fast proof of its validity."""
    count, vertex_count, _ = outlines.shape
    is_star_convex = np.empty(count, np.bool_)
    for index in range(count):
        centre_x = centre_y = 0
        for vertex in range(vertex_count):
            centre_x += outlines[index, vertex, 0]
            centre_y += outlines[index, vertex, 1]
        centre_x //= vertex_count
        centre_y //= vertex_count
        increasing_angle_count = winding_number = 0
        for vertex in range(vertex_count):
            x = outlines[index, vertex - 1, 0] - centre_x
            y = outlines[index, vertex - 1, 1] - centre_y
            next_x = outlines[index, vertex, 0] - centre_x
            next_y = outlines[index, vertex, 1] - centre_y
            increasing_angle_count += x * next_y > y * next_x
            winding_number += y < 0 <= next_y
        is_star_convex[index] = increasing_angle_count == vertex_count and winding_number == 1
    return is_star_convex


def transform_outlines(
    outlines: NDArray[Any],
    *,
    offset: ArrayLike = (0, 0),
    scale: ArrayLike = (1, 1),
    limit: ArrayLike = (np.inf, np.inf),
) -> Float64Array:
    """Add `offset` to `outlines`, clip them to between 0 and `limit`, and multiply by `scale`.

    All three are pairs of x and y. They are tiled, because broadcasting a pair is slow.
    """
    count, vertex_count, _ = outlines.shape
    coordinates = outlines.reshape(count, 2 * vertex_count) + np.tile(offset, vertex_count).astype(
        float
    )
    np.clip(coordinates, 0, np.tile(limit, vertex_count), out=coordinates)
    coordinates *= np.tile(scale, vertex_count)
    return coordinates.reshape(outlines.shape)


def rasterise_outlines(
    outlines: NDArray[Any], shape: tuple[int, ...], dtype: str = "i4"
) -> InstanceLabels:
    """Label, from 1, the pixels whose centres lie in each of `outlines`, which are in pixels.

    The result has the first two dimensions of `shape`. Where outlines overlap, the first wins.
    """
    labels = np.zeros(shape[:2], dtype)
    _fill_outlines(np.ascontiguousarray(outlines, float), labels)
    return labels


@kernel
def _fill_outlines(outlines: Float64Array, labels: InstanceLabels) -> None:
    vertex_count = outlines.shape[1]
    closed_ring = np.empty((vertex_count + 1, 2))
    ring_indices = np.zeros(vertex_count + 1, np.intp)
    for index, outline in enumerate(outlines):
        left = max(0, int(outline[:, 0].min()))
        top = max(0, int(outline[:, 1].min()))
        right = min(labels.shape[1], int(outline[:, 0].max()) + 1)
        bottom = min(labels.shape[0], int(outline[:, 1].max()) + 1)
        if right <= left or bottom <= top:
            continue
        for vertex in range(vertex_count + 1):
            closed_ring[vertex, 0] = outline[vertex % vertex_count, 0] - left - 0.5
            closed_ring[vertex, 1] = outline[vertex % vertex_count, 1] - top - 0.5
        is_inside = np.zeros((bottom - top, right - left), np.bool_)
        fill_rings(closed_ring, ring_indices, is_inside)
        for y in range(top, bottom):
            for x in range(left, right):
                if is_inside[y - top, x - left] and not labels[y, x]:
                    labels[y, x] = index + 1
