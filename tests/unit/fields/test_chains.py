import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.enumeration import Enumeration

from pathseg import fields


@given(st.integers(0, 10**6), st.integers(2, 6), st.booleans())
def test_chain_inference_equals_enumeration(seed, length, ring):
    rng = np.random.default_rng(seed)
    costs = rng.integers(-4, 5, (length, 2, 3)) / 2
    transitions = rng.integers(-2, 5, (3, 3)) / 2
    transitions[2, 0] = np.inf
    edge_count = length if ring else length - 1
    edges = [(site, (site + 1) % length) for site in range(edge_count)]
    labels = fields.solve_chain(costs, transitions=transitions, ring=ring)
    marginals = fields.chain_marginals(costs, transitions=transitions, ring=ring)
    for chain in range(2):
        oracle = Enumeration(costs[:, chain], edges, 1, transitions)
        assert oracle.compute_energy(labels[:, chain]) == oracle.min_energy
        np.testing.assert_allclose(marginals[:, chain], oracle.marginals, atol=1e-6)


def test_sequence_crf_corrects_an_outlying_section():
    background = np.array([0.9, 0.9, 0.3, 0.9, 0.9, 0.1, 0.1, 0.1])
    sections = np.broadcast_to(np.c_[background, 1 - background][:, None, None], (8, 4, 5, 2))
    labels = fields.sequence_crf(sections).argmax(axis=3)
    assert labels[:, 2, 3].tolist() == [0, 0, 0, 0, 0, 1, 1, 1]


def test_chain_without_a_feasible_labelling_is_rejected():
    with pytest.raises(ValueError, match="costs and transitions"):
        fields.solve_chain([[0, np.inf], [np.inf, 0]], transitions=np.inf)


def test_sequence_crf_rejects_unnormalised_probabilities():
    with pytest.raises(ValueError, match=r"^probabilities.*softmax"):
        fields.sequence_crf(np.ones((4, 3)))
