"""Exact distances from many points to a set of line segments."""

import math

import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float64Array
from pathseg.utils.jit import inline_kernel, kernel

_MAX_TREE_DEPTH = 64


def compute_segment_distances(points: Float64Array, segments: Float64Array) -> Float64Array:
    """Return the distance from each of (N, 2) `points` to the nearest of (S, 2, 2) `segments`.

    There must be a segment. The search is fastest if consecutive segments are adjacent, as along
    an outline, and if consecutive points are close.

    >>> compute_segment_distances(np.array([[1.0, 2], [7, 4]]), np.array([[[0.0, 0], [4, 0]]]))
    array([2., 5.])
    """
    leaf_count = 1 << (len(segments) - 1).bit_length()
    leaves = np.pad(segments, [(0, leaf_count - len(segments)), (0, 0), (0, 0)], mode="edge")
    # A binary heap of bounding boxes: node i has the children 2i and 2i + 1.
    boxes = np.zeros((2 * leaf_count, 4))
    boxes[leaf_count:] = np.c_[leaves.min(axis=1), leaves.max(axis=1)]
    start = leaf_count // 2
    while start:
        children = boxes[2 * start : 4 * start].reshape(start, 2, 4)
        boxes[start : 2 * start, :2] = children[..., :2].min(axis=1)
        boxes[start : 2 * start, 2:] = children[..., 2:].max(axis=1)
        start //= 2
    distances = np.empty(len(points))
    stack = np.empty(_MAX_TREE_DEPTH, np.int64)
    _search_tree(np.ascontiguousarray(points), leaves.reshape(-1, 4), boxes, stack, distances)
    return distances


@inline_kernel
def _compute_squared_distance(x: float, y: float, segments: Float64Array, index: int) -> float:
    offset_x = x - segments[index, 0]
    offset_y = y - segments[index, 1]
    step_x = segments[index, 2] - segments[index, 0]
    step_y = segments[index, 3] - segments[index, 1]
    squared_length = max(step_x * step_x + step_y * step_y, 1e-18)
    fraction = min(max((offset_x * step_x + offset_y * step_y) / squared_length, 0.0), 1.0)
    offset_x -= fraction * step_x
    offset_y -= fraction * step_y
    return offset_x * offset_x + offset_y * offset_y


@kernel
def _search_tree(
    points: Float64Array,
    segments: Float64Array,
    boxes: Float64Array,
    stack: NDArray[np.int64],
    distances: Float64Array,
) -> None:
    """Fill `distances`. The previous point's nearest segment gives each search its first bound."""
    leaf_count = len(segments)
    nearest = 0
    for index in range(len(points)):
        x = points[index, 0]
        y = points[index, 1]
        bound = _compute_squared_distance(x, y, segments, nearest)
        stack[0] = 1
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth]
            gap_x = max(boxes[node, 0] - x, x - boxes[node, 2], 0.0)
            gap_y = max(boxes[node, 1] - y, y - boxes[node, 3], 0.0)
            if gap_x * gap_x + gap_y * gap_y >= bound:
                continue
            if node < leaf_count:
                stack[depth] = 2 * node
                stack[depth + 1] = 2 * node + 1
                depth += 2
                continue
            squared_distance = _compute_squared_distance(x, y, segments, node - leaf_count)
            if squared_distance < bound:
                bound = squared_distance
                nearest = node - leaf_count
        distances[index] = math.sqrt(bound)
