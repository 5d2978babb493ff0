"""A Markov prior on a graph, learned as the joint probabilities of two neighbours' labels."""

import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.builders import graph_field, validate_edges
from pathseg.fields.field import Field
from pathseg.fields.potentials import MAX_LABELS, validate_costs
from pathseg.fields.validation import check_range, validate_finite_array
from pathseg.typing import Float64Array

_SUM_TOLERANCE = 0.01


def fit_pair_probabilities(
    labels: ArrayLike, edges: ArrayLike, *, classes: int, pseudocount: float = 1.0
) -> Float64Array:
    """Estimate the joint distribution of the labels at the two ends of an edge.

    Parameters
    ----------
    labels : (N,) integer array
        The true label of each site. To learn from several graphs, pass their disjoint union.
    edges : (E, 2) integer array
        The two sites of each edge, in either order.
    classes : int
        K, the number of labels.
    pseudocount : float
        Added to the count of each ordered pair, so that a pair that never occurs stays possible.

    Returns
    -------
    pair_probabilities : (K, K) symmetric array
        It sums to 1. Pass it to `pair_probability_field`.

    Raises
    ------
    ValueError
        If a label or an edge is out of range, or `pseudocount` is not positive.

    Examples
    --------
    >>> fit_pair_probabilities([0, 0, 0, 1], [(0, 1), (1, 2), (2, 3)], classes=2).tolist()
    [[0.5, 0.2], [0.2, 0.1]]
    """
    check_range(1, MAX_LABELS, classes=classes)
    check_range(1e-6, 1e12, pseudocount=pseudocount)
    labels = np.asarray(labels)
    if labels.ndim != 1 or labels.dtype.kind not in "biu":
        raise ValueError(
            f"labels must be integers of shape (N,); got {labels.dtype} {labels.shape}."
        )
    if ((labels < 0) | (labels >= classes)).any():
        raise ValueError(f"labels must be between 0 and {classes - 1}, since classes is {classes}.")
    first, second = labels.astype(np.int64)[validate_edges(edges, len(labels))].T
    counts = np.bincount(first * classes + second, minlength=classes**2).reshape(classes, classes)
    symmetric_counts = counts + counts.T + float(pseudocount)
    return symmetric_counts / symmetric_counts.sum()


def pair_probability_field(
    costs: ArrayLike, edges: ArrayLike, pair_probabilities: ArrayLike, *, weight: ArrayLike = 1.0
) -> Field:
    """Build the probabilistic pairwise Markov model of Monaco et al. [1]_ on a graph.

    The prior of a labelling is the product of ``p(a)`` over the sites and of
    ``p(a, b) / (p(a) * p(b))`` over the edges, where ``p(a)`` is the marginal of ``p(a, b)``. On a
    tree, every edge then has exactly the distribution `pair_probabilities`. Cycles strengthen the
    coupling, and a `weight` below 1 compensates for that.

    Parameters
    ----------
    costs : (N, K) array
        Negative log-likelihood of each site's features under each label, without a class prior.
    edges : (E, 2) integer array
        The two sites of each edge.
    pair_probabilities : (K, K) symmetric array
        Positive, with a sum of 1, as `fit_pair_probabilities` returns.
    weight : float or (E,) array
        The exponent of each edge's factor. At 0, the sites are independent.

    Returns
    -------
    field : Field

    Raises
    ------
    ValueError
        If shapes disagree, or `pair_probabilities` is not a positive, symmetric distribution.

    References
    ----------
    .. [1] Monaco et al., Medical Image Analysis 14(4), 2010.

    Examples
    --------
    Site 0 is known to have label 1, so its neighbour has it with probability 0.06 / 0.13:

    >>> from pathseg.fields import marginals
    >>> field = pair_probability_field([[np.inf, 0], [0, 0]], [(0, 1)], [[0.8, 0.07], [0.07, 0.06]])
    >>> round(float(marginals(field, solver="bp")[1, 1]), 2)
    0.46
    """
    costs = validate_costs(costs, {2: "(N, K)"})
    shape = (costs.shape[1],) * 2
    joint = validate_finite_array(pair_probabilities, "pair_probabilities", shape=shape)
    if joint.min() <= 0 or abs(joint.sum() - 1) > _SUM_TOLERANCE or not np.allclose(joint, joint.T):
        raise ValueError(
            "pair_probabilities must be positive and symmetric, and sum to 1 over both axes; got "
            f"a minimum of {joint.min():g} and a sum of {joint.sum():g}."
        )
    prior_costs = -np.log(joint.sum(axis=1))
    compatibility = -np.log((joint + joint.T) / 2) - np.add.outer(prior_costs, prior_costs)
    return graph_field(costs + prior_costs, edges, weight=weight, compatibility=compatibility)
