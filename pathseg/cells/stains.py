"""The white point of a slide, and stain densities by colour deconvolution.

Optical densities are to base 10. A `white` parameter is the RGB value of the illumination, as
`estimate_white_point` returns it.
"""

from typing import NamedTuple

import cv2
import numpy as np

from pathseg.cells.stain_vectors import STANDARD_VECTORS
from pathseg.typing import Float32Array, Float64Array, InstanceLabels, RgbImage
from pathseg.utils.jit import kernel
from pathseg.utils.optical_density import WHITE, compute_density_table

_EOSIN = (0.216, 0.801, 0.558)  # a unit vector, from Ruifrok and Johnston (2001)

_MAX_SAMPLE_PIXELS = 200_000
_BRIGHTEST_FRACTION = 0.02
_MIN_CHANNEL_RATIO = 0.8  # a stronger colour cast is due to stain, not to the illumination
_MIN_GLASS_INTENSITY = 160

_MIN_STAINED_DENSITY = 0.08
# Eosin absorbs more green than red or blue, by at least these factors.
_MIN_PINK_GREEN_TO_RED = 1.25
_MIN_PINK_GREEN_TO_BLUE = 1.05
# Haematoxylin over DAB is purple too, but lies in the plane of their two stain vectors.
_MIN_PINK_OFF_PLANE_FRACTION = 0.06  # of the density
_MAX_GREY_CHANNEL_RANGE = 0.1  # as a fraction of the green density


class ColourFractions(NamedTuple):
    """Fractions of the stained pixels."""

    pink: float  # coloured like eosin
    grey: float


def estimate_white_point(
    rgb: RgbImage, *, min_channel_ratio: float = _MIN_CHANNEL_RATIO
) -> Float64Array:
    """Estimate the RGB value of the illumination from the brightest pixels of `rgb`, an overview.

    No channel of the result is less than `min_channel_ratio` times the brightest.
    """
    pixels = _subsample_pixels(rgb)
    white = _compute_brightest_colour(pixels)
    # Pure white may be a border, a caption or padding, which do not show the illumination.
    unsaturated_pixels = pixels[pixels.min(axis=1) < WHITE]
    if len(unsaturated_pixels):
        unsaturated_white = _compute_brightest_colour(unsaturated_pixels)
        if unsaturated_white.min() >= _MIN_GLASS_INTENSITY:
            white = unsaturated_white
    return np.maximum(white, min_channel_ratio * white.max())


def _compute_brightest_colour(pixels: RgbImage) -> Float64Array:
    """Return the median of the brightest of (N, 3) `pixels`."""
    brightness = pixels.min(axis=1)
    is_brightest = brightness >= np.quantile(brightness, 1 - _BRIGHTEST_FRACTION)
    return np.median(pixels[is_brightest], axis=0)


def _subsample_pixels(rgb: RgbImage) -> RgbImage:
    """Return a regular (N, 3) subsample of the pixels of `rgb`."""
    pixels = rgb.reshape(-1, 3)
    return pixels[:: len(pixels) // _MAX_SAMPLE_PIXELS + 1]


def _build_density_table(white: Float64Array) -> Float32Array:
    """Return base-10 optical densities, indexed by channel and intensity."""
    return compute_density_table(white) / np.float32(np.log(10))


def convert_to_optical_density(rgb: RgbImage, white: Float64Array) -> Float32Array:
    """Return the (H, W, 3) optical densities of `rgb`, relative to the illumination `white`."""
    return cv2.LUT(rgb, np.ascontiguousarray(_build_density_table(white).T[None]))


def measure_mean_stains(
    rgb: RgbImage, labels: InstanceLabels, *, object_count: int, white: Float64Array
) -> Float64Array:
    """Return the (object_count, 2) mean densities of haematoxylin and eosin.

    `labels` numbers the objects in `rgb` from 1. An object without pixels has densities of 0.
    """
    densities = _compute_mean_densities(rgb, labels, object_count, _build_density_table(white))
    return np.maximum(densities @ np.linalg.pinv([STANDARD_VECTORS.haematoxylin, _EOSIN]), 0)


@kernel
def _compute_mean_densities(
    rgb: RgbImage, labels: InstanceLabels, object_count: int, density_table: Float32Array
) -> Float64Array:
    """Return the (object_count, 3) mean densities of red, green and blue."""
    sums = np.zeros((object_count + 1, 4))  # three densities, and the pixel count
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            if label:
                for channel in range(3):
                    sums[label, channel] += density_table[channel, rgb[y, x, channel]]
                sums[label, 3] += 1
    return sums[1:, :3] / np.maximum(sums[1:, 3:], 1)


def label_surrounding_rings(labels: InstanceLabels, width: int) -> InstanceLabels:
    """Give each object's label to the pixels within `width` of it that touch no object."""
    side = 2 * width + 1
    dilated_labels = cv2.dilate(labels.astype(np.float32), np.ones((side, side), np.uint8))
    touches_object = cv2.dilate((labels > 0).view(np.uint8), None).view(np.bool_)
    return dilated_labels.astype(np.int32) * ~touches_object


def measure_colour_fractions(rgb: RgbImage, white: Float64Array) -> ColourFractions:
    """Measure how much of the stained part of `rgb` has colours that DAB IHC does not have."""
    densities = convert_to_optical_density(_subsample_pixels(rgb)[None], white)[0]
    red, green, blue = densities[densities.max(axis=1) > _MIN_STAINED_DENSITY].T
    channels = [red, green, blue]
    plane_distance = STANDARD_VECTORS.plane_normal @ channels
    is_pink = (
        (green > _MIN_PINK_GREEN_TO_RED * red)
        & (green > _MIN_PINK_GREEN_TO_BLUE * blue)
        & (plane_distance > _MIN_PINK_OFF_PLANE_FRACTION * np.linalg.norm(channels, axis=0))
    )
    is_grey = np.ptp(channels, axis=0) < _MAX_GREY_CHANNEL_RANGE * green
    stained_count = max(1, len(red))
    return ColourFractions(pink=is_pink.sum() / stained_count, grey=is_grey.sum() / stained_count)
