"""Inference on any discrete field: labellings, marginals and samples, by a named solver."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.adjacency import Indices
from pathseg.fields.builders import grid_field
from pathseg.fields.field import Field, Labels, validate_labels
from pathseg.fields.potentials import find_argmin_labels
from pathseg.fields.solvers import belief_propagation, gibbs, junction_tree
from pathseg.fields.solvers.graph_cut import run_graph_cut
from pathseg.fields.solvers.icm import MAX_ICM_SWEEPS, run_icm
from pathseg.fields.solvers.mean_field import run_mean_field
from pathseg.fields.validation import (
    MAX_SEED,
    check_channels_last,
    check_range,
    validate_finite_array,
)
from pathseg.typing import Float32Array
from pathseg.utils.threads import ThreadPool

Solver = Literal[
    "icm", "mean-field", "bp", "graph-cut", "gibbs", "mpm", "annealing", "junction-tree"
]
MarginalSolver = Literal["mean-field", "bp", "gibbs", "mpm", "junction-tree"]

_MAX_ITERATIONS = 10**7
_MAX_DAMPING = 0.99
_LABELLING_ITERATIONS = {
    "icm": MAX_ICM_SWEEPS,
    "mean-field": 50,
    "bp": 30,
    "graph-cut": 100,
    "gibbs": 100,
    "mpm": 100,
    "annealing": 100,
    "junction-tree": 1,
}
_MARGINAL_ITERATIONS = {
    "mean-field": 200,
    "bp": 100,
    "gibbs": 1000,
    "mpm": 1000,
    "junction-tree": 1,
}
# Mean field has converged when no belief changes by more than this.
_LABELLING_TOLERANCE = 3e-3
_MARGINAL_TOLERANCE = 1e-5


def solve(
    field: Field,
    *,
    solver: Solver = "graph-cut",
    class_weights: ArrayLike | None = None,
    initial: ArrayLike | None = None,
    iterations: int | None = None,
    damping: float = 0.3,
    seed: int = 0,
    site_ids: ArrayLike | None = None,
    workers: int | None = None,
) -> Labels:
    """Label the sites of a field.

    Parameters
    ----------
    field : Field
        The field to label.
    solver : str
        "graph-cut" (alpha-expansion [1]_), "bp" (max-product belief propagation), "annealing",
        "icm" and "junction-tree" minimise the energy. "mean-field" and "mpm" (also called "gibbs")
        maximise each site's marginal probability.
    class_weights : (K,) positive array, optional
        Multiplies the odds of each class, which trades specificity for sensitivity [2]_.
    initial : integer array of shape ``field.shape``, optional
        Initial labels for ICM, alpha-expansion and sampling. By default, those of minimum unary
        cost.
    iterations : int, optional
        Maximum number of sweeps over the sites or, in graph cut, of cycles over the labels.
    damping : float
        The fraction of its previous value that a message of "bp" keeps.
    seed : int
        Seed of "mpm" and "annealing".
    site_ids : integer array of shape ``field.shape``, optional
        Identifies each site's stream of random numbers; by default 0, 1, 2... Overlapping blocks
        of an image agree if they give a site the same id.
    workers : int, optional
        Number of threads for graph cut; by default one per core. The result does not depend on it.

    Returns
    -------
    labels : uint8 array of shape ``field.shape``
        Indices into the last axis of the field's costs.

    Raises
    ------
    ValueError
        If a parameter is invalid, graph cut is given a non-submodular energy, or the field is too
        large for a junction tree.

    References
    ----------
    .. [1] Boykov, Veksler and Zabih, IEEE TPAMI 23(11), 2001. :DOI:`10.1109/34.969114`
    .. [2] Monaco and Madabhushi, IEEE TMI 30(7), 2011. :DOI:`10.1109/TMI.2011.2114896`

    Examples
    --------
    The middle site prefers label 1, but by less than the cost of two boundaries:

    >>> from pathseg.fields import chain_field
    >>> costs = [[0, 3], [1, 0], [0, 3]]
    >>> solve(chain_field(costs, weight=2)).tolist()
    [0, 0, 0]
    >>> solve(chain_field(costs, weight=0.2), solver="icm").tolist()
    [0, 1, 0]
    """
    _check_solver(field, solver, get_args(Solver), damping)
    iterations = _validate_iterations(iterations, _LABELLING_ITERATIONS[solver])
    odds = _validate_class_weights(class_weights, field)
    potentials = field.terms

    if solver in {"mean-field", "gibbs", "mpm"}:
        if solver == "mean-field":
            beliefs = run_mean_field(potentials, iterations, _LABELLING_TOLERANCE)
        else:
            labels = _initialise_labels(field, initial)
            ids = _validate_random_state(field, site_ids, seed)
            beliefs = gibbs.estimate_marginals(
                potentials, labels, ids, seed=seed, sweep_count=iterations
            )
        return find_argmin_labels(beliefs * -odds).reshape(field.shape)

    if class_weights is not None:
        potentials = potentials._replace(unary=potentials.unary - np.log(odds))
    labels = _initialise_labels(Field(field.costs, potentials), initial)
    if solver == "icm":
        run_icm(potentials, labels, iterations)
    elif solver == "annealing":
        ids = _validate_random_state(field, site_ids, seed)
        gibbs.run_annealing(potentials, labels, ids, seed=seed, sweep_count=iterations)
    elif solver == "bp":
        labels = belief_propagation.run_max_product(
            potentials, max_sweeps=iterations, damping=damping
        )
    elif solver == "junction-tree":
        labels = junction_tree.find_exact_labels(potentials)
    else:
        with ThreadPool(workers) as pool:
            run_graph_cut(
                potentials,
                labels,
                max_cycles=iterations,
                parallel_map=pool.map if pool.worker_count > 1 else map,
            )
    return labels.reshape(field.shape)


def solve_grid(
    costs: ArrayLike,
    *,
    weight: float = 1.0,
    solver: Solver = "graph-cut",
    connectivity: int | None = None,
    class_weights: ArrayLike | None = None,
    iterations: int | None = None,
    seed: int = 0,
) -> Labels:
    """Label a grid so that its Potts energy is low: `solve` on a plain `grid_field`.

    Parameters
    ----------
    costs : (H, W, K) or (D, H, W, K) array
        Unary cost of each label at each site, such as ``-log(probability)``.
    weight : float
        Pairwise cost of each pair of neighbours with different labels. A higher weight removes
        larger isolated regions.
    solver : str
        As in `solve`. Graph cut [1]_ is exact when K is 2.
    connectivity : int, optional
        Neighbours per site: 4 (default) or 8 in 2-D; 6 (default), 18 or 26 in 3-D.
    class_weights, iterations, seed
        As in `solve`.

    Returns
    -------
    labels : (H, W) or (D, H, W) uint8 array
        Indices into the last axis of `costs`.

    Raises
    ------
    ValueError
        If `costs` have the wrong shape or contain NaN, or for the reasons in `solve`.

    References
    ----------
    .. [1] Boykov, Veksler and Zabih, IEEE TPAMI 23(11), 2001. :DOI:`10.1109/34.969114`

    Examples
    --------
    Remove one wrong pixel from a binary image:

    >>> noisy = np.array([[0, 0, 0, 1, 1], [0, 1, 0, 1, 1], [0, 0, 0, 1, 1]])
    >>> solve_grid(np.dstack([noisy, 1 - noisy]), weight=0.5)
    array([[0, 0, 0, 1, 1],
           [0, 0, 0, 1, 1],
           [0, 0, 0, 1, 1]], dtype=uint8)
    """
    check_channels_last(np.shape(costs), "costs", "labels")
    field = grid_field(costs, weight=weight, connectivity=connectivity)
    return solve(
        field, solver=solver, class_weights=class_weights, iterations=iterations, seed=seed
    )


def marginals(
    field: Field,
    *,
    solver: MarginalSolver = "bp",
    iterations: int | None = None,
    damping: float = 0.3,
    seed: int = 0,
) -> Float32Array:
    """Compute the marginal probability of each label at each site.

    The probability of a labelling is proportional to ``exp(-energy)``.

    Parameters
    ----------
    field : Field
        The field that defines the distribution.
    solver : str
        "junction-tree" is exact, and so is "bp" (sum-product [1]_) on trees. "gibbs" (also called
        "mpm") converges as `iterations` grows. "mean-field" is the fastest, and overconfident.
    iterations, damping, seed
        As in `solve`.

    Returns
    -------
    marginals : float32 array, shaped like ``field.costs``

    Raises
    ------
    ValueError
        If a parameter is invalid, or the field is too large for a junction tree.

    References
    ----------
    .. [1] Kschischang, Frey and Loeliger, IEEE Trans. Inf. Theory 47(2), 2001.
       :DOI:`10.1109/18.910572`

    Examples
    --------
    The first site must have label 0, and neighbours agree with odds of 3 to 1:

    >>> from pathseg.fields import chain_field
    >>> field = chain_field([[0, np.inf], [0, 0]], weight=np.log(3))
    >>> marginals(field).round(2).tolist()
    [[1.0, 0.0], [0.75, 0.25]]
    """
    _check_solver(field, solver, get_args(MarginalSolver), damping)
    iterations = _validate_iterations(iterations, _MARGINAL_ITERATIONS[solver])
    potentials = field.terms
    if solver == "mean-field":
        beliefs = run_mean_field(potentials, iterations, _MARGINAL_TOLERANCE)
    elif solver == "bp":
        beliefs = belief_propagation.run_sum_product(
            potentials, max_sweeps=iterations, damping=damping
        )
    elif solver == "junction-tree":
        beliefs = junction_tree.compute_exact_marginals(potentials)
    else:
        labels = _initialise_labels(field, None)
        ids = _validate_random_state(field, None, seed)
        beliefs = gibbs.estimate_marginals(
            potentials, labels, ids, seed=seed, sweep_count=iterations
        )
    return beliefs.reshape(field.costs.shape)


def sample(
    field: Field, *, iterations: int = 100, seed: int = 0, initial: ArrayLike | None = None
) -> Labels:
    """Draw a random labelling of a field with the Gibbs sampler [1]_.

    Parameters
    ----------
    field : Field
        The field that defines the distribution.
    iterations : int
        Number of sweeps over the sites.
    seed : int
        Seed of the random numbers.
    initial : integer array of shape ``field.shape``, optional
        The sampler's initial state. By default, the labels of minimum unary cost.

    Returns
    -------
    labels : uint8 array of shape ``field.shape``

    Raises
    ------
    ValueError
        If `initial` is not a labelling of `field`, or a parameter is out of range.

    References
    ----------
    .. [1] Geman and Geman, IEEE TPAMI 6(6), 1984. :DOI:`10.1109/TPAMI.1984.4767596`

    Examples
    --------
    Without unary or pairwise costs, about half of the sites take each label:

    >>> from pathseg.fields import grid_field
    >>> labels = sample(grid_field(np.zeros((40, 40, 2)), weight=0), seed=1)
    >>> print(labels.mean().round(1))
    0.5
    """
    check_range(0, _MAX_ITERATIONS, iterations=iterations)
    labels = _initialise_labels(field, initial)
    ids = _validate_random_state(field, None, seed)
    gibbs.draw_sample(field.terms, labels, ids, seed=seed, sweep_count=int(iterations))
    return labels.reshape(field.shape)


def compute_position_ids(shape: tuple[int, ...], *, top: int, left: int) -> Indices:
    """Return `site_ids` for the (H, W) block of an image that starts at (`top`, `left`).

    An id depends only on the site's position in the image, so overlapping blocks agree.
    """
    rows = np.arange(shape[0]) + top
    columns = np.arange(shape[1]) + left
    return np.add.outer(rows << 32, columns)


def _check_solver(field: Field, solver: str, choices: tuple[str, ...], damping: float) -> None:
    if not isinstance(field, Field):
        raise ValueError(
            f"field must be a Field; got {type(field).__name__}. Pass costs to grid_field first."
        )
    if solver not in choices:
        raise ValueError(f"solver must be one of {', '.join(choices)}; got {solver!r}.")
    check_range(0, _MAX_DAMPING, damping=damping)


def _validate_iterations(iterations: int | None, default: int) -> int:
    if iterations is None:
        return default
    check_range(0, _MAX_ITERATIONS, iterations=iterations)
    return int(iterations)


def _validate_class_weights(class_weights: ArrayLike | None, field: Field) -> Float32Array:
    if class_weights is None:
        return np.ones(1, np.float32)
    odds = validate_finite_array(class_weights, "class_weights", shape=(field.label_count,))
    if odds.min() <= 0:
        raise ValueError(f"class_weights must all be above 0; got {odds.min():g}.")
    return odds


def _initialise_labels(field: Field, initial: ArrayLike | None) -> Labels:
    """Return flat labels that a solver may overwrite."""
    if initial is None:
        return find_argmin_labels(field.terms.unary)
    return validate_labels(initial, "initial", field)


def _validate_random_state(field: Field, site_ids: ArrayLike | None, seed: int) -> Indices:
    """Check `seed`, and return the flat `site_ids` or their default."""
    check_range(0, MAX_SEED, seed=seed)
    if site_ids is None:
        return np.arange(len(field.terms.unary))
    ids = np.array(site_ids, np.int64, order="C")
    if ids.shape != field.shape:
        raise ValueError(f"site_ids must have shape {field.shape}; got {ids.shape}.")
    return ids.ravel()
