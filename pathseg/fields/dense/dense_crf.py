"""The fully connected CRF, for pairwise kernels of any range."""

import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.dense.general_mean_field import solve_mean_field
from pathseg.fields.dense.lattice_mean_field import LatticeMeanField
from pathseg.fields.dense.permutohedral import Lattice
from pathseg.fields.validation import (
    check_probabilities,
    check_range,
    validate_features,
    validate_finite_array,
)
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.threads import ThreadPool

# Beyond this ratio of a colour to colour_sigma, float32 cannot locate a pixel within its simplex.
_MAX_SCALED_COLOUR = 1e6
_VALIDATION_TASK_COUNT = 8
_DEFAULT_COLOUR_SIGMA = 20.0  # for values from 0 to 255
_MAX_UNIT_MAGNITUDE = 1.5  # interpolation may overshoot the range from 0 to 1
_MAX_UNIT_COLOUR_SIGMA = 2.0
_SIGMA_RANGE = (0.1, 1e6)  # in sites


def dense_crf(
    probabilities: ArrayLike,
    guide: ArrayLike,
    *,
    smooth_weight: float = 1.0,
    smooth_sigma: float = 1.0,
    edge_weight: float = 4.0,
    edge_sigma: float = 5.0,
    colour_sigma: float | None = None,
    spacing: ArrayLike | None = None,
    compatibility: ArrayLike | None = None,
    iterations: int = 5,
    workers: int | None = None,
) -> Float32Array:
    """Align class boundaries with an image's edges, by mean field on a fully connected CRF [1]_.

    The weights and sigmas correspond to pydensecrf's ``compat``, ``sxy`` and ``srgb``, with
    symmetric normalisation. The defaults suit H&E at 1 to 2 µm per pixel.

    Parameters
    ----------
    probabilities : (H, W, K) or (D, H, W, K) array
        Probability of each class at each pixel or voxel.
    guide : array
        The image or volume, or any features that are similar within a region. It has the grid of
        `probabilities`, and optionally a last axis of channels.
    smooth_weight, smooth_sigma : float
        Weight and standard deviation, in the unit of `spacing`, of the smoothness kernel, which
        couples all nearby pixels.
    edge_weight, edge_sigma : float
        Weight and standard deviation, in the unit of `spacing`, of the appearance kernel, which
        couples nearby pixels of similar colour.
    colour_sigma : float, optional
        Standard deviation of the appearance kernel in colour, in the units of `guide`. By default
        20, or 20 / 255 if `guide` ranges from 0 to 1.
    spacing : sequence of float, optional
        The distance between neighbours along each axis of the grid, such as (z, y, x) in µm. By
        default 1, so that sigmas are in pixels.
    compatibility : (K, K) array, optional
        The pairwise cost of each pair of labels, which both weights multiply. The default, Potts,
        is 1 wherever they differ.
    iterations : int
        Number of mean-field updates.
    workers : int, optional
        Number of threads; by default one per core. The result does not depend on it.

    Returns
    -------
    probabilities : float32 array
        The approximate marginals, in the shape of the input.

    Raises
    ------
    ValueError
        If shapes disagree, `probabilities` do not sum to 1, a parameter is out of range, or
        `colour_sigma` is meant for 0 to 255 and `guide` ranges from 0 to 1.

    References
    ----------
    .. [1] Krähenbühl and Koltun, NeurIPS 24, 2011. :arXiv:`1210.5644`

    Examples
    --------
    The classifier's boundary lies one pixel to the left of the image's edge:

    >>> image = np.zeros((8, 8, 3))
    >>> image[:, 4:] = 255
    >>> foreground = np.tile([0.1, 0.1, 0.1, 0.6, 0.9, 0.9, 0.9, 0.9], (8, 1))
    >>> refined = dense_crf(np.dstack([1 - foreground, foreground]), image)
    >>> refined.argmax(axis=2)[0].tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """
    probabilities = validate_finite_array(probabilities, "probabilities")
    if probabilities.ndim not in (3, 4) or probabilities.size == 0:
        raise ValueError(
            f"probabilities must have shape (H, W, K) or (D, H, W, K); got {probabilities.shape}."
        )
    grid_shape, class_count = probabilities.shape[:-1], probabilities.shape[-1]
    guide = validate_features(guide, "guide", grid_shape)
    site_sizes = _validate_spacing(spacing, len(grid_shape))
    check_range(0, 1e6, smooth_weight=smooth_weight, edge_weight=edge_weight)
    min_sigma, max_sigma = np.multiply(_SIGMA_RANGE, site_sizes.min())
    check_range(min_sigma, max_sigma, smooth_sigma=smooth_sigma, edge_sigma=edge_sigma)
    check_range(0, 10_000, iterations=iterations)
    colour_sigma = _resolve_colour_sigma(colour_sigma, guide)
    pairwise_costs = 1 - np.eye(class_count, dtype=np.float32)
    if compatibility is not None:
        pairwise_costs = validate_finite_array(
            compatibility, "compatibility", shape=pairwise_costs.shape
        )

    with ThreadPool(workers) as pool:
        list(pool.map(check_probabilities, np.array_split(probabilities, _VALIDATION_TASK_COUNT)))
        if class_count == 1:
            return np.ones_like(probabilities)
        # At this minimum, sites along an axis are already uncoupled.
        edge_sigmas = np.maximum(edge_sigma / site_sizes, _SIGMA_RANGE[0]).tolist()
        smooth_sigmas = smooth_sigma / site_sizes
        lattice = Lattice(
            guide, position_sigmas=edge_sigmas, colour_sigma=colour_sigma, parallel_map=pool.map
        )
        if compatibility is None and len(grid_shape) == 2 and site_sizes[0] == site_sizes[1]:
            mean_field = LatticeMeanField(probabilities, lattice, smooth_sigmas[0], pool.map)
            return mean_field.solve(np.float32(smooth_weight), np.float32(edge_weight), iterations)
        return solve_mean_field(
            probabilities,
            lattice,
            pairwise_costs,
            smooth_sigmas=smooth_sigmas,
            smooth_weight=smooth_weight,
            edge_weight=edge_weight,
            iterations=iterations,
            parallel_map=pool.map,
        )


def _validate_spacing(spacing: ArrayLike | None, axis_count: int) -> Float64Array:
    if spacing is None:
        return np.ones(axis_count)
    site_sizes = validate_finite_array(spacing, "spacing", shape=(axis_count,)).astype(float)
    if (site_sizes <= 0).any():
        raise ValueError(f"spacing must be positive; got {site_sizes.tolist()}.")
    return site_sizes


def _resolve_colour_sigma(colour_sigma: float | None, guide: Float32Array) -> float:
    """Return `colour_sigma` or its default for the range of `guide`, after checking it."""
    low, high = float(guide.min()), float(guide.max())
    max_magnitude = max(high, -low, 1e-6)
    has_unit_range = low < high and max_magnitude <= _MAX_UNIT_MAGNITUDE
    if colour_sigma is None:
        colour_sigma = _DEFAULT_COLOUR_SIGMA / 255 if has_unit_range else _DEFAULT_COLOUR_SIGMA
    elif has_unit_range and _MAX_UNIT_COLOUR_SIGMA < colour_sigma < np.inf:
        raise ValueError(
            f"guide ranges from {low:.3g} to {high:.3g}, so colour_sigma={colour_sigma} would "
            "ignore its edges. Divide colour_sigma by 255, or omit it."
        )
    check_range(max_magnitude / _MAX_SCALED_COLOUR, np.inf, colour_sigma=colour_sigma)
    return colour_sigma
