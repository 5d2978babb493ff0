"""Gaussian Markov random fields: smoothing and inpainting of real values."""

import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.adjacency import Adjacency, Indices, get_arc_range
from pathseg.fields.builders import graph_field, grid_field
from pathseg.fields.validation import (
    check_range,
    validate_finite_array,
    validate_mask,
    validate_real_array,
)
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.jit import kernel

_RELATIVE_TOLERANCE = 1e-7  # of the preconditioned residual's norm
_MIN_DIAGONAL = 1e-30  # for a site that has neither an observation nor a neighbour


def gaussian_mrf(
    values: ArrayLike,
    *,
    precision: ArrayLike = 1.0,
    weight: ArrayLike = 1.0,
    edges: ArrayLike | None = None,
    connectivity: int | None = None,
    guide: ArrayLike | None = None,
    colour_sigma: float = 20.0,
) -> Float32Array:
    """Compute the posterior mean of a Gaussian MRF [1]_, given noisy observations.

    The mean minimises the sum of ``precision * (x - values)**2`` over the sites and of
    ``weight * (x_i - x_j)**2`` over the edges. It is found by conjugate gradients.

    Parameters
    ----------
    values : (H, W), (H, W, C) or (D, H, W, C) array; with `edges`, (N,) or (N, C)
        The observations. Channels are independent.
    precision : float, or an array with one element per site
        Inverse variance of each observation: 0 ignores it (it may be NaN), and inf fixes it.
    weight : float; with `edges`, float or (E,) array
        Weight of the edges, at least 0.
    edges : (E, 2) integer array, optional
        Makes the field a graph, as in `graph_field`.
    connectivity, guide, colour_sigma
        As in `grid_field`.

    Returns
    -------
    mean : float32 array, shaped like `values`

    Raises
    ------
    ValueError
        If shapes disagree, an observed value is not finite, or no value is observed.

    References
    ----------
    .. [1] Rue and Held, Gaussian Markov Random Fields: Theory and Applications, 2005.

    Examples
    --------
    >>> gaussian_mrf([[0, 8, 0]], weight=1).round(2).tolist()
    [[2.0, 4.0, 2.0]]
    """
    values = validate_real_array(values, "values")
    if edges is None:
        shape = values.shape[: max(2, values.ndim - 1)]
        has_valid_layout = values.ndim in (2, 3, 4)
    else:
        shape = values.shape[:1]
        has_valid_layout = values.ndim in (1, 2)
    if not values.size or not has_valid_layout:
        raise ValueError(
            "values must have shape (H, W), (H, W, C) or (D, H, W, C), or with edges (N,) or "
            f"(N, C); got {values.shape}."
        )
    precisions = _validate_precision(precision, shape)
    check_range(0, np.inf, weight=np.asarray(weight).min(initial=0))

    # A discrete field with one label provides the validated adjacency.
    costs = np.zeros((*shape, 1), np.float32)
    if edges is None:
        field = grid_field(
            costs,
            weight=float(np.asarray(weight).item()),
            connectivity=connectivity,
            guide=guide,
            colour_sigma=colour_sigma,
        )
    else:
        field = graph_field(costs, edges, weight=weight)
    adjacency = field.terms.adjacency

    is_observed = precisions > 0
    observations = np.where(is_observed[:, None], values.reshape(len(precisions), -1), 0)
    estimates = validate_finite_array(observations, "values")
    del observations
    free_sites = np.flatnonzero(np.isfinite(precisions))
    for channel in estimates.T:
        # After centring, a site with no path to an observation takes the mean.
        mean = channel[is_observed].mean(dtype=float)
        centred = np.where(is_observed, channel - mean, 0)
        solution = _solve_conjugate_gradients(adjacency, precisions, free_sites, centred)
        channel[free_sites] = solution + mean
    return estimates.reshape(values.shape)


def inpaint(image: ArrayLike, mask: ArrayLike) -> Float32Array:
    """Fill masked pixels, such as ink or vessels, by harmonic interpolation of the others.

    Parameters
    ----------
    image : (H, W) or (H, W, C) array
        Its masked pixels are ignored, and may be NaN.
    mask : (H, W) boolean array
        The pixels to fill.

    Returns
    -------
    inpainted : float32 array, shaped like `image`

    Raises
    ------
    ValueError
        If shapes disagree, an unmasked pixel is not finite, or every pixel is masked.

    Examples
    --------
    >>> image = np.array([[0, np.nan, np.nan, 6]])
    >>> inpaint(image, np.isnan(image)).round(2).tolist()
    [[0.0, 2.0, 4.0, 6.0]]
    """
    is_missing = validate_mask(mask, np.shape(image)[:2])
    return gaussian_mrf(image, precision=np.where(is_missing, 0, np.inf))


def _validate_precision(precision: ArrayLike, shape: tuple[int, ...]) -> Float64Array:
    """Return one precision for each site of a field of `shape`, as a flat array."""
    precisions = validate_real_array(precision, "precision").astype(float)
    if precisions.shape not in {(), shape}:
        raise ValueError(
            f"precision must be a number or have shape {shape}; got {precisions.shape}."
        )
    precisions = np.broadcast_to(precisions, shape).flatten()
    check_range(0, np.inf, precision=precisions.min())
    if not precisions.any():
        raise ValueError("no value is known: precision is 0, or mask is set, at every site.")
    return precisions


@kernel
def _apply_precision_matrix(
    adjacency: Adjacency,
    free_sites: Indices,
    vector: Float64Array,
    diagonal: Float64Array,
    product: Float64Array,
) -> None:
    """Fill `product` with the rows `free_sites` of the precision matrix times `vector`.

    `vector` has an element for every site; `diagonal` and `product` have one per free site.
    """
    for index, site in enumerate(free_sites):
        total = diagonal[index] * vector[site]
        first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
        for arc in range(first_arc, end_arc):
            weight = adjacency.weights[arc]
            if weight != 0:
                total -= weight * vector[site + adjacency.target_offsets[arc - base_arc]]
        product[index] = total


@kernel
def _solve_conjugate_gradients(
    adjacency: Adjacency, precisions: Float64Array, free_sites: Indices, values: Float64Array
) -> Float64Array:
    """Return the posterior mean at `free_sites`, with a Jacobi (diagonal) preconditioner."""
    diagonal = np.empty(len(free_sites))
    for index, site in enumerate(free_sites):
        first_arc, end_arc, _ = get_arc_range(adjacency, site)
        diagonal[index] = precisions[site] + _MIN_DIAGONAL
        for arc in range(first_arc, end_arc):
            diagonal[index] += adjacency.weights[arc]
    product = np.empty(len(free_sites))
    _apply_precision_matrix(adjacency, free_sites, values, diagonal, product)
    solution = values[free_sites]
    direction = np.zeros(len(values))
    residual = precisions[free_sites] * solution - product
    squared_norm = float((residual**2 / diagonal).sum())
    previous_squared_norm = squared_norm
    tolerance = squared_norm * _RELATIVE_TOLERANCE**2
    max_iterations = 2 * len(free_sites) + 10
    for _ in range(max_iterations):
        if not squared_norm > tolerance:
            break
        for index, site in enumerate(free_sites):
            direction[site] = (
                residual[index] / diagonal[index]
                + squared_norm / previous_squared_norm * direction[site]
            )
        _apply_precision_matrix(adjacency, free_sites, direction, diagonal, product)
        curvature = 0.0
        for index, site in enumerate(free_sites):
            curvature += direction[site] * product[index]
        if not curvature > 0:
            break
        step = squared_norm / curvature
        previous_squared_norm = squared_norm
        squared_norm = 0.0
        for index, site in enumerate(free_sites):
            solution[index] += step * direction[site]
            residual[index] -= step * product[index]
            squared_norm += residual[index] ** 2 / diagonal[index]
    return solution
