"""Exact inference on chains and rings: Viterbi, forward-backward and the sequence CRF.

Sites lie along the first axis and labels along the last. Any axes between them index independent
chains, such as the pixels of a stack of sections. A ring is solved as K chains, each conditioned
on one label of the last site.
"""

import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.adjacency import Indices
from pathseg.fields.field import MAX_WEIGHT, Labels
from pathseg.fields.potentials import FORBIDDEN_COST, normalise_costs, validate_costs
from pathseg.fields.validation import (
    check_probabilities,
    check_range,
    validate_finite_array,
    validate_real_array,
)
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.jit import inline_kernel, kernel

_LAYOUTS = {2: "(N, K)", 3: "(N, chains, K)", 4: "(N, H, W, K)"}
_MIN_PROBABILITY = 1e-8
_UNCONDITIONED = -1  # the `last_label` of an open chain


def solve_chain(costs: ArrayLike, *, transitions: ArrayLike = 1.0, ring: bool = False) -> Labels:
    """Find the labels of minimum energy along a chain, by the Viterbi algorithm [1]_.

    Parameters
    ----------
    costs : (N, K), (N, chains, K) or (N, H, W, K) array
        Unary cost of each label at each of N steps. +inf forbids a label.
    transitions : float or (K, K) array
        Cost of any change of label, or of a step from the row's label to the column's. +inf
        forbids a transition.
    ring : bool
        Whether the last site is followed by the first. That takes K times as long.

    Returns
    -------
    labels : uint8 array, shaped like `costs` without the last axis

    Raises
    ------
    ValueError
        If shapes disagree, values are NaN, or every labelling is forbidden.

    References
    ----------
    .. [1] Rabiner, Proceedings of the IEEE 77(2), 1989. :DOI:`10.1109/5.18626`

    Examples
    --------
    Label 1 can never be followed by label 0:

    >>> costs = [[0, 2], [1, 0], [0, 3], [2, 0]]
    >>> solve_chain(costs, transitions=[[0, 0], [np.inf, 0]]).tolist()
    [0, 0, 0, 1]
    """
    unary, transition_costs = _validate_chains(costs, transitions)
    labels = np.empty(unary.shape[:2], np.uint8)
    max_energy = _run_viterbi(unary, transition_costs, bool(ring), labels)
    _check_feasible(max_energy)
    return labels.reshape(np.shape(costs)[:-1])


def chain_marginals(
    costs: ArrayLike, *, transitions: ArrayLike = 1.0, ring: bool = False
) -> Float32Array:
    """Compute the exact marginals along a chain, by the forward-backward algorithm [1]_.

    Parameters
    ----------
    costs : (N, K), (N, chains, K) or (N, H, W, K) array
        Unary cost of each label at each of N steps. +inf forbids a label.
    transitions, ring
        As in `solve_chain`.

    Returns
    -------
    marginals : float32 array, shaped like `costs`
        The probability of each label at each step.

    Raises
    ------
    ValueError
        If shapes disagree, values are NaN, or every labelling is forbidden.

    References
    ----------
    .. [1] Rabiner, Proceedings of the IEEE 77(2), 1989. :DOI:`10.1109/5.18626`

    Examples
    --------
    >>> chain_marginals([[0, np.inf], [0, 0]], transitions=np.log(3)).round(2).tolist()
    [[1.0, 0.0], [0.75, 0.25]]
    """
    unary, transition_costs = _validate_chains(costs, transitions)
    marginals = np.zeros_like(unary)
    max_energy = _run_forward_backward(unary, transition_costs, bool(ring), marginals)
    _check_feasible(max_energy)
    return marginals.reshape(np.shape(costs))


def sequence_crf(probabilities: ArrayLike, *, transitions: ArrayLike = 2.0) -> Float32Array:
    """Smooth probabilities along frames or serial sections, with a linear-chain CRF [1]_.

    Parameters
    ----------
    probabilities : (N, K), (N, chains, K) or (N, H, W, K) array
        A classifier's probability of each class in each of N frames.
    transitions : float or (K, K) array
        Cost of any change of class, or of a step from the row's class to the column's.

    Returns
    -------
    probabilities : float32 array of the same shape
        The exact marginals.

    Raises
    ------
    ValueError
        If shapes disagree, or `probabilities` do not sum to 1.

    References
    ----------
    .. [1] Lafferty, McCallum and Pereira, ICML, 2001.

    Examples
    --------
    >>> sequence_crf([[0.9, 0.1], [0.4, 0.6], [0.9, 0.1]]).argmax(axis=1).tolist()
    [0, 0, 0]
    """
    probabilities = validate_finite_array(probabilities, "probabilities")
    if probabilities.ndim not in _LAYOUTS or not probabilities.size:
        layouts = " or ".join(_LAYOUTS.values())
        raise ValueError(f"probabilities must have shape {layouts}; got {probabilities.shape}.")
    check_probabilities(probabilities)
    costs = -np.log(np.maximum(probabilities, _MIN_PROBABILITY))
    return chain_marginals(costs, transitions=transitions)


def _validate_chains(costs: ArrayLike, transitions: ArrayLike) -> tuple[Float32Array, Float64Array]:
    """Return finite (N, chains, K) unary costs and (K, K) transition costs."""
    costs = validate_costs(costs, _LAYOUTS)
    label_count = costs.shape[-1]
    matrix = validate_real_array(transitions, "transitions").astype(float, order="C")
    if matrix.ndim == 0:
        matrix = np.where(np.eye(label_count, dtype=bool), 0, matrix)
    if matrix.shape != (label_count, label_count):
        raise ValueError(
            f"transitions must be a number or have shape {(label_count, label_count)}; "
            f"got {matrix.shape}."
        )
    check_range(-MAX_WEIGHT, np.inf, transitions=matrix.min())
    unary = normalise_costs(costs).reshape(len(costs), -1, label_count)
    return unary, np.minimum(matrix, FORBIDDEN_COST)


def _check_feasible(max_energy: float) -> None:
    if max_energy > FORBIDDEN_COST / 2:
        raise ValueError(
            "infinite costs and transitions forbid every labelling. Make some of them finite."
        )


@inline_kernel
def _apply_transitions(
    costs: Float64Array, transitions: Float64Array, is_sum_product: bool, next_costs: Float64Array
) -> None:
    """Fill `next_costs` by minimising, or marginalising, over the label of the site of `costs`."""
    for label in range(len(next_costs)):
        min_cost = np.inf
        total = 0.0
        for previous in range(len(costs)):
            min_cost = min(min_cost, costs[previous] + transitions[previous, label])
        if is_sum_product:
            for previous in range(len(costs)):
                total += np.exp(min_cost - (costs[previous] + transitions[previous, label]))
            min_cost -= np.log(total)
        next_costs[label] = min_cost


@inline_kernel
def _run_forward_pass(
    unary: Float32Array | Float64Array,
    transitions: Float64Array,
    last_label: int,
    is_sum_product: bool,
    forward: Float64Array,
) -> None:
    """Fill (N, K) `forward` with the cost of each prefix of one chain, by its final label.

    A `last_label` of at least 0 closes the chain into a ring, whose last site has that label.
    """
    for site in range(len(unary)):
        if site:
            _apply_transitions(forward[site - 1], transitions, is_sum_product, forward[site])
        for label in range(unary.shape[1]):
            if not site:
                forward[0, label] = transitions[last_label, label] if last_label >= 0 else 0
            forward[site, label] += unary[site, label]
    for label in range(unary.shape[1]):
        if last_label >= 0 and label != last_label:
            forward[len(unary) - 1, label] = FORBIDDEN_COST


@kernel
def _run_viterbi(
    unary: Float32Array, transitions: Float64Array, ring: bool, labels: Labels
) -> float:
    """Fill (N, chains) `labels`, and return the largest of the chains' minimum energies."""
    length, chain_count, label_count = unary.shape
    forward = np.empty((length, label_count))
    max_energy = -np.inf
    for chain in range(chain_count):
        min_energy = np.inf
        for last_label in range(label_count) if ring and length > 1 else range(_UNCONDITIONED, 0):
            _run_forward_pass(unary[:, chain], transitions, last_label, False, forward)
            if forward[-1].min() < min_energy:
                min_energy = forward[-1].min()
                labels[-1, chain] = forward[-1].argmin()
                for site in range(length - 2, -1, -1):  # backtrack
                    for label in range(label_count):
                        forward[site, label] += transitions[label, labels[site + 1, chain]]
                    labels[site, chain] = forward[site].argmin()
        max_energy = max(max_energy, min_energy)
    return max_energy


@kernel
def _run_forward_backward(
    unary: Float32Array, transitions: Float64Array, ring: bool, marginals: Float32Array
) -> float:
    """Fill (N, chains, K) `marginals`, and return the largest of the chains' minimum costs."""
    length, chain_count, label_count = unary.shape
    forward = np.empty((length, label_count))
    marginal_costs = np.empty((length, label_count))
    reverse_transitions = transitions.T.copy()
    suffix_costs = np.empty(label_count)  # of the sites from the current one on
    backward = np.empty(label_count)  # of the sites after the current one
    odds = np.empty(label_count)
    max_energy = -np.inf
    for chain in range(chain_count):
        marginal_costs[:] = np.inf
        for last_label in range(label_count) if ring and length > 1 else range(_UNCONDITIONED, 0):
            _run_forward_pass(unary[:, chain], transitions, last_label, True, forward)
            backward[:] = 0
            for site in range(length - 1, -1, -1):
                for label in range(label_count):
                    cost = forward[site, label] + backward[label]
                    marginal_costs[site, label] = -np.logaddexp(-marginal_costs[site, label], -cost)
                    is_excluded = site == length - 1 and last_label >= 0 and label != last_label
                    penalty = FORBIDDEN_COST if is_excluded else 0.0
                    suffix_costs[label] = backward[label] + unary[site, chain, label] + penalty
                _apply_transitions(suffix_costs, reverse_transitions, True, backward)
        max_energy = max(max_energy, marginal_costs[0].min())
        for site in range(length):
            min_cost = marginal_costs[site].min()
            total = 0.0
            for label in range(label_count):
                odds[label] = np.exp(min_cost - marginal_costs[site, label])
                total += odds[label]
            for label in range(label_count):
                marginals[site, chain, label] = odds[label] / total
    return max_energy


@kernel
def compute_chain_expectations(
    unary: Float64Array, transitions: Float64Array, offsets: Indices
) -> tuple[float, Float64Array, Float64Array]:
    """Return what learning needs of the open chains `unary[offsets[i] : offsets[i + 1]]`.

    That is the sum of their log partition functions, the (sites, K) marginals, and the (K, K)
    expected number of each transition. `unary` must be finite.
    """
    label_count = unary.shape[1]
    forward = np.empty_like(unary)
    marginals = np.zeros_like(unary)
    transition_counts = np.zeros_like(transitions)
    log_partition = 0.0
    for chain in range(len(offsets) - 1):
        start, end = offsets[chain], offsets[chain + 1]
        _run_forward_pass(unary[start:end], transitions, _UNCONDITIONED, True, forward[start:end])
        free_energy = np.inf
        for label in range(label_count):
            free_energy = -np.logaddexp(-free_energy, -forward[end - 1, label])
        log_partition -= free_energy
        for label in range(label_count):
            marginals[end - 1, label] = np.exp(free_energy - forward[end - 1, label])
        # Given a site's label, the previous label depends only on the forward costs.
        for site in range(end - 1, start, -1):
            for label in range(label_count):
                prefix_cost = forward[site, label] - unary[site, label]
                for previous in range(label_count):
                    cost = forward[site - 1, previous] + transitions[previous, label]
                    probability = marginals[site, label] * np.exp(prefix_cost - cost)
                    transition_counts[previous, label] += probability
                    marginals[site - 1, previous] += probability
    return log_partition, marginals, transition_counts
