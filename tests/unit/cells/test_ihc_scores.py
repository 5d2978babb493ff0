import numpy as np
import pytest
from scipy import stats
from support.cells import generate_centres

from pathseg.cells import ihc_scores
from pathseg.cells.ihc import compute_grades, find_hot_spots
from pathseg.settings.schema import IhcSettings


@pytest.mark.parametrize(
    ("counts", "percent_positive", "h_score", "allred"),
    [
        ([100, 0, 0, 0], 0, 0, (0, 0, 0)),
        ([995, 5, 0, 0], 0.5, 0.5, (1, 1, 2)),
        ([99, 0, 0, 1], 1, 3, (2, 3, 5)),
        ([90, 10, 0, 0], 10, 10, (2, 1, 3)),
        ([67, 3, 30, 0], 33, 63, (3, 2, 5)),
        ([66, 34, 0, 0], 34, 34, (4, 1, 5)),
        ([34, 33, 33, 0], 66, 99, (4, 1, 5)),
        ([10, 20, 30, 40], 90, 200, (5, 2, 7)),
        ([0, 0, 0, 7], 100, 300, (5, 3, 8)),
    ],
)
def test_scores_equal_worked_examples(counts, percent_positive, h_score, allred):
    scores = ihc_scores(counts)
    assert (scores["percent_positive"], scores["h_score"]) == (percent_positive, h_score)
    assert tuple(scores["allred"].values()) == allred
    interval = stats.binomtest(sum(counts[1:]), sum(counts)).proportion_ci(method="wilson")
    assert scores["interval"] == pytest.approx(100 * np.array(interval), abs=0.01)


def test_zero_cells_have_no_scores():
    assert set(ihc_scores([0, 0, 0, 0]).values()) == {None}


def test_grade_thresholds_are_inclusive():
    assert compute_grades([0.19, 0.2, 0.4, 0.59, 2], [0.2, 0.4, 0.6]).tolist() == [0, 1, 2, 2, 3]


def test_first_hot_spot_covers_the_cluster_of_positive_cells():
    points = generate_centres((3000, 3000), gap=20)
    cluster_centre = (2100, 900)
    positive_rates = np.where(np.hypot(*(points - cluster_centre).T) < 250, 0.8, 0.1)
    is_positive = np.random.default_rng(0).random(len(points)) < positive_rates
    first, *others = find_hot_spots(points, is_positive, IhcSettings())
    assert np.hypot(*(first.centre - cluster_centre)) < 45
    is_inside = np.hypot(*(points - first.centre).T) <= 250
    assert first.cell_count == is_inside.sum()
    assert first.positive_count == is_positive[is_inside].sum()
    assert all(np.hypot(*(other.centre - first.centre)) >= 500 for other in others)
