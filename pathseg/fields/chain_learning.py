"""Supervised learning of a linear-chain CRF, by maximum conditional likelihood."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathseg.fields.potentials import MAX_LABELS
from pathseg.fields.solvers.chains import compute_chain_expectations
from pathseg.fields.validation import check_range, validate_finite_array
from pathseg.typing import Float64Array

_MAX_ITERATIONS = 1000
_RELATIVE_TOLERANCE = 1e-12  # of the objective's decrease in one iteration


@dataclass(frozen=True, slots=True, kw_only=True)
class ChainCrf:
    """A linear-chain CRF with F features and K labels, as `fit_chain_crf` returns.

    Attributes
    ----------
    weights : (F, K) array
        The unary cost of each label, per unit of each feature.
    biases : (K,) array
        The unary cost of each label where all features are 0.
    transitions : (K, K) array
        The cost of a step from the row's label to the column's.

    Examples
    --------
    >>> crf = ChainCrf(weights=np.array([[1, -1]]), biases=np.ones(2), transitions=np.eye(2))
    >>> crf.costs([[2.0], [0.5]]).tolist()
    [[3.0, -1.0], [1.5, 0.5]]
    """

    weights: Float64Array
    biases: Float64Array
    transitions: Float64Array

    def costs(self, features: ArrayLike) -> Float64Array:
        """Compute the unary costs, for `solve_chain` or `chain_marginals`.

        Parameters
        ----------
        features : (N, ..., F) array

        Returns
        -------
        costs : (N, ..., K) array
        """
        features = validate_finite_array(features, "features")
        if features.ndim < 2 or features.shape[-1] != len(self.weights):
            raise ValueError(
                f"features must have shape (N, ..., {len(self.weights)}); got {features.shape}."
            )
        return features @ self.weights + self.biases


def fit_chain_crf(
    features: Iterable[ArrayLike], labels: Iterable[ArrayLike], *, regularisation: float = 1.0
) -> ChainCrf:
    """Learn the unary and transition costs of a linear-chain CRF [1]_ from labelled sequences.

    The negative log-likelihood is convex and its gradient exact, so L-BFGS finds the minimum.

    Parameters
    ----------
    features : sequence of (N, F) arrays
        One array per sequence, with a row per step. Their lengths may differ. A classifier's
        log-probabilities are suitable features.
    labels : sequence of (N,) integer arrays
        The true label of each step, from 0. K is the largest plus 1.
    regularisation : float
        The precision of a Gaussian prior on each parameter. It applies to standardised features, so
        their units do not matter.

    Returns
    -------
    crf : ChainCrf

    Raises
    ------
    ValueError
        If shapes disagree, a feature is not finite, or a label is not an integer from 0 to 255.

    References
    ----------
    .. [1] Lafferty, McCallum and Pereira, ICML, 2001.

    Examples
    --------
    The labels alternate, so the third step is labelled against the evidence of its own feature:

    >>> from pathseg.fields import solve_chain
    >>> crf = fit_chain_crf([[[-1], [1]] * 10], [[0, 1] * 10])
    >>> solve_chain(crf.costs([[-1], [1], [0.2], [1]]), transitions=crf.transitions).tolist()
    [0, 1, 0, 1]
    """
    from scipy.optimize import minimize

    check_range(1e-6, 1e6, regularisation=regularisation)
    step_features, step_labels, offsets = _concatenate_sequences(features, labels)
    label_count = int(step_labels.max()) + 1
    means = step_features.mean(axis=0)
    scales = np.where(np.ptp(step_features, axis=0) > 0, step_features.std(axis=0), 1)
    design = np.column_stack([(step_features - means) / scales, np.ones(len(step_labels))])

    # The parameters are one matrix: a row per column of `design`, then the K rows of transitions.
    observed_transitions = np.zeros((label_count, label_count))
    sources = np.delete(np.arange(len(step_labels)), offsets[1:] - 1)
    np.add.at(observed_transitions, (step_labels[sources], step_labels[sources + 1]), 1)
    observed = np.vstack([design.T @ np.eye(label_count)[step_labels], observed_transitions])

    def compute_objective(vector: Float64Array) -> tuple[float, Float64Array]:
        parameters = vector.reshape(observed.shape)
        log_partition, marginals, transition_counts = compute_chain_expectations(
            design @ parameters[:-label_count], parameters[-label_count:], offsets
        )
        expected = np.vstack([design.T @ marginals, transition_counts])
        value = vector @ observed.ravel() + log_partition + regularisation / 2 * (vector @ vector)
        return float(value), (observed - expected).ravel() + regularisation * vector

    parameters = minimize(
        compute_objective,
        np.zeros(observed.size),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_ITERATIONS, "ftol": _RELATIVE_TOLERANCE},
    ).x.reshape(observed.shape)
    weights = parameters[: len(means)] / scales[:, None]
    return ChainCrf(
        weights=weights,
        biases=parameters[len(means)] - means @ weights,
        transitions=parameters[-label_count:],
    )


def _concatenate_sequences(
    features: Iterable[ArrayLike], labels: Iterable[ArrayLike]
) -> tuple[Float64Array, NDArray[np.intp], NDArray[np.intp]]:
    """Return the features and labels of all steps, and the S + 1 offsets of the S sequences."""
    feature_arrays = [validate_finite_array(values, "features") for values in features]
    label_arrays = [np.asarray(values) for values in labels]
    if not feature_arrays or len(feature_arrays) != len(label_arrays):
        raise ValueError(
            "features and labels must list the same number of sequences, at least 1; got "
            f"{len(feature_arrays)} and {len(label_arrays)}."
        )
    for index, (values, truth) in enumerate(zip(feature_arrays, label_arrays, strict=True)):
        expected_shape = (*truth.shape, *feature_arrays[0].shape[-1:])
        if truth.ndim != 1 or values.ndim != 2 or values.shape != expected_shape or not truth.size:
            raise ValueError(
                f"features[{index}] and labels[{index}] must have shapes (N, F) and (N,), with N "
                f"at least 1 and one F for all sequences; got {values.shape} and {truth.shape}. "
                "Put a single sequence in a list."
            )
        if truth.dtype.kind not in "biu" or truth.min() < 0 or truth.max() >= MAX_LABELS:
            raise ValueError(f"labels[{index}] must be integers from 0 to {MAX_LABELS - 1}.")
    return (
        np.concatenate(feature_arrays, dtype=float),
        np.concatenate(label_arrays, dtype=np.intp),
        np.cumsum([0, *map(len, label_arrays)]),
    )
