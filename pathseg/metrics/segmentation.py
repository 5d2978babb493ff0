"""All scores of a semantic segmentation, from one set of counts."""

import numpy as np

from pathseg.metrics import calibration, camelyon16, objects, overlap
from pathseg.metrics.bootstrap import MetricCounts
from pathseg.metrics.overlap import Scores
from pathseg.typing import UInt8Array


def count_segmentation(
    predicted: UInt8Array,
    truth: UInt8Array,
    confidence: UInt8Array,
    *,
    class_count: int,
    pixel_size: float,
    has_physical_scale: bool = False,
) -> MetricCounts:
    """Return one image's counts. Objects end where the scored area does.

    `predicted` and `truth` are (H, W) class indices, and `confidence` is from 0 to 255. Distances
    are in the unit of `pixel_size`. With `has_physical_scale` that is µm, and the lesions of the
    Camelyon16 FROC are counted too.
    """
    is_scored = truth < class_count
    boundaries = overlap.find_boundaries(predicted, truth, class_count)
    distances = np.array([objects.compute_hausdorff_95(*pair) for pair in boundaries]) * pixel_size
    object_counts = []
    detection_counts = []
    metastasis_counts = []
    for class_index in range(class_count):
        predicted_ids = objects.label_components((predicted == class_index) & is_scored)
        true_ids = objects.label_components(truth == class_index)
        object_counts.append(objects.count_object_dice(predicted_ids, true_ids))
        detections = objects.find_detections(predicted_ids, confidence)
        detection_counts.append(objects.count_detections(detections, true_ids))
        if has_physical_scale:
            metastases = camelyon16.label_metastases(true_ids > 0, pixel_size)
            metastasis_counts.append(objects.count_detections(detections, *metastases))
    has_both_classes = is_scored & (predicted < class_count)
    counts = {
        "pixels": overlap.count_overlap(predicted, truth, class_count),
        "edges": overlap.count_boundary_matches(boundaries),
        # The sum of the distances, and the number of images that have one.
        "distances": np.c_[np.nan_to_num(distances), ~np.isnan(distances)],
        "objects": np.array(object_counts),
        "detections": np.array(detection_counts),
        "confidence": calibration.count_confidence(
            confidence[has_both_classes], (predicted == truth)[has_both_classes]
        ),
    }
    if has_physical_scale:
        counts["metastases"] = np.array(metastasis_counts)
    return counts


def compute_class_scores(counts: MetricCounts) -> Scores:
    """Return the (..., K) scores of each class, from the `counts` of `count_segmentation`."""
    distance_sums, image_counts = np.moveaxis(counts["distances"], -1, 0)
    scores = overlap.compute_overlap_scores(counts["pixels"]) | {
        "boundary_f": overlap.compute_boundary_f(counts["edges"]),
        "hausdorff_95": overlap.divide_or_nan(distance_sums, image_counts),
        "object_dice": objects.compute_object_dice(counts["objects"]),
        "froc": objects.compute_froc_curve(counts["detections"]).mean(axis=-1),
    }
    if "metastases" in counts:
        scores["camelyon16_froc"] = camelyon16.compute_camelyon16_froc(counts["metastases"])
    return scores


def compute_overall_scores(counts: MetricCounts) -> Scores:
    """Return the scores over all classes, from the `counts` of `count_segmentation`.

    If `counts` also has "patches", from `count_patches`, the error rate of patches is included.
    """
    class_scores = overlap.compute_overlap_scores(counts["pixels"])
    scores = {
        "mean_dice": overlap.compute_nan_mean(class_scores["dice"]),
        "mean_iou": overlap.compute_nan_mean(class_scores["iou"]),
        "mean_boundary_f": overlap.compute_nan_mean(overlap.compute_boundary_f(counts["edges"])),
        "wrong_share": overlap.compute_error_rate(counts["pixels"]),
        "calibration_error": calibration.compute_calibration_error(counts["confidence"]),
    }
    if "patches" in counts:
        scores["wrong_patch_share"] = overlap.compute_error_rate(counts["patches"])
    return scores
