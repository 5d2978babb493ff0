"""Fitting of a Gaussian mixture with a hidden Potts field, by simulated-field EM [1]_.

Each iteration samples the labels once. Given a pixel's sampled neighbours, its posterior is that of
an ordinary mixture, which updates the Gaussians; the pseudo-likelihood of the sample updates the
prior. Using the most probable labels instead of a sample would overestimate the coupling.

The colours of tissue form a continuum, whose likelihood has many near-equal maxima. The number of
classes and the initial means therefore come from a histogram of all pixels, with no random step,
and EM runs on minibatches that are weighted to match that histogram.

References
----------
.. [1] Celeux, Forbes and Peyrard, Pattern Recognition 36(1), 2003.
   :DOI:`10.1016/S0031-3203(02)00027-4`
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.adjacency import Adjacency, get_arc_range
from pathseg.fields.field import Field, Labels
from pathseg.fields.inference import solve
from pathseg.fields.mixtures.gaussian_mixture import Mixture
from pathseg.fields.mixtures.k_means import choose_cluster_count
from pathseg.fields.mixtures.patch_sample import SAMPLE_PATCHES, PatchSample
from pathseg.fields.potentials import (
    Potentials,
    allocate_padded,
    convert_to_probabilities,
    find_argmin,
    find_argmin_labels,
)
from pathseg.fields.solvers.gibbs import draw_sample
from pathseg.fields.validation import (
    MAX_SEED,
    check_channels_last,
    check_range,
    validate_image,
    validate_mask,
)
from pathseg.typing import Float32Array, Float64Array, Mask
from pathseg.utils.jit import kernel
from pathseg.utils.limits import MAX_CLASSES

Covariance = Literal["full", "shared", "k-means"]
_MAX_MINIBATCH_COUNT = 5
_MIN_ITERATIONS_PER_MINIBATCH = 4
_MAX_CORRELATION = 0.875
# Of all a pixel's neighbours together. On a noiseless image the estimate would diverge.
_MAX_TOTAL_COUPLING = 16.0
# The weight of a class's previous mean, in pixels, which keeps the mean of an empty class defined.
_PREVIOUS_MEAN_WEIGHT = 1e-3
_MAX_NEWTON_STEP = 0.5
_MIN_RESPONSIBILITY = 1e-5


def fit_hmrf(
    image: ArrayLike,
    *,
    classes: int | Literal["auto"] = "auto",
    mask: ArrayLike | None = None,
    coupling: float | None = None,
    connectivity: int = 8,
    covariance: Covariance = "full",
    iterations: int = 20,
    seed: int = 0,
) -> Mixture:
    """Fit a hidden Markov random field to an image, without supervision, by EM [1]_.

    Parameters
    ----------
    image : (H, W, C) or (H, W) array
        Any channels in comparable units, such as Lab. A large image is subsampled.
    classes : int or "auto"
        Number of classes. "auto" adds classes, from 2 to 8, while each explains a substantial
        fraction of the variance.
    mask : (H, W) boolean array, optional
        The pixels to fit on.
    coupling : float, optional
        The Potts weight. By default it is estimated, and increased if the noise is correlated.
    connectivity : 4 or 8
        Neighbours per pixel.
    covariance : "full", "shared" or "k-means"
        One matrix per class; one for all classes, which puts boundaries halfway between colours;
        or one isotropic variance about the k-means centres, which are then not updated.
    iterations : int
        Number of EM iterations.
    seed : int
        Seed of the Gibbs sampler.

    Returns
    -------
    mixture : Mixture
        Its classes are in ascending order of their mean over the channels.
        ``solve(mixture.field(image))`` labels the image.

    Raises
    ------
    ValueError
        If `image` is not finite or has fewer colours than `classes`, or a parameter is invalid.

    References
    ----------
    .. [1] Celeux, Forbes and Peyrard, Pattern Recognition 36(1), 2003.
       :DOI:`10.1016/S0031-3203(02)00027-4`

    Examples
    --------
    >>> image = np.random.default_rng(0).normal(10, 1, (32, 32))
    >>> image[:, 16:] += 20
    >>> mixture = fit_hmrf(image)
    >>> mixture.means.round().tolist()
    [[10.0], [30.0]]
    >>> solve(mixture.field(image))[0, 14:18].tolist()
    [0, 0, 1, 1]
    """
    image = validate_image(image, "image", allow_greyscale=True)
    check_channels_last(image.shape, "image", "channels")
    shape = image.shape[:2]
    mask = np.ones(shape, np.bool_) if mask is None else validate_mask(mask, shape)
    mixture = fit_mixture_to_patches(
        PatchSample.from_image(image, mask),
        classes=classes,
        coupling=coupling,
        connectivity=connectivity,
        covariance=covariance,
        iterations=iterations,
        seed=seed,
    )
    return mixture.sorted_by(mixture.means.sum(axis=1))


def fit_mixture_to_patches(
    patches: PatchSample,
    *,
    classes: int | Literal["auto"],
    coupling: float | None,
    connectivity: int,
    covariance: Covariance,
    iterations: int,
    seed: int,
) -> Mixture:
    """Fit a mixture to `patches`, which may come from many images. Its classes are unordered.

    The keyword parameters and the errors are those of `fit_hmrf`.
    """
    if covariance not in get_args(Covariance):
        raise ValueError(f"covariance must be one of {get_args(Covariance)}; got {covariance!r}.")
    check_range(0, 1000, iterations=iterations, coupling=coupling or 0)
    check_range(0, MAX_SEED, seed=seed)
    class_count = estimate_class_count(patches) if classes == "auto" else classes
    if not isinstance(class_count, int | np.integer) or not 2 <= class_count <= MAX_CLASSES:
        raise ValueError(f'classes must be "auto" or from 2 to {MAX_CLASSES}; got {classes!r}.')

    centres = patches.find_centres(int(class_count))
    minibatches = _draw_minibatches(patches, connectivity, iterations)
    mixture = Mixture(
        means=centres,
        covariances=np.stack([_estimate_initial_covariance(centres, minibatches[0])] * class_count),
        biases=np.zeros(class_count),
        coupling=2 / connectivity if coupling is None else float(coupling),
        connectivity=connectivity,
    )
    should_fit_coupling = coupling is None
    mixture = _run_em(mixture, minibatches, iterations, covariance, should_fit_coupling, seed)
    if not should_fit_coupling:
        return mixture
    correlation = _estimate_residual_correlation(mixture, minibatches[0])
    return replace(mixture, coupling=mixture.coupling / (1 - correlation))


def estimate_class_count(patches: PatchSample) -> int:
    """Return the number of classes, from 2 to 8, that the colours of `patches` support.

    BIC is unsuitable: no tissue is exactly Gaussian, so with this many pixels it always favours
    more classes.
    """
    return choose_cluster_count(patches.denoised.histogram, patches.residual_noise_variances)


@dataclass(slots=True, kw_only=True)
class _Minibatch:
    patches: PatchSample
    weights: Float64Array  # of `patches.pixels`
    adjacency: Adjacency  # with weight 1 between masked pixels
    labels: Labels | None = None  # the state of the Gibbs sampler


def _draw_minibatches(patches: PatchSample, connectivity: int, iterations: int) -> list[_Minibatch]:
    minibatch_count = min(
        math.ceil(len(patches.mask) / SAMPLE_PATCHES),
        _MAX_MINIBATCH_COUNT,
        max(1, iterations // _MIN_ITERATIONS_PER_MINIBATCH),
    )
    minibatches = []
    for index in range(minibatch_count):
        sample, weights = patches.subsample(SAMPLE_PATCHES, phase=(index + 0.5) / minibatch_count)
        adjacency = sample.build_adjacency(connectivity)
        minibatches.append(_Minibatch(patches=sample, weights=weights, adjacency=adjacency))
    return minibatches


def _estimate_initial_covariance(centres: Float64Array, minibatch: _Minibatch) -> Float64Array:
    """Return the isotropic covariance of the pixels about their nearest centre, plus the floor."""
    pixels = minibatch.patches.pixels
    squared_errors = np.min([np.square(pixels - centre).mean(axis=1) for centre in centres], axis=0)
    return np.diag(np.mean(squared_errors * minibatch.weights) + minibatch.patches.variance_floor)


def _estimate_residual_correlation(mixture: Mixture, minibatch: _Minibatch) -> float:
    """Return the correlation between the residuals of adjacent pixels of the same class.

    The model treats pixels as independent given their labels. Texture and blur correlate them,
    which overcounts their evidence, so the coupling must be increased to compensate.
    """
    patches = minibatch.patches
    adjacency = patches.build_adjacency(mixture.connectivity, mixture.coupling)
    labels = solve(Field.from_costs(mixture.costs(patches.values), adjacency), solver="icm")
    whitening = np.linalg.inv(np.linalg.cholesky(mixture.covariances.mean(axis=0)))
    residuals = (patches.values - mixture.means[labels]) @ whitening.T
    residuals[patches.mask] *= np.sqrt(minibatch.weights)[:, None]
    first, second = patches.get_neighbour_pairs(residuals)
    is_same_class = np.equal(*patches.get_neighbour_pairs(labels))
    first = first[is_same_class]
    second = second[is_same_class]
    # The lower bounds keep the correlation of a noiseless image, whose residuals vanish, at 0.
    sum_of_squares = max(np.square(first).sum(), len(first) / 2, 1)
    return float(np.clip((first * second).sum() / sum_of_squares, 0, _MAX_CORRELATION))


def _run_em(
    mixture: Mixture,
    minibatches: Sequence[_Minibatch],
    iterations: int,
    covariance: Covariance,
    should_fit_coupling: bool,
    seed: int,
) -> Mixture:
    """Update `mixture` on each of `minibatches` in turn, and average the later half of iterates."""
    iterates = []
    for iteration in range(iterations):
        minibatch = minibatches[iteration % len(minibatches)]
        costs = mixture.costs(minibatch.patches.values).reshape(minibatch.patches.mask.size, -1)
        labels = _resample_labels(minibatch, costs, mixture.coupling, iteration, seed)
        posteriors, gradient, hessian = _run_expectation_step(
            minibatch.adjacency,
            costs,
            labels,
            minibatch.patches.mask.ravel(),
            minibatch.weights,
            mixture.biases,
            mixture.coupling,
        )
        mixture = _update_prior(mixture, gradient, hessian, should_fit_coupling)
        if covariance != "k-means":
            is_shared = covariance == "shared"
            mixture = _update_gaussians(mixture, minibatch, posteriors, is_shared=is_shared)
        iterates.append(mixture)

    late_iterates = iterates[iterations // 2 :] or [mixture]
    coupling = mixture.coupling
    if should_fit_coupling:
        coupling = float(np.mean([iterate.coupling for iterate in late_iterates]))
    return replace(
        mixture,
        means=np.mean([iterate.means for iterate in late_iterates], axis=0),
        covariances=np.mean([iterate.covariances for iterate in late_iterates], axis=0),
        biases=np.mean([iterate.biases for iterate in late_iterates], axis=0),
        coupling=coupling,
    )


def _resample_labels(
    minibatch: _Minibatch, costs: Float32Array, coupling: float, iteration: int, seed: int
) -> Labels:
    """Advance the Gibbs sampler of `minibatch` under (sites, K) `costs`, and return its labels."""
    sweep_count = 1
    if minibatch.labels is None:
        minibatch.labels = find_argmin_labels(costs)
        sweep_count += iteration  # as many as a single minibatch would have had by now
    weights = minibatch.adjacency.weights * np.float32(coupling)
    potentials = Potentials.from_unary(costs, minibatch.adjacency._replace(weights=weights))
    site_ids = np.arange(len(costs)) + iteration * len(costs)
    draw_sample(potentials, minibatch.labels, site_ids, seed=seed, sweep_count=sweep_count)
    return minibatch.labels


def _update_gaussians(
    mixture: Mixture, minibatch: _Minibatch, posteriors: Float32Array, *, is_shared: bool
) -> Mixture:
    """Run the M-step for the means and covariances. `is_shared` pools the covariances."""
    origin = mixture.means.mean(axis=0)
    pixels = minibatch.patches.pixels - origin
    counts, sums, products = _accumulate_moments(pixels, minibatch.weights, posteriors)
    counts = counts[:, None] + _PREVIOUS_MEAN_WEIGHT
    means = (sums + _PREVIOUS_MEAN_WEIGHT * (mixture.means - origin)) / counts
    scatter = products - sums[:, :, None] * (sums / counts)[:, None]
    covariances = scatter / counts[..., None]
    if is_shared:
        covariances[:] = scatter.sum(axis=0) / len(pixels)
    covariances += np.diag(minibatch.patches.variance_floor)
    return replace(mixture, means=means + origin, covariances=covariances)


def _update_prior(
    mixture: Mixture, gradient: Float64Array, hessian: Float64Array, should_fit_coupling: bool
) -> Mixture:
    """Take one regularised, bounded Newton step on the biases and, optionally, the coupling.

    `gradient` and the negated `hessian` are with respect to (*biases, coupling).
    """
    class_count = len(mixture.biases)
    size = class_count + 1 if should_fit_coupling else class_count
    step = np.linalg.solve(hessian[:size, :size] + np.eye(size), gradient[:size])
    step /= max(1, np.abs(step).max() / _MAX_NEWTON_STEP)
    biases = mixture.biases + step[:class_count]
    coupling = mixture.coupling
    if should_fit_coupling:
        max_coupling = _MAX_TOTAL_COUPLING / mixture.connectivity
        coupling = float(np.clip(coupling + step[-1], 0, max_coupling))
    return replace(mixture, biases=biases - biases.min(), coupling=coupling)


@kernel
def _run_expectation_step(
    adjacency: Adjacency,
    costs: Float32Array,
    labels: Labels,
    mask: Mask,
    weights: Float64Array,
    biases: Float64Array,
    coupling: float,
) -> tuple[Float32Array, Float64Array, Float64Array]:
    """Return the (N, K) posteriors of the N sites in `mask`, given their neighbours' `labels`.

    Also returns the gradient and the negated Hessian of the weighted log pseudo-likelihood, with
    respect to the K `biases` and, at index K, the `coupling`.
    """
    class_count = len(biases)
    posteriors = np.empty((len(weights), class_count), np.float32)
    pixel_index = 0
    gradient = np.zeros(class_count + 1)
    hessian = np.zeros((class_count + 1, class_count + 1))
    neighbour_counts = allocate_padded(class_count)
    prior = allocate_padded(class_count)
    posterior = allocate_padded(class_count)
    for site in range(len(mask)):
        if not mask[site]:
            continue
        neighbour_counts[:] = 0
        first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
        for arc in range(first_arc, end_arc):
            if adjacency.weights[arc]:
                neighbour_counts[labels[site + adjacency.target_offsets[arc - base_arc]]] += 1
        for label in range(class_count):
            prior[label] = biases[label] - coupling * neighbour_counts[label]
            posterior[label] = costs[site, label] - coupling * neighbour_counts[label]
        prior_mode = find_argmin(prior)
        posterior_mode = find_argmin(posterior)
        convert_to_probabilities(prior, prior[prior_mode], 1.0)
        convert_to_probabilities(posterior, posterior[posterior_mode], 1.0)

        weight = weights[pixel_index]
        expected_count = 0.0
        for label in range(class_count):
            expected_count += prior[label] * neighbour_counts[label]
        for label in range(class_count):
            posteriors[pixel_index, label] = posterior[label]
            excess = neighbour_counts[label] - expected_count
            gradient[label] += weight * (prior[label] - posterior[label])
            gradient[class_count] += weight * posterior[label] * excess
            hessian[class_count, class_count] += weight * prior[label] * excess**2
            hessian[label, class_count] -= weight * prior[label] * excess
            hessian[class_count, label] = hessian[label, class_count]
            hessian[label, label] += weight * prior[label]
            for other_label in range(class_count):
                hessian[label, other_label] -= weight * prior[label] * prior[other_label]
        pixel_index += 1
    return posteriors, gradient, hessian


@kernel
def _accumulate_moments(
    pixels: Float64Array, weights: Float64Array, posteriors: Float32Array
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return each class's weighted count, sum, and sum of outer products of (N, C) `pixels`."""
    class_count = posteriors.shape[1]
    channel_count = pixels.shape[1]
    counts = np.zeros(class_count)
    sums = np.zeros((class_count, channel_count))
    products = np.zeros((class_count, channel_count, channel_count))
    for index in range(len(pixels)):
        for label in range(class_count):
            responsibility = weights[index] * posteriors[index, label]
            if responsibility > _MIN_RESPONSIBILITY:
                counts[label] += responsibility
                for row in range(channel_count):
                    sums[label, row] += responsibility * pixels[index, row]
                    for column in range(channel_count):
                        products[label, row, column] += (
                            responsibility * pixels[index, row] * pixels[index, column]
                        )
    return counts, sums, products
