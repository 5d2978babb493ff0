"""The stain vectors of haematoxylin and DAB: the standard ones, and a slide's own."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathseg.typing import Float64Array

# Of a pixel's density vector: paler pixels are mostly noise, and darker ones are saturated.
_NORM_RANGE = (0.25, 1.5)
_MIN_PIXEL_COUNT = 200
# The quantiles of hue between which pixels count as the purest haematoxylin.
_PUREST_QUANTILES = np.array([0.01, 0.1])
# Angles from the standard vector, in degrees. Within the first, it explains the colour. Beyond the
# others, the colour is a mixture of both stains, or is neither of them.
_NOISE_ANGLE = 2
_MAX_MIXTURE_ANGLE = 9
_MAX_ANGLE = 16
_MIN_NEUTRAL_ANGLE = 5  # between grey and the plane of the stains; with less, grey is their mixture


class StainVectors(NamedTuple):
    """Unit vectors of the optical densities of red, green and blue."""

    haematoxylin: Float64Array
    dab: Float64Array

    @classmethod
    def from_densities(cls, haematoxylin: ArrayLike, dab: ArrayLike) -> Self:
        """Normalise two RGB densities."""
        return cls(_normalise(haematoxylin), _normalise(dab))

    @property
    def plane_normal(self) -> Float64Array:
        """The unit vector that is orthogonal to both stains, and points towards eosin."""
        return _normalise(np.cross(self.dab, self.haematoxylin))

    def build_unmixing_matrix(self) -> Float64Array:
        """Return the (3, 2) map from RGB densities to those of haematoxylin and DAB."""
        return np.linalg.pinv(np.array(self))

    def subtract_neutral(self, densities: Float64Array) -> Float64Array:
        """Return (..., 3) RGB `densities` without any neutral absorber that can be separated."""
        normal = self.plane_normal
        if abs(normal.sum()) / math.sqrt(3) < math.sin(math.radians(_MIN_NEUTRAL_ANGLE)):
            return densities
        return densities - np.maximum(densities @ normal / normal.sum(), 0)[..., None]


def _normalise(vector: ArrayLike) -> Float64Array:
    return np.asarray(vector, float) / np.linalg.norm(vector)


# From Ruifrok and Johnston (2001).
STANDARD_VECTORS = StainVectors.from_densities((0.651, 0.701, 0.290), (0.269, 0.568, 0.778))


def estimate_stain_vectors(densities: NDArray[np.floating]) -> StainVectors:
    """Estimate the vectors from (N, 3) RGB `densities` of a slide's tissue.

    Haematoxylin is the extreme of hue, as in Macenko et al. (ISBI 2009). DAB scatters light, so its
    extreme is its palest yellow; the mean of all nearly pure DAB is more typical. A slide may lack
    either pure stain, so a standard vector is replaced only by a colour that is close to it, and
    that no mixture of the standard vectors explains.
    """
    norms = np.linalg.norm(densities, axis=1)
    densities = densities[(norms > _NORM_RANGE[0]) & (norms < _NORM_RANGE[1])]
    if len(densities) < _MIN_PIXEL_COUNT:
        return STANDARD_VECTORS
    haematoxylin, dab = STANDARD_VECTORS
    hues, _ = _measure_angles(densities, haematoxylin, other=dab)
    low, high = np.quantile(hues, _PUREST_QUANTILES)
    bluest = densities[(hues >= low) & (hues <= high)]
    brown = densities[_is_close(*_measure_angles(densities, dab, other=haematoxylin))]
    return StainVectors(
        _select_vector(bluest, haematoxylin, other=dab),
        _select_vector(brown, dab, other=haematoxylin) if len(brown) >= _MIN_PIXEL_COUNT else dab,
    )


def _measure_angles(
    densities: NDArray[np.floating], standard: Float64Array, *, other: Float64Array
) -> Float64Array:
    """Return the degrees of `densities` from `standard`: towards `other`, and out of the plane."""
    towards_other = _normalise(other - (other @ standard) * standard)
    offsets = [densities @ towards_other, densities @ STANDARD_VECTORS.plane_normal]
    angles: Float64Array = np.degrees(np.arctan2(offsets, densities @ standard))
    return angles


def _is_close(mixture_angles: Float64Array, plane_angles: Float64Array) -> NDArray[np.bool_]:
    total_angles = np.hypot(mixture_angles, plane_angles)
    return (mixture_angles < _MAX_MIXTURE_ANGLE) & (total_angles < _MAX_ANGLE)


def _select_vector(
    densities: NDArray[np.floating], standard: Float64Array, *, other: Float64Array
) -> Float64Array:
    """Return the mean direction of `densities` if it can replace `standard`, or else that."""
    vector = _normalise(densities.mean(axis=0, dtype=float))
    mixture_angle, plane_angle = _measure_angles(vector, standard, other=other)
    is_explained = math.hypot(min(mixture_angle, 0), plane_angle) < _NOISE_ANGLE
    return vector if _is_close(mixture_angle, plane_angle) and not is_explained else standard
