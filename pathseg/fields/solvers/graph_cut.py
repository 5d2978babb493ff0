"""Energy minimisation by graph cuts: exact for two labels, and alpha-expansion [1]_ for more.

In an expansion move, each site either keeps its label or switches to the label alpha. The best
such move is a minimum cut, in which the sites on the source's side switch.

References
----------
.. [1] Boykov, Veksler and Zabih, IEEE TPAMI 23(11), 2001. :DOI:`10.1109/34.969114`
"""

import numpy as np

from pathseg.fields.adjacency import get_arc_range
from pathseg.fields.field import Labels
from pathseg.fields.potentials import Potentials
from pathseg.fields.solvers.max_flow import SOURCE, FlowNetwork, find_min_cut, split_into_bands
from pathseg.typing import Float32Array
from pathseg.utils.jit import kernel
from pathseg.utils.threads import MapFunction

_MAX_WARM_START_BYTES = 200_000_000
_SUBMODULARITY_TOLERANCE = 1e-6


def run_graph_cut(
    potentials: Potentials, labels: Labels, *, max_cycles: int, parallel_map: MapFunction
) -> None:
    """Expand each label in turn, updating `labels` in place, until no move lowers the energy."""
    compatibility = potentials.get_compatibility()
    site_count, label_count = potentials.unary.shape
    _check_submodular(compatibility, potentials.adjacency.weights)
    network = FlowNetwork.allocate(potentials.adjacency, site_count)
    bands = split_into_bands(site_count)
    # A label's flow changes little between cycles, so its previous residuals are a warm start.
    warm_starts: dict[int, Float32Array] = {}

    def find_expansion_move(alpha: int) -> None:
        warm_start = warm_starts.get(alpha, network.residuals[:0])

        def set_band_capacities(band: tuple[int, int]) -> None:
            _set_capacities(potentials, compatibility, labels, alpha, warm_start, network, *band)

        list(parallel_map(set_band_capacities, bands))
        find_min_cut(potentials.adjacency, network, parallel_map)
        required_bytes = (len(warm_starts) + 1) * network.residuals.nbytes
        if alpha in warm_starts:
            warm_start[:] = network.residuals
        elif label_count > 2 and required_bytes <= _MAX_WARM_START_BYTES:
            warm_starts[alpha] = network.residuals.copy()

    if label_count == 2:
        # From all zeros, one expansion of label 1 can reach any labelling.
        labels[:] = 0
        find_expansion_move(1)
        labels[:] = network.trees == SOURCE
        return

    converged_count = 0  # consecutive labels whose expansion cannot lower the current energy
    for move in range(max_cycles * label_count):
        alpha = move % label_count
        find_expansion_move(alpha)
        # Rounding in the flow can yield a move with no gain, which could then cycle indefinitely.
        if _compute_move_gain(potentials, compatibility, labels, alpha, network) > 0:
            np.copyto(labels, np.uint8(alpha), where=network.trees == SOURCE)
            converged_count = 0
        converged_count += 1
        if converged_count >= label_count:
            break


def _check_submodular(compatibility: Float32Array, weights: Float32Array) -> None:
    """Require V[a, b] + V[alpha, alpha] <= V[a, alpha] + V[alpha, b] for each edge's costs V."""
    tolerance = _SUBMODULARITY_TOLERANCE * np.abs(compatibility).max()
    for sign in {np.sign(weights.min(initial=0)), np.sign(weights.max(initial=0))}:
        costs = sign * compatibility
        for alpha, alpha_costs in enumerate(costs):
            if (alpha_costs[:, None] + alpha_costs + tolerance < costs + alpha_costs[alpha]).any():
                raise ValueError(
                    "graph-cut needs a submodular energy: weights of at least 0, and a "
                    "compatibility V with V[a, b] + V[c, c] <= V[a, c] + V[c, b] for all labels. "
                    "Change those, or use the solver 'bp' or 'annealing'."
                )


@kernel
def _set_capacities(
    potentials: Potentials,
    compatibility: Float32Array,
    labels: Labels,
    alpha: int,
    warm_start: Float32Array,
    network: FlowNetwork,
    start: int,
    stop: int,
) -> None:
    """Set the capacities of the sites in `range(start, stop)` for an expansion of `alpha`.

    A cut then costs the energy after the move, up to a constant. `warm_start` is empty, or holds
    the residuals of an earlier flow, which is pushed again as far as the new capacities allow.
    """
    adjacency = potentials.adjacency
    both_switch_cost = compatibility[alpha, alpha]
    for site in range(start, stop):
        label = labels[site]
        switch_gain = potentials.unary[site, label] - potentials.unary[site, alpha]
        first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
        for arc in range(first_arc, end_arc):
            capacity = np.float32(0)
            half_weight = adjacency.weights[arc] * np.float32(0.5)
            if half_weight != 0:
                # The pairwise gain of switching `site`, for either choice of the neighbour. The
                # mean goes to the terminal arc, and half the difference to the arc between them.
                neighbour_label = labels[site + adjacency.target_offsets[arc - base_arc]]
                gain_if_kept = (
                    compatibility[label, neighbour_label] - compatibility[alpha, neighbour_label]
                )
                gain_if_switched = compatibility[label, alpha] - both_switch_cost
                switch_gain += half_weight * (gain_if_kept + gain_if_switched)
                capacity = max(half_weight * (gain_if_switched - gain_if_kept), capacity)
                if len(warm_start):
                    reverse_arc = arc + adjacency.reverse_offsets[arc - base_arc]
                    previous_flow = (warm_start[reverse_arc] - warm_start[arc]) * np.float32(0.5)
                    flow = min(max(previous_flow, -capacity), capacity)
                    capacity = capacity - flow
                    switch_gain = switch_gain - flow
            network.residuals[arc] = capacity
        network.terminal_residuals[site] = switch_gain


@kernel
def _compute_move_gain(
    potentials: Potentials,
    compatibility: Float32Array,
    labels: Labels,
    alpha: int,
    network: FlowNetwork,
) -> float:
    """Return the decrease in energy, in float64, if the source tree's sites switch to `alpha`."""
    adjacency = potentials.adjacency
    gain = 0.0
    for site in range(len(labels)):
        if network.trees[site] != SOURCE:
            continue
        gain += np.float64(potentials.unary[site, labels[site]]) - potentials.unary[site, alpha]
        first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
        for arc in range(first_arc, end_arc):
            weight = np.float64(adjacency.weights[arc])
            if weight != 0:
                neighbour = site + adjacency.target_offsets[arc - base_arc]
                old_cost = np.float64(compatibility[labels[site], labels[neighbour]])
                if network.trees[neighbour] == SOURCE:  # this edge is visited from both ends
                    gain += weight * (old_cost - compatibility[alpha, alpha]) / 2
                else:
                    gain += weight * (old_cost - compatibility[alpha, labels[neighbour]])
    return gain
