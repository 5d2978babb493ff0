"""Scores of connected regions: Hausdorff distance, object Dice and FROC."""

from typing import NamedTuple

import cv2
import numpy as np

from pathseg.metrics.calibration import CONFIDENCE_LEVEL_COUNT
from pathseg.metrics.overlap import Counts, IntegerArray, divide_or_nan
from pathseg.typing import Float32Array, Float64Array, InstanceLabels, Mask, UInt8Array

FROC_FALSE_POSITIVE_RATES = (0.25, 0.5, 1, 2, 4, 8)  # per image, as in Camelyon16
_DEPTH_BITS = 16


class Detections(NamedTuple):
    """The points at which an image's lesions are detected."""

    pixel_indices: IntegerArray  # into the flattened image
    confidences: IntegerArray  # from 0 to 255


def label_components(mask: Mask) -> InstanceLabels:
    """Number the 8-connected components of the (H, W) `mask` from 1."""
    return cv2.connectedComponents(mask.view(np.uint8), connectivity=8)[1]


def compute_hausdorff_95(predicted: Mask, true: Mask) -> float:
    """Return the larger 95th percentile of the distances between two boundary masks, in pixels."""
    if not predicted.any() or not true.any():
        return np.nan
    return max(
        float(np.percentile(_compute_distances_to(target)[source], 95))
        for source, target in ((predicted, true), (true, predicted))
    )


def _compute_distances_to(target: Mask) -> Float32Array:
    return cv2.distanceTransform((~target).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def compute_overlaps(
    predicted: InstanceLabels, true: InstanceLabels
) -> tuple[tuple[Counts, Counts], tuple[Counts, Counts], Counts]:
    """Find the pairs of objects that overlap in two (H, W) instance maps.

    Returns
    -------
    areas : (predicted_areas, true_areas)
        The pixel count of each identifier, including the background's at index 0.
    pairs : (predicted_ids, true_ids)
        The identifiers of each overlapping pair.
    intersections : array
        The pixel count of each pair's intersection. The pairs are sorted by it, ascending.
    """
    predicted_areas = np.bincount(predicted.ravel())
    true_areas = np.bincount(true.ravel())
    is_in_both = (predicted > 0) & (true > 0)
    pair_codes, intersections = np.unique(
        predicted[is_in_both] * np.int64(len(true_areas)) + true[is_in_both], return_counts=True
    )
    order = np.argsort(intersections, kind="stable")
    pairs = np.divmod(pair_codes[order], len(true_areas))
    return (predicted_areas, true_areas), pairs, intersections[order]


def count_object_dice(predicted: InstanceLabels, true: InstanceLabels) -> Counts:
    """Return (2, 2) counts: for predicted and for true objects, area times Dice, and area.

    Each object is compared with the one that it overlaps most, as in the GlaS challenge.
    """
    areas, pairs, intersections = compute_overlaps(predicted, true)
    pair_dice = 2 * intersections / (areas[0][pairs[0]] + areas[1][pairs[1]])
    counts = []
    for object_ids, object_areas in zip(pairs, areas, strict=True):
        object_dice = np.zeros(len(object_areas))
        object_dice[object_ids] = pair_dice  # the largest overlap is written last
        counts.append([object_dice @ object_areas, object_areas[1:].sum()])
    return np.array(counts)


def compute_object_dice(counts: Counts) -> Float64Array:
    """Return the object Dice of (..., 2, 2) `count_object_dice` counts; NaN with no true object."""
    one_sided_dice = np.nan_to_num(divide_or_nan(counts[..., 0], counts[..., 1]))
    true_area = counts[..., 1, 1]
    return np.where(true_area > 0, one_sided_dice.mean(axis=-1), np.nan)


def find_detections(predicted: InstanceLabels, confidence: UInt8Array) -> Detections:
    """Reduce each object to its most confident pixel, the innermost if several tie.

    Both arrays are (H, W).
    """
    is_inside = predicted > 0
    depths = _compute_distances_to(~is_inside)[is_inside].clip(max=2**_DEPTH_BITS - 1)
    ranks = confidence[is_inside].astype(np.int32) << _DEPTH_BITS | depths.astype(np.int32)
    object_ids = predicted[is_inside]
    max_ranks = np.zeros(predicted.max() + 1, np.int32)
    np.maximum.at(max_ranks, object_ids, ranks)
    is_peak = ranks == max_ranks[object_ids]
    peaks = np.flatnonzero(is_peak)[np.unique(object_ids[is_peak], return_index=True)[1]]
    return Detections(np.flatnonzero(is_inside)[peaks], ranks[peaks] >> _DEPTH_BITS)


def count_detections(
    detections: Detections, true: InstanceLabels, is_scored: Mask | None = None
) -> Counts:
    """Count the `detections` of one image, whose (H, W) lesions are `true`, for the FROC curve.

    Rows 0 and 1 of the (3, 256) result count detected lesions and false positives by confidence.
    Row 2 starts with the numbers of lesions and of images.

    `is_scored` has an element for each lesion. Detections in an unscored lesion, and further ones
    in a detected lesion, are neither true nor false positives.
    """
    peak_lesion_ids = true.take(detections.pixel_indices)
    peak_confidences = detections.confidences
    max_confidences = np.full(true.max() + 1, -1)  # stays -1 for a missed lesion
    np.maximum.at(max_confidences, peak_lesion_ids, peak_confidences)
    lesion_confidences = max_confidences[1:]
    if is_scored is not None:
        lesion_confidences = lesion_confidences[is_scored]
    detected = lesion_confidences[lesion_confidences >= 0]
    false_positives = peak_confidences[peak_lesion_ids == 0]
    counts = np.zeros((3, CONFIDENCE_LEVEL_COUNT))
    counts[0] = np.bincount(detected, minlength=CONFIDENCE_LEVEL_COUNT)
    counts[1] = np.bincount(false_positives, minlength=CONFIDENCE_LEVEL_COUNT)
    counts[2, 0] = len(lesion_confidences)
    counts[2, 1] = 1
    return counts


def compute_froc_curve(counts: Counts) -> Float64Array:
    """Return the fraction of lesions detected at each of `FROC_FALSE_POSITIVE_RATES`.

    `counts` are those of `count_detections`, with shape (..., 3, 256). The result is (..., 6).
    """
    detected_counts = counts[..., 0, ::-1].cumsum(axis=-1)
    false_positive_counts = counts[..., 1, ::-1].cumsum(axis=-1)
    lesion_count = counts[..., 2, :1]
    image_count = counts[..., 2, 1:2]
    max_detected_counts = [
        np.where(false_positive_counts <= rate * image_count, detected_counts, 0).max(axis=-1)
        for rate in FROC_FALSE_POSITIVE_RATES
    ]
    return divide_or_nan(np.stack(max_detected_counts, axis=-1), lesion_count)
