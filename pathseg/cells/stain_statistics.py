"""Which stain a sample of tissue has, and how intense it is."""

from typing import Literal, NamedTuple

import numpy as np

from pathseg.cells.stain_vectors import STANDARD_VECTORS
from pathseg.cells.stains import (
    convert_to_optical_density,
    measure_colour_fractions,
)
from pathseg.typing import Float64Array, RgbImage

type StainName = Literal["he", "ihc", "other"]

# Pure eosin (Ruifrok and Johnston, 2001). It leaves no tissue with a negative haematoxylin density.
_PURE_EOSIN = (0.072, 0.990, 0.105)
_MIN_STAINED_DENSITY = 0.04  # in any channel; lumens and fat are paler
_MIN_PIXEL_COUNT = 100
_MIN_PINK_FRACTION = 0.15
_MAX_GREY_FRACTION = 0.9
_MAX_NEGATIVE_DAB_DENSITY = 0.15
_MAX_UNEXPLAINED_FRACTION = 0.3  # of a pixel's density, by two stains; as a median
# The intensity of a stain is that of the structures that take it up, however few they are.
_INTENSITY_QUANTILE = 0.9


class StainStatistics(NamedTuple):
    """Base-10 optical densities. That of a stain which the tissue lacks is None.

    `total_od` is a median and `dab_od` a mean. The others are 90th percentiles.
    """

    name: StainName
    total_od: float
    haematoxylin_od: float | None = None
    eosin_od: float | None = None
    dab_od: float | None = None


def measure_stain_statistics(pixels: RgbImage, white: Float64Array) -> StainStatistics | None:
    """Measure (N, 3) `pixels` under the illumination `white`. None if too few are stained."""
    if len(pixels) < _MIN_PIXEL_COUNT:
        return None
    densities = convert_to_optical_density(pixels[None], white)[0]
    densities = densities[densities.max(axis=1) > _MIN_STAINED_DENSITY]
    if len(densities) < _MIN_PIXEL_COUNT:
        return None
    total_od = float(np.median(densities.mean(axis=1)))
    fractions = measure_colour_fractions(pixels[None], white)
    name: StainName = "he" if fractions.pink >= _MIN_PINK_FRACTION else "ihc"
    second_vector = _PURE_EOSIN if name == "he" else STANDARD_VECTORS.dab
    stain_matrix = np.array([STANDARD_VECTORS.haematoxylin, second_vector])
    concentrations = np.maximum(densities @ np.linalg.pinv(stain_matrix), 0)
    haematoxylin, second_stain = concentrations.T
    if name == "he":
        intensities = np.quantile(concentrations, _INTENSITY_QUANTILE, axis=0).tolist()
        return StainStatistics(
            name, total_od, haematoxylin_od=intensities[0], eosin_od=intensities[1]
        )
    residuals = densities - concentrations @ stain_matrix
    unexplained = np.linalg.norm(residuals, axis=1) / np.linalg.norm(densities, axis=1)
    if fractions.grey > _MAX_GREY_FRACTION or np.median(unexplained) > _MAX_UNEXPLAINED_FRACTION:
        return StainStatistics("other", total_od)
    # Dense DAB scatters light, which unmixing mistakes for haematoxylin.
    counterstain = haematoxylin[second_stain < _MAX_NEGATIVE_DAB_DENSITY]
    has_counterstain = len(counterstain) >= _MIN_PIXEL_COUNT
    return StainStatistics(
        name,
        total_od,
        haematoxylin_od=float(np.quantile(counterstain, _INTENSITY_QUANTILE))
        if has_counterstain
        else None,
        dab_od=float(second_stain.mean()),
    )
