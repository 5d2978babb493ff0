"""One-to-one matches between detected centres and marked points."""

import numpy as np

from pathseg.metrics.instances import compute_instance_scores, count_point_matches, match_points


def test_each_point_matches_only_its_nearest_detection():
    predicted = np.array([[2.0, 0], [0, 0], [20, 3], [50, 0]])
    true = np.array([[20.0, 0], [0, 0], [54, 0]])
    true_indices = match_points(predicted, true, max_distance=3)
    assert true_indices.tolist() == [-1, 1, 0, -1]
    scores = compute_instance_scores(count_point_matches(true_indices, len(true)))
    assert (scores["detection_f1"], scores["count_error"]) == (4 / 7, 1 / 3)
    assert np.isnan([scores["dice"], scores["aji"], scores["pq"]]).all()


def test_no_detection_matches_nothing():
    assert match_points(np.empty((0, 2)), np.ones((2, 2)), max_distance=3).size == 0
