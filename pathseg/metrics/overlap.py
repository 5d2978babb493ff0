"""Pixel scores: overlap of classes, and agreement of their boundaries.

`predicted` and `truth` are (H, W) class indices. A value outside 0..class_count-1 is no class in
`predicted`, and is not scored in `truth`.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float64Array, Mask

type IntegerArray = NDArray[np.integer]
type Counts = NDArray[Any]
type Scores = dict[str, Float64Array]

BOUNDARY_TOLERANCE = 2  # pixels
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_OFFSETS = np.arange(-BOUNDARY_TOLERANCE, BOUNDARY_TOLERANCE + 1)
_TOLERANCE_DISC = (np.hypot(_OFFSETS[:, None], _OFFSETS) <= BOUNDARY_TOLERANCE).astype(np.uint8)


def divide_or_nan(numerator: Counts, denominator: Counts) -> Float64Array:
    """Divide elementwise, giving NaN where `denominator` is not positive."""
    is_defined = denominator > 0
    return np.where(is_defined, numerator / np.where(is_defined, denominator, 1), np.nan)


def compute_nan_mean(scores: Float64Array) -> Float64Array:
    """Average `scores` along the last axis, ignoring NaN. Unlike `np.nanmean`, it never warns."""
    return divide_or_nan(np.nansum(scores, axis=-1), (~np.isnan(scores)).sum(axis=-1))


def count_overlap(predicted: IntegerArray, truth: IntegerArray, class_count: int) -> Counts:
    """Return (class_count, 4) pixel counts: true positive, predicted, true, and all scored."""
    is_scored = _find_scored_pixels(truth, class_count)
    counts = np.full((class_count, 4), np.count_nonzero(is_scored))
    for class_index in range(class_count):
        is_predicted = predicted == class_index
        is_true = truth == class_index
        counts[class_index, 0] = np.count_nonzero(is_predicted & is_true)
        counts[class_index, 1] = np.count_nonzero(is_predicted & is_scored)
        counts[class_index, 2] = np.count_nonzero(is_true)
    return counts


def compute_overlap_scores(counts: Counts) -> Scores:
    """Return the (..., K) scores of each class, from (..., K, 4) `count_overlap` counts.

    Dice and IoU are NaN for a class that the truth lacks, whatever is predicted.
    """
    intersection, predicted, true, scored = np.moveaxis(counts, -1, 0)
    union = predicted + true - intersection
    return {
        "dice": np.where(true > 0, divide_or_nan(2 * intersection, predicted + true), np.nan),
        "iou": np.where(true > 0, divide_or_nan(intersection, union), np.nan),
        "sensitivity": divide_or_nan(intersection, true),
        "precision": divide_or_nan(intersection, predicted),
        "specificity": divide_or_nan(scored - union, scored - true),
        "false_positive_share": divide_or_nan(predicted - intersection, scored),
    }


def compute_mean_dice(counts: Counts) -> float:
    """Return the mean Dice of the classes in the truth, from (K, 4) `count_overlap` counts."""
    return float(compute_nan_mean(compute_overlap_scores(counts)["dice"]))


def compute_error_rate(counts: Counts) -> Float64Array:
    """Return the fraction of scored pixels with a wrong class or none.

    `counts` are those of `count_overlap`, with shape (..., K, 4).
    """
    correct_count = counts[..., 0].sum(axis=-1)
    scored_count = counts[..., 0, 3]
    return 1 - divide_or_nan(correct_count, scored_count)


def find_boundaries(
    predicted: IntegerArray, truth: IntegerArray, class_count: int
) -> list[tuple[Mask, Mask]]:
    """Return each class's predicted and true boundary. The scored area's edge is no boundary."""
    is_interior = _erode_mask(_find_scored_pixels(truth, class_count))

    def find_boundary(mask: Mask) -> Mask:
        return mask & ~_erode_mask(mask) & is_interior

    return [
        (find_boundary(predicted == class_index), find_boundary(truth == class_index))
        for class_index in range(class_count)
    ]


def count_boundary_matches(boundaries: list[tuple[Mask, Mask]]) -> Counts:
    """Count the pixels of `boundaries` that lie within `BOUNDARY_TOLERANCE` of their counterpart.

    The columns of the (K, 4) result are the matched and the total pixels of the predicted boundary,
    then those of the true one.
    """
    return np.array(
        [
            [
                np.count_nonzero(predicted & _dilate_by_tolerance(true)),
                np.count_nonzero(predicted),
                np.count_nonzero(true & _dilate_by_tolerance(predicted)),
                np.count_nonzero(true),
            ]
            for predicted, true in boundaries
        ]
    )


def compute_boundary_f(counts: Counts) -> Float64Array:
    """Return the (..., K) boundary F1 scores of (..., K, 4) `count_boundary_matches` counts."""
    matched_predicted, predicted, matched_true, true = np.moveaxis(counts, -1, 0)
    precision = matched_predicted / np.maximum(predicted, 1)
    recall = divide_or_nan(matched_true, true)
    return 2 * precision * recall / np.maximum(precision + recall, 1e-12)


def _find_scored_pixels(truth: IntegerArray, class_count: int) -> Mask:
    return (truth >= 0) & (truth < class_count)


def _erode_mask(mask: Mask) -> Mask:
    return cv2.erode(mask.view(np.uint8), _CROSS).view(np.bool_)


def _dilate_by_tolerance(mask: Mask) -> Mask:
    return cv2.dilate(mask.view(np.uint8), _TOLERANCE_DISC).view(np.bool_)
