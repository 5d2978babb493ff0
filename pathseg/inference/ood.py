"""Out-of-distribution (OOD) detection on the features of a network's encoder.

A patch is out of distribution if any test says so. Its Mahalanobis distance from the training data
[1]_ finds other stains and other kinds of image. It misses other organs and wrong pixel sizes,
whose features lie amid the training data's, so a classifier is fitted against each of these [2]_.

Field names are the keys of `trust.json`, and its weights depend on the patch size and on
`standardise_stain`, so none of these may change.

References
----------
.. [1] Lee, Lee, Lee and Shin, NeurIPS 2018. :arXiv:`1807.03888`
.. [2] Hendrycks, Mazeika and Dietterich, ICLR 2019. :arXiv:`1812.04606`
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from pathseg.inference.onnx_runtime import NetworkFunction
from pathseg.settings.schema import Positive, Section
from pathseg.typing import Float32Array, Mask, RgbImage
from pathseg.utils.optical_density import OPTICAL_DENSITY_TABLE

OutlierKind = Literal["pixel_size", "outliers"]

OOD_ENCODER_FILE = "ood-encoder.onnx"
FEATURES_OUTPUT = "features"  # of that graph: (N, h, w, F), at `FEATURE_STRIDE`
PATCH_SIZE = 128  # network pixels
FEATURE_STRIDE = 32
_MIN_TEXTURE_DEVIATION = 4  # grey levels in a square of `FEATURE_STRIDE`; a flatter one is glass
_MIN_TEXTURED_FRACTION = 0.25  # of a patch's squares
_STANDARD_STAIN = np.array([0.75, 1.35, 0.6])  # the optical densities of a dark nucleus in H&E
_STANDARD_WHITE = 245
_MAX_RELATIVE_DENSITY = 1.3
_CONTRAST_PERCENTILES = (2, 98)
_MIN_DENSITY_RANGE = 0.02


class AffineMap(Section):
    """The function ``inputs @ weights + bias``."""

    weights: list[list[float]] = Field(min_length=1, fail_fast=True)
    bias: list[float] = Field(min_length=1, fail_fast=True)

    @cached_property
    def _arrays(self) -> tuple[Float32Array, Float32Array]:
        return np.array(self.weights, np.float32), np.array(self.bias, np.float32)

    def apply(self, inputs: Float32Array) -> Float32Array:
        """Map (..., I) `inputs` to (..., O) outputs."""
        weights, bias = self._arrays
        # Unlike `@`, this starts no BLAS threads, which would compete with the workers.
        return np.einsum("...i,io->...o", inputs, weights) + bias

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if any(len(row) != len(self.bias) for row in self.weights):
            raise ValueError("Each row of weights must be as long as bias")
        return self


@dataclass(frozen=True, slots=True, kw_only=True)
class PatchFeatures:
    """The encoder's features of N patches, each of which has S squares of `FEATURE_STRIDE`.

    Attributes
    ----------
    values : (N, S, F) array
    weights : (N, S) array
        Each row sums to 1 over the squares that are not blank.
    """

    values: Float32Array
    weights: Float32Array

    def compute_means(self) -> Float32Array:
        """Return the (N, F) mean features of each patch."""
        return np.einsum("ns,nsf->nf", self.weights, self.values)


class GaussianDensity(Section):
    """A Gaussian on the mean features of patches, and the `limit` of the distance from it."""

    whitening: AffineMap
    limit: Positive

    def compute_scores(self, features: PatchFeatures) -> Float32Array:
        """Return each patch's Mahalanobis distance, divided by the root of the dimension."""
        return np.sqrt(np.square(self.whitening.apply(features.compute_means())).mean(axis=1))


class OutlierClassifier(Section):
    """A perceptron on the features of `standardise_stain`, and the `limit` of its log odds."""

    hidden: AffineMap
    output: AffineMap
    limit: float

    def compute_scores(self, features: PatchFeatures) -> Float32Array:
        """Return the log odds that each patch is an outlier: the mean over its squares."""
        logits = self.output.apply(np.maximum(self.hidden.apply(features.values), 0))
        return (logits[..., 0] * features.weights).sum(axis=1)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if len(self.output.weights) != len(self.hidden.bias):
            raise ValueError("output needs a row of weights for each unit of hidden")
        return self


class FeatureDistribution(Section):
    """What is stored of the training data.

    Attributes
    ----------
    classifiers
        By the outliers that they were fitted against: the training images at a wrong pixel size,
        or the images that the user gave as `outliers`.
    accepts_dark_field
        Whether fluorescence images are analysed rather than refused.
    """

    density: GaussianDensity
    classifiers: dict[OutlierKind, OutlierClassifier] = Field(default_factory=dict)
    accepts_dark_field: bool = False

    @property
    def input_counts(self) -> set[int]:
        """The numbers of features that the tests expect. They must equal the encoder's."""
        layers = [classifier.hidden for classifier in self.classifiers.values()]
        return {len(layer.weights) for layer in [self.density.whitening, *layers]}


class PatchVerdicts(NamedTuple):
    """(N,) masks. A patch in neither is within all limits, but more likely an outlier than not."""

    is_accepted: Mask
    is_rejected: Mask


@dataclass(frozen=True, slots=True, kw_only=True)
class FeatureDetector:
    """Tests patches against `distribution`. Any thread may call it, and it can be pickled.

    `zoom` is the number of network pixels along one label pixel: above 1 for a patch classifier.
    """

    run_encoder: NetworkFunction
    distribution: FeatureDistribution
    zoom: float

    @property
    def accepts_dark_field(self) -> bool:
        return self.distribution.accepts_dark_field

    def test_patches(self, patches: Sequence[RgbImage]) -> PatchVerdicts:
        """Test (PATCH_SIZE, PATCH_SIZE, 3) `patches`, all of which `has_texture` accepts."""
        density = self.distribution.density
        features = encode_patches(self.run_encoder, patches)
        is_rejected = density.compute_scores(features) > density.limit
        is_accepted = ~is_rejected
        if classifiers := self.distribution.classifiers.values():
            features = encode_patches(self.run_encoder, patches, ignores_stain=True)
            for classifier in classifiers:
                log_odds = classifier.compute_scores(features)
                is_rejected |= log_odds > classifier.limit
                is_accepted &= log_odds <= 0
        return PatchVerdicts(is_accepted=is_accepted, is_rejected=is_rejected)


def encode_patches(
    run_encoder: NetworkFunction,
    patches: Sequence[RgbImage],
    *,
    ignores_stain: bool = False,
) -> PatchFeatures:
    """Compute the features of `patches` or, with `ignores_stain`, of their `standardise_stain`."""
    weights = np.array([_find_textured_squares(patch) for patch in patches], np.float32)
    weights /= weights.sum(axis=1, keepdims=True)
    # Single patches stay in the CPU's cache, so they are faster than a batch.
    inputs = map(standardise_stain, patches) if ignores_stain else patches
    values = np.concatenate([run_encoder(patch[None])[FEATURES_OUTPUT] for patch in inputs])
    return PatchFeatures(values=values.reshape(*weights.shape, -1), weights=weights)


def count_features(run_encoder: NetworkFunction) -> int:
    """Return the number of features that `run_encoder` gives for each square."""
    patch = np.zeros((1, PATCH_SIZE, PATCH_SIZE, 3), np.uint8)
    return run_encoder(patch)[FEATURES_OUTPUT].shape[-1]


def has_texture(patch: RgbImage) -> bool:
    """Tell whether enough of a (PATCH_SIZE, PATCH_SIZE, 3) `patch` is not blank to judge it."""
    return bool(_find_textured_squares(patch).mean() >= _MIN_TEXTURED_FRACTION)


def standardise_stain(patch: RgbImage) -> RgbImage:
    """Render the grey levels of `patch` in one fixed hue, at one fixed contrast.

    The classifier would otherwise tell laboratories apart, rather than kinds of tissue.
    """
    grey = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY)
    low, high = np.percentile(OPTICAL_DENSITY_TABLE[grey[::2, ::2]], _CONTRAST_PERCENTILES)
    densities = (OPTICAL_DENSITY_TABLE - low) / (high - low + _MIN_DENSITY_RANGE)
    densities = np.outer(densities.clip(0, _MAX_RELATIVE_DENSITY), _STANDARD_STAIN)
    colours = (_STANDARD_WHITE * np.exp(-densities)).astype(np.uint8)
    return cv2.LUT(cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB), colours[None])


def _find_textured_squares(patch: RgbImage) -> Mask:
    """Return a flat mask of the squares of `FEATURE_STRIDE` in `patch` that are not blank."""
    size = (PATCH_SIZE // FEATURE_STRIDE,) * 2
    grey = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY).astype(np.float32)
    means = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    variances = cv2.resize(grey * grey, size, interpolation=cv2.INTER_AREA) - means * means
    return variances.ravel() > _MIN_TEXTURE_DEVIATION**2
