"""Redrawing an IHC image in haematoxylin alone, so that a network finds its nuclei.

A network misses nuclei that are pale or purely brown, which distorts the positive fraction, and it
takes stained membranes for nuclei. Stains are always measured on the original image.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.cells.stain_vectors import STANDARD_VECTORS, StainVectors
from pathseg.cells.stains import convert_to_optical_density
from pathseg.typing import Float64Array, RgbImage

_TABLE_SIDE = 256
_TABLE_STEPS_PER_DENSITY = 80
_GAIN_RANGE = (0.6, 4.0)
# The counterstain's density is this quantile of the pixels that have haematoxylin, and no DAB.
_COUNTERSTAIN_QUANTILE = 0.9
_MIN_HAEMATOXYLIN_DENSITY = 0.05
_MAX_DAB_DENSITY = 0.15
_MIN_PIXEL_COUNT = 50


class Restaining(NamedTuple):
    """How both stains are drawn as haematoxylin. Values are optical densities, or factors."""

    counterstain_density: float  # to which the slide's is scaled
    dab_as_haematoxylin: float = 0
    max_density: float = 1.2  # which the density approaches asymptotically


class Restainer:
    """Applies `restaining` to the images of a slide.

    The slide has the stain `vectors` and the illumination `white`, and `sample` holds (N, 3) RGB
    densities of its tissue.
    """

    def __init__(
        self,
        restaining: Restaining,
        *,
        vectors: StainVectors,
        white: Float64Array,
        sample: NDArray[np.floating],
    ) -> None:
        self._white = white
        unmixing_matrix = vectors.build_unmixing_matrix()
        self._to_table_indices = unmixing_matrix.T * _TABLE_STEPS_PER_DENSITY
        gain = _compute_gain(sample @ unmixing_matrix, restaining.counterstain_density)
        dab, haematoxylin = np.mgrid[:_TABLE_SIDE, :_TABLE_SIDE] / _TABLE_STEPS_PER_DENSITY
        density = gain * haematoxylin + restaining.dab_as_haematoxylin * dab
        density = restaining.max_density * np.tanh(density / restaining.max_density)
        colours = white * 10 ** -np.multiply.outer(density, STANDARD_VECTORS.haematoxylin)
        self._colour_table = colours.clip(0, 255).astype(np.uint8)

    def restain_image(self, rgb: RgbImage) -> RgbImage:
        """Return (H, W, 3) `rgb` as it would look with a standard haematoxylin."""
        densities = convert_to_optical_density(rgb, self._white)
        indices = cv2.transform(densities, self._to_table_indices)
        return cv2.remap(
            self._colour_table, indices, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
        )


def _compute_gain(stains: NDArray[np.floating], target_density: float) -> float:
    """Return the factor that gives the counterstain of (N, 2) `stains` the `target_density`."""
    haematoxylin, dab = stains.T
    counterstain = haematoxylin[
        (haematoxylin > _MIN_HAEMATOXYLIN_DENSITY) & (dab < _MAX_DAB_DENSITY)
    ]
    if len(counterstain) < _MIN_PIXEL_COUNT:
        return 1
    gain = target_density / np.quantile(counterstain, _COUNTERSTAIN_QUANTILE)
    return float(np.clip(gain, *_GAIN_RANGE))
