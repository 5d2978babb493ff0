"""Fitting the weights of the cell-graph CRF to cells whose classes are known."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from pathseg.cells.classification import CrfTerms, CrfWeights, compute_marginals
from pathseg.typing import Float64Array

_ROUND_COUNT = 3
_PRIOR_STRENGTH = 2e-3  # of the squared distance from the initial weights, against the mean loss
_CLASS_BALANCE = 0.5  # a cell is weighted by its class's frequency to the power of minus this
_MIN_SCORE_WEIGHT = 0.05


def fit_crf_weights(
    images: Sequence[tuple[CrfTerms, NDArray[np.integer]]],
    initial: CrfWeights,
    *,
    fixed_names: Collection[str] = (),
) -> CrfWeights:
    """Maximise the pseudo-likelihood of the true classes, given the neighbours' marginals.

    The marginals depend on the weights, so the two are updated in turn.

    Parameters
    ----------
    images : sequence of (terms, true_classes)
        The cells of each image. A cell whose class index is out of range is only a neighbour.
    initial : CrfWeights
        The starting point, and the mean of the weights' Gaussian prior.
    fixed_names : collection of str
        The fields of `initial` that keep their values.
    """
    class_count = len(initial.neighbours)
    true_classes = np.concatenate([classes for _, classes in images])
    is_labelled = true_classes < class_count

    def join_labelled(arrays: Sequence[NDArray[np.floating]]) -> Float64Array:
        return np.concatenate(arrays, dtype=np.float64)[is_labelled]

    features = {
        "score": join_labelled([terms.scores for terms, _ in images]),
        "region": join_labelled([terms.region for terms, _ in images]),
        "tissue": join_labelled([terms.tissue for terms, _ in images]),
    }
    weights = initial
    for _ in range(_ROUND_COUNT):
        features["neighbours"] = join_labelled(
            [_sum_messages(terms, weights) for terms, _ in images]
        )
        weights = _fit_logistic_model(features, true_classes[is_labelled], initial, fixed_names)
    return weights


def _sum_messages(terms: CrfTerms, weights: CrfWeights) -> Float64Array:
    """Return the (N, K) sum of the marginals of each cell's neighbours, weighted by the edges."""
    probabilities = compute_marginals(terms, weights)
    messages = np.zeros(probabilities.shape)
    for targets, sources in (terms.edges.T, terms.edges.T[::-1]):
        np.add.at(messages, targets, probabilities[sources] * terms.edge_weights[:, None])
    return messages


def _fit_logistic_model(
    features: dict[str, Float64Array],
    true_classes: NDArray[np.integer],
    initial: CrfWeights,
    fixed_names: Collection[str],
) -> CrfWeights:
    """Fit the logits as the sum of `features`, each multiplied by the weight of the same name."""
    one_hot = np.eye(len(initial.neighbours))[true_classes]
    cell_weights = one_hot.sum(axis=0)[true_classes, None] ** -_CLASS_BALANCE
    cell_weights /= cell_weights.sum()
    initial_values = {name: np.asarray(getattr(initial, name), np.float64) for name in features}
    start = np.concatenate([value.ravel() for value in initial_values.values()])
    split_indices = np.cumsum([value.size for value in initial_values.values()])[:-1]

    def unpack_values(vector: Float64Array) -> dict[str, Float64Array]:
        parts = zip(initial_values.items(), np.split(vector, split_indices), strict=True)
        values = {name: part.reshape(value.shape) for (name, value), part in parts}
        return values | {"neighbours": (values["neighbours"] + values["neighbours"].T) / 2}

    def compute_loss_and_gradient(vector: Float64Array) -> tuple[float, Float64Array]:
        values = unpack_values(vector)
        logits = sum(np.dot(features[name], value) for name, value in values.items())
        log_probabilities = log_softmax(logits, axis=1)
        residuals = (np.exp(log_probabilities) - one_hot) * cell_weights
        gradients = {
            name: features[name].T @ residuals if value.ndim else np.vdot(features[name], residuals)
            for name, value in values.items()
        }
        gradients["neighbours"] = (gradients["neighbours"] + gradients["neighbours"].T) / 2
        gradient = np.concatenate([np.ravel(gradient) for gradient in gradients.values()])
        offsets = vector - start
        loss = -np.vdot(one_hot * cell_weights, log_probabilities)
        return loss + _PRIOR_STRENGTH * offsets @ offsets, gradient + 2 * _PRIOR_STRENGTH * offsets

    minimum_by_name = {"score": _MIN_SCORE_WEIGHT, "region": 0.0}
    bounds = [
        (entry, entry) if name in fixed_names else (minimum_by_name.get(name), None)
        for name, value in initial_values.items()
        for entry in value.flat
    ]
    solution = minimize(compute_loss_and_gradient, start, jac=True, bounds=bounds)
    values = unpack_values(solution.x)
    return replace(
        initial,
        score=float(values["score"]),
        region=float(values["region"]),
        tissue=values["tissue"],
        neighbours=values["neighbours"],
    )
