"""Deciding, from the pixels, whether a partial label such as "epithelium|space" is empty glass."""

import cv2
import numpy as np

from pathseg.data.ground_truth import ClassIndices
from pathseg.typing import RgbImage, UInt8Array

_WHITE_PERCENTILE = 99.5
_MIN_WHITE = 150
_MIN_BLANK_BRIGHTNESS = 0.86  # relative to the image's white
_MAX_BLANK_SATURATION = 30  # of 255
_MAX_BLANK_CONTRAST = 22  # grey levels within 3 x 3 pixels
_MIN_BLANK_WIDTH_UM = 7.0  # narrower gaps and vacuoles belong to their tissue
_MAX_STAINED_BRIGHTNESS = 0.72
_MIN_STAINED_SATURATION = 45
_SMOOTHING_SIGMA_UM = 2.5


def decide_blank_regions(
    pixels: RgbImage, mask: ClassIndices, blank_tables: tuple[UInt8Array, UInt8Array], mpp: float
) -> ClassIndices:
    """Return `mask` with the blank classes selected where it is blank, and excluded if stained.

    `blank_tables` are the `LabelSets.build_decision_tables` of those classes, so only the partial
    labels that allow one change. Pale pixels, which may be either, keep their label.
    """
    selection, exclusion = blank_tables
    selected = cv2.LUT(mask, selection)
    if np.array_equal(selected, mask):
        return mask
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    saturation = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)[..., 1]
    white = max(float(np.percentile(grey[::2, ::2], _WHITE_PERCENTILE)), _MIN_WHITE)
    contrast = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_blank = (
        (grey > _MIN_BLANK_BRIGHTNESS * white)
        & (cv2.blur(saturation, (3, 3)) < _MAX_BLANK_SATURATION)
        & (contrast < _MAX_BLANK_CONTRAST)
    )
    diameter = round(_MIN_BLANK_WIDTH_UM / mpp / 2) * 2 + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
    is_blank = cv2.morphologyEx(is_blank.view(np.uint8), cv2.MORPH_OPEN, disc) > 0

    sigma = _SMOOTHING_SIGMA_UM / mpp
    is_dark = cv2.GaussianBlur(grey, (0, 0), sigma) < _MAX_STAINED_BRIGHTNESS * white
    is_coloured = cv2.GaussianBlur(saturation, (0, 0), sigma) > _MIN_STAINED_SATURATION
    return np.select([is_blank, is_dark | is_coloured], [selected, cv2.LUT(mask, exclusion)], mask)
