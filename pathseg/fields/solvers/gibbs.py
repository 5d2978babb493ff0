"""Gibbs sampling and simulated annealing [1]_.

A random number is a hash of the seed, the sweep and the site's id. Overlapping blocks of one image
therefore draw the same numbers, and agree away from their edges.

References
----------
.. [1] Geman and Geman, IEEE TPAMI 6(6), 1984. :DOI:`10.1109/TPAMI.1984.4767596`
"""

import numpy as np

from pathseg.fields.adjacency import Indices
from pathseg.fields.field import Labels
from pathseg.fields.potentials import (
    Potentials,
    allocate_padded,
    compute_site_costs,
    convert_to_probabilities,
    mark_neighbours_stale,
)
from pathseg.fields.solvers.icm import MAX_ICM_SWEEPS, run_icm
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.jit import inline_kernel, kernel

_BURN_IN_FRACTION = 0.2
# In units of the largest difference between the pairwise costs of one edge.
_INITIAL_TEMPERATURE = 1.5
_FINAL_TEMPERATURE = 0.1
_ROUNDING_MARGIN = 1e-4
_NO_SUMS = np.empty((0, 0))


def draw_sample(
    potentials: Potentials, labels: Labels, site_ids: Indices, *, seed: int, sweep_count: int
) -> None:
    """Advance `labels` in place by `sweep_count` sweeps of the Gibbs sampler."""
    _run_sweeps(potentials, labels, site_ids, seed, np.ones(sweep_count), _NO_SUMS, 0)


def estimate_marginals(
    potentials: Potentials, labels: Labels, site_ids: Indices, *, seed: int, sweep_count: int
) -> Float32Array:
    """Return each site's conditional probabilities, averaged over the sweeps after a burn-in."""
    sweep_count = max(sweep_count, 1)
    burn_in = int(sweep_count * _BURN_IN_FRACTION)
    probability_sums = np.zeros(potentials.unary.shape)
    _run_sweeps(potentials, labels, site_ids, seed, np.ones(sweep_count), probability_sums, burn_in)
    return (probability_sums.clip(0) / (sweep_count - burn_in)).astype(np.float32)


def run_annealing(
    potentials: Potentials, labels: Labels, site_ids: Indices, *, seed: int, sweep_count: int
) -> None:
    """Sample `labels` in place at decreasing temperatures, then descend to a local minimum."""
    max_weight = np.abs(potentials.adjacency.weights).max(initial=0)
    scale = float(max_weight * np.ptp(potentials.get_compatibility()))
    if scale:
        temperatures = np.linspace(
            _INITIAL_TEMPERATURE * scale, _FINAL_TEMPERATURE * scale, sweep_count
        )
        _run_sweeps(potentials, labels, site_ids, seed, 1 / temperatures, _NO_SUMS, 0)
    run_icm(potentials, labels, MAX_ICM_SWEEPS)


@inline_kernel
def _hash_counter(state: np.uint64, counter: int) -> np.uint64:
    """Return output number `counter` of the SplitMix64 generator that starts at `state`."""
    bits = state + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@kernel
def _run_sweeps(
    potentials: Potentials,
    labels: Labels,
    site_ids: Indices,
    seed: int,
    inverse_temperatures: Float64Array,
    probability_sums: Float64Array,
    burn_in: int,
) -> None:
    """Resample `labels` once for each of `inverse_temperatures`, which must not decrease.

    Unless it is empty, (sites, K) `probability_sums` accumulates the conditional probabilities of
    all sweeps from `burn_in` on. The temperature must then be constant.
    """
    probabilities = allocate_padded(potentials.unary.shape[1])
    sweep_count = len(inverse_temperatures)
    previous_probabilities = np.zeros(probability_sums.shape, np.float32)
    # While a site and its neighbours keep their labels, its most probable label only becomes more
    # probable. A uniform draw that is further than `change_bounds[site]` from both 0 and 1 then
    # selects that label again, so the site can be skipped.
    change_bounds = np.empty(len(labels), np.float32)
    is_stale = np.ones(len(labels), np.bool_)
    for sweep in range(sweep_count):
        state = _hash_counter(_hash_counter(np.uint64(0), seed), sweep)
        for site in range(len(labels)):
            uniform = (_hash_counter(state, site_ids[site]) >> np.uint64(11)) * 2.0**-53
            if not is_stale[site] and min(uniform, 1 - uniform) > change_bounds[site]:
                continue
            new_label = compute_site_costs(potentials, labels, site, probabilities)
            min_cost = probabilities[new_label]
            convert_to_probabilities(probabilities, min_cost, inverse_temperatures[sweep])
            for label in range(len(probabilities)):
                uniform -= probabilities[label]
                if uniform < 0:
                    new_label = label
                    break
            if new_label != labels[site]:
                labels[site] = new_label
                mark_neighbours_stale(potentials.adjacency, site, is_stale)
            change_bounds[site] = _ROUNDING_MARGIN + 1 - probabilities[new_label]
            is_stale[site] = False
            if len(probability_sums):
                # Count each change for all remaining sweeps, so that skipped sites need no update.
                remaining_sweeps = sweep_count - max(sweep, burn_in)
                for label in range(len(probabilities)):
                    change = np.float64(probabilities[label]) - previous_probabilities[site, label]
                    probability_sums[site, label] += change * remaining_sweeps
                    previous_probabilities[site, label] = probabilities[label]
