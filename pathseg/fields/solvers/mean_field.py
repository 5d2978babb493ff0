"""Mean-field inference: the fully factorised distribution that best approximates a field."""

import numpy as np

from pathseg.fields.adjacency import get_arc_range, get_arc_target
from pathseg.fields.potentials import (
    LANE_COUNT,
    VECTOR_WIDTH,
    Potentials,
    allocate_padded,
    convert_to_probabilities,
    find_argmin,
    mark_neighbours_stale,
)
from pathseg.typing import Float32Array
from pathseg.utils.jit import kernel
from pathseg.utils.simd import broadcast, load, store


@kernel
def run_mean_field(potentials: Potentials, max_sweeps: int, tolerance: float) -> Float32Array:
    """Return (sites, K) beliefs. Sites are updated sequentially, which guarantees convergence.

    Sweep 0 initialises the beliefs from the unary costs alone. After sweep 1, a site is revisited
    only if a neighbour's belief has changed by more than `tolerance`.
    """
    adjacency = potentials.adjacency
    compatibility = potentials.padded_compatibility
    site_count, label_count = potentials.unary.shape
    beliefs = allocate_padded(site_count * label_count).reshape(site_count, label_count)
    is_stale = np.ones(site_count, np.bool_)
    belief_sums = allocate_padded(label_count)
    update = allocate_padded(label_count)  # a site's expected costs, then its new beliefs
    for sweep in range(max_sweeps + 1):
        has_changed = False
        for site in range(site_count):
            if not is_stale[site]:
                continue
            is_stale[site] = sweep == 0

            # Sum the neighbours' beliefs, weighted by their edges.
            first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
            for first_label in range(0, label_count, LANE_COUNT):
                total = broadcast(0, VECTOR_WIDTH)
                for arc in range(first_arc, end_arc if sweep else first_arc):
                    neighbour = np.intp(get_arc_target(adjacency, site, arc, base_arc))
                    belief = load(beliefs, neighbour * label_count + first_label, VECTOR_WIDTH)
                    total = total + belief * adjacency.weights[np.uintp(arc)]
                store(belief_sums, first_label, total)

            # Apply the compatibility matrix, and add the unary costs.
            for first_label in range(0, label_count, LANE_COUNT):
                total = broadcast(0, VECTOR_WIDTH)
                for neighbour_label in range(label_count):
                    index = neighbour_label * compatibility.shape[1] + first_label
                    pairwise_costs = load(compatibility, index, VECTOR_WIDTH)
                    total = total + pairwise_costs * belief_sums[neighbour_label]
                store(update, first_label, total)
            for label in range(label_count):
                update[label] += potentials.unary[site, label]

            convert_to_probabilities(update, update[find_argmin(update)], 1.0)
            max_change = np.float32(0)
            for label in range(label_count):
                max_change = max(max_change, abs(update[label] - beliefs[site, label]))
                beliefs[site, label] = update[label]
            if max_change > tolerance:
                has_changed = True
                mark_neighbours_stale(adjacency, site, is_stale)
        if not has_changed:
            break
    return beliefs
