"""Deterministic k-means on a histogram of pixels, and the number of clusters that it supports.

The histogram ignores the positions of pixels and no step is random, so a flipped or rotated image
has the same centres.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from pathseg.fields.adjacency import Indices
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.jit import kernel

_HISTOGRAM_AXES = 3
_BINS_PER_DEVIATION = 8
_BINS_PER_STRATUM = 3
_MAX_BIN_INDEX = 6 * _BINS_PER_DEVIATION
_MAX_SPLIT_CANDIDATES = 5
_MAX_ITERATIONS = 200
_MAX_AUTO_CLUSTERS = 8
_MIN_EXPLAINED_VARIANCE = 0.1
_MIN_SEPARATE_EXPLAINED_VARIANCE = 0.01
# One more cluster leaves at least (2 / 3)² of a continuum's distortion; less implies a gap.
_MAX_DISTORTION_RATIO = 0.35
_GAUSSIAN_SPLIT_GAIN = 2 / np.pi  # the fraction of a Gaussian's variance that two centres explain
_NOISE_MARGIN = 1.3


@dataclass(frozen=True, slots=True, kw_only=True)
class Histogram:
    """The occupied bins of a grid on the first principal axes of some pixels."""

    means: Float64Array  # (N, C), of the pixels in each bin
    weights: Float64Array  # (N,), which sum to 1
    strata: Indices  # for each pixel, the index of its cell in a coarser grid

    @classmethod
    def from_pixels(cls, pixels: Float32Array) -> Histogram:
        """Bin (N, C) `pixels` at an eighth of their largest standard deviation."""
        planes = np.array(pixels.T, np.float64, order="C")
        centre = planes.mean(axis=1, keepdims=True)
        planes -= centre
        variances, axes = np.linalg.eigh(planes @ planes.T / len(pixels))
        bin_width = max(np.sqrt(variances[-1]) / _BINS_PER_DEVIATION, 1e-30)
        coordinates = axes.T[-_HISTOGRAM_AXES:] / bin_width @ planes
        bins = _index_cells(coordinates, 1)
        counts = np.bincount(bins)
        sums = np.column_stack([np.bincount(bins, plane) for plane in planes])
        return cls(
            means=sums / counts[:, None] + centre.T,
            weights=counts / len(pixels),
            strata=_index_cells(coordinates, _BINS_PER_STRATUM),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Clustering:
    """A k-means partition of the N bins of a `Histogram`."""

    centres: Float64Array  # (K, C)
    assignments: Indices  # (N,), the index of each bin's centre
    distortions: Float64Array  # (K,), each cluster's contribution to `distortion`

    @property
    def distortion(self) -> float:
        """The mean squared distance from a bin to its centre."""
        return float(self.distortions.sum())


def iterate_clusterings(histogram: Histogram) -> Iterator[Clustering]:
    """Yield clusterings with 1, 2, 3... centres, until every bin of `histogram` is a centre.

    Each is the best that Lloyd's algorithm reaches after a split of one cluster of the previous.
    """
    clustering = _refine_centres(histogram, histogram.weights[None] @ histogram.means)
    while True:
        yield clustering
        bin_counts = np.bincount(clustering.assignments, minlength=len(clustering.centres))
        divisible = [
            index for index in np.argsort(-clustering.distortions) if bin_counts[index] > 1
        ]
        if not divisible:
            return
        candidates = [
            _refine_centres(histogram, _split_cluster(histogram, clustering, index))
            for index in divisible[:_MAX_SPLIT_CANDIDATES]
        ]
        clustering = min(candidates, key=lambda candidate: candidate.distortion)


def choose_cluster_count(histogram: Histogram, noise_variances: Float64Array) -> int:
    """Return the number of clusters, from 2 to 8, after which another one explains little.

    A cluster counts if it explains 10% of the variance, or 1% if a gap separates it. It must
    also explain more than a split of the white noise would, which has `noise_variances` along its
    principal axes.
    """
    clusterings = list(islice(iterate_clusterings(histogram), _MAX_AUTO_CLUSTERS))
    cluster_count = 2
    for previous, current in pairwise(clusterings[1:]):
        largest_weight = np.bincount(previous.assignments, histogram.weights).max()
        noise_gain = _GAUSSIAN_SPLIT_GAIN * noise_variances.max() * largest_weight
        gain = previous.distortion - current.distortion
        removable = previous.distortion - noise_variances.sum()
        is_separate = gain > (1 - _MAX_DISTORTION_RATIO) * removable
        min_fraction = _MIN_SEPARATE_EXPLAINED_VARIANCE if is_separate else _MIN_EXPLAINED_VARIANCE
        if gain > max(_NOISE_MARGIN * noise_gain, min_fraction * clusterings[0].distortion):
            cluster_count = len(current.centres)
    return cluster_count


def _split_cluster(histogram: Histogram, clustering: Clustering, index: int) -> Float64Array:
    """Return the centres, with number `index` replaced by two along its principal axis."""
    is_member = clustering.assignments == index
    weights = histogram.weights[is_member]
    centre = clustering.centres[index]
    residuals = histogram.means[is_member] - centre
    variances, axes = np.linalg.eigh(residuals.T * weights @ residuals / weights.sum())
    offset = axes[:, -1] * np.sqrt(variances[-1] * _GAUSSIAN_SPLIT_GAIN)
    other_centres = np.delete(clustering.centres, index, axis=0)
    return np.vstack([other_centres, centre - offset, centre + offset])


def _refine_centres(histogram: Histogram, initial_centres: Float64Array) -> Clustering:
    """Run Lloyd's algorithm on `histogram`, starting from `initial_centres`."""
    centres = initial_centres.copy()
    assignments = np.full(len(histogram.weights), -1, np.intp)
    distortions = _run_lloyd(histogram.means, histogram.weights, centres, assignments)
    return Clustering(centres=centres, assignments=assignments, distortions=distortions)


@kernel
def _index_cells(coordinates: Float64Array, cell_width: int) -> Indices:
    """Return each point's index among the occupied grid cells, for (axes, N) `coordinates`."""
    limit = _MAX_BIN_INDEX // cell_width
    side = 2 * limit + 1
    keys = np.zeros(coordinates.shape[1], np.int64)
    for axis in range(len(coordinates)):
        for point in range(len(keys)):
            index = min(max(np.rint(coordinates[axis, point] / cell_width), -limit), limit)
            keys[point] = keys[point] * side + int(index) + limit
    ranks = np.zeros(side ** len(coordinates), np.int32)
    for point in range(len(keys)):
        ranks[keys[point]] = 1
    for key in range(1, len(ranks)):
        ranks[key] += ranks[key - 1]
    for point in range(len(keys)):
        keys[point] = ranks[keys[point]] - 1
    return keys


@kernel
def _run_lloyd(
    points: Float64Array, weights: Float64Array, centres: Float64Array, assignments: Indices
) -> Float64Array:
    """Update `centres` and `assignments` in place, and return each cluster's distortion."""
    cluster_count, channel_count = centres.shape
    distortions = np.zeros(cluster_count)
    for _ in range(_MAX_ITERATIONS):
        sums = np.zeros((cluster_count, channel_count))
        totals = np.zeros(cluster_count)
        distortions[:] = 0
        has_changed = False
        for point in range(len(points)):
            nearest = 0
            min_distance = 1e300
            for cluster in range(cluster_count):
                distance = 0.0
                for channel in range(channel_count):
                    difference = points[point, channel] - centres[cluster, channel]
                    distance += difference * difference
                if distance < min_distance:
                    nearest = cluster
                    min_distance = distance
            if assignments[point] != nearest:
                assignments[point] = nearest
                has_changed = True
            distortions[nearest] += weights[point] * min_distance
            totals[nearest] += weights[point]
            for channel in range(channel_count):
                sums[nearest, channel] += weights[point] * points[point, channel]
        if not has_changed:
            break
        for cluster in range(cluster_count):
            if totals[cluster] > 0:
                for channel in range(channel_count):
                    centres[cluster, channel] = sums[cluster, channel] / totals[cluster]
    return distortions
