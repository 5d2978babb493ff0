"""The unary and pairwise potentials in the layout that kernels read, and their local operations.

A potential is stored as a *cost*, a term of the energy: lower is more probable.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathseg.fields.adjacency import Adjacency, get_arc_range, get_arc_target
from pathseg.fields.validation import validate_real_array
from pathseg.typing import Float32Array, Mask, UInt8Array
from pathseg.utils.jit import inline_kernel, kernel
from pathseg.utils.simd import approximate_exp, broadcast, load, make_width, maximum, store

MAX_LABELS = 256
FORBIDDEN_COST = 1e30  # replaces an infinite cost, so that differences are not NaN
LANE_COUNT = 8
VECTOR_WIDTH = make_width(LANE_COUNT)
_NEGLIGIBLE_ODDS = 1e-10  # subtracted from all odds, so that those of a forbidden label are 0


class Potentials(NamedTuple):
    """The terms of a field's energy.

    An edge between labels a and b costs its weight times `padded_compatibility[a, b]`.
    """

    unary: Float32Array  # (sites, K), minus each site's minimum, to preserve float32 precision
    adjacency: Adjacency
    padded_compatibility: Float32Array  # (K, K rounded up to a multiple of LANE_COUNT)

    @classmethod
    def from_unary(
        cls, unary: Float32Array, adjacency: Adjacency, compatibility: Float32Array | None = None
    ) -> Self:
        """Combine (sites, K) `unary` costs with a (K, K) `compatibility`; by default, Potts."""
        label_count = unary.shape[1]
        if compatibility is None:
            compatibility = 1 - np.eye(label_count, dtype=np.float32)
        padding = ((0, 0), (0, -label_count % LANE_COUNT))
        return cls(unary, adjacency, np.pad(np.ascontiguousarray(compatibility), padding))

    def get_compatibility(self) -> Float32Array:
        """Return a contiguous copy of the (K, K) compatibility matrix."""
        return self.padded_compatibility[:, : len(self.padded_compatibility)].copy()


def validate_costs(costs: ArrayLike, layouts: dict[int, str]) -> NDArray[Any]:
    """Return `costs` as a contiguous float32 or float64 array, with labels on the last axis.

    `layouts` maps each accepted number of dimensions to its description, such as "(N, K)".
    """
    costs = validate_real_array(costs, "costs")
    if costs.ndim not in layouts or not costs.size or costs.shape[-1] > MAX_LABELS:
        raise ValueError(
            f"costs must have shape {' or '.join(layouts.values())} with K at most {MAX_LABELS}; "
            f"got {costs.shape}. If labels come first, use np.moveaxis(costs, 0, -1)."
        )
    dtype = np.float32 if costs.dtype == np.float32 else np.float64
    return np.require(costs, dtype, ["C_CONTIGUOUS", "WRITEABLE", "ALIGNED"])


def normalise_costs(costs: NDArray[Any]) -> Float32Array:
    """Flatten (..., K) `costs` to (sites, K), and subtract each site's minimum."""
    label_count = costs.shape[-1]
    normalised = np.empty((costs.size // label_count, label_count), np.float32)
    if not _subtract_site_minima(costs.reshape(normalised.shape), normalised):
        raise ValueError(
            "costs contain NaN or -inf, or forbid every label of a site with +inf. "
            "Replace those values (np.nan_to_num), or clip probabilities before the log."
        )
    return normalised


@kernel
def _subtract_site_minima(costs: NDArray[Any], normalised: Float32Array) -> bool:
    """Fill `normalised`, and return False if any difference is NaN."""
    is_valid = True
    for site in range(costs.shape[0]):
        min_cost = costs[site, 0]
        for label in range(1, costs.shape[1]):
            min_cost = min(min_cost, costs[site, label])
        for label in range(costs.shape[1]):
            excess = costs[site, label] - min_cost
            is_valid &= excess >= 0
            normalised[site, label] = min(excess, np.float32(FORBIDDEN_COST))
    return is_valid


@kernel
def allocate_padded(length: int) -> Float32Array:
    """Allocate `length` zeros, followed by padding that a vector load or store may overrun."""
    return np.zeros(length + LANE_COUNT, np.float32)[:length]


@inline_kernel
def compute_site_costs(
    potentials: Potentials, labels: UInt8Array, site: int, costs: Float32Array
) -> int:
    """Compute the cost of each label at `site`, given its neighbours' `labels`.

    Fills `costs`, which must come from `allocate_padded`, and returns the label of minimum cost.
    """
    adjacency = potentials.adjacency
    compatibility = potentials.padded_compatibility
    first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
    for first_label in range(0, len(costs), LANE_COUNT):
        total = broadcast(0, VECTOR_WIDTH)
        for arc in range(first_arc, end_arc):
            neighbour = get_arc_target(adjacency, site, arc, base_arc)
            row_start = labels[neighbour] * compatibility.shape[1]
            pairwise_costs = load(compatibility, row_start + first_label, VECTOR_WIDTH)
            total = total + pairwise_costs * adjacency.weights[np.uintp(arc)]
        store(costs, first_label, total)
    for label in range(len(costs)):
        costs[label] += potentials.unary[np.uintp(site), label]
    return find_argmin(costs)


@inline_kernel
def find_argmin(costs: Float32Array) -> int:
    """Return the index of the first minimum of `costs`, without unpredictable branches."""
    best_label = 0
    min_cost = costs[0]
    for label in range(1, len(costs)):
        best_label += (label - best_label) * (costs[label] < min_cost)
        min_cost = min(min_cost, costs[label])
    return best_label


@kernel
def find_argmin_labels(costs: Float32Array) -> UInt8Array:
    """Return the label of minimum cost at each site of (sites, K) `costs`."""
    labels = np.empty(len(costs), np.uint8)
    for site in range(len(costs)):
        labels[site] = find_argmin(costs[site])
    return labels


@inline_kernel
def convert_to_probabilities(
    costs: Float32Array, min_cost: float, inverse_temperature: float
) -> None:
    """Replace `costs`, from `allocate_padded`, with their Boltzmann distribution."""
    for first_label in range(0, len(costs), LANE_COUNT):
        excess = load(costs, first_label, VECTOR_WIDTH) - min_cost
        odds = approximate_exp(0 - maximum(excess * inverse_temperature, 0.0))
        store(costs, first_label, maximum(odds - _NEGLIGIBLE_ODDS, 0.0))
    total = np.float32(0)
    for label in range(len(costs)):
        total += costs[label]
    for label in range(len(costs)):
        costs[label] /= total


@inline_kernel
def mark_neighbours_stale(adjacency: Adjacency, site: int, is_stale: Mask) -> None:
    """Set `is_stale` at the neighbours of `site`, and at `site` if it has an arc of weight 0."""
    first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
    for arc in range(first_arc, end_arc):
        is_stale[get_arc_target(adjacency, site, arc, base_arc)] = True
