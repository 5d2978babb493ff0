import numpy as np
import pytest
from scipy import stats

from pathseg.cells.marker_scores import HER2_SCORES, compute_marker_scores
from pathseg.cells.markers import MARKER_PROFILES, ScoringProtocol, grade_cells


def build_protocol(marker):
    compartment = MARKER_PROFILES[marker].compartment
    return ScoringProtocol(marker=marker, compartment=compartment, thresholds=(0.2, 0.4, 0.6))


def compute_scores(marker, grade_counts, *, area_mm2=2.0, is_tumour=True):
    protocol = build_protocol(marker)
    return compute_marker_scores(grade_counts, protocol, area_mm2=area_mm2, is_tumour=is_tumour)


@pytest.mark.parametrize(
    ("grade_counts", "expected"),
    [
        ([90, 10, 0, 0], "0"),
        ([89, 11, 0, 0], "1+"),
        ([89, 6, 5, 0], "1+"),
        ([0, 90, 10, 0], "1+"),
        ([89, 0, 11, 0], "2+"),
        ([90, 0, 0, 10], "2+"),
        ([99, 0, 0, 1], "0"),
        ([89, 0, 0, 11], "3+"),
    ],
)
def test_her2_score_needs_over_ten_percent_of_the_cells(grade_counts, expected):
    assert HER2_SCORES[compute_scores("her2", grade_counts)["her2_score"].value] == expected


@pytest.mark.parametrize(
    ("marker", "expected"),
    [("her2", [0, 1, 2, 1, 2, 3, 2, 0]), ("pd-l1", [0, 1, 2, 2, 2, 3, 3, 0])],
)
def test_only_her2_grades_need_a_complete_membrane(marker, expected):
    columns = {
        "dab_membrane": np.array([0.1, 0.3, 0.45, 0.45, 0.55, 0.9, 0.9, 0.9]),
        "membrane_completeness": np.array([1, 0.45, 1, 0.45, 0.45, 1, 0.45, 0.2]),
    }
    assert grade_cells(columns, build_protocol(marker)).tolist() == expected


def test_density_has_the_exact_poisson_interval():
    score = compute_scores("cd8", [3, 4, 3, 3])["positive_per_mm2"]
    lower_count, upper_count = np.multiply(score.interval, 2)
    assert score.value == 5
    assert stats.poisson.sf(9, lower_count) == pytest.approx(0.025)
    assert stats.poisson.cdf(10, upper_count) == pytest.approx(0.025)


@pytest.mark.parametrize("probabilities", [(0.4, 0.3, 0.2, 0.1), (0.97, 0, 0, 0.03)])
def test_h_score_interval_covers_the_true_value(probabilities):
    true_score = 100 * np.dot(probabilities, range(4))
    samples = np.random.default_rng(0).multinomial(60, probabilities, 300).tolist()
    lower, upper = np.transpose([compute_scores("er", row)["h_score"].interval for row in samples])
    assert 0.93 < np.mean((lower <= true_score) & (true_score <= upper)) < 0.999


@pytest.mark.parametrize(
    ("marker", "grade_counts", "options", "reason"),
    [
        ("her2", [19, 0, 0, 0], {}, "needs 20 cells"),
        ("pd-l1", [50, 50, 0, 0], {"is_tumour": False}, "tumour cells"),
        ("er", [50, 50, 0, 0], {"is_tumour": False}, "tumour cells"),
        ("cd3", [50, 50, 0, 0], {"area_mm2": None}, "pixel size"),
        ("cd3", [0, 0, 0, 0], {"area_mm2": 0}, "no tissue"),
    ],
)
def test_missing_score_has_a_reason(marker, grade_counts, options, reason):
    score, *_ = compute_scores(marker, grade_counts, **options).values()
    assert score.value is None
    assert reason in score.reason


def test_cells_of_release_0_3_are_graded_as_nuclei():
    settings = {"thresholds": [0.1, 0.3, 0.5], "check_nuclear": True}
    protocol = ScoringProtocol.from_summary({"ihc": {"cells": 2}, "settings": {"ihc": settings}})
    columns = {"dab": np.array([0.35, 0.35]), "dab_around": np.array([0.0, 0.5])}
    assert set(protocol.column_names) == set(columns)
    assert grade_cells(columns, protocol).tolist() == [2, 0]
