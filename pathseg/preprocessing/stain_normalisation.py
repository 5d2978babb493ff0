"""Mapping a slide's stain to the median stain of a fit's slides.

Two anchor colours, the background and the darkest structures, fix an affine map of each channel's
optical density. Unlike a mean or a histogram, they hardly depend on how much of each tissue there
is. A slide that lacks the darkest or the lightest class has false anchors, though. So a slide
whose colours are a subset of those of one of the fit's slides takes that slide's anchors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from pathseg.fields.mixtures.gaussian_mixture import Mixture
from pathseg.fields.mixtures.k_means import Histogram, iterate_clusterings
from pathseg.settings.schema import Section
from pathseg.typing import Float64Array, RgbImage

_OPTICAL_DENSITY_TABLE = -np.log((np.arange(256) + 1) / 256)
_DARKNESS_WEIGHTS = np.array([0.6, 0.3, 0.1])  # red shows nuclei, and hardly eosin or red cells
_DARK_QUANTILES = (0.96, 0.995)
_MIN_STAIN_DENSITY = 0.1
_MAX_GAIN = 3.0
_MAX_CHANNEL_GAIN_RATIO = 1.5  # against the mean gain; more is another stain, not another lab
_COLOUR_COUNT = 2048
_COMPONENT_COUNT = 8
_VARIANCE_FLOOR = 0.03**2
_PROPORTION_ITERATIONS = 8
_OUTLIER_DENSITY = 1e-3
# In nats per pixel: how much likelihood a subset may lose against its own anchors, which a stain
# that is 20% weaker exceeds, and against its own colour model, which another lab's stain exceeds.
_MAX_ANCHOR_LOSS = 0.15
_MAX_MODEL_LOSS = 0.3
_BLEND_TEMPERATURE = 0.02

type LookupTable = NDArray[np.uint8]  # (1, 256, 3), for `cv2.LUT`


@dataclass(frozen=True, slots=True, kw_only=True)
class StainProfile:
    """The colours of one slide, as natural-log optical densities of red, green and blue."""

    anchors: Float64Array  # (2, 3): the background, and the darkest structures
    colour_model: Mixture
    colours: Float64Array  # (N, 3), at equal steps of the histogram's cumulative weight

    @classmethod
    def from_pixels(cls, pixels: RgbImage, white: Float64Array) -> StainProfile:
        """Summarise (N, 3) tissue `pixels`, whose background has the RGB colour `white`."""
        densities = cv2.LUT(pixels, _OPTICAL_DENSITY_TABLE.astype(np.float32))
        histogram = Histogram.from_pixels(densities)
        order = np.argsort(histogram.means @ _DARKNESS_WEIGHTS)
        colours = histogram.means[order]
        cumulative = histogram.weights[order].cumsum()
        weights = np.diff(cumulative.clip(*_DARK_QUANTILES), prepend=_DARK_QUANTILES[0])
        dark = np.average(colours, axis=0, weights=weights)
        positions = (np.arange(_COLOUR_COUNT) + 0.5) / _COLOUR_COUNT
        return cls(
            anchors=np.array([-np.log((white + 1) / 256), dark]),
            colour_model=_fit_colour_model(histogram),
            colours=colours[np.searchsorted(cumulative, positions)],
        )

    def compute_likelihood(self, model: Mixture, target: Float64Array | None = None) -> float:
        """Return the mean log likelihood of `colours` under `model`, at the best proportions.

        With `target`, the colours are first mapped from `anchors` to those (2, 3) anchors.
        """
        gains, offsets = _compute_affine_map(
            self.anchors, self.anchors if target is None else target
        )
        costs = model.costs(self.colours * gains + offsets).astype(float)
        likelihoods = np.exp(-costs) * gains.prod() + _OUTLIER_DENSITY
        proportions = np.full(len(model.means), 1 / len(model.means))
        for _ in range(_PROPORTION_ITERATIONS):
            proportions *= (1 / (likelihoods @ proportions)) @ likelihoods / len(likelihoods)
        return float(np.log(likelihoods @ proportions).mean())


class StainReference(Section):
    """The `[stain]` table of a saved fit. All values are natural-log optical densities."""

    target: list[list[float]]  # (2, 3): the anchors to which every slide is mapped
    # One entry for each of the fit's slides that is no subset of another:
    anchors: list[list[list[float]]]  # (2, 3)
    means: list[list[list[float]]]  # (K, 3), of its colour model
    covariances: list[list[list[list[float]]]]  # (K, 3, 3)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if np.shape([self.target, *self.anchors])[1:] != (2, 3):
            raise ValueError("target and each of anchors must have the shape (2, 3)")
        for _, model in self._list_stains():
            if model.means.shape[1] != 3:
                raise ValueError("each of means must have the shape (K, 3)")
            np.linalg.cholesky(model.covariances)
        return self

    @classmethod
    def from_profiles(cls, profiles: Sequence[StainProfile]) -> StainReference:
        """Build the reference for a fit on slides with `profiles`, at least one."""
        stains: list[tuple[Float64Array, Mixture]] = []
        for profile in sorted(profiles, key=lambda profile: -_compute_contrast(profile.anchors)):
            if not (_score_as_subset(profile, stains) > 0).any():
                stains.append((profile.anchors, profile.colour_model))
        anchors = np.array([anchors for anchors, _ in stains])
        return cls(
            target=np.median(anchors, axis=0).tolist(),
            anchors=anchors.tolist(),
            means=[model.means.tolist() for _, model in stains],
            covariances=[model.covariances.tolist() for _, model in stains],
        )

    def build_lookup_table(self, profile: StainProfile) -> LookupTable:
        """Return the table that gives the slide of `profile` the stain of `target`."""
        scores = np.append(_score_as_subset(profile, self._list_stains()), 0)
        # A soft maximum, so that the table is continuous in the slide's colours.
        weights = np.exp((scores - scores.max()) / _BLEND_TEMPERATURE)
        anchors = np.average([*self.anchors, profile.anchors], axis=0, weights=weights)
        gains, offsets = _compute_affine_map(anchors, np.array(self.target))
        densities = _OPTICAL_DENSITY_TABLE[:, None] * gains + offsets
        return np.rint(256 * np.exp(-densities) - 1).clip(0, 255).astype(np.uint8)[None]

    def _list_stains(self) -> list[tuple[Float64Array, Mixture]]:
        entries = zip(self.anchors, self.means, self.covariances, strict=True)
        return [
            (np.array(anchors), _build_mixture(np.array(means), np.array(covariances)))
            for anchors, means, covariances in entries
        ]


def _score_as_subset(
    profile: StainProfile, stains: Sequence[tuple[Float64Array, Mixture]]
) -> Float64Array:
    """Score each of `stains` (anchors, colour model): positive if it contains `profile`."""
    min_likelihood = profile.compute_likelihood(profile.colour_model) - _MAX_MODEL_LOSS
    scores = []
    for anchors, model in stains:
        min_mapped_likelihood = profile.compute_likelihood(model, anchors) - _MAX_ANCHOR_LOSS
        scores.append(
            profile.compute_likelihood(model) - max(min_likelihood, min_mapped_likelihood)
        )
    return np.array(scores)


def _compute_affine_map(
    anchors: Float64Array, target: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return the (3,) gains and offsets that take (2, 3) `anchors` to `target`, within limits."""
    gains = np.ones(3)
    if min(_compute_contrast(anchors), _compute_contrast(target)) > _MIN_STAIN_DENSITY:
        ranges = np.diff([target, anchors], axis=1)[:, 0].clip(_MIN_STAIN_DENSITY / 2)
        gains = ranges[0] / ranges[1]
        mean_gain = np.exp(np.log(gains).mean())
        ratios = (gains / mean_gain).clip(1 / _MAX_CHANNEL_GAIN_RATIO, _MAX_CHANNEL_GAIN_RATIO)
        gains = ratios * np.clip(mean_gain, 1 / _MAX_GAIN, _MAX_GAIN)
    return gains, target[0] - gains * anchors[0]


def _fit_colour_model(histogram: Histogram) -> Mixture:
    """Fit one Gaussian to each k-means cluster of `histogram`."""
    *_, clustering = islice(iterate_clusterings(histogram), _COMPONENT_COUNT)
    covariances = []
    for index, centre in enumerate(clustering.centres):
        weights = histogram.weights * (clustering.assignments == index)
        residuals = histogram.means - centre
        scatter = residuals.T * weights @ residuals / max(weights.sum(), 1e-12)
        covariances.append(scatter + _VARIANCE_FLOOR * np.eye(3))
    return _build_mixture(clustering.centres, np.array(covariances))


def _build_mixture(means: Float64Array, covariances: Float64Array) -> Mixture:
    biases = np.zeros(len(means))
    return Mixture(means=means, covariances=covariances, biases=biases, coupling=0, connectivity=4)


def normalise_stain(rgb: RgbImage, table: LookupTable | None) -> RgbImage:
    """Apply `table` to (H, W, 3) pixels; None leaves them unchanged."""
    return rgb if table is None else cv2.LUT(rgb, table)


def _compute_contrast(anchors: Float64Array) -> float:
    return float((anchors[1] - anchors[0]).mean())
