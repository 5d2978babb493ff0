"""Fuzzy c-means with a spatial penalty, at the standard fuzziness exponent of 2."""

import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.adjacency import (
    Adjacency,
    build_grid_adjacency,
    compute_grid_offsets,
    get_arc_range,
    get_arc_target,
)
from pathseg.fields.mixtures.gaussian_mixture import Mixture
from pathseg.fields.mixtures.patch_sample import SAMPLE_PATCHES, PatchSample
from pathseg.fields.potentials import LANE_COUNT, VECTOR_WIDTH
from pathseg.fields.validation import (
    MAX_SEED,
    check_channels_last,
    check_range,
    validate_finite_array,
    validate_image,
)
from pathseg.typing import Float32Array
from pathseg.utils.jit import kernel
from pathseg.utils.limits import MAX_CLASSES
from pathseg.utils.simd import broadcast, load, maximum, reduce_sum, store

_FIT_ITERATIONS = 15
_SWEEPS_PER_FIT_ITERATION = 3
_MIN_DISTORTION_FRACTION = 1e-6  # of the total variance
_MIN_COST = 1e-6


def fuzzy_c_means(
    image: ArrayLike, *, classes: int, weight: float = 1.0, connectivity: int = 8, seed: int = 0
) -> Float32Array:
    """Cluster pixels by fuzzy c-means, with a penalty on neighbours that disagree [1]_.

    Parameters
    ----------
    image : (H, W, C) or (H, W) array
        Any channels in comparable units.
    classes : int
        Number of clusters.
    weight : float
        Cost of one neighbour in another cluster, in units of the mean squared distance from a
        pixel to its centre. 0 gives ordinary fuzzy c-means.
    connectivity : 4 or 8
        Neighbours per pixel.
    seed : int
        Has no effect: the fit is deterministic.

    Returns
    -------
    memberships : (H, W, K) float32 array
        Sums to 1 along the last axis. Clusters are in ascending order of their centre's mean.

    Raises
    ------
    ValueError
        If `image` is not finite or has fewer colours than `classes`, or a parameter is invalid.

    References
    ----------
    .. [1] Pham, Computer Vision and Image Understanding 84(2), 2001.
       :DOI:`10.1006/cviu.2001.0951`

    Examples
    --------
    >>> image = np.random.default_rng(0).normal(10, 1, (8, 8))
    >>> image[:, 4:] += 20
    >>> fuzzy_c_means(image, classes=2).argmax(axis=2)[0].tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """
    image = validate_image(image, "image", allow_greyscale=True)
    check_channels_last(image.shape, "image", "channels")
    patches = PatchSample.from_image(image, np.ones(image.shape[:2], np.bool_))
    mixture = fit_fuzzy_mixture(
        patches, classes=classes, weight=weight, connectivity=connectivity, seed=seed
    )
    return compute_memberships(image, mixture.sorted_by(mixture.means.sum(axis=1)))


def fit_fuzzy_mixture(
    patches: PatchSample, *, classes: int, weight: float, connectivity: int, seed: int
) -> Mixture:
    """Fit cluster centres to `patches`, with the keyword parameters of `fuzzy_c_means`.

    Returns them as the means of a mixture whose `distances` are in the units of `weight`.
    """
    check_range(2, MAX_CLASSES, classes=classes)
    check_range(0, 1000, weight=weight)
    check_range(0, MAX_SEED, seed=seed)
    centres = patches.find_centres(int(classes))
    sample, pixel_weights = patches.subsample(SAMPLE_PATCHES)
    pixels = sample.pixels.astype(float)
    adjacency = sample.build_adjacency(connectivity)
    squared_errors = np.min([np.square(pixels - centre).sum(axis=1) for centre in centres], axis=0)
    min_distortion = _MIN_DISTORTION_FRACTION * pixels.var(axis=0).sum()
    distortion = max(np.mean(squared_errors * pixel_weights), min_distortion)
    covariance = np.eye(pixels.shape[1]) * distortion / 2
    for _ in range(_FIT_ITERATIONS):
        mixture = Mixture(
            means=centres,
            covariances=np.stack([covariance] * len(centres)),
            biases=np.zeros(len(centres)),
            coupling=weight,
            connectivity=connectivity,
        )
        memberships = _solve_memberships(
            sample.values, mixture, adjacency, _SWEEPS_PER_FIT_ITERATION
        )
        centre_weights = memberships[sample.mask].astype(float) ** 2
        centre_weights *= pixel_weights[:, None]
        centres = centre_weights.T @ pixels / centre_weights.sum(axis=0)[:, None]
    return mixture


def compute_memberships(
    image: ArrayLike, mixture: Mixture, *, iterations: int = 10
) -> Float32Array:
    """Return the (H, W, K) memberships of an (H, W, C) `image`, after `iterations` sweeps.

    `mixture` comes from `fit_fuzzy_mixture`.
    """
    pixels = validate_finite_array(image, "image")
    offsets = compute_grid_offsets(2, mixture.connectivity)
    adjacency = build_grid_adjacency(pixels.shape[:2], offsets, 1.0)
    return _solve_memberships(pixels, mixture, adjacency, iterations)


def _solve_memberships(
    pixels: Float32Array, mixture: Mixture, adjacency: Adjacency, sweep_count: int
) -> Float32Array:
    class_count = len(mixture.means)
    # Pad to whole SIMD vectors with clusters at infinite distance, whose memberships are 0.
    padded_count = class_count + -class_count % LANE_COUNT
    distances = np.full((*pixels.shape[:-1], padded_count), np.inf, np.float32)
    distances[..., :class_count] = mixture.distances(pixels)
    memberships = _run_sweeps(
        distances.reshape(-1, padded_count), adjacency, np.float32(mixture.coupling), sweep_count
    )
    return memberships.reshape(distances.shape)[..., :class_count].copy()


@kernel
def _run_sweeps(
    distances: Float32Array, adjacency: Adjacency, weight: np.float32, sweep_count: int
) -> Float32Array:
    """Return memberships for (sites, padded K) `distances`. Sweep 0 ignores the neighbours.

    A membership is inversely proportional to its cost: the distance, plus `weight` times the
    neighbours' squared memberships of all other clusters.
    """
    memberships = np.zeros_like(distances)
    padded_count = distances.shape[1]
    for sweep in range(sweep_count + 1):
        for site in range(len(memberships)):
            first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
            vector_starts = range(site * padded_count, (site + 1) * padded_count, LANE_COUNT)
            total_support = np.float32(0)
            total_membership = np.float32(0)
            # The site's own row temporarily holds each cluster's support among its neighbours.
            for index in vector_starts:
                support = broadcast(0, VECTOR_WIDTH)
                for arc in range(first_arc, end_arc if sweep else first_arc):
                    neighbour = np.intp(get_arc_target(adjacency, site, arc, base_arc))
                    offset = (neighbour - site) * padded_count
                    membership = load(memberships, index + offset, VECTOR_WIDTH)
                    support = support + membership * membership * adjacency.weights[np.uintp(arc)]
                store(memberships, index, support)
                total_support += reduce_sum(support)
            for index in vector_starts:
                distance = load(distances, index, VECTOR_WIDTH)
                cost = distance + (total_support - load(memberships, index, VECTOR_WIDTH)) * weight
                membership = 1 / maximum(cost, _MIN_COST)
                store(memberships, index, membership)
                total_membership += reduce_sum(membership)
            for index in vector_starts:
                store(memberships, index, load(memberships, index, VECTOR_WIDTH) / total_membership)
    return memberships
