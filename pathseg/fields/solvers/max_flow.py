"""Maximum flow and minimum cut, by the augmenting-path algorithm of Boykov and Kolmogorov [1]_.

Two search trees of unsaturated arcs are rooted at the source and at the sink. Three stages repeat
until no site is active:

1. *Growth*: an active site adds its free neighbours to its tree, until it touches the other tree.
2. *Augmentation*: flow is pushed along that path. A site whose arc to its parent is saturated
   becomes an orphan.
3. *Adoption*: each orphan finds a new parent in its tree, or becomes free.

Bands of consecutive sites that fit the CPU cache are solved first, in parallel. They are then
merged, keeping their flows and trees, so that only the paths across their boundaries remain.

References
----------
.. [1] Boykov and Kolmogorov, IEEE TPAMI 26(9), 2004. :DOI:`10.1109/TPAMI.2004.60`
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pathseg.fields.adjacency import Adjacency, Indices, get_arc_range
from pathseg.typing import Float32Array
from pathseg.utils.jit import inline_kernel, kernel
from pathseg.utils.threads import MapFunction

# The values of `FlowNetwork.trees`. Negating one tree gives the other.
SOURCE = 1
FREE = 0
SINK = -1

_BAND_SIZE = 1 << 16
_BANDS_PER_MERGE = 4

# Special values of a node's `parent`.
_TERMINAL = -1
_ORPHAN = -2

# Special values of a link in a queue.
_END_OF_QUEUE = -1
_NOT_QUEUED = -2

# Indices into `queues`, which holds the ends of the linked lists of active sites and of orphans.
_ACTIVE_HEAD = 0
_ACTIVE_TAIL = 1
_ORPHAN_HEAD = 2
_ORPHAN_TAIL = 3

_NO_ARC = -1

_NODE_DTYPE = np.dtype(
    [
        ("parent", np.int32),
        ("parent_arc", np.int32),  # from the site to its parent
        ("timestamp", np.int32),  # the augmentation after which `depth` was last known to be exact
        ("depth", np.int32),  # the number of arcs to the terminal
        ("next_active", np.int32),
    ],
    align=True,
)


class FlowNetwork(NamedTuple):
    """The residual graph and the search trees. All arrays but `residuals` are indexed by site."""

    residuals: Float32Array  # the residual capacity of each arc
    terminal_residuals: Float32Array  # from the source if positive; to the sink if negative
    trees: NDArray[np.int8]  # SOURCE, SINK or FREE
    nodes: NDArray[Any]  # of _NODE_DTYPE
    next_orphans: NDArray[np.int32]

    @classmethod
    def allocate(cls, adjacency: Adjacency, site_count: int) -> Self:
        """Allocate an uninitialised network with the arcs of `adjacency`."""
        return cls(
            residuals=np.empty_like(adjacency.weights),
            terminal_residuals=np.empty(site_count, np.float32),
            trees=np.empty(site_count, np.int8),
            nodes=np.empty(site_count, _NODE_DTYPE),
            next_orphans=np.empty(site_count, np.int32),
        )


def split_into_bands(site_count: int, band_size: int = _BAND_SIZE) -> list[tuple[int, int]]:
    """Return the (start, stop) of each range of `band_size` consecutive sites."""
    starts = range(0, site_count, band_size)
    return [(start, min(start + band_size, site_count)) for start in starts]


def find_min_cut(adjacency: Adjacency, network: FlowNetwork, parallel_map: MapFunction) -> None:
    """Push a maximum flow through `network`, whose two arrays of residuals the caller has set.

    Afterwards, `network.trees == SOURCE` is the smallest source side of a minimum cut.
    """
    site_count = len(network.trees)
    max_offset = int(np.abs(adjacency.target_offsets).max(initial=0))
    band_size = _BAND_SIZE
    solved_size = 0
    timestamp = 0

    def solve_band(band: tuple[int, int]) -> int:
        return _solve_band(adjacency, network, *band, solved_size, max_offset, timestamp)

    while solved_size < site_count:
        timestamp = max(parallel_map(solve_band, split_into_bands(site_count, band_size)))
        solved_size = band_size
        band_size *= _BANDS_PER_MERGE


@kernel
def _solve_band(
    adjacency: Adjacency,
    network: FlowNetwork,
    start: int,
    stop: int,
    solved_size: int,
    max_offset: int,
    timestamp: int,
) -> int:
    """Saturate all augmenting paths within `range(start, stop)`, and return the new `timestamp`.

    If `solved_size` is nonzero, the sub-bands of that size have no augmenting path. Only the sites
    within `max_offset`, the longest arc, of their boundaries are then activated.
    """
    queues = np.full(4, _END_OF_QUEUE, np.int64)
    if solved_size:
        for boundary in range(start + solved_size, stop, solved_size):
            for site in range(max(start, boundary - max_offset), min(stop, boundary + max_offset)):
                _enqueue_active(network, queues, site)
    else:
        _initialise_trees(adjacency, network, queues, start, stop)
    while queues[_ACTIVE_HEAD] != _END_OF_QUEUE:
        site = queues[_ACTIVE_HEAD]
        queues[_ACTIVE_HEAD] = network.nodes[site].next_active
        network.nodes[site].next_active = _NOT_QUEUED
        while network.trees[site] != FREE:
            connecting_arc = _grow_tree(adjacency, network, queues, site, start, stop)
            if connecting_arc < 0:
                break
            timestamp += 1
            _augment_path(adjacency, network, queues, site, connecting_arc)
            while queues[_ORPHAN_HEAD] != _END_OF_QUEUE:
                orphan = queues[_ORPHAN_HEAD]
                queues[_ORPHAN_HEAD] = network.next_orphans[orphan]
                _process_orphan(adjacency, network, queues, orphan, start, stop, timestamp)
    return timestamp


@inline_kernel
def _initialise_trees(
    adjacency: Adjacency, network: FlowNetwork, queues: Indices, start: int, stop: int
) -> None:
    """Make each site in `range(start, stop)` a child of the terminal it has a residual arc to."""
    terminal_residuals = network.terminal_residuals
    residuals = network.residuals
    # First saturate the paths source -> site -> neighbour -> sink, which need no search.
    for site in range(start, stop):
        first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
        for arc in range(first_arc, end_arc):
            neighbour = site + adjacency.target_offsets[arc - base_arc]
            if (
                terminal_residuals[site] > 0
                and start <= neighbour < stop
                and terminal_residuals[neighbour] < 0
            ):
                flow = min(terminal_residuals[site], -terminal_residuals[neighbour], residuals[arc])
                terminal_residuals[site] -= flow
                terminal_residuals[neighbour] += flow
                residuals[arc] -= flow
                residuals[arc + adjacency.reverse_offsets[arc - base_arc]] += flow
    for site in range(start, stop):
        residual = terminal_residuals[site]
        network.trees[site] = np.int8(residual > 0) - np.int8(residual < 0)
    for site in range(start, stop):
        node = network.nodes[site]
        tree = network.trees[site]
        node.parent = _TERMINAL
        node.timestamp = 0
        node.depth = 1
        node.next_active = _NOT_QUEUED
        first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
        is_on_frontier = False
        for arc in range(first_arc, end_arc):
            neighbour = site + adjacency.target_offsets[arc - base_arc]
            is_on_frontier |= start <= neighbour < stop and network.trees[neighbour] != tree
        if is_on_frontier and tree != FREE:
            _enqueue_active(network, queues, site)


@inline_kernel
def _enqueue_active(network: FlowNetwork, queues: Indices, site: int) -> None:
    """Append `site` to the queue of active sites, unless it is already there."""
    if network.nodes[site].next_active == _NOT_QUEUED:
        network.nodes[site].next_active = _END_OF_QUEUE
        if queues[_ACTIVE_HEAD] == _END_OF_QUEUE:
            queues[_ACTIVE_HEAD] = site
        else:
            network.nodes[queues[_ACTIVE_TAIL]].next_active = site
        queues[_ACTIVE_TAIL] = site


@inline_kernel
def _enqueue_orphan(network: FlowNetwork, queues: Indices, site: int, at_head: bool) -> None:
    """Detach `site` from its parent, and add it at the head or the tail of the orphan queue."""
    network.nodes[site].parent = _ORPHAN
    if queues[_ORPHAN_HEAD] == _END_OF_QUEUE:
        queues[_ORPHAN_HEAD] = site
        queues[_ORPHAN_TAIL] = site
        network.next_orphans[site] = _END_OF_QUEUE
    elif at_head:
        network.next_orphans[site] = queues[_ORPHAN_HEAD]
        queues[_ORPHAN_HEAD] = site
    else:
        network.next_orphans[queues[_ORPHAN_TAIL]] = site
        network.next_orphans[site] = _END_OF_QUEUE
        queues[_ORPHAN_TAIL] = site


@inline_kernel
def _grow_tree(
    adjacency: Adjacency, network: FlowNetwork, queues: Indices, site: int, start: int, stop: int
) -> int:
    """Add the free neighbours of `site` to its tree, and shorten its other neighbours' paths.

    Returns the first arc from `site` that completes an augmenting path, or `_NO_ARC`.
    """
    node = network.nodes[site]
    tree = network.trees[site]
    first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
    for arc in range(first_arc, end_arc):
        neighbour = site + adjacency.target_offsets[arc - base_arc]
        reverse_arc = arc + adjacency.reverse_offsets[arc - base_arc]
        if not start <= neighbour < stop:
            continue
        if not network.residuals[arc if tree == SOURCE else reverse_arc] > 0:
            continue
        if network.trees[neighbour] == -tree:
            return arc
        child = network.nodes[neighbour]
        if network.trees[neighbour] == FREE:
            network.trees[neighbour] = tree
            _enqueue_active(network, queues, neighbour)
        elif child.timestamp > node.timestamp or child.depth <= node.depth + 1:
            continue
        child.parent = site
        child.parent_arc = reverse_arc
        child.timestamp = node.timestamp
        child.depth = node.depth + 1
    return _NO_ARC


@inline_kernel
def _get_flow_arcs(adjacency: Adjacency, site: int, parent_arc: int, tree: int) -> tuple[int, int]:
    """Return the (forward, backward) arcs of an edge from `site` towards the root of `tree`.

    Flow runs along the forward arc: away from the source, and towards the sink.
    """
    _, _, base_arc = get_arc_range(adjacency, site)
    reverse_arc = parent_arc + adjacency.reverse_offsets[parent_arc - base_arc]
    return (reverse_arc, parent_arc) if tree == SOURCE else (parent_arc, reverse_arc)


@inline_kernel
def _augment_path(
    adjacency: Adjacency, network: FlowNetwork, queues: Indices, site: int, connecting_arc: int
) -> None:
    """Saturate the path from source to sink through `connecting_arc`, which starts at `site`."""
    residuals = network.residuals
    nodes = network.nodes
    _, _, base_arc = get_arc_range(adjacency, site)
    endpoints = (site, site + adjacency.target_offsets[connecting_arc - base_arc])
    other_tree = -network.trees[site]
    forward_arc, backward_arc = _get_flow_arcs(adjacency, site, connecting_arc, other_tree)

    # Find the bottleneck capacity, from both endpoints to their terminals.
    bottleneck = residuals[forward_arc]
    for current in endpoints:
        tree = network.trees[current]
        while nodes[current].parent != _TERMINAL:
            tree_arc, _ = _get_flow_arcs(adjacency, current, nodes[current].parent_arc, tree)
            bottleneck = min(bottleneck, residuals[tree_arc])
            current = nodes[current].parent
        bottleneck = min(bottleneck, abs(network.terminal_residuals[current]))

    # Push that flow. The child end of each saturated arc becomes an orphan.
    residuals[forward_arc] -= bottleneck
    residuals[backward_arc] += bottleneck
    for current in endpoints:
        tree = network.trees[current]
        while nodes[current].parent != _TERMINAL:
            parent = nodes[current].parent
            parent_arc = nodes[current].parent_arc
            tree_arc, reverse_arc = _get_flow_arcs(adjacency, current, parent_arc, tree)
            residuals[tree_arc] -= bottleneck
            residuals[reverse_arc] += bottleneck
            if not residuals[tree_arc] > 0:
                _enqueue_orphan(network, queues, current, True)
            current = parent
        network.terminal_residuals[current] -= bottleneck if tree == SOURCE else -bottleneck
        if network.terminal_residuals[current] == 0:
            _enqueue_orphan(network, queues, current, True)


@inline_kernel
def _measure_depth(nodes: NDArray[Any], site: int, timestamp: int) -> int:
    """Return the number of arcs from `site` to its terminal, or 0 if an ancestor is an orphan.

    The depths along the path are cached under `timestamp`, so that later searches stop there.
    """
    ancestor = site
    step_count = 0
    while nodes[ancestor].parent >= 0 and nodes[ancestor].timestamp != timestamp:
        ancestor = nodes[ancestor].parent
        step_count += 1
    if nodes[ancestor].parent == _ORPHAN:
        return 0
    if nodes[ancestor].parent == _TERMINAL:
        nodes[ancestor].timestamp = timestamp
        nodes[ancestor].depth = 1
    depth = nodes[ancestor].depth + step_count
    for step in range(step_count):
        nodes[site].timestamp = timestamp
        nodes[site].depth = depth - step
        site = nodes[site].parent
    return depth


@inline_kernel
def _process_orphan(
    adjacency: Adjacency,
    network: FlowNetwork,
    queues: Indices,
    orphan: int,
    start: int,
    stop: int,
    timestamp: int,
) -> None:
    """Attach `orphan` to the valid parent nearest its terminal, or free it if there is none."""
    nodes = network.nodes
    tree = network.trees[orphan]
    first_arc, end_arc, base_arc = get_arc_range(adjacency, orphan)
    best_arc = _NO_ARC
    min_depth = len(nodes) + 1
    for arc in range(first_arc, end_arc):
        neighbour = orphan + adjacency.target_offsets[arc - base_arc]
        if start <= neighbour < stop and network.trees[neighbour] == tree:
            forward_arc, _ = _get_flow_arcs(adjacency, orphan, arc, tree)
            is_unsaturated = network.residuals[forward_arc] > 0
            depth = _measure_depth(nodes, neighbour, timestamp) if is_unsaturated else 0
            if 0 < depth < min_depth:
                best_arc = arc
                min_depth = depth
    if best_arc >= 0:
        node = nodes[orphan]
        node.parent = orphan + adjacency.target_offsets[best_arc - base_arc]
        node.parent_arc = best_arc
        node.timestamp = timestamp
        node.depth = min_depth + 1
        return

    # Neighbours that could grow into the freed site become active, and its children orphans.
    network.trees[orphan] = FREE
    for arc in range(first_arc, end_arc):
        neighbour = orphan + adjacency.target_offsets[arc - base_arc]
        if start <= neighbour < stop and network.trees[neighbour] == tree:
            forward_arc, _ = _get_flow_arcs(adjacency, orphan, arc, tree)
            if network.residuals[forward_arc] > 0:
                _enqueue_active(network, queues, neighbour)
            if nodes[neighbour].parent == orphan:
                _enqueue_orphan(network, queues, neighbour, False)
