"""Scaling a slide's optical densities, so that pale and dark sections look alike to a network."""

import cv2
import numpy as np

from pathseg.preprocessing.overview import Overview
from pathseg.slides.view import SlideView
from pathseg.typing import RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.morphology import upsample_mask
from pathseg.utils.optical_density import compute_density_table
from pathseg.utils.sampling import sample_stratified
from pathseg.utils.threads import MapFunction

_DENSITY_QUANTILE = 0.85
_MAX_STAIN_DENSITY = 3.5  # a darker pixel is padding or an opaque object
_GAIN_RANGE = (0.4, 2.5)
_PATCH_COUNT = 48
_PATCH_SIZE = 48
_PIXEL_STEP = 3  # of an image that is in memory


def sample_tissue_pixels(
    view: SlideView, overview: Overview, parallel_map: MapFunction
) -> RgbImage:
    """Return a (1, N, 3) sample of the readable tissue of `overview`, at the resolution of `view`.

    A coarser image would not do, since it averages nuclei with their surroundings.
    """
    if overview.thumbnail.shape[:2] == view.box.shape:
        grid = np.s_[::_PIXEL_STEP, ::_PIXEL_STEP]
        is_tissue = upsample_mask(overview.tissue, view.box, view.box)[grid]
        return np.compress(is_tissue.ravel(), overview.thumbnail[grid].reshape(1, -1, 3), axis=1)

    def read_patch(mask_index: int) -> RgbImage:
        position = np.add(np.unravel_index(mask_index, overview.tissue.shape), 0.5)
        y, x = (position * view.box.shape / overview.tissue.shape).astype(int).tolist()
        box = PixelBox(left=x, top=y, right=x, bottom=y).expand_by(_PATCH_SIZE // 2) & view.box
        region = view.read(box)
        is_tissue = upsample_mask(overview.tissue, view.box, box)
        return region.values[is_tissue & ~region.unreadable]

    tissue_indices = np.flatnonzero(overview.tissue)
    mask_indices = tissue_indices[sample_stratified(range(len(tissue_indices)), _PATCH_COUNT)]
    patches = parallel_map(read_patch, mask_indices)
    return np.concatenate([np.empty((0, 3), np.uint8), *patches])[None]


def estimate_stain_density(rgb: RgbImage, white_level: float) -> float:
    """Return the optical density of the dark structures in `rgb`, mostly nuclei; 0 if it is blank.

    It is a quantile of the grey densities against `white_level`, in natural-log units. Each pixel
    is weighted by its density, so glass and fat have no influence. Nor has black.

    >>> rgb = np.full((10, 10, 3), 240, np.uint8)
    >>> rgb[0] = 88
    >>> round(estimate_stain_density(rgb, 240), 1)
    1.0
    """
    counts = np.bincount(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).ravel(), minlength=256)[::-1]
    densities = compute_density_table(np.full(3, white_level))[0, ::-1].clip(0)
    cumulative_weights = np.cumsum(counts * densities * (densities < _MAX_STAIN_DENSITY))
    if not cumulative_weights[-1]:
        return 0.0
    quantile_weight = _DENSITY_QUANTILE * cumulative_weights[-1]
    return float(np.interp(quantile_weight, cumulative_weights, densities))


def build_density_table(
    tissue_pixels: RgbImage, white_level: float, target_density: float
) -> UInt8Array | None:
    """Return the (256,) lookup table that gives `tissue_pixels` the density `target_density`.

    They are white-balanced to `white_level`. Returns None if they hold no stain.
    """
    density = estimate_stain_density(tissue_pixels, white_level)
    if not density:
        return None
    gain = np.clip(target_density / density, *_GAIN_RANGE)
    levels = np.arange(256)
    scaled = white_level * (levels / white_level) ** gain
    return np.rint(np.where(levels < white_level, scaled, levels)).astype(np.uint8)
