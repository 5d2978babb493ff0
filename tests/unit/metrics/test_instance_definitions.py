"""Instance scores, against their definitions on dense matrices of overlaps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pathseg.metrics.instances import compute_instance_scores, count_instances

INSTANCE_LABELS = arrays(np.int32, (6, 6), elements=st.integers(0, 3))


def convert_to_masks(labels):
    """Return one flattened mask for each object."""
    return labels.ravel() == np.unique(labels[labels > 0])[:, None]


@given(INSTANCE_LABELS, INSTANCE_LABELS)
def test_instance_scores_equal_their_definitions(predicted, truth):
    if not predicted.any() or not truth.any():
        return
    predicted_masks = convert_to_masks(predicted)
    true_masks = convert_to_masks(truth)
    intersections = (true_masks[:, None] & predicted_masks).sum(axis=2)
    unions = (true_masks[:, None] | predicted_masks).sum(axis=2)
    ious = intersections / unions
    true_count, predicted_count = ious.shape

    scores = compute_instance_scores(count_instances(predicted, truth))
    matched_ious = ious[ious > 0.5]
    assert scores["pq"] == pytest.approx(2 * matched_ious.sum() / (true_count + predicted_count))
    expected_f1 = 2 * len(matched_ious) / (true_count + predicted_count)
    assert scores["detection_f1"] == pytest.approx(expected_f1)
    assert scores["count_error"] == pytest.approx(abs(predicted_count - true_count) / true_count)

    if any(np.sum(row == row.max()) > 1 for row in ious if row.any()):
        return  # the AJI depends on how ties are broken
    has_overlap = ious.any(axis=1)
    best_matches = ious.argmax(axis=1)[has_overlap]
    unmatched_area = np.delete(predicted_masks, best_matches, axis=0).sum()
    unmatched_area += true_masks[~has_overlap].sum()
    union_area = unions[has_overlap, best_matches].sum() + unmatched_area
    assert scores["aji"] == pytest.approx(
        intersections[has_overlap, best_matches].sum() / union_area
    )
