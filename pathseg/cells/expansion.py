"""Whole cells, estimated by expanding each nucleus until it meets the expansions of its neighbours.

The expansion is computed on the outlines, so it does not depend on a pixel grid or on blocks.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.jit import inline_kernel, kernel

# Pixels by which all nuclei are shrunk while their bisectors are computed. Without a gap, a ray
# could pass between two vertices of a touching neighbour.
_INSET = 1.0


class CellRays(NamedTuple):
    """Rays from the vertices of N nuclei to those of their cells. All values are in pixels."""

    origins: Float64Array  # (N, vertices, 2) x and y
    directions: Float64Array  # (N, vertices, 2) unit vectors
    lengths: Float64Array  # (N, vertices)

    def compute_cell_outlines(self) -> Float64Array:
        """Return the (N, vertices, 2) end points."""
        return self.origins + self.directions * np.stack([self.lengths] * 2, axis=-1)


def expand_nuclei(outlines: Float64Array, distance: float) -> CellRays:
    """Expand (N, vertices, 2) `outlines` by `distance`, or to half way to another if that is less.

    >>> angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    >>> disc = 5 * np.c_[np.cos(angles), np.sin(angles)]
    >>> rays = expand_nuclei(np.array([disc, disc + (16, 0)]), 10)
    >>> round(rays.lengths.min()), round(rays.lengths.max())
    (3, 10)
    """
    origins, directions, circles = _cast_rays(np.ascontiguousarray(outlines))
    order = np.argsort(circles[:, 0])
    lengths = _limit_rays(origins, directions, circles[order], order, float(distance))
    return CellRays(origins, directions, lengths)


@kernel
def _cast_rays(outlines: Float64Array) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the rays' origins and directions, and x, y and radius of a circle around each nucleus.

    The directions are normals of the ellipse with the outline's moments. Unlike the outline's own
    normals, they diverge at concavities too.
    """
    count, vertex_count, _ = outlines.shape
    origins = outlines.copy()
    directions = np.empty_like(origins)
    circles = np.zeros((count, 3))
    for index in range(count):
        centre_x = centre_y = 0.0
        for vertex in range(vertex_count):
            centre_x += origins[index, vertex, 0] / vertex_count
            centre_y += origins[index, vertex, 1] / vertex_count
        _sort_by_angle(origins[index], centre_x, centre_y)
        moment_xx = moment_yy = 1.0  # so that a degenerate outline has an ellipse
        moment_xy = squared_radius = 0.0
        for vertex in range(vertex_count):
            x = origins[index, vertex, 0] - centre_x
            y = origins[index, vertex, 1] - centre_y
            moment_xx += x * x
            moment_xy += x * y
            moment_yy += y * y
            squared_radius = max(squared_radius, x * x + y * y)
        for vertex in range(vertex_count):
            x = origins[index, vertex, 0] - centre_x
            y = origins[index, vertex, 1] - centre_y
            normal_x = moment_yy * x - moment_xy * y
            normal_y = moment_xx * y - moment_xy * x
            norm = max(math.sqrt(normal_x**2 + normal_y**2), 1e-9)
            directions[index, vertex, 0] = normal_x / norm
            directions[index, vertex, 1] = normal_y / norm
        circles[index, 0] = centre_x
        circles[index, 1] = centre_y
        circles[index, 2] = math.sqrt(squared_radius)
    return origins, directions, circles


@kernel
def _sort_by_angle(vertices: Float64Array, centre_x: float, centre_y: float) -> None:
    """Make the outline `vertices` star-convex, by an insertion sort: most are sorted already."""
    angles = np.empty(len(vertices))
    for vertex in range(len(vertices)):
        x = vertices[vertex, 0]
        y = vertices[vertex, 1]
        # A monotonic function of the angle from the direction -y, in which outlines start.
        angle = (y - centre_y) / max(abs(x - centre_x) + abs(y - centre_y), 1e-9)
        if x < centre_x:
            angle = 2 - angle
        target = vertex
        while target and angles[target - 1] > angle:
            angles[target] = angles[target - 1]
            vertices[target, 0] = vertices[target - 1, 0]
            vertices[target, 1] = vertices[target - 1, 1]
            target -= 1
        angles[target] = angle
        vertices[target, 0] = x
        vertices[target, 1] = y


@kernel
def _limit_rays(
    origins: Float64Array,
    directions: Float64Array,
    circles: Float64Array,
    order: NDArray[np.intp],
    distance: float,
) -> Float64Array:
    """Return the rays' lengths. `circles` are sorted by x, and belong to the nuclei `order`."""
    count, vertex_count, _ = origins.shape
    # For each nucleus, rows of x, y, direction x and direction y, which the inner loop vectorises.
    rays = np.empty((count, 4, vertex_count), np.float32)
    for rank in range(count):
        for vertex in range(vertex_count):
            for axis in range(2):
                direction = directions[order[rank], vertex, axis]
                origin = origins[order[rank], vertex, axis] - circles[rank, axis]
                rays[rank, axis, vertex] = origin - _INSET * direction
                rays[rank, 2 + axis, vertex] = direction

    curvatures = np.full((count, vertex_count), np.float32(0.5 / (distance + _INSET)))
    max_radius = 0.0
    for rank in range(count):
        max_radius = max(max_radius, circles[rank, 2])
    for first in range(count):
        reach = circles[first, 2] + 2 * distance
        for second in range(first + 1, count):
            x = circles[second, 0] - circles[first, 0]
            y = circles[second, 1] - circles[first, 1]
            if x > reach + max_radius:
                break
            if x * x + y * y < (reach + circles[second, 2]) ** 2:
                _shrink_tangent_circles(rays, curvatures, first, second, x, y)
                _shrink_tangent_circles(rays, curvatures, second, first, -x, -y)

    lengths = np.empty((count, vertex_count))
    for rank in range(count):
        for vertex in range(vertex_count):
            length = 0.5 / curvatures[rank, vertex] - _INSET
            lengths[order[rank], vertex] = min(max(length, 0.0), distance)
    return lengths


@inline_kernel
def _shrink_tangent_circles(
    rays: Float32Array,
    curvatures: Float32Array,
    own: int,
    other: int,
    offset_x: float,
    offset_y: float,
) -> None:
    """Raise `curvatures[own]` until no circle contains a vertex of `other`, which is at the offset.

    Each ray has a circle through its origin, with its centre on the ray. The centre of the largest
    empty one lies on the bisector of the nuclei. The values are half of the circles' curvatures.
    """
    for other_vertex in range(rays.shape[2]):
        if rays[other, 2, other_vertex] * offset_x + rays[other, 3, other_vertex] * offset_y > 0:
            continue  # the far side
        other_x = np.float32(rays[other, 0, other_vertex] + offset_x)
        other_y = np.float32(rays[other, 1, other_vertex] + offset_y)
        for vertex in range(rays.shape[2]):
            x = other_x - rays[own, 0, vertex]
            y = other_y - rays[own, 1, vertex]
            projection = x * rays[own, 2, vertex] + y * rays[own, 3, vertex]
            curvature = projection / (x * x + y * y + np.float32(1e-6))
            curvatures[own, vertex] = max(curvatures[own, vertex], curvature)
