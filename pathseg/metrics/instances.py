"""Scores of instance segmentation. By convention they are computed per image, then averaged."""

import numpy as np
from numpy.typing import NDArray

from pathseg.metrics.objects import compute_overlaps
from pathseg.metrics.overlap import Counts, Scores, divide_or_nan
from pathseg.typing import Float64Array, InstanceLabels

INSTANCE_SCORE_NAMES = ("dice", "aji", "pq", "detection_f1", "count_error")
_MATCH_IOU = 0.5  # above this IoU, a match is unique


def count_instances(predicted: InstanceLabels, true: InstanceLabels) -> Counts:
    """Compare two (H, W) instance maps. The counts of the parts of one image can be summed.

    The eight values are: the intersection and the summed area of the foregrounds; the intersection
    and the union of the aggregated Jaccard index (AJI); the number of matches and the sum of their
    IoUs; and the numbers of predicted and of true instances.
    """
    areas, (predicted_ids, true_ids), intersections = compute_overlaps(predicted, true)
    predicted_areas, true_areas = areas
    predicted_areas[0] = 0
    true_areas[0] = 0
    unions = predicted_areas[predicted_ids] + true_areas[true_ids] - intersections
    ious = intersections / unions
    # AJI (Kumar et al. 2017) pairs each true nucleus with its best prediction, even a used one.
    order = np.argsort(-ious, kind="stable")
    best_pairs = order[np.unique(true_ids[order], return_index=True)[1]]
    unpaired_area = (
        np.delete(true_areas, true_ids[best_pairs]).sum()
        + np.delete(predicted_areas, predicted_ids[best_pairs]).sum()
    )
    is_match = ious > _MATCH_IOU
    return np.array(
        [
            intersections.sum(),
            predicted_areas.sum() + true_areas.sum(),
            intersections[best_pairs].sum(),
            unions[best_pairs].sum() + unpaired_area,
            np.count_nonzero(is_match),
            ious[is_match].sum(),
            np.count_nonzero(predicted_areas),
            np.count_nonzero(true_areas),
        ]
    )


def list_matched_ids(predicted: InstanceLabels, true: InstanceLabels) -> NDArray[np.integer]:
    """List the instances of `predicted` that match one of `true`, as `count_instances` counts."""
    (predicted_areas, true_areas), (predicted_ids, true_ids), intersections = compute_overlaps(
        predicted, true
    )
    unions = predicted_areas[predicted_ids] + true_areas[true_ids] - intersections
    return predicted_ids[intersections > _MATCH_IOU * unions]


def match_points(
    predicted: Float64Array, true: Float64Array, *, max_distance: float
) -> NDArray[np.intp]:
    """Match (N, 2) `predicted` with (M, 2) `true` points one to one, the nearest pairs first.

    Returns the index of each predicted point's match, or -1 if none is within `max_distance`.
    """
    from scipy.spatial import KDTree

    pairs = KDTree(predicted).sparse_distance_matrix(
        KDTree(true), max_distance, output_type="ndarray"
    )
    true_indices = np.full(len(predicted), -1)
    is_matched = np.zeros(len(true), np.bool_)
    for predicted_index, true_index, _ in np.sort(pairs, order="v").tolist():
        if true_indices[predicted_index] < 0 and not is_matched[true_index]:
            true_indices[predicted_index] = true_index
            is_matched[true_index] = True
    return true_indices


def count_point_matches(true_indices: NDArray[np.intp], true_count: int) -> Counts:
    """Convert the result of `match_points` to counts like those of `count_instances`.

    The scores that need outlines are then NaN.
    """
    match_count = np.count_nonzero(true_indices >= 0)
    return np.array([0, 0, 0, 0, match_count, np.nan, len(true_indices), true_count])


def compute_instance_scores(counts: Counts) -> Scores:
    """Return the `INSTANCE_SCORE_NAMES` of the (..., 8) `counts` of `count_instances`.

    "pq" is panoptic quality. "count_error" is relative to the number of true instances.
    """
    (
        intersection,
        summed_area,
        aji_intersection,
        aji_union,
        match_count,
        matched_iou_sum,
        predicted_count,
        true_count,
    ) = np.moveaxis(counts, -1, 0)
    return {
        "dice": divide_or_nan(2 * intersection, summed_area),
        "aji": divide_or_nan(aji_intersection, aji_union),
        "pq": divide_or_nan(2 * matched_iou_sum, predicted_count + true_count),
        "detection_f1": divide_or_nan(2 * match_count, predicted_count + true_count),
        "count_error": divide_or_nan(np.abs(predicted_count - true_count), true_count),
    }
