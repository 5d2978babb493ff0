"""Gaussian filtering in position and colour, on the permutohedral lattice [1]_.

The D features of a pixel (x, y and its colour) are embedded in a hyperplane of D + 1 axes, which
the lattice tiles with simplices. A filter then has three steps:

1. *Splat*: add each pixel's value to the D + 1 vertices of its simplex, with barycentric weights.
2. *Blur*: convolve the vertices with [1/2, 1, 1/2] along each axis.
3. *Slice*: interpolate each pixel's value from the same vertices, with the same weights.

Each strip of rows splats to a private copy of its vertices. Strips therefore run in parallel, fit
the CPU cache, and give the same sums with any number of threads.

A vertex is identified by a 64-bit key that is linear in its coordinates, so that the key of a
neighbour takes one addition in any dimension. With a million vertices, two keys collide in fewer
than one image in 100,000.

References
----------
.. [1] Adams, Baek and Davis, Computer Graphics Forum 29(2), 2010.
   :DOI:`10.1111/j.1467-8659.2009.01645.x`
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from pathseg.fields.dense.hash_table import (
    SEGMENT_BITS,
    VertexIds,
    VertexKeys,
    create_hash_table,
    find_neighbours,
    insert_keys,
)
from pathseg.typing import Float32Array
from pathseg.utils.jit import kernel
from pathseg.utils.simd import Width, broadcast, load, make_width, store
from pathseg.utils.threads import MapFunction

_STRIP_ROWS = 64
_VERTEX_CACHE_BITS = 17
_VERTICES_PER_TASK = 150_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Strip:
    """The enclosing simplex of each pixel in some consecutive rows."""

    rows: slice
    vertices: VertexIds  # (rows, W, D + 1), with ids that are local to the strip
    weights: Float32Array  # (rows, W, D + 1), the barycentric weight of each vertex
    lattice_ids: VertexIds  # for each local id, the id in the whole lattice; 0 is no vertex


class Lattice:
    """The permutohedral lattice of one (H, W, C) or (D, H, W, C) `guide`.

    `position_sigmas`, in sites along each axis of the grid, and `colour_sigma`, in the units of
    `guide`, are the standard deviations of the Gaussian. `simplex_size` has one element for each
    vertex of a simplex. The rows of a strip count through all slices of a volume.
    """

    def __init__(
        self,
        guide: Float32Array,
        *,
        position_sigmas: Sequence[float],
        colour_sigma: float,
        parallel_map: MapFunction,
    ) -> None:
        *_, slice_height, width, channel_count = guide.shape
        sigmas = np.array([*position_sigmas[::-1], *[colour_sigma] * channel_count])
        is_volume = guide.ndim == 4
        guide = guide.reshape(-1, width, channel_count)
        height = len(guide)
        axis_count = len(sigmas) + 1
        self.simplex_size = make_width(axis_count)
        dimensions = np.arange(1, axis_count)
        scales = (np.sqrt(2 / 3 / (dimensions * (dimensions + 1))) / sigmas).astype(np.float32)
        key_coefficients = _generate_key_coefficients(axis_count)
        # A step along an axis adds 1 to every coordinate, and subtracts D + 1 from that axis's.
        key_steps = key_coefficients.sum(keepdims=True) - key_coefficients * np.uint64(axis_count)

        # NumPy requests huge pages and Numba does not, so the large arrays are allocated here.
        vertices = np.empty((height, width, axis_count), np.uint32)
        weights = np.empty((height, width, axis_count), np.float32)

        def find_strip_simplices(rows: slice) -> VertexKeys:
            slice_index, top = divmod(rows.start, slice_height)
            features = guide[rows]
            if is_volume:  # the kernel adds x and y, and z is a feature like a colour
                features = np.insert(features, 0, slice_index, axis=2)
            return _find_simplices(
                features,
                top,
                scales,
                key_coefficients,
                key_steps,
                (vertices[rows], weights[rows]),
                self.simplex_size,
            )

        strip_rows = [
            slice(start + top, start + min(top + _STRIP_ROWS, slice_height))
            for start in range(0, height, slice_height)
            for top in range(0, slice_height, _STRIP_ROWS)
        ]
        strip_keys = list(parallel_map(find_strip_simplices, strip_rows))
        table = create_hash_table(strip_keys)
        vertex_count = 1  # id 0 denotes an absent vertex, whose value is always 0
        self.strips = []
        for rows, keys in zip(strip_rows, strip_keys, strict=True):
            ids, vertex_count = insert_keys(table, keys, vertex_count)
            self.strips.append(
                Strip(rows=rows, vertices=vertices[rows], weights=weights[rows], lattice_ids=ids)
            )

        # One task for a small lattice, and otherwise an even number.
        task_count = max(1, 2 * round(vertex_count / _VERTICES_PER_TASK / 2 + 0.3))
        task_bounds = np.linspace(1, vertex_count, task_count + 1, dtype=np.int64)
        self._id_ranges = list(pairwise(task_bounds))
        self._vertex_count = vertex_count
        self._map_strips = parallel_map
        self._parallel_map = parallel_map if task_count > 1 else map
        self._buffers = np.zeros((2, vertex_count, 1), np.float32)
        self._neighbours = np.zeros((axis_count, vertex_count, 2), np.uint32)
        find_range_neighbours = partial(find_neighbours, table, key_steps, self._neighbours)
        list(self._parallel_map(find_range_neighbours, self._id_ranges))

    def blur(self, splats: Iterable[Float32Array], lanes: Width) -> Float32Array:
        """Sum `splats`, one (local vertices, lanes) array per strip, and blur along every axis.

        The (lattice vertices, lanes) result is valid until the next call.
        """
        if self._buffers.shape[2] != len(lanes):
            self._buffers = np.zeros((2, self._vertex_count, len(lanes)), np.float32)
        values, blurred = self._buffers
        splats = list(splats)  # a lazy producer may still read the previous result
        values[:] = 0
        for strip, splat in zip(self.strips, splats, strict=True):
            _accumulate_splat(values, strip.lattice_ids, splat, lanes)
        for neighbours in self._neighbours:
            blur_range = partial(_blur_axis, values, neighbours, blurred, lanes)
            list(self._parallel_map(blur_range, self._id_ranges))
            values, blurred = blurred, values
        return values

    def filter(self, planes: Float32Array) -> Float32Array:
        """Splat, blur and slice each of (P, *grid) `planes`. The result is not normalised."""
        lanes = choose_lanes(len(planes))
        width = planes.shape[-1]
        plane_rows = planes.reshape(len(planes), -1, width)
        filtered = np.empty(plane_rows.shape, np.float32)
        corner_count = len(self.simplex_size)

        def get_simplices(strip: Strip) -> tuple[VertexIds, Float32Array]:
            return strip.vertices.reshape(-1, corner_count), strip.weights.reshape(-1, corner_count)

        def splat_strip(strip: Strip) -> Float32Array:
            vertices, weights = get_simplices(strip)
            pixels = np.zeros((len(vertices), len(lanes)), np.float32)
            pixels[:, : len(planes)] = plane_rows[:, strip.rows].reshape(len(planes), -1).T
            splat = np.zeros((len(strip.lattice_ids), len(lanes)), np.float32)
            splat_row(vertices, weights, pixels, splat, self.simplex_size, lanes)
            return splat

        blurred = self.blur(self._map_strips(splat_strip, self.strips), lanes)

        def slice_strip(strip: Strip) -> None:
            vertices, weights = get_simplices(strip)
            pixels = np.empty((len(vertices), len(lanes)), np.float32)
            vertex_values = blurred[strip.lattice_ids]
            slice_row(vertices, weights, vertex_values, pixels, self.simplex_size, lanes)
            filtered[:, strip.rows] = pixels[:, : len(planes)].T.reshape(len(planes), -1, width)

        list(self._map_strips(slice_strip, self.strips))
        return filtered.reshape(planes.shape)


def choose_lanes(plane_count: int) -> Width:
    """Return the SIMD width in which a lattice filters `plane_count` values per pixel."""
    return make_width(1 if plane_count == 1 else 4 * math.ceil(plane_count / 4))


def _generate_key_coefficients(axis_count: int) -> VertexKeys:
    """Return the vector whose dot product with a vertex's coordinates is its key, modulo 2**64."""
    generator = np.random.default_rng(0)
    coefficients = generator.integers(2**64, size=axis_count, dtype=np.uint64)
    coefficients <<= SEGMENT_BITS
    # This combination of coordinates depends only on y, and selects the hash table's segment.
    coefficients[:3] += np.array([1, 1, -2]).astype(np.uint64)
    return coefficients


@kernel
def splat_row(
    vertices: VertexIds,
    weights: Float32Array,
    pixels: Float32Array,
    vertex_values: Float32Array,
    simplex_size: Width,
    lanes: Width,
) -> None:
    """Add (W, lanes) `pixels` to `vertex_values`, at their (W, D + 1) weighted `vertices`."""
    for x in range(len(vertices)):
        pixel = load(pixels, x * len(lanes), lanes)
        for corner in range(len(simplex_size)):
            index = vertices[x, corner] * len(lanes)
            value = load(vertex_values, index, lanes)
            store(vertex_values, index, value + pixel * weights[x, corner])


@kernel
def slice_row(
    vertices: VertexIds,
    weights: Float32Array,
    vertex_values: Float32Array,
    pixels: Float32Array,
    simplex_size: Width,
    lanes: Width,
) -> None:
    """Interpolate (W, lanes) `pixels` from `vertex_values`, at their weighted `vertices`."""
    for x in range(len(vertices)):
        pixel = broadcast(0, lanes)
        for corner in range(len(simplex_size)):
            value = load(vertex_values, vertices[x, corner] * len(lanes), lanes)
            pixel = pixel + value * weights[x, corner]
        store(pixels, x * len(lanes), pixel)


@kernel
def _locate_row(
    features: Float32Array,
    scales: Float32Array,
    origins: Float32Array,
    offsets: Float32Array,
    ranks: Float32Array,
) -> None:
    """Locate a row of pixels, with (D, W) `features`, in the lattice.

    Three (D + 1, W) arrays are filled, in units of D + 1: `origins` with the nearest remainder-0
    vertex, `offsets` with the displacement from it, and `ranks` with each axis's position in the
    descending order of the offsets. W is the last axis, so that every inner loop vectorises.
    """
    axis_count, width = offsets.shape

    # Embed the features in the hyperplane whose coordinates sum to 0.
    sums = np.zeros(width, np.float32)
    for axis in range(axis_count - 1, 0, -1):
        scale = scales[axis - 1]
        for x in range(width):
            offsets[axis, x] = sums[x] - np.float32(axis) * scale * features[axis - 1, x]
            sums[x] += scale * features[axis - 1, x]
    for x in range(width):
        offsets[0, x] = sums[x]
        sums[x] = 0

    # Round each coordinate. `sums` becomes the distance by which that leaves the hyperplane.
    for axis in range(axis_count):
        for x in range(width):
            origins[axis, x] = np.rint(offsets[axis, x])
            offsets[axis, x] -= origins[axis, x]
            sums[x] += origins[axis, x]

    # Rank the offsets, shifted by that distance.
    for axis in range(axis_count):
        for x in range(width):
            ranks[axis, x] = sums[x]
        for other_axis in range(axis):
            for x in range(width):
                ranks[axis, x] += np.float32(offsets[axis, x] <= offsets[other_axis, x])
        for other_axis in range(axis + 1, axis_count):
            for x in range(width):
                ranks[axis, x] += np.float32(offsets[axis, x] < offsets[other_axis, x])

    # Wrap the ranks that are out of range, which returns the origin to the hyperplane.
    for axis in range(axis_count):
        for x in range(width):
            is_below = ranks[axis, x] < 0
            is_above = ranks[axis, x] >= np.float32(axis_count)
            wrap = np.float32(is_below) - np.float32(is_above)
            ranks[axis, x] += wrap * np.float32(axis_count)
            origins[axis, x] += wrap
            offsets[axis, x] -= wrap


@kernel
def _find_simplices(
    guide: Float32Array,
    top: int,
    scales: Float32Array,
    key_coefficients: VertexKeys,
    key_steps: VertexKeys,
    simplices: tuple[VertexIds, Float32Array],
    simplex_size: Width,
) -> VertexKeys:
    """Fill `simplices` with the vertex ids and barycentric weights of a strip, from row `top`.

    Returns the key of each local id. A direct-mapped cache of recent vertices replaces a full hash
    table. An evicted vertex gets a second local id, and both map to one vertex of the lattice.
    """
    height, width, _ = guide.shape
    axis_count = len(simplex_size)
    vertices, weights = simplices
    keys = np.empty(vertices.size + 1, np.uint64)
    cached_ids = np.zeros(1 << _VERTEX_CACHE_BITS, np.uint32)
    features = np.empty((axis_count - 1, width), np.float32)
    origins = np.empty((axis_count, width), np.float32)
    offsets = np.empty((axis_count, width), np.float32)
    ranks = np.empty((axis_count, width), np.float32)
    sorted_offsets = np.empty((width, axis_count), np.float32)
    # For each pixel, the D key increments from one vertex to the next, then the first vertex's key.
    key_paths = np.empty((width, axis_count), np.uint64)
    keys[0] = 0
    next_id = np.uint32(1)
    for y in range(height):
        for x in range(width):
            features[0, x] = x
            features[1, x] = top + y
            for channel in range(axis_count - 3):
                features[2 + channel, x] = guide[y, x, channel]
        _locate_row(features, scales, origins, offsets, ranks)
        for x in range(width):
            key = np.uint64(0)
            for axis in range(axis_count):
                position = np.uint32(axis_count - 1) - np.uint32(ranks[axis, x])
                offset = offsets[axis, x]
                key_step = key_steps[axis]
                sorted_offsets[x, position] = offset
                key_paths[x, position] = key_step
                key += np.uint64(np.int64(origins[axis, x])) * key_coefficients[axis]
            key_paths[x, axis_count - 1] = key * np.uint64(axis_count)
        for x in range(width):
            key = key_paths[x, axis_count - 1]
            previous_offset = sorted_offsets[x, axis_count - 1] - np.float32(1)
            for corner in range(axis_count):
                # The barycentric weights are the differences of consecutive sorted offsets.
                offset = sorted_offsets[x, corner]
                weights[y, x, corner] = offset - previous_offset
                previous_offset = offset
                # Branchless, because the CPU cannot predict whether a vertex is new.
                slot = key >> np.uint64(64 - _VERTEX_CACHE_BITS)
                vertex = cached_ids[slot]
                keys[next_id] = key
                is_new = np.uint32(keys[vertex] != key)
                vertex = np.uint32(vertex + (next_id - vertex) * is_new)
                cached_ids[slot] = vertex
                vertices[y, x, corner] = vertex
                next_id = np.uint32(next_id + is_new)
                key = key + key_paths[x, corner]
    return keys[:next_id].copy()


@kernel
def _accumulate_splat(
    values: Float32Array, lattice_ids: VertexIds, splat: Float32Array, lanes: Width
) -> None:
    """Add row i of a strip's `splat` to row `lattice_ids[i]` of the lattice's `values`."""
    for local_id in range(len(lattice_ids)):
        index = lattice_ids[local_id] * len(lanes)
        store(values, index, load(values, index, lanes) + load(splat, local_id * len(lanes), lanes))


@kernel
def _blur_axis(
    values: Float32Array,
    neighbours: VertexIds,
    blurred: Float32Array,
    lanes: Width,
    id_range: tuple[int, int],
) -> None:
    """Convolve the `values` in `range(*id_range)` with [1/2, 1, 1/2], into `blurred`."""
    lane_count = len(lanes)
    for vertex in range(id_range[0], id_range[1]):
        forward = load(values, neighbours[np.uint64(vertex), 0] * lane_count, lanes)
        backward = load(values, neighbours[np.uint64(vertex), 1] * lane_count, lanes)
        centre = load(values, vertex * lane_count, lanes)
        store(blurred, vertex * lane_count, centre + (forward + backward) * 0.5)
