"""Fitting a Gaussian and a perceptron to the features of patches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from pathseg.inference.ood import AffineMap, GaussianDensity, OutlierClassifier, PatchFeatures
from pathseg.typing import Float32Array

# Added to the eigenvalues of a correlation matrix, which few patches estimate poorly.
_DENSITY_SHRINKAGE = 0.01
_CLASSIFIER_SHRINKAGE = 0.1
_SCALE_FLOOR = 0.05  # of the mean deviation; keeps a constant feature from dividing by zero
_HIDDEN_UNIT_COUNT = 96
_EPOCH_COUNT = 6
_MIN_STEP_COUNT = 150
_BATCH_SIZE = 256
_LEARNING_RATE = 3e-3
_WEIGHT_PENALTY = 6e-3
_ADAM_DECAYS = (0.9, 0.99)
_STORED_DIGITS = 4


def fit_density(features: PatchFeatures) -> GaussianDensity:
    """Fit a Gaussian to the mean `features` of patches. Its `limit` is their typical distance."""
    means = features.compute_means()
    shrinkage = max(_DENSITY_SHRINKAGE, (means.shape[1] / len(means)) ** 2 / 4)
    centre, whitening = _fit_whitening(means, shrinkage)
    return GaussianDensity(whitening=_build_affine_map(whitening, centre, 0), limit=1)


def fit_classifier(
    inliers: PatchFeatures, outliers: PatchFeatures, *, limit: float
) -> OutlierClassifier:
    """Fit a perceptron to single squares of patches, with equal priors."""
    inputs_by_class = [features.values[features.weights > 0] for features in (inliers, outliers)]
    centre, whitening = _fit_whitening(np.concatenate(inputs_by_class), _CLASSIFIER_SHRINKAGE)
    whitened = [(inputs - centre) @ whitening for inputs in inputs_by_class]
    hidden_weights, hidden_bias, output_weights, output_bias = _train_perceptron(*whitened)
    return OutlierClassifier(
        hidden=_build_affine_map(whitening @ hidden_weights, centre, hidden_bias),
        output=AffineMap(
            weights=_round(output_weights).tolist(), bias=_round(output_bias).tolist()
        ),
        limit=limit,
    )


def _fit_whitening(samples: Float32Array, shrinkage: float) -> tuple[Float32Array, Float32Array]:
    """Return the mean of (N, F) `samples`, and an (F, F) matrix that decorrelates them."""
    centre = samples.mean(axis=0)
    deviations = samples.std(axis=0)
    scales = deviations + _SCALE_FLOOR * deviations.mean() + np.finfo(np.float32).eps
    standardised = (samples - centre) / scales
    eigenvalues, eigenvectors = np.linalg.eigh(standardised.T @ standardised / len(samples))
    return centre, eigenvectors / np.sqrt(eigenvalues + shrinkage) / scales[:, None]


def _train_perceptron(negatives: Float32Array, positives: Float32Array) -> list[Float32Array]:
    """Minimise the cross-entropy with Adam, and return the weights and the bias of both layers."""
    rng = np.random.default_rng(0)
    layer_shapes = [(negatives.shape[1], _HIDDEN_UNIT_COUNT), (_HIDDEN_UNIT_COUNT, 1)]
    parameters = []
    for input_count, output_count in layer_shapes:
        weights = rng.standard_normal((input_count, output_count), np.float32) / input_count**0.5
        parameters += [weights, np.zeros(output_count, np.float32)]
    moments = [np.zeros((2, *parameter.shape), np.float32) for parameter in parameters]
    targets = np.repeat(np.array([[0], [1]], np.float32), _BATCH_SIZE // 2, axis=0)
    sample_count = len(negatives) + len(positives)
    step_count = max(_MIN_STEP_COUNT, _EPOCH_COUNT * sample_count // _BATCH_SIZE)

    for step in range(step_count):
        batch = np.concatenate(
            [rng.choice(samples, _BATCH_SIZE // 2) for samples in (negatives, positives)]
        )
        gradients = _compute_gradients(parameters, batch, targets)
        learning_rate = _LEARNING_RATE * (1 - step / step_count)
        for parameter, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += (1 - _ADAM_DECAYS[0]) * (gradient - mean)
            square += (1 - _ADAM_DECAYS[1]) * (gradient**2 - square)
            parameter -= learning_rate * mean / (np.sqrt(square) + 1e-8)
    return parameters


def _compute_gradients(
    parameters: list[Float32Array], inputs: Float32Array, targets: Float32Array
) -> list[Float32Array]:
    """Return the gradient of the penalised mean cross-entropy for each of `parameters`."""
    hidden_weights, hidden_bias, output_weights, output_bias = parameters
    hidden = np.maximum(inputs @ hidden_weights + hidden_bias, 0)
    output_errors = (expit(hidden @ output_weights + output_bias) - targets) / len(inputs)
    hidden_errors = output_errors * output_weights.T * (hidden > 0)
    return [
        inputs.T @ hidden_errors + _WEIGHT_PENALTY * hidden_weights,
        hidden_errors.sum(axis=0),
        hidden.T @ output_errors + _WEIGHT_PENALTY * output_weights,
        output_errors.sum(axis=0),
    ]


def _build_affine_map(
    weights: Float32Array, centre: Float32Array, bias: Float32Array | float
) -> AffineMap:
    """Return the map ``(inputs - centre) @ weights + bias``, with rounded coefficients."""
    rounded = _round(weights)
    return AffineMap(weights=rounded.tolist(), bias=_round(bias - centre @ rounded).tolist())


def _round(values: NDArray[np.floating]) -> NDArray[Any]:
    """Round to `_STORED_DIGITS` digits of the root mean square, to keep `trust.json` small."""
    magnitude = int(np.floor(np.log10(np.sqrt(np.square(values).mean()) + 1e-12)))
    return values.astype(float).round(_STORED_DIGITS - 1 - magnitude)
