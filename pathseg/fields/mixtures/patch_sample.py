"""The sample that a mixture is fitted on: square patches, so that pixels keep their neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.fields.adjacency import (
    Adjacency,
    GridSlices,
    Indices,
    build_grid_adjacency,
    compute_grid_offsets,
)
from pathseg.fields.mixtures.k_means import Histogram, iterate_clusterings
from pathseg.typing import Float32Array, Float64Array, Mask
from pathseg.utils.sampling import sample_stratified

PATCH_SIDE = 16
SAMPLE_PATCHES = 256  # in one minibatch
_VARIANCE_FLOOR_FRACTION = 1e-3
_SQUARED_NORMAL_MEDIAN = 0.455
# Denoising goes from none to full over these ranges of the noise's fraction of the variance, and
# of the ratio of the covariances at 2 px and 1 px, which is low if regions are too small to blur.
_NOISE_FRACTION_RANGE = (0.08, 0.2)
_COHERENCE_RANGE = (0.72, 0.82)
MAX_SAMPLE_PATCHES = 9216
_MAX_SAMPLE_VALUES = 2**24
_MAX_MAGNITUDE = 1e15  # sums of the squares of larger values could overflow float32


@dataclass(frozen=True)
class PatchSample:
    """P square patches of C-channel pixels, from one or more images."""

    values: Float32Array  # (P, PATCH_SIDE, PATCH_SIDE, C)
    mask: Mask  # (P, PATCH_SIDE, PATCH_SIDE); the values outside it are ignored

    @classmethod
    def from_image(cls, image: Float32Array, mask: Mask) -> PatchSample:
        """Sample the patches of an (H, W, C) `image` that `mask` touches, up to a limit."""
        corners = sample_stratified(find_occupied_cells(mask), get_patch_limit(image.shape[2]))
        boxes = [np.s_[y : y + PATCH_SIDE, x : x + PATCH_SIDE] for y, x in corners]
        if not boxes:
            raise ValueError("there are no pixels to fit on: mask is empty.")
        return cls.from_patches([(image[box], mask[box]) for box in boxes])

    @classmethod
    def from_patches(cls, parts: Sequence[tuple[Float32Array, Mask]]) -> PatchSample:
        """Stack the (pixels, mask) `parts`, padding any that an image's edge has cropped."""
        channel_count = parts[0][0].shape[2]
        values = np.zeros((len(parts), PATCH_SIDE, PATCH_SIDE, channel_count), np.float32)
        mask = np.zeros(values.shape[:3], np.bool_)
        for index, (patch_pixels, patch_mask) in enumerate(parts):
            height, width = patch_mask.shape
            values[index, :height, :width] = patch_pixels
            mask[index, :height, :width] = patch_mask
        if max(values.max(), -values.min()) > _MAX_MAGNITUDE:
            raise ValueError("the image's values are too large. Scale them to below 1e15.")
        return cls(values, mask)

    @classmethod
    def concatenate(cls, parts: Sequence[PatchSample]) -> PatchSample:
        """Concatenate the patches of several samples."""
        values = np.concatenate([part.values for part in parts])
        mask = np.concatenate([part.mask for part in parts])
        return cls(values, mask)

    def subsample(
        self, patch_count: int, *, phase: float = 0.5
    ) -> tuple[PatchSample, Float64Array]:
        """Draw at most `patch_count` patches, and a weight for each of their `pixels`, of mean 1.

        The weights give the subsample the colour distribution of the whole (post-stratification),
        so estimates hardly depend on which patches were drawn. Patches with rare colours are drawn
        more often. Another `phase`, from 0 to 1, draws other patches.
        """
        if len(self.mask) <= patch_count:
            return self, np.ones(len(self.pixels))
        strata, scores, order = self._sampling_design
        stratum_sizes = np.bincount(self.histogram.strata)
        positions = (np.arange(patch_count) + phase) / patch_count * scores.sum()
        drawn = order[np.searchsorted(scores[order].cumsum(), positions)]
        indices, draw_counts = np.unique(drawn, return_counts=True)
        mask = self.mask[indices]
        weights = np.repeat(draw_counts / scores[indices], mask.sum(axis=(1, 2)))
        drawn_strata = strata[indices][mask]
        weights *= stratum_sizes[drawn_strata] / np.bincount(drawn_strata, weights)[drawn_strata]
        return PatchSample(self.values[indices], mask), weights / weights.mean()

    @cached_property
    def _sampling_design(self) -> tuple[Indices, Float64Array, Indices]:
        """Each pixel's stratum, each patch's relative probability, and the order of the patches."""
        strata = np.zeros(self.mask.shape, np.int64)
        strata[self.mask] = self.histogram.strata
        rarities = np.bincount(self.histogram.strata) ** -0.5
        scores = (rarities[strata] * self.mask).sum(axis=(1, 2))
        # Systematic sampling in the order of the mean stratum covers every kind of patch.
        mean_strata = strata.sum(axis=(1, 2)) / self.mask.sum(axis=(1, 2)).clip(1)
        return strata, scores, np.argsort(mean_strata, stable=True)

    @cached_property
    def histogram(self) -> Histogram:
        """The colour histogram of `pixels`."""
        return Histogram.from_pixels(self.pixels)

    @cached_property
    def _noise_variances(self) -> Float64Array:
        """The variances of white noise along its principal axes, from adjacent pixels."""
        sample, _ = self.subsample(SAMPLE_PATCHES)
        differences = np.subtract(*sample.get_neighbour_pairs(sample.values)).astype(float)
        if not len(differences):
            return np.zeros(1)
        axes = np.linalg.eigh(differences.T @ differences).eigenvectors
        # The median ignores the pairs that lie across a boundary.
        return np.median((differences @ axes) ** 2, axis=0) / 2 / _SQUARED_NORMAL_MEDIAN

    @cached_property
    def _denoising_strength(self) -> float:
        """The weight, from 0 to 1, of the local mean in `denoised`."""
        means = self.histogram.means
        weights = self.histogram.weights
        variance = (weights @ np.square(means - weights @ means)).sum()
        noise_fraction = self._noise_variances.sum() / max(variance, 1e-30)
        sample, _ = self.subsample(SAMPLE_PATCHES)
        centred = sample.values - sample.pixels.mean(axis=0, dtype=float)
        covariances = []
        for distance in (1, 2):
            first, second = sample.get_neighbour_pairs(centred, distance)
            covariances.append((first * second).sum() / max(1, len(first)))
        coherence = covariances[1] / max(covariances[0], 0.05 * variance, 1e-30)
        return float(
            np.interp(noise_fraction, _NOISE_FRACTION_RANGE, (0, 1))
            * np.interp(coherence, _COHERENCE_RANGE, (0, 1))
        )

    @cached_property
    def denoised(self) -> PatchSample:
        """The sample, blended with its 3 x 3 px means to the extent that noise dominates it."""
        if not self._denoising_strength:
            return self
        weights = self.mask[..., None].astype(np.float32)
        means = _sum_neighbourhoods(self.values * weights) / _sum_neighbourhoods(weights).clip(1)
        strength = np.float32(self._denoising_strength)
        return PatchSample(self.values + strength * (means - self.values), self.mask)

    @property
    def residual_noise_variances(self) -> Float64Array:
        """The variances of the noise that remains in `denoised`, along its principal axes."""
        strength = self._denoising_strength
        # Within a patch, a local mean averages a pixel and about 7 neighbours.
        return self._noise_variances * ((1 - strength * 7 / 8) ** 2 + 7 * (strength / 8) ** 2)

    @cached_property
    def pixels(self) -> Float32Array:
        """(N, C): the pixels inside the mask."""
        values = self.values.reshape(self.mask.size, -1)
        return values.compress(self.mask.ravel(), axis=0)

    @cached_property
    def variance_floor(self) -> Float64Array:
        """For each channel, a variance that keeps a class from collapsing onto one value."""
        variances = self.pixels.var(axis=0, dtype=float)
        regularised = variances + _VARIANCE_FLOOR_FRACTION * variances.max()
        return _VARIANCE_FLOOR_FRACTION * regularised + 1e-12

    def build_adjacency(self, connectivity: int, weight: float = 1.0) -> Adjacency:
        """Connect the adjacent masked pixels within each patch, by edges of `weight`."""

        def compute_edge_weights(_: int, sources: GridSlices, targets: GridSlices) -> NDArray[Any]:
            return weight * (self.mask[sources] & self.mask[targets])

        # The offset along the first axis, from patch to patch, is always 0.
        offsets = np.pad(compute_grid_offsets(2, connectivity), ((0, 0), (1, 0)))
        return build_grid_adjacency(self.mask.shape, offsets, compute_edge_weights)

    def get_neighbour_pairs(
        self, array: NDArray[Any], distance: int = 1
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the values of `array` at both ends of all masked pairs `distance` px apart.

        The first three axes of `array` are those of `mask`. Pairs are vertical or horizontal.
        """
        first = []
        second = []
        for start, end in (
            (np.s_[:, :-distance], np.s_[:, distance:]),
            (np.s_[:, :, :-distance], np.s_[:, :, distance:]),
        ):
            is_pair = self.mask[start] & self.mask[end]
            first.append(array[start][is_pair])
            second.append(array[end][is_pair])
        return np.concatenate(first), np.concatenate(second)

    def find_distinct_pixels(self) -> Float32Array:
        """Return the distinct rows of `pixels`."""
        pixels = self.pixels
        byte_strings = pixels.view(f"V{pixels.itemsize * pixels.shape[1]}")
        _, first_indices = np.unique(byte_strings, return_index=True)
        return pixels[first_indices]

    def find_centres(self, class_count: int) -> Float64Array:
        """Return (`class_count`, C) k-means centres, or raise `ValueError` for too few colours."""
        histogram = self.denoised.histogram
        if len(histogram.weights) < class_count:
            colours = self.find_distinct_pixels().astype(float)
            if len(colours) < class_count:
                remedy = "Ask for fewer classes." if len(colours) > 1 else "Is the image blank?"
                raise ValueError(
                    f"{class_count} classes need as many colours, and the sample has only "
                    f"{len(colours)}. {remedy}"
                )
            # Outliers made the bins too wide to separate these colours.
            weights = np.full(len(colours), 1 / len(colours))
            histogram = replace(histogram, means=colours, weights=weights)
        *_, clustering = islice(iterate_clusterings(histogram), class_count)
        return clustering.centres


def _sum_neighbourhoods(values: Float32Array) -> Float32Array:
    """Sum the 3 x 3 px around each pixel of (P, H, W, C) `values`."""
    for axis in (1, 2):
        lines = np.moveaxis(values, axis, 0)
        sums = lines.copy(order="K")
        sums[1:] += lines[:-1]
        sums[:-1] += lines[1:]
        values = np.moveaxis(sums, 0, axis)
    return values


def get_patch_limit(channel_count: int) -> int:
    """Return the maximum patch count: 2.4 Mpx, or fewer if `channel_count` would exceed 64 MB."""
    return min(
        MAX_SAMPLE_PATCHES, _MAX_SAMPLE_VALUES // (PATCH_SIDE * PATCH_SIDE * channel_count) + 1
    )


def find_occupied_cells(
    mask: Mask, *, top: int = 0, left: int = 0, side: int = PATCH_SIDE
) -> list[list[int]]:
    """Return the [row, column] origin of each grid cell of `side` px that `mask` touches.

    The (H, W) `mask` starts at (`top`, `left`), which is also the origin of the grid.
    """
    for axis in (1, 0):
        mask = np.logical_or.reduceat(mask, range(0, mask.shape[axis], side), axis=axis)
    return (np.argwhere(mask) * side + (top, left)).tolist()
