"""Mean field for the fully connected CRF on any grid, with any label compatibility.

The model and its normalisation are those of `lattice_mean_field`, whose fused kernel serves the
common case: a Potts model on square pixels.
"""

import numpy as np

from pathseg.fields.dense.lattice_mean_field import MIN_PROBABILITY, build_gaussian_taps
from pathseg.fields.dense.permutohedral import Lattice
from pathseg.fields.dense.softmax import compute_relative_softmax
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.threads import MapFunction


def solve_mean_field(
    probabilities: Float32Array,
    lattice: Lattice,
    pairwise_costs: Float32Array,
    *,
    smooth_sigmas: Float64Array,
    smooth_weight: float,
    edge_weight: float,
    iterations: int,
    parallel_map: MapFunction,
) -> Float32Array:
    """Return the (*grid, K) marginals of `probabilities` after `iterations` parallel updates.

    `lattice` is that of the guide, and `pairwise_costs` is (K, K). `smooth_sigmas` has the standard
    deviation of the smoothness kernel along each axis of the grid, in sites.
    """
    from scipy.ndimage import correlate1d  # slow to import

    grid_shape = probabilities.shape[:-1]
    taps_by_axis = [
        build_gaussian_taps(sigma, max_radius=length)
        for sigma, length in zip(smooth_sigmas, grid_shape, strict=True)
    ]

    def smooth_plane(plane: Float32Array) -> Float32Array:
        for axis, taps in enumerate(taps_by_axis):
            plane = correlate1d(plane, taps, axis, mode="constant")
        return plane

    ones = np.ones(grid_shape, np.float32)
    smooth_normalisers = smooth_plane(ones) ** -0.5
    edge_normalisers = lattice.filter(ones[None])[0] ** -0.5
    logits = np.log(np.maximum(np.moveaxis(probabilities, -1, 0), MIN_PROBABILITY))
    unary = np.ascontiguousarray(logits[1:] - logits[0])
    # Filtering is linear, so the K beliefs are reduced to K - 1 relative planes before it.
    label_transform = pairwise_costs[:1] - pairwise_costs[1:]
    beliefs = compute_relative_softmax(unary)
    for _ in range(iterations):
        planes = np.einsum("kl,l...->k...", label_transform, beliefs)
        edge_messages = lattice.filter(planes * edge_normalisers) * edge_normalisers
        smooth_messages = np.stack(list(parallel_map(smooth_plane, planes * smooth_normalisers)))
        smooth_messages *= smooth_normalisers
        messages = (
            np.float32(edge_weight) * edge_messages + np.float32(smooth_weight) * smooth_messages
        )
        beliefs = compute_relative_softmax(unary + messages)
    return np.ascontiguousarray(np.moveaxis(beliefs, 0, -1))
