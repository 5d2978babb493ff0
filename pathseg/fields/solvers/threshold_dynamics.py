"""Initial labels for ICM on a grid, by threshold dynamics: blur each class, then relabel.

ICM moves one pixel at a time, so at a strong coupling it keeps nearly every isolated region of
its initial labels. These moves are wider. They are isotropic, translation-invariant and of finite
range, so blocks of an image agree with the whole.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.fields.field import Labels
from pathseg.typing import Float32Array
from pathseg.utils.jit import kernel

_STEP_COUNT = 4
_CHUNK_SIZE = 2048  # sites
_MAX_COST = np.finfo(np.float32).max
_MIN_SIGMA_PX = 0.5
_MAX_SIGMA_PX = 4.5
_RADIUS_IN_SIGMAS = 2.5


def _compute_blur_sigma(total_coupling: float) -> float:
    """Return the blur's standard deviation in px, for the sum of a pixel's Potts weights."""
    return float(np.clip(np.sqrt(total_coupling / 6), _MIN_SIGMA_PX, _MAX_SIGMA_PX))


def get_smoothing_radius(total_coupling: float) -> int:
    """Return the distance in px beyond which a cost has no effect on `smooth_labels`."""
    return _STEP_COUNT * _compute_blur_radius(_compute_blur_sigma(total_coupling))


def smooth_labels(costs: Float32Array, total_coupling: float) -> Labels:
    """Return (H, W) labels for (H, W, K) `costs`.

    `total_coupling` is the sum of the Potts weights between a pixel and all its neighbours.
    """
    height, width, class_count = costs.shape
    sigma = _compute_blur_sigma(total_coupling)
    kernel_size = 2 * _compute_blur_radius(sigma) + 1
    planes = cv2.transpose(costs.reshape(-1, class_count))
    votes = np.zeros((class_count, height, width), np.uint8)
    flat_votes = votes.reshape(class_count, -1)
    vote_weight = np.float32(total_coupling / 2 / 255)
    labels = _choose_labels(planes, flat_votes, vote_weight).reshape(height, width)
    for _ in range(_STEP_COUNT):
        for label in range(class_count):
            indicator = (labels == label).view(np.uint8) * np.uint8(255)
            cv2.GaussianBlur(indicator, (kernel_size, kernel_size), sigma, dst=votes[label])
        labels = _choose_labels(planes, flat_votes, vote_weight).reshape(height, width)
    return labels


def _compute_blur_radius(sigma: float) -> int:
    return int(np.ceil(_RADIUS_IN_SIGMAS * sigma))


@kernel
def _choose_labels(
    costs: Float32Array, votes: NDArray[np.uint8], vote_weight: np.float32
) -> Labels:
    """Return each site's argmin of ``costs - vote_weight * votes``, for (K, N) arrays."""
    labels = np.zeros(costs.shape[1], np.uint8)
    min_costs = np.empty(_CHUNK_SIZE, np.float32)
    for start in range(0, len(labels), _CHUNK_SIZE):
        chunk_labels = labels[start : start + _CHUNK_SIZE]
        min_costs[:] = _MAX_COST
        for label in range(len(costs)):
            chunk_costs = costs[label, start : start + _CHUNK_SIZE]
            chunk_votes = votes[label, start : start + _CHUNK_SIZE]
            for site in range(len(chunk_labels)):
                cost = chunk_costs[site] - vote_weight * np.float32(chunk_votes[site])
                # Labels ascend, so a maximum selects without a branch, and the loop vectorises.
                candidate = np.uint8(label * (cost < min_costs[site]))
                chunk_labels[site] = max(chunk_labels[site], candidate)
                min_costs[site] = min(cost, min_costs[site])
    return labels
