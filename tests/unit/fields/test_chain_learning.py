"""Learning a linear chain, against a likelihood that enumerates every labelling."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from support.enumeration import Enumeration

from pathseg import fields

LABEL_COUNT = 3


def generate_sequences():
    """Return sequences of 1 to 4 steps, whose one feature has mean 0 and variance 1."""
    rng = np.random.default_rng(0)
    labels = np.array([0, 1, 1, 2, 0, 2, 2, 0, 1, 0])
    values = labels + rng.normal(size=len(labels))
    features = ((values - values.mean()) / values.std())[:, None]
    return np.split(features, [1, 3, 6]), np.split(labels, [1, 3, 6])


def test_fit_minimises_the_enumerated_negative_log_posterior():
    features, labels = generate_sequences()

    def compute_objective(vector):
        weights, biases, *transitions = vector.reshape(-1, LABEL_COUNT)
        total = 0.5 * (vector @ vector) / 2
        for values, truth in zip(features, labels, strict=True):
            edges = [(step, step + 1) for step in range(len(truth) - 1)]
            oracle = Enumeration(values * weights + biases, edges, 1, transitions)
            total += oracle.compute_energy(truth) + logsumexp(-oracle.energies)
        return total

    expected = minimize(compute_objective, np.zeros(5 * LABEL_COUNT), tol=1e-4).x
    crf = fields.fit_chain_crf(features, labels, regularisation=0.5)
    actual = np.vstack([crf.weights, crf.biases, crf.transitions]).ravel()
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_costs_do_not_depend_on_units_or_constant_features():
    features, labels = generate_sequences()
    rescaled = [np.column_stack([values * 300 + 1000, values * 0 + 7]) for values in features]
    expected = fields.fit_chain_crf(features, labels).costs(features[-1])
    actual = fields.fit_chain_crf(rescaled, labels).costs(rescaled[-1])
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        ([], [], "same number of sequences"),
        (np.zeros((4, 2)), [0, 1, 0, 1], "single sequence in a list"),
        ([np.zeros((2, 1)), np.zeros((2, 3))], [[0, 1], [0, 1]], r"features\[1\]"),
        ([[[0], [np.nan]]], [[0, 1]], "NaN"),
        ([[[0], [1]]], [[0, -1]], "integers from 0"),
        ([[[0], [1]]], [["a", "b"]], "integers from 0"),
    ],
)
def test_invalid_sequences_are_rejected(features, labels, message):
    with pytest.raises(ValueError, match=message):
        fields.fit_chain_crf(features, labels)
