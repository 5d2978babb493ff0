"""Constructors of discrete fields on grids, graphs, chains and rings."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathseg.fields.adjacency import (
    GridSlices,
    build_graph_adjacency,
    build_grid_adjacency,
    compute_grid_offsets,
)
from pathseg.fields.dense.window_crf import MAX_SIGMA, compute_window_taps
from pathseg.fields.field import MAX_WEIGHT, Field
from pathseg.fields.potentials import validate_costs
from pathseg.fields.validation import (
    check_range,
    validate_features,
    validate_finite_array,
    validate_mask,
)


def grid_field(
    costs: ArrayLike,
    *,
    weight: float = 1.0,
    connectivity: int | None = None,
    compatibility: ArrayLike | None = None,
    guide: ArrayLike | None = None,
    colour_sigma: float = 20.0,
    mask: ArrayLike | None = None,
) -> Field:
    """Build a field on the pixels of an image or the voxels of a volume.

    Parameters
    ----------
    costs : (H, W, K) or (D, H, W, K) array
        Unary cost of each label at each site, such as ``-log(probability)``. +inf forbids a label.
    weight : float
        Pairwise cost of each pair of neighbours with different labels.
    connectivity : int, optional
        Neighbours per site: 4 (default) or 8 in 2-D; 6 (default), 18 or 26 in 3-D.
    compatibility : (K, K) symmetric array, optional
        A pair costs ``weight * compatibility[a, b]``. The default is Potts: 1 where a != b.
    guide : array of the grid's shape, with or without a last axis of channels, optional
        Makes the field contrast-sensitive [1]_: each weight is multiplied by
        ``exp(-|difference|**2 / (2 * colour_sigma**2))``.
    colour_sigma : float
        Standard deviation of that Gaussian, in the units of `guide`.
    mask : boolean array of the grid's shape, optional
        Sites outside the mask have no neighbours.

    Returns
    -------
    field : Field

    Raises
    ------
    ValueError
        If shapes disagree, `costs` contain NaN, or a parameter is out of range.

    References
    ----------
    .. [1] Boykov and Jolly, ICCV, 2001. :DOI:`10.1109/ICCV.2001.937505`

    Examples
    --------
    >>> from pathseg.fields import energy
    >>> field = grid_field(np.zeros((2, 2, 2)), weight=1.5)
    >>> energy(field, [[0, 1], [0, 1]])  # two edges cross the boundary
    3.0
    """
    costs = validate_costs(costs, {3: "(H, W, K)", 4: "(D, H, W, K)"})
    shape = costs.shape[:-1]
    check_range(-MAX_WEIGHT, MAX_WEIGHT, weight=weight)
    check_range(1e-6, np.inf, colour_sigma=colour_sigma)
    features = None
    if guide is not None:
        features = validate_features(guide, "guide", shape) / np.float32(colour_sigma)
    is_inside = None if mask is None else validate_mask(mask, shape)

    def compute_edge_weights(_: int, sources: GridSlices, targets: GridSlices) -> NDArray[Any]:
        weights: Any = np.float32(weight)
        if features is not None:
            weights = weights * compute_gaussian_affinity(features[sources], features[targets])
        if is_inside is not None:
            weights = weights * (is_inside[sources] & is_inside[targets])
        return weights

    offsets = compute_grid_offsets(len(shape), connectivity)
    is_uniform = features is None and is_inside is None
    adjacency = build_grid_adjacency(shape, offsets, weight if is_uniform else compute_edge_weights)
    return Field.from_costs(costs, adjacency, compatibility)


def build_window_field(
    costs: ArrayLike, guide: ArrayLike, *, weight: float, sigma: float, colour_sigma: float
) -> Field:
    """Build the Potts field that `window_crf` solves by mean field, for use with other solvers.

    `costs` are (H, W, K) negated logits. The other parameters are those of `window_crf`.
    """
    costs = validate_costs(costs, {3: "(H, W, K)"})
    check_range(0.1, MAX_SIGMA, sigma=sigma)
    shape = costs.shape[:-1]
    features = validate_features(guide, "guide", shape) / np.float32(colour_sigma)
    offsets, log_weights = compute_window_taps(sigma)
    # The window is symmetric, so the taps after its centre list each edge once.
    centre = len(offsets) // 2
    tap_weights = np.exp(log_weights[centre + 1 :] - log_weights[centre])

    def compute_edge_weights(tap: int, sources: GridSlices, targets: GridSlices) -> NDArray[Any]:
        return tap_weights[tap] * compute_gaussian_affinity(features[sources], features[targets])

    adjacency = build_grid_adjacency(shape, offsets[centre + 1 :], compute_edge_weights)
    # Normalise symmetrically, in place. The centre tap contributes 1 to each site's sum.
    arc_weights = adjacency.weights.reshape(-1, len(adjacency.target_offsets))
    normalisers = np.sqrt(weight / (1 + arc_weights.sum(axis=1)))
    sites = np.arange(len(normalisers))[:, None]
    target_normalisers = normalisers.take(sites + adjacency.target_offsets, mode="clip")
    target_normalisers *= normalisers[:, None]
    arc_weights *= target_normalisers
    return Field.from_costs(costs, adjacency)


def compute_gaussian_affinity(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return ``exp(-|first - second|**2 / 2)`` for two (..., C) arrays of features."""
    difference = first - second
    return np.exp(np.einsum("...c,...c", difference, difference) / -2)


def graph_field(
    costs: ArrayLike,
    edges: ArrayLike,
    *,
    weight: ArrayLike = 1.0,
    compatibility: ArrayLike | None = None,
) -> Field:
    """Build a field on any undirected graph, such as one of superpixels or cells.

    Parameters
    ----------
    costs : (N, K) array
        Unary cost of each label at each site. +inf forbids a label.
    edges : (E, 2) integer array
        The two sites of each edge. An edge that is listed twice counts twice.
    weight : float or (E,) array
        Weight of all edges, or of each.
    compatibility : (K, K) symmetric array, optional
        An edge costs ``weight * compatibility[a, b]``. The default is Potts: 1 where a != b.

    Returns
    -------
    field : Field

    Raises
    ------
    ValueError
        If shapes disagree, `costs` contain NaN, or an edge does not join two different sites.

    Examples
    --------
    Site 2 has no preference, and takes the label of its more strongly coupled neighbour:

    >>> from pathseg.fields import solve
    >>> field = graph_field([[0, 9], [9, 0], [0, 0]], [(0, 2), (1, 2)], weight=[1, 2])
    >>> solve(field).tolist()
    [0, 1, 1]
    """
    costs = validate_costs(costs, {2: "(N, K)"})
    site_count = len(costs)
    edges = validate_edges(edges, site_count)
    if np.ndim(weight) == 0:
        weight = np.full(len(edges), weight)
    weights = validate_finite_array(weight, "weight", shape=(len(edges),))
    check_range(0, MAX_WEIGHT, weight=np.abs(weights).max(initial=0))
    adjacency = build_graph_adjacency(site_count, edges, weights)
    return Field.from_costs(costs, adjacency, compatibility)


def validate_edges(edges: ArrayLike, site_count: int) -> NDArray[np.int64]:
    """Return `edges` as an (E, 2) array of pairs of different sites below `site_count`."""
    edges = np.asarray(edges) if np.size(edges) else np.empty((0, 2), int)
    if edges.shape[1:] != (2,) or edges.dtype.kind not in "iu":
        raise ValueError(
            f"edges must be integers of shape (E, 2); got {edges.dtype} {edges.shape}. "
            "If they are (2, E), transpose them."
        )
    is_out_of_range = (edges < 0) | (edges >= site_count)
    is_self_loop = edges[:, 0] == edges[:, 1]
    if is_out_of_range.any() or is_self_loop.any():
        raise ValueError(f"edges must each join two different sites from 0 to {site_count - 1}.")
    return edges.astype(np.int64)


def chain_field(
    costs: ArrayLike,
    *,
    weight: ArrayLike = 1.0,
    compatibility: ArrayLike | None = None,
    ring: bool = False,
) -> Field:
    """Build a field in which each site is a neighbour of the next.

    Parameters
    ----------
    costs : (N, K) array
        Unary cost of each label at each site. +inf forbids a label.
    weight : float or array
        Weight of all edges, or of each: N - 1 in a chain, and N in a ring.
    compatibility : (K, K) symmetric array, optional
        An edge costs ``weight * compatibility[a, b]``. The default is Potts: 1 where a != b.
    ring : bool
        Whether the last site is also a neighbour of the first.

    Returns
    -------
    field : Field

    Raises
    ------
    ValueError
        If shapes disagree, or `costs` contain NaN.

    See Also
    --------
    solve_chain : Exact inference on many chains at once, with directed transitions.

    Examples
    --------
    >>> from pathseg.fields import energy
    >>> energy(chain_field(np.zeros((3, 2)), ring=True), [0, 0, 1])
    2.0
    """
    costs = validate_costs(costs, {2: "(N, K)"})
    site_count = len(costs)
    edge_count = site_count if ring and site_count > 1 else site_count - 1
    sources = np.arange(edge_count)
    edges = np.stack([sources, (sources + 1) % site_count], axis=1)
    return graph_field(costs, edges, weight=weight, compatibility=compatibility)
