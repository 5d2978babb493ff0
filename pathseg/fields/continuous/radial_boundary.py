"""Boundaries of star-convex objects, such as nuclei and glands, as a ring MRF over radii."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.solvers.chains import solve_chain
from pathseg.fields.validation import check_range, validate_finite_array
from pathseg.typing import Float32Array, Float64Array

_BATCH_SIZE = 4096  # objects
_MAX_IMAGE_SIDE = 32_766  # the limit of cv2.remap
_INTERIOR_RADII = (0.3, 0.6)  # where an object's intensity is sampled, relative to its outline
_REFERENCE_RAY_COUNT = 8


def radial_boundary(
    image: ArrayLike,
    outlines: ArrayLike,
    *,
    stiffness: float = 1.0,
    anchor: float = 1.0,
    reach: float = 0.4,
    steps: int = 9,
) -> Float64Array:
    """Move each vertex of approximate outlines along its ray from the centre, onto an image edge.

    The rays of an object form a ring field whose labels are radii [1]_ [2]_, and the Viterbi
    algorithm solves it exactly. Each object may be darker or brighter than its surroundings.

    Parameters
    ----------
    image : (H, W) array
        Intensities.
    outlines : (N, rays, 2) array
        x and y of each object's vertices, in order; a circle is enough. The first pixel spans 0
        to 1.
    stiffness : float
        Weight of the pairwise cost of adjacent vertices that move by different amounts. A higher
        value bridges wider gaps in an edge.
    anchor : float
        Weight of the unary cost of a displacement. It holds a vertex where there is no edge.
    reach : float
        The largest displacement, as a fraction of the vertex's distance from the centre.
    steps : int
        Number of candidate radii on each ray. The time grows with its cube.

    Returns
    -------
    outlines : (N, rays, 2) array
        The refined vertices.

    Raises
    ------
    ValueError
        If a shape is wrong, values are not finite, or a parameter is out of range.

    References
    ----------
    .. [1] Paramanandam et al., PLoS ONE 11(9), 2016.
    .. [2] Fu et al., IEEE TMI 33(3), 2014.

    Examples
    --------
    A circle of radius 10 grows to the edge of a disc of radius 12:

    >>> y, x = np.mgrid[:40, :40] + 0.5
    >>> disc = np.hypot(x - 20, y - 20) < 12
    >>> angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    >>> circle = 20 + 10 * np.column_stack([np.cos(angles), np.sin(angles)])
    >>> (outline,) = radial_boundary(disc, [circle])
    >>> np.linalg.norm(outline - 20, axis=1).round().tolist()
    [12.0, 12.0, 12.0, 12.0, 12.0, 12.0, 12.0, 12.0]
    """
    image = validate_finite_array(image, "image")
    if image.ndim != 2 or not 0 < max(image.shape) <= _MAX_IMAGE_SIDE:
        raise ValueError(
            f"image must have shape (H, W), with sides of at most {_MAX_IMAGE_SIDE}; "
            f"got {image.shape}."
        )
    outlines = np.asarray(outlines, float)
    has_valid_shape = outlines.ndim == 3 and outlines.shape[1] >= 3 and outlines.shape[2] == 2
    if not has_valid_shape or not np.isfinite(outlines).all():
        raise ValueError(
            f"outlines must be finite, of shape (N, 3 or more, 2); got shape {outlines.shape}."
        )
    check_range(0, 1e6, stiffness=stiffness, anchor=anchor)
    check_range(0.01, 0.9, reach=reach)
    check_range(3, 64, steps=steps)

    displacements = np.linspace(-reach, reach, steps)  # relative to each ray's length
    half_step = reach / (steps - 1)
    # This factor makes the balance of unary and pairwise costs independent of the ray count.
    ray_count_factor = (outlines.shape[1] / _REFERENCE_RAY_COUNT) ** 2
    squared_differences = np.subtract.outer(displacements, displacements) ** 2
    transitions = stiffness * squared_differences * ray_count_factor
    anchor_costs = (anchor * 4 * displacements**2).astype(np.float32)
    # Each candidate radius lies halfway between two samples.
    sample_radii = np.r_[_INTERIOR_RADII, 1 + displacements - half_step, 1 + reach + half_step]

    refined = np.empty_like(outlines)
    for start in range(0, len(outlines), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        centres = outlines[batch].mean(axis=1, keepdims=True)
        rays = (outlines[batch] - centres).astype(np.float32)
        profiles = _sample_profiles(image, centres, rays, sample_radii)
        costs = _compute_edge_costs(profiles, 2 * half_step)
        costs += anchor_costs
        labels = solve_chain(costs.transpose(1, 0, 2), transitions=transitions, ring=True).T
        refined[batch] = centres + rays * (1 + displacements[labels])[..., None]
    return refined


def _sample_profiles(
    image: Float32Array, centres: Float64Array, rays: Float32Array, radii: Float64Array
) -> Float32Array:
    """Interpolate `image` at `radii` times the (N, rays, 2) `rays` from the (N, 1, 2) `centres`.

    Returns an (N, rays, radii) array.
    """
    origins = (centres[:, None] - 0.5).astype(np.float32)  # OpenCV centres its first pixel on 0
    points = origins + rays[:, :, None] * radii.astype(np.float32)[:, None]
    profiles = cv2.remap(
        image,
        points.reshape(len(rays), -1, 2),
        None,
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return profiles.reshape(points.shape[:3])


def _compute_edge_costs(profiles: Float32Array, step: float) -> Float32Array:
    """Return the (N, rays, steps) radial derivatives of `profiles`, as costs of a boundary.

    Each object's derivatives are divided by its signed contrast, so that its edge has a negative
    cost whether it is darker or brighter than its surroundings.
    """
    interior_count = len(_INTERIOR_RADII)
    interior_means = profiles[..., :interior_count].mean(axis=(1, 2))
    exterior_means = profiles[..., -2:].mean(axis=(1, 2))
    contrasts = interior_means - exterior_means
    scales = np.sign(contrasts) / (np.abs(contrasts) + 0.5 * profiles.std(axis=(1, 2)) + 1e-12)
    return np.diff(profiles[..., interior_count:]) * (scales / step)[:, None, None]
