"""The scores of a group of graded cells, with 95% intervals. `cells` and `measure` both use them.

Every score is a function of the number of cells of each grade. Intervals cover sampling error only.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pathseg.cells.ihc import GRADES, Z_95, ihc_scores
from pathseg.cells.markers import ScoreName, ScoringProtocol
from pathseg.typing import UInt8Array

MIN_SCORED_CELLS = 20
HER2_SCORES = ("0", "1+", "2+", "3+")
_HER2_CUTOFF = Fraction(1, 10)
# Fewer 3+ cells than either of these are taken for artefacts, not for a 3+ subclone.
_MIN_SUBCLONE_FRACTION = Fraction(1, 20)
_MIN_SUBCLONE_CELLS = 5
_MAX_H_SCORE = 300
_UNITS: dict[ScoreName, str] = {
    "percent_positive": "percent",
    "tumour_proportion_score": "percent",
    "positive_per_mm2": "per_mm2",
    "h_score": "score",
    "allred": "score",
    "her2_score": "score",
}


class Score(NamedTuple):
    """A `value`, or else the `reason` why there is none. HER2's is an index into `HER2_SCORES`."""

    unit: str
    value: float | None = None
    interval: list[float] | None = None
    reason: str | None = None


def count_grades(grades: UInt8Array) -> list[int]:
    """Return the numbers of negative, 1+, 2+ and 3+ cells among `grades`."""
    return [int(count) for count in np.bincount(grades, minlength=len(GRADES))]


def compute_marker_scores(
    grade_counts: Sequence[int],
    protocol: ScoringProtocol,
    *,
    area_mm2: float | None,
    is_tumour: bool,
) -> dict[ScoreName, Score]:
    """Compute each of `protocol.score_names`.

    Parameters
    ----------
    grade_counts
        From `count_grades`.
    area_mm2
        The analysed area in which the cells were counted; None if the pixel size is unknown, and
        NaN if the area is not recorded.
    is_tumour
        Whether the cells were selected as tumour: by cell class, tissue class or ROI.
    """
    scores = {}
    for name in protocol.score_names:
        if reason := _find_missing_reason(name, sum(grade_counts), area_mm2, is_tumour=is_tumour):
            scores[name] = Score(_UNITS[name], reason=reason)
        else:
            scores[name] = Score(_UNITS[name], *_compute_score(name, grade_counts, area_mm2 or 0))
    return scores


def _find_missing_reason(
    name: ScoreName, cell_count: int, area_mm2: float | None, *, is_tumour: bool
) -> str | None:
    if name == "positive_per_mm2":
        if area_mm2 is None:
            return "the pixel size is unknown"
        if math.isnan(area_mm2):
            return "the result does not record the analysed area"
        return None if area_mm2 else "no tissue was analysed"
    if cell_count < MIN_SCORED_CELLS:
        return f"a score needs {MIN_SCORED_CELLS} cells, and there are {cell_count}"
    if name in {"allred", "tumour_proportion_score"} and not is_tumour:
        return "the score is defined for tumour cells, and no tumour class or ROI selects them"
    return None


def _compute_score(
    name: ScoreName, grade_counts: Sequence[int], area_mm2: float
) -> tuple[float, list[float] | None]:
    """Return the value of the score `name`, and its interval if it has one."""
    scores = ihc_scores(grade_counts)
    match name:
        case "percent_positive" | "tumour_proportion_score":
            return scores["percent_positive"], scores["interval"]
        case "h_score":
            return scores["h_score"], _compute_h_score_interval(grade_counts)
        case "allred":
            return scores["allred"]["score"], None
        case "her2_score":
            return _compute_her2_score(grade_counts), None
        case "positive_per_mm2":
            positive_count = sum(grade_counts[1:])
            bounds = compute_poisson_interval(positive_count)
            return positive_count / area_mm2, [bound / area_mm2 for bound in bounds]


def compute_poisson_interval(count: int) -> list[float]:
    """Return the exact 95% interval of the mean of a Poisson `count` (Garwood, 1936)."""
    from scipy.special import gammaincinv

    lower_bound = gammaincinv(count, 0.025) if count else 0
    return [float(lower_bound), float(gammaincinv(count + 1, 0.975))]


def _compute_h_score_interval(grade_counts: Sequence[int]) -> list[float]:
    """Return the interval of the mean grade, times 100, by Agresti and Coull's adjustment.

    The pseudo-counts at both ends of the scale keep it from collapsing if all grades are equal.
    """
    weights = np.add(grade_counts, np.array([1, 0, 0, 1]) * Z_95**2 / 2)
    values = np.linspace(0, _MAX_H_SCORE, len(GRADES))
    mean = np.average(values, weights=weights)
    standard_error = np.sqrt(np.average((values - mean) ** 2, weights=weights) / weights.sum())
    bounds = mean + np.array([-Z_95, Z_95]) * standard_error
    return [round(float(bound), 2) for bound in bounds.clip(0, _MAX_H_SCORE)]


def _compute_her2_score(grade_counts: Sequence[int]) -> int:
    """Return the highest grade that over 10% of the cells reach; a smaller 3+ subclone gives 2.

    This is the ASCO/CAP rule for breast cancer: Wolff et al., J. Clin. Oncol. 36(20), 2018.
    """
    cell_count = sum(grade_counts)
    score = sum(sum(grade_counts[grade:]) > _HER2_CUTOFF * cell_count for grade in (1, 2, 3))
    has_subclone = (
        grade_counts[3] >= _MIN_SUBCLONE_CELLS
        and grade_counts[3] >= _MIN_SUBCLONE_FRACTION * cell_count
    )
    return max(score, 2) if has_subclone else score
