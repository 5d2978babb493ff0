"""Fields on superpixels: the regions are the sites, and their shared borders the edges."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.adjacency import Indices
from pathseg.fields.builders import compute_gaussian_affinity, graph_field
from pathseg.fields.field import Field
from pathseg.fields.validation import check_range, validate_features, validate_image
from pathseg.typing import Float32Array, Float64Array

_SLIC_ITERATIONS = 5


def superpixels(image: ArrayLike, *, size: int = 8, colour_sigma: float = 10.0) -> Indices:
    """Partition an image into SLIC superpixels [1]_.

    Unlike a direct call of `skimage.segmentation.slic`, this gives the same regions in any crop
    that is aligned with the initial grid.

    Parameters
    ----------
    image : (H, W, C) or (H, W) array
        Colours or features.
    size : int
        Side of the initial squares, in pixels.
    colour_sigma : float
        The colour difference that counts as much as a distance of `size`, in the units of `image`.

    Returns
    -------
    regions : (H, W) int64 array
        Each pixel's superpixel. The initial squares are numbered from 0, row by row.

    Raises
    ------
    ValueError
        If `image` is not finite, or a parameter is out of range.

    References
    ----------
    .. [1] Achanta et al., IEEE TPAMI 34(11), 2012. :DOI:`10.1109/TPAMI.2012.120`

    Examples
    --------
    >>> image = np.zeros((8, 8))
    >>> image[:, 5:] = 100
    >>> superpixels(image, size=4)[0].tolist()
    [0, 0, 0, 0, 0, 1, 1, 1]
    """
    from skimage.segmentation import slic

    image = validate_image(image, "image", allow_greyscale=True)
    check_range(1, 4096, size=size)
    check_range(1e-6, np.inf, colour_sigma=colour_sigma)
    height, width, _ = image.shape
    padding = [(0, -height % size), (0, -width % size), (0, 0)]
    regions = slic(
        np.pad(image, padding, mode="edge"),
        n_segments=math.ceil(height / size) * math.ceil(width / size),
        compactness=colour_sigma / (np.ptp(image) or 1),  # slic rescales the colours to [0, 1]
        max_num_iter=_SLIC_ITERATIONS,
        convert2lab=False,
        enforce_connectivity=False,
        start_label=0,
    )
    return regions[:height, :width].astype(np.int64)


def region_field(
    costs: ArrayLike,
    regions: ArrayLike,
    *,
    weight: float = 1.0,
    guide: ArrayLike | None = None,
    colour_sigma: float = 20.0,
) -> Field:
    """Build a 4-connected Potts field in which all pixels of a region have the same label.

    Parameters
    ----------
    costs : (H, W, K) array
        Unary cost of each label at each pixel. A region's cost is the sum over its pixels.
    regions : (H, W) integer array
        Each pixel's region, numbered from 0, as `superpixels` returns.
    weight : float
        Pairwise cost per pixel of border between regions with different labels.
    guide : (H, W, C) or (H, W) array, optional
        Makes the field contrast-sensitive, as in `grid_field`, on the regions' mean values.
    colour_sigma : float
        Standard deviation of that Gaussian, in the units of `guide`.

    Returns
    -------
    field : Field
        One site per region. ``solve(field)[regions]`` gives each pixel's label.

    Raises
    ------
    ValueError
        If shapes disagree, `costs` are not finite, or the region numbers are negative or sparse.

    Examples
    --------
    >>> from pathseg.fields import solve
    >>> costs = [[[0, 3], [1, 0], [3, 0], [3, 0]]]
    >>> regions = [[0, 0, 1, 1]]
    >>> solve(region_field(costs, regions))[np.array(regions)].tolist()
    [[0, 0, 1, 1]]
    """
    regions = _validate_regions(regions)
    check_range(1e-6, np.inf, colour_sigma=colour_sigma)
    region_costs = _sum_by_region(validate_features(costs, "costs", regions.shape), regions)
    edges, border_lengths = _find_region_borders(regions)
    weights = weight * border_lengths
    if guide is not None:
        sums = _sum_by_region(validate_features(guide, "guide", regions.shape), regions)
        means = sums / np.bincount(regions.ravel()).clip(min=1)[:, None] / colour_sigma
        weights = weights * compute_gaussian_affinity(means[edges[:, 0]], means[edges[:, 1]])
    return graph_field(region_costs, edges, weight=weights)


def _sum_by_region(values: Float32Array, regions: Indices) -> Float64Array:
    """Sum (H, W, C) `values` over each region, into an (N, C) array."""
    planes = np.moveaxis(values, 2, 0)
    return np.stack([np.bincount(regions.ravel(), plane.ravel()) for plane in planes], axis=1)


def _validate_regions(regions: ArrayLike) -> Indices:
    regions = np.asarray(regions)
    if regions.ndim != 2 or regions.dtype.kind not in "iu" or not regions.size:
        raise ValueError(f"regions must be (H, W) integers; got {regions.dtype} {regions.shape}.")
    max_region = 4 * regions.size + 1000  # every unused number still becomes a site
    if regions.min() < 0 or regions.max() > max_region:
        raise ValueError(
            "regions must be numbered from 0, with few gaps. "
            "Use np.unique(regions, return_inverse=True)[1]."
        )
    return regions.astype(np.int64)


def _find_region_borders(regions: Indices) -> tuple[Indices, Indices]:
    """Return the (E, 2) pairs of adjacent regions, and the length of each border in pixels."""
    region_count = regions.max() + 1
    pair_keys = []
    for first, second in ((regions[1:], regions[:-1]), (regions[:, 1:], regions[:, :-1])):
        is_border = first != second
        lower = np.minimum(first[is_border], second[is_border])
        higher = np.maximum(first[is_border], second[is_border])
        pair_keys.append(lower * region_count + higher)
    edge_keys, border_lengths = np.unique(np.concatenate(pair_keys), return_counts=True)
    return np.stack(np.divmod(edge_keys, region_count), axis=1), border_lengths
