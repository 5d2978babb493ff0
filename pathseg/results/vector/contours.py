"""Lossless contour tracing of a label image.

A contour passes between the centres of the pixels in a 4-connected region and those around it. Its
vertices are midpoints of pixel edges, and it runs straight for as long as it can while leaving
every centre on the correct side. Such rings lose no pixel and cannot cross, so they form valid
polygons unchecked. OpenCV's contours join pixel centres, which shrinks every region; simplifying
and repairing them with shapely takes ten times as long as labelling a finely textured slide.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float32Array
from pathseg.utils.jit import inline_kernel, kernel

CONTOUR_TOLERANCE_PIXELS = 0.75  # the maximum distance of a contour from the pixels' edges
# A contour may pass this far on either side of the midpoint between two pixel centres.
_HALF_GAP_PIXELS = 0.45
# The two regions that meet at a transition: the one that ends there, and the one that begins.
_ENDING_SIDE = 0
_BEGINNING_SIDE = 1


class Contours(NamedTuple):
    """R closed rings with P vertices in all. A ring does not repeat its first vertex.

    Attributes
    ----------
    points
        (P, 2) x and y of the vertices of all rings.
    starts
        (R + 1,) the index of each ring's first vertex, and then P.
    labels
        (R,) the label of each ring's region.
    shells
        (R,) the index of the outer ring of each ring's region: its own, unless it is a hole.
    """

    points: NDArray[np.int64]
    starts: NDArray[np.int64]
    labels: NDArray[np.int64]
    shells: NDArray[np.int64]


def trace_contours(
    labels: NDArray[np.integer], *, origin: tuple[int, int], scale: tuple[float, float]
) -> Contours:
    """Trace every non-zero region of the (H, W) image `labels`.

    A vertex is ``round((pixel + origin) * scale)``, with `origin` and `scale` in x and y. Rounding
    must not move a vertex far, so `scale` must be at least 4.
    """
    padded = np.pad(labels, 1)
    flat = padded.ravel()
    transitions = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    row_starts = np.searchsorted(transitions, np.arange(len(padded) + 1) * padded.shape[1])
    edge_count = len(transitions) + int(np.count_nonzero(padded[1:] != padded[:-1]))
    padded_origin = (origin[0] - 1.0, origin[1] - 1.0)
    return Contours(
        *_trace_rings(padded, transitions, row_starts, edge_count, padded_origin, scale)
    )


@kernel
def _trace_rings(
    padded: NDArray[np.integer],
    transitions: NDArray[np.int64],
    row_starts: NDArray[np.int64],
    edge_count: int,
    origin: tuple[float, float],
    scale: tuple[float, float],
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Follow each ring from its first transition, and return the fields of `Contours`.

    `transitions` are the flat indices of the pixels of `padded` that differ from their left
    neighbour, and `row_starts` indexes each row's first. `edge_count` is the number of pixel edges
    between different labels.
    """
    width = padded.shape[1]
    # These are sized for the worst case; the pages that stay unused cost nothing.
    edges = np.empty((edge_count + 1, 4), np.float32)  # of one ring: midpoint x, y, and dx, dy
    points = np.empty((2 * edge_count, 2), np.int64)
    starts, labels, shells = np.empty((3, len(transitions) + 1), np.int64)
    # The shell of the region on each side of each transition, or -1 until that edge is traced.
    side_shells = np.full((len(transitions), 2), -1, np.int32)
    ring = 0
    starts[0] = 0
    for transition in range(len(transitions)):
        first_y, first_x = divmod(transitions[transition], width)
        for side in range(2):
            label = padded[first_y, first_x - 1 + side]
            if label == 0 or side_shells[transition, side] >= 0:
                continue
            # A ring that is first met where a region ends is a hole in that region.
            shell = side_shells[transition - 1, _BEGINNING_SIDE] if side == _ENDING_SIDE else ring
            # Walk from pixel corner to pixel corner, with the region on the right.
            x = first_x
            y = first_y + side
            dx = 0
            dy = 1 - 2 * side
            first_state = (x, y, dx, dy)
            length = 0
            while True:
                edges[length, 0] = x + dx / 2
                edges[length, 1] = y + dy / 2
                edges[length, 2] = dx
                edges[length, 3] = dy
                if length > 0 and (x, y, dx, dy) == first_state:
                    break
                if dx == 0:  # a vertical edge is a transition
                    row = y + min(dy, 0)
                    index = _search_sorted(
                        transitions, row_starts[row], row_starts[row + 1], row * width + x
                    )
                    side_shells[index, _BEGINNING_SIDE if dy < 0 else _ENDING_SIDE] = shell
                x += dx
                y += dy
                length += 1
                # The two pixels ahead decide the turn: first the right one, then the left one.
                if padded[y + (dy + dx - 1) // 2, x + (dx - dy - 1) // 2] != label:
                    dx, dy = -dy, dx  # turn right
                elif padded[y + (dy - dx - 1) // 2, x + (dx + dy - 1) // 2] == label:
                    dx, dy = dy, -dx  # turn left
            vertex_count = _simplify_ring(
                edges[: length + 1], origin, scale, points[starts[ring] :]
            )
            starts[ring + 1] = starts[ring] + vertex_count
            labels[ring] = label
            shells[ring] = shell
            ring += 1
    return points[: starts[ring]], starts[: ring + 1], labels[:ring], shells[:ring]


@inline_kernel
def _search_sorted(values: NDArray[np.int64], start: int, stop: int, target: int) -> int:
    """Return the index of `target` in ascending `values[start:stop]`, by branchless bisection."""
    count = stop - start
    while count > 1:
        half = count // 2
        start += half * (values[start + half] <= target)
        count -= half
    return start


@inline_kernel
def _simplify_ring(
    edges: Float32Array,
    origin: tuple[float, float],
    scale: tuple[float, float],
    vertices: NDArray[np.int64],
) -> int:
    """Write the vertices of a ring into `vertices`, and return their number.

    Each row of `edges` is the midpoint (x, y) and direction (dx, dy) of one pixel edge; the last
    repeats the first. From each vertex, the next is the farthest midpoint that a straight line
    reaches through the gaps, between pixel centres, of all the edges before it.
    """
    vertex_edge = 0
    vertex_count = 0
    while vertex_edge < len(edges) - 1:
        vertex_x = np.rint((edges[vertex_edge, 0] + origin[0]) * scale[0])
        vertex_y = np.rint((edges[vertex_edge, 1] + origin[1]) * scale[1])
        vertices[vertex_count, 0] = vertex_x
        vertices[vertex_count, 1] = vertex_y
        vertex_count += 1
        # The two rays from the vertex that bound the cone of admissible lines; zero is unbounded.
        left_x = left_y = right_x = right_y = 0.0
        for edge in range(vertex_edge + 1, len(edges)):
            x = (edges[edge, 0] + origin[0]) * scale[0]
            y = (edges[edge, 1] + origin[1]) * scale[1]
            rounded_x = np.rint(x) - vertex_x
            rounded_y = np.rint(y) - vertex_y
            if left_x * rounded_y >= left_y * rounded_x and (
                rounded_x * right_y >= rounded_y * right_x
            ):
                vertex_edge = edge  # its midpoint lies inside the cone
            # Narrow the cone to the gap of this edge.
            x -= vertex_x
            y -= vertex_y
            gap_x = -edges[edge, 3] * _HALF_GAP_PIXELS * scale[0]
            gap_y = edges[edge, 2] * _HALF_GAP_PIXELS * scale[1]
            if left_x * (y - gap_y) >= left_y * (x - gap_x):
                left_x = x - gap_x
                left_y = y - gap_y
            if (x + gap_x) * right_y >= (y + gap_y) * right_x:
                right_x = x + gap_x
                right_y = y + gap_y
            if left_x * right_y <= left_y * right_x:  # the cone is empty
                break
    return vertex_count
