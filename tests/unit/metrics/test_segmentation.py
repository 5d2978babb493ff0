"""The scores of a segmentation, against their definitions in SciPy and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from sklearn import metrics

from pathseg.metrics.bootstrap import bootstrap_counts, compute_confidence_interval
from pathseg.metrics.objects import compute_froc_curve
from pathseg.metrics.segmentation import (
    compute_class_scores,
    compute_overall_scores,
    count_segmentation,
)

PIXEL_SIZE = 0.5


def generate_mask_pair(seed):
    noise = np.random.default_rng(seed).normal(size=(2, 30, 40))
    return (ndimage.gaussian_filter(noise, (0, 2, 2)) > 0.03).astype(np.uint8)


def count_two_classes(predicted, truth, confidence=None):
    if confidence is None:
        confidence = np.full(predicted.shape, 200, np.uint8)
    return count_segmentation(predicted, truth, confidence, class_count=2, pixel_size=PIXEL_SIZE)


def score_foreground(predicted, truth):
    scores = compute_class_scores(count_two_classes(predicted, truth))
    return {name: class_scores[1] for name, class_scores in scores.items()}


def find_boundary(mask):
    return (mask > 0) & ~ndimage.binary_erosion(mask, border_value=1)


def compute_one_sided_object_dice(source_mask, target_mask):
    source_ids, source_count = ndimage.label(source_mask, np.ones((3, 3)))
    target_ids, _ = ndimage.label(target_mask, np.ones((3, 3)))
    weighted_sum = 0
    for source_id in range(1, source_count + 1):
        intersections = np.bincount(target_ids[source_ids == source_id])[1:]
        if intersections.any():
            target_id = np.flatnonzero(intersections == intersections.max())[-1] + 1
            source_area = np.sum(source_ids == source_id)
            target_area = np.sum(target_ids == target_id)
            weighted_sum += source_area * 2 * intersections.max() / (source_area + target_area)
    return weighted_sum / np.count_nonzero(source_ids)


@given(st.integers(0, 1000))
def test_scores_equal_their_definitions(seed):
    predicted, truth = generate_mask_pair(seed)
    predicted_boundary = find_boundary(predicted)
    true_boundary = find_boundary(truth)
    boundary_distances = [
        ndimage.distance_transform_edt(~true_boundary)[predicted_boundary],
        ndimage.distance_transform_edt(~predicted_boundary)[true_boundary],
    ]
    flat_pair = (truth.ravel(), predicted.ravel())
    expected = {
        "dice": metrics.f1_score(*flat_pair),
        "iou": metrics.jaccard_score(*flat_pair),
        "sensitivity": metrics.recall_score(*flat_pair),
        "specificity": metrics.recall_score(*flat_pair, pos_label=0),
        "boundary_f": stats.hmean([np.mean(distances <= 2) for distances in boundary_distances]),
        "hausdorff_95": PIXEL_SIZE
        * max(np.percentile(distances, 95) for distances in boundary_distances),
    }
    actual = score_foreground(predicted, truth)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    expected_object_dice = (
        compute_one_sided_object_dice(predicted, truth)
        + compute_one_sided_object_dice(truth, predicted)
    ) / 2
    # Intersections may tie, and the reference breaks ties differently.
    assert actual["object_dice"] == pytest.approx(expected_object_dice, abs=0.01)


def test_unannotated_pixels_are_not_scored():
    truth = np.array([[0, 0, 1, 1, 255, 255]] * 3, np.uint8)
    predicted = np.array([[0, 0, 1, 1, 1, 0]] * 3, np.uint8)
    scores = score_foreground(predicted, truth)
    assert scores.pop("hausdorff_95") == 0
    assert scores.pop("false_positive_share") == 0
    assert set(scores.values()) == {1}


def test_froc_curve_matches_a_worked_example():
    """Of four lesions, one ranks above a false positive, one below it, and one below two."""
    truth = np.array([[1, 1, 1, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0, 0]], np.uint8)
    confidence = np.array([[9, 0, 8, 0, 6, 0, 4, 0, 0, 0, 7, 0, 5, 0]], np.uint8)
    counts = count_two_classes((confidence > 0).astype(np.uint8), truth, confidence)
    curve = compute_froc_curve(counts["detections"][1])
    assert curve.tolist() == [0.25, 0.25, 0.5, 0.75, 0.75, 0.75]


@pytest.mark.parametrize("gap", [0, 0.2])
def test_calibration_error_is_the_gap_between_confidence_and_accuracy(gap):
    rng = np.random.default_rng(0)
    confidence = rng.integers(128, 256, (300, 300)).astype(np.uint8)
    truth = np.ones((300, 300), np.uint8)
    predicted = (rng.random(truth.shape) < confidence / 255 - gap).astype(np.uint8)
    scores = compute_overall_scores(count_two_classes(predicted, truth, confidence))
    assert scores["calibration_error"] == pytest.approx(gap, abs=0.01)


def test_confidence_interval_matches_scipy_bootstrap():
    patients = [generate_mask_pair(seed) for seed in range(25)]
    counts = bootstrap_counts([count_two_classes(*pair) for pair in patients])
    actual = compute_overall_scores(counts)["wrong_share"]
    error_rates = [np.mean(predicted != truth) for predicted, truth in patients]
    expected = stats.bootstrap([error_rates], np.mean, method="percentile", rng=0)
    assert actual[0] == pytest.approx(np.mean(error_rates))
    assert compute_confidence_interval(actual) == pytest.approx(
        expected.confidence_interval, abs=0.003
    )


def test_single_patient_has_no_confidence_interval():
    counts = bootstrap_counts([count_two_classes(*generate_mask_pair(0))])
    assert compute_confidence_interval(compute_overall_scores(counts)["wrong_share"]) is None
