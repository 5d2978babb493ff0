"""The IHC markers: the compartment that each stains, how a cell is graded, and what is reported.

Grades depend only on stored columns of the cell table, so new thresholds need no image.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pathseg.cells.ihc import compute_grades
from pathseg.settings.schema import Compartment, Marker
from pathseg.typing import UInt8Array

type CellColumns = Mapping[str, NDArray[Any]]  # by their names in the cell table
type ScoreName = Literal[
    "percent_positive",
    "h_score",
    "allred",
    "positive_per_mm2",
    "her2_score",
    "tumour_proportion_score",
]

# Of a membrane's circumference, the stained fraction from which it counts as complete.
_MIN_COMPLETE_FRACTION = 0.6
_MIN_PARTIAL_FRACTION = 0.3  # less is probably the membrane of a neighbour
# The density of the strongest positive nuclei of a slide that the default thresholds suit.
_STRONG_QUANTILE = 0.9
_STRONG_DENSITY = 0.9
_MAX_THRESHOLD_SCALE = 2.5
_COLUMNS_BY_COMPARTMENT = {
    "nucleus": ("dab", "dab_around"),
    "cytoplasm": ("dab_cytoplasm",),
    "membrane": ("dab_membrane", "membrane_completeness"),
}


class MarkerProfile(NamedTuple):
    """How a marker is scored, unless the settings say otherwise."""

    compartment: Compartment
    score_names: tuple[ScoreName, ...]  # the first is the one that a pathologist reports
    thresholds: tuple[float, ...] = (0.2, 0.4, 0.6)
    is_tumour_marker: bool = True  # whether only tumour cells are scored
    has_hot_spots: bool = False
    scales_thresholds: bool = False  # whether `scale_thresholds` adapts them to each slide
    min_area_um2: float = 0  # of a nucleus; a smaller object is a deposit of DAB


_UNNAMED_MARKER = MarkerProfile(
    "nucleus", ("percent_positive", "h_score", "allred"), has_hot_spots=True
)
_HORMONE_RECEPTOR = MarkerProfile("nucleus", ("allred", "percent_positive", "h_score"))
_T_CELL_MARKER = MarkerProfile(
    "membrane",
    ("positive_per_mm2", "percent_positive"),
    (0.5, 0.75, 1.0),
    is_tumour_marker=False,
    min_area_um2=15,
)
MARKER_PROFILES: dict[Marker | None, MarkerProfile] = {
    None: _UNNAMED_MARKER,
    "ki67": MarkerProfile(
        "nucleus", ("percent_positive", "h_score"), has_hot_spots=True, scales_thresholds=True
    ),
    "er": _HORMONE_RECEPTOR,
    "pr": _HORMONE_RECEPTOR,
    "her2": MarkerProfile(
        "membrane", ("her2_score", "percent_positive", "h_score"), (0.15, 0.25, 0.8)
    ),
    "cd3": _T_CELL_MARKER,
    "cd8": _T_CELL_MARKER,
    "pd-l1": MarkerProfile("membrane", ("tumour_proportion_score", "percent_positive", "h_score")),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ScoringProtocol:
    """All that decides the grades and scores of a slide's cells.

    Attributes
    ----------
    thresholds
        The three ascending DAB densities from which a cell is 1+, 2+ and 3+.
    check_nuclear
        Whether a nucleus with at least as much DAB around it as in it is negative.
    """

    marker: Marker | None
    compartment: Compartment
    thresholds: Sequence[float]
    check_nuclear: bool = True

    @classmethod
    def from_summary(
        cls, cells: Mapping[str, Any], thresholds: Sequence[float] | None = None
    ) -> Self | None:
        """Return the protocol of `cells` of summary.json, or None if its cells have no grades.

        `thresholds` replace the stored ones.
        """
        scores = cells["ihc"]
        if scores is None:
            return None
        settings = cells["settings"]["ihc"]
        return cls(
            marker=scores.get("marker"),
            compartment=scores.get("compartment", "nucleus"),  # 0.3 scored only nuclei
            thresholds=thresholds or scores.get("thresholds") or settings["thresholds"],
            check_nuclear=settings["check_nuclear"],
        )

    @property
    def profile(self) -> MarkerProfile:
        return MARKER_PROFILES[self.marker]

    @property
    def column_names(self) -> tuple[str, ...]:
        """The columns of the cell table that `grade_cells` reads. The first is thresholded."""
        if self.compartment == "membrane" and not self.profile.is_tumour_marker:
            return ("dab_ring",)  # a positive lymphocyte is stained all around
        return _COLUMNS_BY_COMPARTMENT[self.compartment]

    @property
    def has_hot_spots(self) -> bool:
        return self.profile.has_hot_spots and self.compartment == "nucleus"

    @property
    def score_names(self) -> tuple[ScoreName, ...]:
        """The scores that are reported. The Allred score is defined only for nuclei."""
        names = self.profile.score_names
        return tuple(name for name in names if name != "allred" or self.compartment == "nucleus")


def scale_thresholds(thresholds: Sequence[float], densities: NDArray[np.floating]) -> list[float]:
    """Raise `thresholds` in proportion if the positive `densities` are unusually high.

    Overdeveloped DAB, or a camera with high contrast, tints negative nuclei too.

    >>> scale_thresholds([0.2, 0.4, 0.6], np.array([0.0, 0.3, 1.8, 1.8]))
    [0.4, 0.8, 1.2]
    """
    positive_densities = densities[densities >= thresholds[0]]
    if not len(positive_densities):
        return list(thresholds)
    scale = float(np.quantile(positive_densities, _STRONG_QUANTILE)) / _STRONG_DENSITY
    scale = min(max(scale, 1), _MAX_THRESHOLD_SCALE)
    return [round(threshold * scale, 2) for threshold in thresholds]


def format_thresholds(thresholds: Sequence[float]) -> str:
    """Spell `thresholds` as the value of `--thresholds`.

    >>> format_thresholds([0.24, 0.4, 1.0])
    '0.24,0.4,1'
    """
    return ",".join(f"{threshold:g}" for threshold in thresholds)


def grade_cells(columns: CellColumns, protocol: ScoringProtocol) -> UInt8Array:
    """Return each cell's index into `GRADES`. `columns` must hold `protocol.column_names`."""
    grades = compute_grades(columns[protocol.column_names[0]], protocol.thresholds)
    if protocol.compartment == "nucleus" and protocol.check_nuclear:
        # Brown that is stronger outside the nucleus is cytoplasmic, as melanin is.
        grades[columns["dab_around"] >= columns["dab"]] = 0
    if "membrane_completeness" in protocol.column_names:
        completeness = columns["membrane_completeness"]
        grades[completeness < _MIN_PARTIAL_FRACTION] = 0
        if protocol.marker == "her2":
            # ASCO/CAP: incomplete staining is 1+ if weak, and 2+ if moderate or intense.
            is_moderate = columns["dab_membrane"] >= np.mean(protocol.thresholds[1:])
            max_grades = np.where(completeness < _MIN_COMPLETE_FRACTION, 1 + is_moderate, 3)
            grades = np.minimum(grades, max_grades).astype(np.uint8)
    return grades
