"""Scores of a nuclear IHC marker: grades, percent positive, H-score, Allred score and hot spots."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathseg.settings.schema import IhcSettings
from pathseg.typing import Float64Array, UInt8Array

GRADES = ("negative", "1+", "2+", "3+")
Z_95 = 1.959964  # the two-sided 95% quantile of the normal distribution
_BINS_PER_DIAMETER = 11  # of the grid of candidate hot-spot centres
_MAX_BIN_COUNT = 4e6


class HotSpot(NamedTuple):
    """A disc with a high fraction of positive cells."""

    centre: Float64Array  # x and y, in µm
    cell_count: int
    positive_count: int


def compute_grades(dab_densities: ArrayLike, thresholds: Sequence[float]) -> UInt8Array:
    """Return indices into `GRADES`: how many ascending `thresholds` each density reaches."""
    return np.searchsorted(thresholds, dab_densities, side="right").astype(np.uint8)


def ihc_scores(counts: Sequence[int]) -> dict[str, Any]:
    """Compute the scores of a nuclear marker from the number of cells of each grade.

    Parameters
    ----------
    counts : sequence of four ints
        The numbers of negative, 1+, 2+ and 3+ cells.

    Returns
    -------
    scores : dict
        ``percent_positive``; its 95% Wilson ``interval``; ``h_score``, from 0 to 300; and
        ``allred`` [1]_, with its ``proportion`` (0 to 5), ``intensity`` (0 to 3) and their sum,
        ``score``. All four are None if there are no cells.

    Raises
    ------
    ValueError
        If `counts` does not hold four non-negative numbers.

    References
    ----------
    .. [1] Allred, Harvey, Berardo and Clark, Mod. Pathol. 11(2), 1998.

    Examples
    --------
    >>> from pathseg.cells import ihc_scores
    >>> scores = ihc_scores([10, 20, 30, 40])
    >>> scores["percent_positive"], scores["h_score"]
    (90.0, 200.0)
    >>> scores["allred"]
    {'proportion': 5, 'intensity': 2, 'score': 7}
    """
    if len(counts) != len(GRADES) or min(counts) < 0:
        raise ValueError(f"counts must be the numbers of negative, 1+, 2+ and 3+ cells: {counts}.")
    cell_count = int(sum(counts))
    if not cell_count:
        return dict.fromkeys(["percent_positive", "interval", "h_score", "allred"])
    positive_count = int(sum(counts[1:]))
    grade_sum = sum(grade * int(count) for grade, count in enumerate(counts))
    proportion = _compute_allred_proportion(Fraction(positive_count, cell_count))
    intensity = 0
    if positive_count:
        intensity = _compute_allred_intensity(Fraction(grade_sum, positive_count))
    return {
        "percent_positive": 100 * positive_count / cell_count,
        "interval": _compute_wilson_interval(positive_count, cell_count),
        "h_score": 100 * grade_sum / cell_count,
        "allred": {
            "proportion": proportion,
            "intensity": intensity,
            "score": proportion + intensity,
        },
    }


def _compute_wilson_interval(positive_count: int, cell_count: int) -> list[float]:
    """Return the bounds of the 95% Wilson score interval, in percent."""
    negative_fraction = 1 - Fraction(positive_count, cell_count)
    centre = positive_count + Z_95**2 / 2
    half_width = Z_95 * (positive_count * negative_fraction + Z_95**2 / 4) ** 0.5
    # `abs` removes the sign that rounding error gives to a lower bound of 0.
    return [
        round(abs(100 * bound / (cell_count + Z_95**2)), 2)
        for bound in (centre - half_width, centre + half_width)
    ]


def _compute_allred_proportion(positive_fraction: Fraction) -> int:
    if positive_fraction > Fraction(2, 3):
        return 5
    if positive_fraction > Fraction(1, 3):
        return 4
    if positive_fraction > Fraction(1, 10):
        return 3
    if positive_fraction >= Fraction(1, 100):
        return 2
    return 1 if positive_fraction > 0 else 0


def _compute_allred_intensity(mean_grade: Fraction) -> int:
    """Divide the positive cells' mean grade, 1 to 3, into three equal ranges, as QuPath does."""
    if mean_grade > Fraction(7, 3):
        return 3
    if mean_grade > Fraction(5, 3):
        return 2
    return 1


def find_hot_spots(
    points: Float64Array, is_positive: NDArray[np.bool_], settings: IhcSettings
) -> list[HotSpot]:
    """Find the non-overlapping discs with the highest positive fraction, in descending order.

    `points` are the (N, 2) cell centres in µm, and `is_positive` has a value for each. Candidate
    discs are ranked on a grid of bins; the cells of the selected ones are then counted exactly.
    """
    if len(points) < settings.hot_spot_cells or not is_positive.any():
        return []
    diameter = settings.hot_spot_um
    min_bin_size = np.sqrt(np.ptp(points, axis=0).prod() / _MAX_BIN_COUNT)
    bin_size = max(diameter / _BINS_PER_DIAMETER, min_bin_size)
    origin = points.min(axis=0)
    priorities = _rank_candidate_discs(
        ((points - origin) // bin_size).astype(np.int64),
        is_positive,
        radius=diameter / bin_size / 2,
        min_cell_count=settings.hot_spot_cells,
    )

    bin_rows, bin_columns = np.ogrid[: priorities.shape[0], : priorities.shape[1]]
    order = np.argsort(points[:, 0])
    sorted_x = points[order, 0]
    hot_spots: list[HotSpot] = []
    while len(hot_spots) < settings.hot_spots and priorities.max() > 0:
        row, column = np.unravel_index(priorities.argmax(), priorities.shape)
        priorities[row, column] = 0
        centre = origin + (np.array([column, row]) + 0.5) * bin_size
        start, stop = np.searchsorted(sorted_x, [centre[0] - diameter, centre[0] + diameter])
        nearby = order[start:stop]
        inside = nearby[np.hypot(*(points[nearby] - centre).T) <= diameter / 2]
        if len(inside) >= settings.hot_spot_cells:
            hot_spots.append(HotSpot(centre, len(inside), int(is_positive[inside].sum())))
            would_overlap = np.hypot(bin_columns - column, bin_rows - row) * bin_size < diameter
            priorities[would_overlap] = 0
    return sorted(hot_spots, key=lambda spot: -spot.positive_count / spot.cell_count)


def _rank_candidate_discs(
    cell_bins: NDArray[np.int64],
    is_positive: NDArray[np.bool_],
    *,
    radius: float,
    min_cell_count: int,
) -> Float64Array:
    """Return the priority of the disc of `radius` bins around each bin; 0 if it is ineligible.

    `cell_bins` holds the column and row of each cell. The priority is the positive fraction less
    its standard error: a disc at the tissue's edge has few cells, and would often win by chance.
    """
    columns, rows = cell_bins.T
    shape = (rows.max() + 1, columns.max() + 1)
    extent = int(radius)
    disc = np.hypot(*np.ogrid[-extent : extent + 1, -extent : extent + 1]) <= radius

    def count_in_discs(weights: Any) -> Float64Array:
        counts = np.bincount(rows * shape[1] + columns, weights, shape[0] * shape[1]).astype(float)
        sums = cv2.filter2D(
            counts.reshape(shape), -1, disc.astype(float), borderType=cv2.BORDER_CONSTANT
        )
        return sums.round()

    cell_counts = count_in_discs(None)
    positive_counts = count_in_discs(is_positive)
    divisors = cell_counts.clip(1)
    standard_deviations = np.sqrt(positive_counts * (1 - positive_counts / divisors))
    priorities: Float64Array = (positive_counts - standard_deviations) / divisors
    has_cells = np.zeros(shape, np.bool_)
    has_cells[rows, columns] = True
    priorities[(cell_counts < min_cell_count) | ~has_cells] = 0
    return priorities
