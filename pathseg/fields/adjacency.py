"""One adjacency structure for grids and graphs, so that each solver is written once.

An undirected edge is stored as two *arcs*, one from each of its sites. The target site of an arc
and its reverse arc are stored as index offsets. On a grid those offsets are the same at every site,
so only one site's are stored, and arcs that would leave the grid have weight 0.

Kernels traverse the neighbours of a site like this::

    first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
    for arc in range(first_arc, end_arc):
        neighbour = site + adjacency.target_offsets[arc - base_arc]
        reverse_arc = arc + adjacency.reverse_offsets[arc - base_arc]
        weight = adjacency.weights[arc]  # if 0, `neighbour` may be out of bounds
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float32Array
from pathseg.utils.jit import inline_kernel

Indices = NDArray[np.int64]
GridSlices = tuple[slice, ...]
EdgeWeightFunction = Callable[[int, GridSlices, GridSlices], NDArray[Any]]
MAX_ARCS = 2**31 - 1


class Adjacency(NamedTuple):
    """The weighted arcs of a field, grouped by their source site."""

    arc_starts: Indices  # each site's first arc, then the arc count; empty on a grid
    target_offsets: Indices  # the target site minus the source site
    reverse_offsets: Indices  # the index of the reverse arc minus that of the arc
    weights: Float32Array  # one for each arc


@inline_kernel
def get_arc_range(adjacency: Adjacency, site: int) -> tuple[int, int, int]:
    """Return (first_arc, end_arc, base_arc): the arcs of `site` are `range(first_arc, end_arc)`.

    `arc - base_arc` is the index into `target_offsets` and `reverse_offsets`.
    """
    if len(adjacency.arc_starts):
        return adjacency.arc_starts[site], adjacency.arc_starts[site + 1], 0
    first_arc = site * len(adjacency.target_offsets)
    return first_arc, first_arc + len(adjacency.target_offsets), first_arc


@inline_kernel
def get_arc_target(adjacency: Adjacency, site: int, arc: int, base_arc: int) -> np.uintp:
    """Return the target of `arc`, or `site` itself if its weight is 0, without a branch.

    Indices are unsigned, so that Numba omits its test for negative ones.
    """
    offset = adjacency.target_offsets[np.uintp(arc - base_arc)]
    return np.uintp(site + offset * (adjacency.weights[np.uintp(arc)] != 0))


def build_graph_adjacency(site_count: int, edges: Indices, weights: Float32Array) -> Adjacency:
    """Build the adjacency of a graph with (E, 2) `edges` and (E,) `weights`."""
    _check_arc_count(2 * len(edges))
    # Before sorting, arcs 2e and 2e + 1 are the two directions of edge e.
    sources = edges.ravel()
    targets = edges[:, ::-1].ravel()
    order = np.argsort(sources, kind="stable")
    arcs = np.arange(len(order))
    sorted_positions = np.empty_like(order)
    sorted_positions[order] = arcs
    return Adjacency(
        arc_starts=np.searchsorted(sources[order], np.arange(site_count + 1)),
        target_offsets=(targets - sources)[order],
        reverse_offsets=sorted_positions[order ^ 1] - arcs,
        weights=weights[order // 2],
    )


def compute_grid_offsets(dimension_count: int, connectivity: int | None) -> Indices:
    """Return the (connectivity / 2, dimension_count) offsets to a site's later neighbours.

    The other neighbours lie at the negated offsets. By default, neighbours differ along one axis.
    """
    all_offsets = np.array(list(product((-1, 0, 1), repeat=dimension_count)))
    forward_offsets = all_offsets[len(all_offsets) // 2 + 1 :]
    axis_counts = np.count_nonzero(forward_offsets, axis=1)
    offsets_by_connectivity = {}
    for max_axis_count in range(1, dimension_count + 1):
        offsets = forward_offsets[axis_counts <= max_axis_count]
        offsets_by_connectivity[2 * len(offsets)] = offsets
    if connectivity is None:
        connectivity = 2 * dimension_count
    if connectivity not in offsets_by_connectivity:
        choices = " or ".join(map(str, offsets_by_connectivity))
        raise ValueError(
            f"connectivity must be {choices} on a {dimension_count}-D grid; got {connectivity!r}."
        )
    return offsets_by_connectivity[connectivity]


def build_grid_adjacency(
    shape: tuple[int, ...], offsets: Indices, weights: float | EdgeWeightFunction
) -> Adjacency:
    """Build the adjacency of a grid of `shape`, with an edge from each site along each offset.

    `weights` is one weight for all edges, or a function `(offset_index, sources, targets)` that
    returns the weights between the sites `grid[sources]` and `grid[targets]`.
    """
    # Directions 2i and 2i + 1 are offsets[i] and its reverse.
    arc_offsets = np.stack([offsets, -offsets], axis=1).reshape(-1, len(shape))
    degree = len(arc_offsets)
    _check_arc_count(math.prod(shape) * degree)
    if callable(weights):
        arc_weights = np.zeros((*shape, degree), np.float32)
        for index, offset in enumerate(offsets):
            sources = _slice_sources(shape, offset)
            targets = _slice_sources(shape, -offset)
            edge_weights = weights(index, sources, targets)
            arc_weights[..., 2 * index][sources] = edge_weights
            arc_weights[..., 2 * index + 1][targets] = edge_weights
    else:
        arc_weights = np.full((*shape, degree), weights, np.float32)
        for direction, offset in enumerate(arc_offsets):
            for axis, interior in enumerate(_slice_sources(shape, offset)):
                direction_weights = np.moveaxis(arc_weights[..., direction], axis, 0)
                direction_weights[: interior.start] = 0
                direction_weights[interior.stop :] = 0
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    target_offsets = arc_offsets @ strides
    directions = np.arange(degree)
    return Adjacency(
        arc_starts=np.empty(0, np.int64),
        target_offsets=target_offsets,
        reverse_offsets=target_offsets * degree + (directions ^ 1) - directions,
        weights=arc_weights.ravel(),
    )


def _slice_sources(shape: tuple[int, ...], offset: Indices) -> GridSlices:
    """Select the sites of a grid of `shape` that have a neighbour at `offset`."""
    return tuple(
        slice(min(length, max(0, -step)), max(0, length - max(0, step)))
        for length, step in zip(shape, offset.tolist(), strict=True)
    )


def _check_arc_count(arc_count: int) -> None:
    if arc_count > MAX_ARCS:
        raise ValueError(
            f"the field has {arc_count // 2:,} edges, and the limit is {MAX_ARCS // 2:,}. "
            "Solve it in blocks."
        )
