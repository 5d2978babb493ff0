"""Fitting the cell-graph CRF to cells that were drawn from known distributions."""

import numpy as np
import pytest

from pathseg.cells.classification import CrfTerms, CrfWeights, compute_marginals
from pathseg.cells.crf_fitting import fit_crf_weights
from pathseg.settings.schema import CellSettings

CELL_COUNT = 2000
INITIAL_WEIGHTS = CrfWeights(score=1, region=0, tissue=np.zeros((2, 2)), neighbours=np.eye(2))


def build_terms(true_classes, tissue_classes, edges):
    """Return terms whose scores are the true log-likelihoods of a noisy observation."""
    noise = np.random.default_rng(1).normal(size=(CELL_COUNT, 2))
    return CrfTerms(
        scores=(np.eye(2)[true_classes] + noise).astype(np.float32),
        region=np.zeros((CELL_COUNT, 2), np.float32),
        tissue=np.eye(2, dtype=np.float32)[tissue_classes],
        edges=edges,
        edge_weights=np.ones(len(edges), np.float32),
    )


def test_tissue_compatibility_approaches_the_true_log_odds():
    rng = np.random.default_rng(0)
    tissue_classes = rng.integers(2, size=CELL_COUNT)
    true_classes = tissue_classes ^ (rng.random(CELL_COUNT) < 0.2)
    terms = build_terms(true_classes, tissue_classes, np.empty((0, 2), int))
    weights = fit_crf_weights([(terms, true_classes)], INITIAL_WEIGHTS)
    log_odds = weights.tissue[:, 1] - weights.tissue[:, 0]
    assert log_odds == pytest.approx([-np.log(4), np.log(4)], rel=0.2)  # the prior shrinks them
    assert weights.score == pytest.approx(1, abs=0.15)


def test_neighbours_of_alternating_classes_are_learned_unless_fixed():
    true_classes = np.arange(CELL_COUNT) % 2
    edges = np.c_[np.arange(CELL_COUNT - 1), np.arange(1, CELL_COUNT)]
    terms = build_terms(true_classes, np.zeros(CELL_COUNT, int), edges)
    images = [(terms, true_classes)]
    weights = fit_crf_weights(images, INITIAL_WEIGHTS)
    assert weights.neighbours[0, 1] == weights.neighbours[1, 0] > weights.neighbours[0, 0]
    error_rate = np.mean(compute_marginals(terms, weights).argmax(axis=1) != true_classes)
    assert error_rate < 0.5 * np.mean(terms.scores.argmax(axis=1) != true_classes)
    fixed_weights = fit_crf_weights(images, INITIAL_WEIGHTS, fixed_names=["neighbours"])
    np.testing.assert_array_equal(fixed_weights.neighbours, np.eye(2))


def test_compatibilities_are_read_by_class_name():
    settings = CellSettings(tissue_compatibility={"fat": {"b": 2}, "unused": {"a": 1}})
    weights = CrfWeights.from_settings(settings, class_names=["a", "b"], tissue_names=["x", "fat"])
    assert weights.tissue.tolist() == [[0, 0], [0, 2]]
    assert weights.neighbours.tolist() == [[1, 0], [0, 1]]
