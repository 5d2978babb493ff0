"""The Delaunay graph of cell centres, and its Voronoi and minimum-spanning-tree features."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathseg.cells.splitting import find_root
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.jit import kernel
from pathseg.utils.threads import MapFunction

type PointIndices = NDArray[np.int32]

# Points are triangulated in overlapping tiles, which keeps time linear and memory small.
# Both sizes are multiples of the maximum edge length.
_TILE_SIZE = 40
_TILE_MARGIN = 2
_TILE_KEY_STRIDE = 2**31  # a tile's key is its column times this, plus its row
_SUBDIVISION_SIZE = 1000  # a tile is scaled to this size for OpenCV
_INSERTION_ROW_HEIGHT = 10  # in the scaled coordinates
_EDGE_INDEX_MASK = 0xFFFFFFFF


class DelaunayGraph(NamedTuple):
    """A triangulation without the edges, triangles and Voronoi cells that exceed a length."""

    edges: PointIndices  # (E, 2)
    lengths: Float32Array  # (E,)
    triangle_areas: Float32Array
    voronoi_areas: Float32Array


def architecture(
    points: ArrayLike, *, longest: float = 50.0, parallel_map: MapFunction = map
) -> dict[str, Any]:
    """Compute graph features of the spatial arrangement of cells [1]_.

    Parameters
    ----------
    points : (N, 2) array
        x and y of the cell centres, usually in µm.
    longest : float
        The maximum edge length, in the unit of `points`. Cells further apart are not neighbours.
    parallel_map : callable
        A function like `map`, such as that of a thread pool, that triangulates the tiles.

    Returns
    -------
    features : dict
        For each of ``voronoi_area``, ``delaunay_edge``, ``delaunay_area`` and ``spanning_edge``:
        its ``count``, ``mean``, ``sd``, ``min_max_ratio`` and ``disorder``, which is
        ``sd / (mean + sd)``; or None if the graph has no such element.

    Raises
    ------
    ValueError
        If `points` has another shape or is not finite, or `longest` is not positive and finite.

    References
    ----------
    .. [1] Basavanhally et al., IEEE Trans. Biomed. Eng. 57(3), 2010.
       :DOI:`10.1109/TBME.2009.2035305`

    Examples
    --------
    >>> from pathseg.cells import architecture
    >>> features = architecture([(0, 0), (30, 0), (0, 40)])
    >>> features["delaunay_area"]["mean"]
    600.0
    >>> features["spanning_edge"]["count"], features["spanning_edge"]["mean"]
    (2, 35.0)
    """
    centres = np.asarray(points, float)
    if centres.size == 0:
        centres = centres.reshape(-1, 2)
    if centres.shape[1:] != (2,) or not np.isfinite(centres).all():
        raise ValueError(f"points must be finite and have shape (N, 2); got {centres.shape}.")
    if not 0 < longest < np.inf:
        raise ValueError(f"longest must be positive and finite; got {longest}.")
    graph = build_delaunay_graph(centres, max_edge_length=longest, parallel_map=parallel_map)
    return {
        "voronoi_area": _compute_statistics(graph.voronoi_areas),
        "delaunay_edge": _compute_statistics(graph.lengths),
        "delaunay_area": _compute_statistics(graph.triangle_areas),
        "spanning_edge": _compute_statistics(_compute_spanning_lengths(graph, len(centres))),
    }


def _compute_statistics(values: Float32Array) -> dict[str, float] | None:
    """Summarise `values` to six significant digits; return None if there are none."""
    if not len(values):
        return None
    mean = values.mean(dtype=float)
    standard_deviation = values.std(dtype=float)
    statistics = {
        "mean": mean,
        "sd": standard_deviation,
        "min_max_ratio": values.min() / values.max(),
        "disorder": standard_deviation / (mean + standard_deviation),
    }
    rounded = {name: float(f"{value:.6g}") for name, value in statistics.items()}
    return {"count": len(values)} | rounded


def build_delaunay_graph(
    points: Float64Array, *, max_edge_length: float, parallel_map: MapFunction = map
) -> DelaunayGraph:
    """Triangulate (N, 2) `points`, without edges longer than `max_edge_length`, in the same unit.

    Of several coincident points, only the first gets edges. `parallel_map` runs over the tiles.
    """
    tile_size = _TILE_SIZE * max_edge_length
    padded_size = tile_size + 2 * _TILE_MARGIN * max_edge_length
    tile_positions = (points // tile_size).astype(np.int64)
    point_keys = tile_positions[:, 0] * _TILE_KEY_STRIDE + tile_positions[:, 1]
    order = np.argsort(point_keys, kind="stable").astype(np.int32)
    tile_keys, starts = np.unique(point_keys[order], return_index=True)
    indices_by_tile = dict(zip(tile_keys.tolist(), np.split(order, starts[1:]), strict=False))

    def triangulate_tile(tile_key: int) -> DelaunayGraph:
        adjacent_keys = [
            tile_key + x * _TILE_KEY_STRIDE + y for x in (-1, 0, 1) for y in (-1, 0, 1)
        ]
        groups = [indices_by_tile[key] for key in adjacent_keys if key in indices_by_tile]
        indices = np.sort(np.concatenate(groups))
        tile_position = tile_positions[indices_by_tile[tile_key][0]]
        origin = tile_position * tile_size - _TILE_MARGIN * max_edge_length
        local_points = points[indices] - origin
        is_within_margin = ((local_points >= 0) & (local_points < padded_size)).all(axis=1)
        indices = indices[is_within_margin]
        subgraph = _triangulate_points(
            local_points[is_within_margin],
            is_in_tile=point_keys[indices] == tile_key,
            extent=padded_size,
            max_edge_length=max_edge_length,
        )
        return subgraph._replace(edges=indices[subgraph.edges])

    empty_graph = DelaunayGraph(np.empty((0, 2), np.int32), *np.empty((3, 0), np.float32))
    subgraphs = [empty_graph, *parallel_map(triangulate_tile, indices_by_tile)]
    return DelaunayGraph(*(np.concatenate(arrays) for arrays in zip(*subgraphs, strict=True)))


def _triangulate_points(
    points: Float64Array, *, is_in_tile: NDArray[np.bool_], extent: float, max_edge_length: float
) -> DelaunayGraph:
    """Triangulate `points`, whose coordinates range from 0 to `extent`.

    Keep only the elements whose lowest-indexed vertex `is_in_tile`, so that no two tiles return
    the same element.
    """
    scaled = (points * (_SUBDIVISION_SIZE / extent)).astype(np.float32)
    # A pair of float32 coordinates, viewed as one int64, is a sortable key of a point.
    point_codes, unique_indices = np.unique(scaled.view(np.int64), return_index=True)
    # OpenCV locates a point by walking from the previous one, so insert them in serpentine order.
    rows = scaled[unique_indices, 1] // _INSERTION_ROW_HEIGHT
    directed_x = scaled[unique_indices, 0] * (rows % 2 - 0.5)
    subdivision = cv2.Subdiv2D((-1, -1, _SUBDIVISION_SIZE + 3, _SUBDIVISION_SIZE + 3))
    subdivision.insert(scaled[unique_indices[np.lexsort((directed_x, rows))]])

    def convert_to_indices(coordinates: Any, vertex_count: int) -> PointIndices:
        """Map OpenCV's coordinates to point indices. Drop elements with its virtual vertices."""
        codes = np.array(coordinates, np.float32).reshape(-1, 2 * vertex_count).view(np.int64)
        positions = np.searchsorted(point_codes, codes).clip(max=len(point_codes) - 1)
        is_real = (point_codes[positions] == codes).all(axis=1)
        return np.sort(unique_indices[positions[is_real]], axis=1).astype(np.int32)

    edges = convert_to_indices(subdivision.getEdgeList(), 2)
    lengths = np.hypot(*(points[edges[:, 0]] - points[edges[:, 1]]).T).astype(np.float32)
    is_kept = is_in_tile[edges[:, 0]] & (lengths <= max_edge_length)

    triangles = convert_to_indices(subdivision.getTriangleList(), 3)
    triangle_areas, voronoi_areas = _compute_areas(points, triangles, float(max_edge_length))
    triangle_areas = triangle_areas[is_in_tile[triangles[:, 0]]]
    voronoi_areas = voronoi_areas[is_in_tile]
    return DelaunayGraph(
        edges=edges[is_kept],
        lengths=lengths[is_kept],
        triangle_areas=triangle_areas[triangle_areas > 0],
        voronoi_areas=voronoi_areas[voronoi_areas > 0],
    )


@kernel
def _compute_areas(
    points: Float64Array, triangles: PointIndices, max_edge_length: float
) -> tuple[Float32Array, Float32Array]:
    """Return the area of each triangle, and of each point's Voronoi cell.

    The area is 0 for a triangle that is too large, and for the Voronoi cell of a point that the
    other triangles do not surround completely.
    """
    triangle_areas = np.zeros(len(triangles), np.float32)
    voronoi_areas = np.zeros(len(points))
    angle_sums = np.zeros(len(points))
    squared_sides = np.empty(3)  # of the side opposite each vertex
    dot_products = np.empty(3)  # of the two sides that meet at each vertex
    for index, vertices in enumerate(triangles):
        double_area = 0.0
        for corner in range(3):
            apex = points[vertices[corner]]
            first = points[vertices[corner - 1]]
            second = points[vertices[corner - 2]]
            x1 = first[0] - apex[0]
            y1 = first[1] - apex[1]
            x2 = second[0] - apex[0]
            y2 = second[1] - apex[1]
            squared_sides[corner] = (x1 - x2) ** 2 + (y1 - y2) ** 2
            dot_products[corner] = x1 * x2 + y1 * y2
            double_area = abs(x1 * y2 - x2 * y1)
        if squared_sides.max() > max_edge_length**2:
            continue
        if squared_sides.prod() >= (2 * double_area * max_edge_length) ** 2:
            continue  # a sliver, whose circumcircle is wider than the tile margin
        triangle_areas[index] = double_area / 2
        for corner in range(3):
            # The cotangent formula for the part of a Voronoi cell that lies in one triangle.
            weighted_sides = (
                squared_sides[corner - 1] * dot_products[corner - 1]
                + squared_sides[corner - 2] * dot_products[corner - 2]
            )
            voronoi_areas[vertices[corner]] += weighted_sides / double_area / 8
            angle_sums[vertices[corner]] += np.arctan2(double_area, dot_products[corner])
    is_surrounded = angle_sums > 2 * np.pi - 1e-6
    return triangle_areas, (voronoi_areas * is_surrounded).astype(np.float32)


def _compute_spanning_lengths(graph: DelaunayGraph, point_count: int) -> Float32Array:
    """Return the edge lengths of the minimum spanning forest, by Kruskal's algorithm."""
    # Positive floats sort as their bits do. Packing those above the edge index avoids an argsort.
    length_bits = graph.lengths.view(np.int32).astype(np.int64)
    packed_edges = length_bits << 32 | np.arange(len(graph.lengths))
    packed_edges.sort()
    return graph.lengths[_select_spanning_edges(graph.edges, packed_edges, point_count)]


@kernel
def _select_spanning_edges(
    edges: PointIndices, packed_edges: NDArray[np.int64], point_count: int
) -> NDArray[np.bool_]:
    """Mark the `edges` that join two trees. The low bits of `packed_edges` index them by length."""
    parents = np.arange(point_count).astype(np.int32)
    is_selected = np.zeros(len(edges), np.bool_)
    for packed_edge in packed_edges:
        edge_index = packed_edge & _EDGE_INDEX_MASK
        first_root = find_root(parents, edges[edge_index, 0])
        second_root = find_root(parents, edges[edge_index, 1])
        parents[max(first_root, second_root)] = min(first_root, second_root)
        is_selected[edge_index] = first_root != second_root
    return is_selected
