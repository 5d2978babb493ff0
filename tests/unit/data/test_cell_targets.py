"""The training targets of nuclei, from outlines and from points."""

import numpy as np

from pathseg.data.cell_points import fit_instances_to_points
from pathseg.data.cell_targets import (
    CENTRE_ID,
    UNKNOWN_ID,
    TargetChannel,
    compute_targets,
    label_nuclei,
)
from pathseg.data.class_mapping import UNANNOTATED


def compute_target_planes(mask):
    return np.moveaxis(compute_targets(mask, label_nuclei(mask)), -1, 0)


def test_directions_point_at_the_centroid():
    mask = np.zeros((11, 11, 2), np.uint16)
    mask[2:9, 2:9] = (7, 1)
    planes = compute_target_planes(mask)
    np.testing.assert_array_equal(planes[TargetChannel.FOREGROUND], mask[..., 0] > 0)
    np.testing.assert_array_equal(planes[TargetChannel.CLASS], mask[..., 1])
    assert np.argwhere(planes[TargetChannel.DEPTH] == 255).tolist() == [[5, 5]]
    x_directions = planes[TargetChannel.DIRECTION_X]
    assert x_directions[5, [0, 2, 5, 8]].tolist() == [0, 255, 128, 1]
    np.testing.assert_array_equal(planes[TargetChannel.DIRECTION_Y], x_directions.T)


def test_contacts_weigh_more_and_each_nucleus_has_the_same_class_weight():
    mask = np.zeros((12, 30, 2), np.uint16)
    mask[2:10, 2:8, 0] = 1
    mask[2:10, 8:26, 0] = 2
    planes = compute_target_planes(mask)
    assert np.flatnonzero(planes[TargetChannel.SHAPE_WEIGHT, 6] == 3).tolist() == [6, 7, 8, 9]
    assert planes[TargetChannel.SHAPE_WEIGHT, 6, [0, 3, 20]].tolist() == [1, 2, 1]  # 3 is small
    class_weights = planes[TargetChannel.CLASS_WEIGHT].astype(int)
    small_sum, large_sum = (class_weights[mask[..., 0] == index].sum() for index in (1, 2))
    np.testing.assert_allclose(small_sum, large_sum, rtol=0.02)


def test_unknown_pixels_are_not_trained_on():
    mask = np.zeros((9, 9, 2), np.uint16)
    mask[1:8, 1:8, 0] = UNKNOWN_ID
    mask[4, 4, 0] = CENTRE_ID
    planes = compute_target_planes(mask)
    assert planes[TargetChannel.FOREGROUND, 4, [0, 2, 4]].tolist() == [0, UNANNOTATED, 1]
    assert planes[TargetChannel.SHAPE_WEIGHT, 4, [0, 2, 4]].tolist() == [1, 0, 1]
    assert not planes[TargetChannel.DIRECTION_X].any()


def test_predicted_instances_are_made_to_agree_with_the_points():
    predicted_ids = np.zeros((20, 100), np.int32)
    predicted_ids[5:15, 0:20] = 1  # two points
    predicted_ids[5:15, 30:40] = 2  # no point
    predicted_ids[5:15, 50:56] = 3  # a point just outside
    points = np.array([[5.5, 10.5], [14.5, 10.5], [56.5, 10.5], [85.5, 10.5]])
    instance_ids, reserved_ids = fit_instances_to_points(predicted_ids, points, mpp=1)
    expected_ids = np.zeros_like(predicted_ids)
    expected_ids[5:15, 0:10] = 1
    expected_ids[5:15, 10:20] = 2
    expected_ids[5:15, 50:56] = 3
    np.testing.assert_array_equal(instance_ids, expected_ids)
    assert not reserved_ids[:, :70].any()
    assert reserved_ids[10, [85, 90, 99]].tolist() == [CENTRE_ID, UNKNOWN_ID, 0]
