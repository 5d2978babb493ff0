from collections import Counter
from itertools import product

import numpy as np
import pytest
from support.enumeration import Enumeration

from pathseg import fields

TREE_EDGES = [(0, 1), (1, 2), (1, 3), (3, 4)]
PAIR_PROBABILITIES = np.array([[30, 4, 1], [4, 20, 10], [1, 10, 20]]) / 100


def test_fit_equals_the_smoothed_frequencies_of_ordered_pairs():
    generator = np.random.default_rng(0)
    labels = generator.integers(3, size=30).astype(np.uint8)
    edges = [generator.choice(30, 2, replace=False) for _ in range(80)]
    counts = Counter(
        (labels[source], labels[target]) for edge in edges for source, target in (edge, edge[::-1])
    )
    expected = [(counts[pair] + 0.5) / (160 + 16 * 0.5) for pair in product(range(4), repeat=2)]
    actual = fields.fit_pair_probabilities(labels, edges, classes=4, pseudocount=0.5)
    np.testing.assert_allclose(actual.ravel(), expected)


def test_every_edge_of_a_tree_has_the_pair_probabilities():
    field = fields.pair_probability_field(np.zeros((5, 3)), TREE_EDGES, PAIR_PROBABILITIES)
    labellings = np.array(list(product(range(3), repeat=5)))
    probabilities = np.exp([-fields.energy(field, labels) for labels in labellings])
    for edge in TREE_EDGES:
        actual = np.zeros((3, 3))
        np.add.at(actual, tuple(labellings[:, edge].T), probabilities)
        np.testing.assert_allclose(actual, PAIR_PROBABILITIES, atol=1e-6)


def test_marginals_on_a_cyclic_graph_match_the_degree_form_of_the_prior():
    """The paper's form: each site's marginal has the exponent 1 - degree."""
    edges = [*TREE_EDGES, (0, 2), (2, 4)]
    costs = np.random.default_rng(1).normal(size=(5, 3))
    degrees = np.bincount(np.ravel(edges))
    site_costs = np.outer(degrees - 1, np.log(PAIR_PROBABILITIES.sum(axis=0)))
    oracle = Enumeration(costs + site_costs, edges, compatibility=-np.log(PAIR_PROBABILITIES))
    field = fields.pair_probability_field(costs, edges, PAIR_PROBABILITIES)
    actual = fields.marginals(field, solver="junction-tree")
    np.testing.assert_allclose(actual, oracle.marginals, atol=1e-5)


def test_graph_without_edges_gives_a_uniform_fit():
    assert fields.fit_pair_probabilities([True], [], classes=2).tolist() == [[0.25] * 2] * 2


@pytest.mark.parametrize(
    ("labels", "edges", "message"),
    [
        ([0, 2], [(0, 1)], "labels must be between 0 and 1"),
        ([0.0, 1.0], [(0, 1)], "labels must be integers"),
        ([0, 1], [(0, 2)], "edges must each join"),
    ],
)
def test_fit_rejects_invalid_arguments(labels, edges, message):
    with pytest.raises(ValueError, match=message):
        fields.fit_pair_probabilities(labels, edges, classes=2)


@pytest.mark.parametrize(
    "matrix", [[[0.5, 0], [0, 0.5]], [[0.9, 0.1], [0.1, 0.9]], [[0.4, 0.2], [0.1, 0.3]], [[1.0]]]
)
def test_field_rejects_a_matrix_that_is_no_joint_distribution(matrix):
    with pytest.raises(ValueError, match="pair_probabilities must"):
        fields.pair_probability_field(np.zeros((2, 2)), [(0, 1)], matrix)
