"""Fluorescence that is stored as 8-bit RGB: bright objects on a dark background."""

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Mask, RgbImage
from pathseg.utils.morphology import label_components

_MAX_DARK_LEVEL = 60
_MIN_DARK_FRACTION = 0.3
_MIN_FLAT_DARK_FRACTION = 0.1
_MAX_FLAT_TEXTURE = 4
_MIN_TRANSMITTED_RED = 90  # eosin, DAB, glass and the retina all pass more
_MIN_SECTION_FRACTION = 0.02
_MIN_STAIN_CHROMA = 15
_MAX_BACKGROUND_RED_EXCESS = 6
_MAX_BLACK_GREEN = 4  # red fluorescence has no green at all
_MIN_BLUE_FRACTION = 0.2
_MIN_SIGNAL_LEVELS = 2
_MAX_RED_FRACTION = 0.01
_MIN_NUCLEAR_TEXTURE = 2
_BLUE = 2


def is_dark_field(rgb: RgbImage, texture: NDArray[np.uint8], scanned: Mask) -> bool:
    """Whether the `scanned` pixels of an overview show fluorescence."""
    brightness = compute_brightness(rgb)
    scanned_count = np.count_nonzero(scanned)
    if not scanned_count or not brightness[scanned].any():
        return False
    is_dark = (brightness <= _MAX_DARK_LEVEL) & scanned
    if is_dark.any():
        red, green, _ = np.median(rgb[is_dark], axis=0)
        if red > green + _MAX_BACKGROUND_RED_EXCESS and green > _MAX_BLACK_GREEN:
            return False  # dense haematoxylin and eosin
    is_lit = scanned & ~is_dark
    if np.count_nonzero(is_dark) < _MIN_DARK_FRACTION * scanned_count:
        # Crowded DAPI leaves no background, but no brightfield image is without red light.
        red_count = np.count_nonzero((rgb[..., 0] > _MAX_DARK_LEVEL) & scanned)
        return bool(
            red_count < _MAX_RED_FRACTION * scanned_count
            and texture[scanned].mean() > _MIN_NUCLEAR_TEXTURE
        )
    if not is_lit.any():
        return True
    red, green, blue = np.median(rgb[is_lit], axis=0)
    flat_dark_count = np.count_nonzero(is_dark & (texture <= _MAX_FLAT_TEXTURE))
    if flat_dark_count < _MIN_FLAT_DARK_FRACTION * scanned_count:
        return bool(red < _MAX_DARK_LEVEL / 2)
    if red < _MIN_TRANSMITTED_RED:
        return True
    # What remains may be brightfield in a black surround: one large region, or stained fragments.
    _, areas = label_components(is_lit, 4)
    largest_area = areas[1:].max()
    is_one_region = largest_area > max(
        np.count_nonzero(is_lit) / 2, _MIN_SECTION_FRACTION * scanned_count
    )
    is_stained = min(green, blue) > _MAX_DARK_LEVEL and red - min(green, blue) > _MIN_STAIN_CHROMA
    return not (is_one_region or is_stained)


def compute_brightness(rgb: RgbImage) -> NDArray[np.uint8]:
    """Compute each pixel's brightest channel."""
    red, green, blue = cv2.split(rgb)
    return cv2.max(cv2.max(red, green), blue)


def find_nuclear_channel(pixels: RgbImage) -> int:
    """Choose blue, the colour of DAPI and Hoechst, unless the (N, 3) `pixels` have hardly any."""
    low, high = np.percentile(pixels, (5, 99.9), axis=0)
    ranges = high - low
    if ranges[_BLUE] >= _MIN_BLUE_FRACTION * ranges.max():
        return _BLUE
    return int(ranges.argmax())


def find_signal(rgb: RgbImage, scanned: Mask) -> Mask:
    """Find the pixels that are brighter than the background by more than its noise."""
    brightness = compute_brightness(rgb)
    darkest, background = np.percentile(brightness[scanned], (1, 15))
    if background > _MAX_DARK_LEVEL:
        return scanned.copy()
    margin = np.clip(3 * (background - darkest), _MIN_SIGNAL_LEVELS, 4 * _MIN_SIGNAL_LEVELS)
    return (brightness > background + margin) & scanned
