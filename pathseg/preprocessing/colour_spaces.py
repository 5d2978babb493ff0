"""The colour spaces in which a hidden MRF's mixture is fitted."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.settings.schema import ColourSpace
from pathseg.typing import Float32Array
from pathseg.utils.optical_density import OPTICAL_DENSITY_TABLE

# An affine map from OpenCV's 8-bit Lab to (L / 2, a, b). Lightness counts half, as in the 2:1
# colour difference formulae: section thickness and focus change it more than they change hue.
_LAB_TRANSFORM = np.array([[50 / 255, 0, 0, 0], [0, 1, 0, -128], [0, 0, 1, -128]], np.float32)


def compute_colour_features(pixels: NDArray[Any], colour_space: ColourSpace) -> Float32Array:
    """Convert (H, W, C) `pixels` to (H, W, C) features in `colour_space`.

    The pixels are 8-bit RGB, except for the space "channels", which takes any.
    """
    if colour_space == "lab":
        lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab).astype(np.float32)
        return cv2.transform(lab, _LAB_TRANSFORM)
    if colour_space == "stain":
        return cv2.transform(cv2.LUT(pixels, OPTICAL_DENSITY_TABLE), _get_unmixing_matrix())
    return pixels.astype(np.float32, copy=False)


def compute_lightness(features: NDArray[Any], colour_space: ColourSpace) -> NDArray[Any]:
    """Return (N,) sort keys, rising from dark to light, for (N, C) `features` in `colour_space`."""
    if colour_space == "lab":
        return features[:, 0]
    if colour_space == "stain":
        optical_densities = features @ np.linalg.inv(_get_unmixing_matrix()).T
        return -optical_densities.sum(axis=1)
    return features.sum(axis=1)


@cache
def _get_unmixing_matrix() -> Float32Array:
    """Return the (3, 3) matrix from RGB optical density to haematoxylin, eosin and DAB.

    The stain vectors are those of Ruifrok and Johnston (2001).
    """
    from skimage.color import hed_from_rgb

    return np.ascontiguousarray(hed_from_rgb.T, np.float32)
