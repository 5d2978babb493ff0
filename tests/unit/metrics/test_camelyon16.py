"""The Camelyon16 FROC, against SciPy, scikit-image and a worked example."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import regionprops

from pathseg.metrics.camelyon16 import label_metastases
from pathseg.metrics.segmentation import compute_class_scores, count_segmentation

MPP = 8


@pytest.mark.parametrize("seed", range(3))
def test_lesions_equal_their_definition(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(150, 200)), 4)
    truth = noise > np.quantile(noise, 0.93)
    dilated = ndimage.distance_transform_edt(~truth) * MPP < 75 / 2
    expected_ids, _ = ndimage.label(ndimage.binary_fill_holes(dilated), np.ones((3, 3)))
    regions = regionprops(expected_ids)
    expected_scored = [False, *(region.axis_major_length * MPP >= 275 for region in regions)]
    assert 0 < sum(expected_scored) < len(regions)

    lesion_ids, is_scored = label_metastases(truth, MPP)
    np.testing.assert_array_equal(lesion_ids > 0, expected_ids > 0)
    np.testing.assert_array_equal(
        np.r_[False, is_scored][lesion_ids], np.array(expected_scored)[expected_ids]
    )


def test_score_matches_a_worked_example():
    truth = np.zeros((100, 300), np.uint8)
    truth[10:50, 10:50] = truth[10:50, 100:140] = truth[10:50, 200:240] = 1  # 320 µm wide
    truth[15:45, 105:135] = 0  # a hole, which counts as lesion
    truth[10:50, 218:222] = 0  # a gap of 32 µm, so both halves are one lesion, which is missed
    truth[80:85, 20:25] = truth[80:85, 60:65] = 1  # isolated tumour cells
    confidence = np.zeros_like(truth)
    confidence[82, 22] = 250  # on isolated tumour cells: neither true nor false
    confidence[30, 53] = 240  # 32 µm beside the first lesion: true
    confidence[30, 30] = 230  # in the first lesion again: not counted
    confidence[30, 120] = confidence[80, 200] = 200  # in the hole, tied with a false positive
    counts = count_segmentation(
        (confidence > 0).astype(np.uint8),
        truth,
        confidence,
        class_count=2,
        pixel_size=MPP,
        has_physical_scale=True,
    )
    # From 0 to 1 false positives, the detected lesions rise linearly from 1 to 2, of 3.
    expected = np.mean([1.25, 1.5, 2, 2, 2, 2]) / 3
    assert compute_class_scores(counts)["camelyon16_froc"][1] == pytest.approx(expected)


def test_normal_slide_has_only_false_positives():
    predicted = np.eye(3, dtype=np.uint8)
    counts = count_segmentation(
        predicted, predicted * 0, predicted, class_count=2, pixel_size=MPP, has_physical_scale=True
    )
    assert counts["metastases"][1].sum(axis=1).tolist() == [0, 1, 1]
    assert np.isnan(compute_class_scores(counts)["camelyon16_froc"][1])
