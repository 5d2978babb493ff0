"""Calibration: whether labels are correct as often as their confidence states."""

import numpy as np

from pathseg.metrics.overlap import Counts, divide_or_nan
from pathseg.typing import Float64Array, Mask, UInt8Array

BIN_COUNT = 15
CONFIDENCE_LEVEL_COUNT = 256  # a confidence is stored as an integer from 0 to 255


def count_confidence(confidence: UInt8Array, is_correct: Mask) -> Counts:
    """Bin N pixels by their `confidence`, from 0 to 255.

    The rows of the (3, BIN_COUNT) result are the pixel count, the sum of the confidences on a
    scale of 0 to 1, and the number of pixels for which `is_correct` is true.
    """
    levels = np.arange(CONFIDENCE_LEVEL_COUNT)
    bin_of_level = levels * BIN_COUNT // CONFIDENCE_LEVEL_COUNT
    pixel_counts = np.bincount(confidence, minlength=CONFIDENCE_LEVEL_COUNT)
    correct_counts = np.bincount(confidence[is_correct], minlength=CONFIDENCE_LEVEL_COUNT)
    confidence_sums = pixel_counts * levels / 255
    rows = (pixel_counts, confidence_sums, correct_counts)
    return np.array([np.bincount(bin_of_level, row) for row in rows])


def compute_calibration_error(counts: Counts) -> Float64Array:
    """Return the expected calibration error, the mean gap between confidence and accuracy.

    `counts` are those of `count_confidence`, with shape (..., 3, BIN_COUNT).
    """
    pixel_counts, confidence_sums, correct_counts = np.moveaxis(counts, -2, 0)
    total_gap = np.abs(confidence_sums - correct_counts).sum(axis=-1)
    return divide_or_nan(total_gap, pixel_counts.sum(axis=-1))
