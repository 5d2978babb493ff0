"""Sum-product and max-product belief propagation [1]_, with messages stored as costs.

On a tree, one pass from the leaves to the root and one back is exact. A field with cycles is swept
alternately backwards and forwards, with damping, until the messages converge.

Each lane of a SIMD vector is one arc, so arcs are processed in groups of `LANE_COUNT`. The message
along an arc is `messages[arc // LANE_COUNT, :, arc % LANE_COUNT]`.

References
----------
.. [1] Pearl, Probabilistic Reasoning in Intelligent Systems, 1988.
"""

from typing import Any

import numpy as np

from pathseg.fields.adjacency import Adjacency, Indices, get_arc_range, get_arc_target
from pathseg.fields.field import Labels
from pathseg.fields.potentials import (
    LANE_COUNT,
    VECTOR_WIDTH,
    Potentials,
    allocate_padded,
    convert_to_probabilities,
    find_argmin,
)
from pathseg.typing import Float32Array, Mask
from pathseg.utils.jit import inline_kernel, kernel
from pathseg.utils.simd import approximate_exp, broadcast, load, log, maximum, minimum, store

_TOLERANCE = 1e-4  # of a message, as a fraction of its edge's weight
# Special values of the arc from a site to its parent.
_ROOT = -1
_UNVISITED = -2


def run_sum_product(potentials: Potentials, *, max_sweeps: int, damping: float) -> Float32Array:
    """Return the (sites, K) marginal probabilities, which are exact on a tree."""
    messages, _ = _compute_messages(potentials, max_sweeps, damping, is_sum_product=True)
    return _compute_beliefs(potentials, messages)


def run_max_product(potentials: Potentials, *, max_sweeps: int, damping: float) -> Labels:
    """Return labels of low energy, which is the minimum on a tree."""
    messages, order = _compute_messages(potentials, max_sweeps, damping, is_sum_product=False)
    return _decode_labels(potentials, potentials.get_compatibility(), messages, order)


def _compute_messages(
    potentials: Potentials, max_sweeps: int, damping: float, *, is_sum_product: bool
) -> tuple[Float32Array, Indices]:
    """Return the final messages, and the order of the sites in a forward sweep."""
    site_count, label_count = potentials.unary.shape
    order = _sort_forest_sites(potentials.adjacency, site_count)
    is_forest = len(order) > 0
    if is_forest:
        max_sweeps = 2
        damping = 0.0
    else:
        order = np.arange(site_count)
    compatibility = potentials.get_compatibility()
    weights = potentials.adjacency.weights
    is_potts = bool(
        (compatibility == 1 - np.eye(label_count)).all() and weights.min(initial=0) >= 0
    )
    messages = np.zeros((len(weights) // LANE_COUNT + 1, label_count, LANE_COUNT), np.float32)
    _propagate_messages(
        potentials,
        compatibility,
        order,
        max_sweeps,
        np.float32(damping),
        is_potts,
        is_sum_product,
        messages,
    )
    return messages, order


@kernel
def _sort_forest_sites(adjacency: Adjacency, site_count: int) -> Indices:
    """Return the sites in breadth-first order, or an empty array if the graph has a cycle."""
    order = np.empty(site_count, np.int64)
    parent_arcs = np.full(site_count, _UNVISITED, np.int32)
    expanded_count = 0
    visited_count = 0
    for root in range(site_count):
        if parent_arcs[root] == _UNVISITED:
            order[visited_count] = root
            parent_arcs[root] = _ROOT
            visited_count += 1
        while expanded_count < visited_count:
            site = order[expanded_count]
            expanded_count += 1
            first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
            for arc in range(first_arc, end_arc):
                if adjacency.weights[arc] and arc != parent_arcs[site]:
                    child = site + adjacency.target_offsets[arc - base_arc]
                    if parent_arcs[child] != _UNVISITED:
                        return order[:0]
                    order[visited_count] = child
                    parent_arcs[child] = arc + adjacency.reverse_offsets[arc - base_arc]
                    visited_count += 1
    return order


@kernel
def _allocate_incoming(potentials: Potentials) -> Float32Array:
    """Allocate a (K, arcs) buffer for the messages to any one site, padded to whole groups."""
    arc_starts = potentials.adjacency.arc_starts
    max_degree = (
        np.diff(arc_starts).max() if len(arc_starts) else len(potentials.adjacency.target_offsets)
    )
    return np.zeros((potentials.unary.shape[1], max_degree + 2 * LANE_COUNT), np.float32)


@inline_kernel
def _gather_messages(
    potentials: Potentials,
    messages: Float32Array,
    site: int,
    incoming: Float32Array,
    costs: Float32Array,
) -> None:
    """Copy the messages to `site` into `incoming`, and set `costs` to their sum plus the unary.

    Column 0 of `incoming` corresponds to the first lane of the group of the site's first arc.
    """
    adjacency = potentials.adjacency
    first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
    for label in range(len(costs)):
        costs[label] = potentials.unary[site, label]
    for arc in range(first_arc, end_arc):
        # An arc of weight 0 may have no reverse, so it reads its own message, which is 0.
        reverse_offset = adjacency.reverse_offsets[np.uintp(arc - base_arc)]
        reverse_arc = arc + reverse_offset * (adjacency.weights[arc] != 0)
        group = np.uintp(reverse_arc // LANE_COUNT)
        lane = np.uintp(reverse_arc % LANE_COUNT)
        column = np.uintp(arc - first_arc + first_arc % LANE_COUNT)
        for label in range(len(costs)):
            message = messages[group, label, lane]
            incoming[label, column] = message
            costs[label] += message


@inline_kernel
def _compute_outgoing(
    cavity_costs: Float32Array,
    compatibility: Float32Array,
    weights: Any,
    is_potts: bool,
    is_sum_product: bool,
    outgoing: Float32Array,
) -> None:
    """Compute the (K, LANE_COUNT) `outgoing` messages of a group of arcs with these `weights`.

    `cavity_costs` are the sender's label costs, without the message from each arc's target.
    """
    label_count = len(cavity_costs)
    if is_potts and not is_sum_product:  # O(K) instead of O(K²)
        switch_cost = _reduce_min_over_labels(cavity_costs) + weights
        for label in range(label_count):
            same_label_cost = load(cavity_costs, label * LANE_COUNT, VECTOR_WIDTH)
            store(outgoing, label * LANE_COUNT, minimum(same_label_cost, switch_cost))
        return
    for label in range(label_count):
        min_cost = broadcast(np.inf, VECTOR_WIDTH)
        total = broadcast(0, VECTOR_WIDTH)
        for sender_label in range(label_count):
            cavity_cost = load(cavity_costs, sender_label * LANE_COUNT, VECTOR_WIDTH)
            min_cost = minimum(min_cost, cavity_cost + weights * compatibility[label, sender_label])
        if is_sum_product:
            for sender_label in range(label_count):
                cavity_cost = load(cavity_costs, sender_label * LANE_COUNT, VECTOR_WIDTH)
                cost = cavity_cost + weights * compatibility[label, sender_label]
                total = total + approximate_exp(minimum(min_cost - cost, 0.0))
            min_cost = min_cost - log(maximum(total, 1.0))
        store(outgoing, label * LANE_COUNT, min_cost)


@inline_kernel
def _reduce_min_over_labels(costs: Float32Array) -> Any:
    """Return the vector of column minima of (K, LANE_COUNT) `costs`."""
    min_cost = load(costs, 0, VECTOR_WIDTH)
    for label in range(1, len(costs)):
        min_cost = minimum(min_cost, load(costs, label * LANE_COUNT, VECTOR_WIDTH))
    return min_cost


@inline_kernel
def _update_messages(
    outgoing: Float32Array, weights: Any, damping: np.float32, group_messages: Float32Array
) -> Any:
    """Move `group_messages` towards the normalised `outgoing`, in the lanes of nonzero weight.

    Returns the vector of each lane's largest undamped change.
    """
    min_cost = _reduce_min_over_labels(outgoing)
    max_change = broadcast(0, VECTOR_WIDTH)
    has_weight = maximum(weights, 0 - weights) > 0
    for label in range(len(outgoing)):
        previous = load(group_messages, label * LANE_COUNT, VECTOR_WIDTH)
        step = (load(outgoing, label * LANE_COUNT, VECTOR_WIDTH) - min_cost - previous) * has_weight
        store(group_messages, label * LANE_COUNT, previous + (step - step * damping))
        max_change = maximum(max_change, maximum(step, 0 - step))
    return max_change


@kernel
def _propagate_messages(
    potentials: Potentials,
    compatibility: Float32Array,
    order: Indices,
    max_sweeps: int,
    damping: np.float32,
    is_potts: bool,
    is_sum_product: bool,
    messages: Float32Array,
) -> None:
    """Update `messages` in place, visiting the sites in reverse `order` in even sweeps.

    A site is revisited only while a message to or from it changes.
    """
    adjacency = potentials.adjacency
    label_count = len(compatibility)
    incoming = _allocate_incoming(potentials)
    costs = allocate_padded(label_count)
    cavity_costs, outgoing = np.empty((2, label_count, LANE_COUNT), np.float32)
    lane_weights, lane_changes = np.empty((2, LANE_COUNT), np.float32)
    is_stale: Mask = np.ones(len(order), np.bool_)
    for sweep in range(max_sweeps):
        for position in range(len(order)):
            site = order[position if sweep % 2 else len(order) - 1 - position]
            if not is_stale[site]:
                continue
            _gather_messages(potentials, messages, site, incoming, costs)
            first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
            aligned_first_arc = first_arc - first_arc % LANE_COUNT
            has_any_changed = False
            for group_start in range(aligned_first_arc, end_arc, LANE_COUNT):
                # The lanes of other sites' arcs get weight 0, which leaves them unchanged.
                for lane in range(LANE_COUNT):
                    is_from_site = first_arc <= group_start + lane < end_arc
                    lane_weights[lane] = (
                        adjacency.weights[group_start + lane] if is_from_site else 0
                    )
                weights = load(lane_weights, 0, VECTOR_WIDTH)
                for label in range(label_count):
                    index = label * incoming.shape[1] + group_start - aligned_first_arc
                    reverse_messages = load(incoming, index, VECTOR_WIDTH)
                    store(cavity_costs, label * LANE_COUNT, costs[label] - reverse_messages)
                _compute_outgoing(
                    cavity_costs, compatibility, weights, is_potts, is_sum_product, outgoing
                )
                group_messages = messages[group_start // LANE_COUNT]
                store(lane_changes, 0, _update_messages(outgoing, weights, damping, group_messages))
                group_end = min(group_start + LANE_COUNT, end_arc)
                for arc in range(max(group_start, first_arc), group_end):
                    tolerance = _TOLERANCE * abs(adjacency.weights[np.uintp(arc)]) * damping
                    has_changed = lane_changes[np.uintp(arc - group_start)] > tolerance
                    is_stale[get_arc_target(adjacency, site, arc, base_arc)] |= has_changed
                    has_any_changed |= has_changed
            # A damped message has not reached its target value yet.
            is_stale[site] = has_any_changed and damping > 0
        if not is_stale.any():
            break


@kernel
def _compute_beliefs(potentials: Potentials, messages: Float32Array) -> Float32Array:
    beliefs = np.empty_like(potentials.unary)
    incoming = _allocate_incoming(potentials)
    site_beliefs = allocate_padded(messages.shape[1])
    for site in range(len(beliefs)):
        _gather_messages(potentials, messages, site, incoming, site_beliefs)
        convert_to_probabilities(site_beliefs, site_beliefs[find_argmin(site_beliefs)], 1.0)
        for label in range(len(site_beliefs)):
            beliefs[site, label] = site_beliefs[label]
    return beliefs


@kernel
def _decode_labels(
    potentials: Potentials, compatibility: Float32Array, messages: Float32Array, order: Indices
) -> Labels:
    """Label the sites in `order`, each given the earlier ones, so that ties resolve consistently.

    A labelled site's `messages` are overwritten with the pairwise costs of its label.
    """
    labels = np.empty(len(order), np.uint8)
    incoming = _allocate_incoming(potentials)
    costs = allocate_padded(len(compatibility))
    for site in order:
        _gather_messages(potentials, messages, site, incoming, costs)
        labels[site] = find_argmin(costs)
        first_arc, end_arc, _ = get_arc_range(potentials.adjacency, site)
        for label in range(len(compatibility)):
            for arc in range(first_arc, end_arc):
                message = potentials.adjacency.weights[arc] * compatibility[labels[site], label]
                messages[arc // LANE_COUNT, label, arc % LANE_COUNT] = message
    return labels
