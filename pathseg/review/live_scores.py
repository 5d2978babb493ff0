"""The IHC scores of stored cells at any thresholds, by the functions of `cells` and `measure`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.cells.ihc import GRADES, find_hot_spots
from pathseg.cells.marker_scores import HER2_SCORES, Score, compute_marker_scores, count_grades
from pathseg.cells.markers import ScoreName, grade_cells
from pathseg.errors import UsageError
from pathseg.measurement.analysed_area import AnalysedArea
from pathseg.measurement.class_roles import ClassRoles
from pathseg.measurement.roi_sources import RoiSource
from pathseg.measurement.stored_cells import StoredCells
from pathseg.measurement.stored_labels import StoredLabels
from pathseg.results.cores import Core, assign_points_to_cores, read_cores
from pathseg.results.file_names import LABELS_ZARR
from pathseg.results.input_record import read_input_record
from pathseg.results.result import Result
from pathseg.review.cell_table import CellTable
from pathseg.settings.loading import load_settings
from pathseg.settings.schema import IhcSettings
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox

_SCORE_FORMATS: dict[ScoreName, tuple[str, str]] = {  # a title, and the format of a value
    "percent_positive": ("Positive", "{:.1f}%"),
    "tumour_proportion_score": ("Tumour proportion score", "{:.1f}%"),
    "positive_per_mm2": ("Positive per mm²", "{:,.0f}"),
    "h_score": ("H-score", "{:.0f}"),
    "allred": ("Allred score", "{:.0f}"),
    "her2_score": ("HER2 score", ""),
}


class ScoredSpecimen(NamedTuple):
    """The slide, or one core: the `rows` of its scored cells, and its `box` in level-0 pixels."""

    name: str
    rows: NDArray[np.integer]
    area_mm2: float | None
    box: PixelBox


class LiveScorer:
    """Scores the cells of `table`, which must be graded, by the labels and cores of `result`.

    `tumour_class` is as for `pathseg measure`.

    Attributes
    ----------
    specimens : list of ScoredSpecimen
        The cores that are not missing or, if there are no cores, the slide.
    population : str
        Which cells are scored, as in "nuclei in epithelium".
    """

    def __init__(self, table: CellTable, result: Result, tumour_class: str | None = None) -> None:
        assert table.protocol
        self.protocol = table.protocol
        self._table = table
        self._columns = {name: table.read_column(name) for name in self.protocol.column_names}
        summary = result.summary
        settings = load_settings(measurement={"tumour_class": tumour_class})
        roles = ClassRoles.from_summary(summary, settings.measurement)
        labels = StoredLabels(result.file(LABELS_ZARR), summary, map) if roles.has_labels else None
        cells = StoredCells.read(result, labels, roles, self.protocol, settings)
        self._is_tumour = cells.is_tumour is not None
        self.population = cells.tumour_description
        rows = cells.ids - 1 if cells.is_tumour is None else cells.ids[cells.is_tumour] - 1
        self.specimens = _list_specimens(table, result, rows, labels, roles)

    def grade_cells(self, thresholds: Sequence[float]) -> UInt8Array:
        """Return the grade of every row of the table, at three ascending `thresholds`."""
        return grade_cells(self._columns, replace(self.protocol, thresholds=thresholds))

    def compute_scores(
        self, grades: UInt8Array, specimen: ScoredSpecimen
    ) -> dict[ScoreName, Score]:
        """Return the marker's scores of `specimen`, given the result of `grade_cells`."""
        return compute_marker_scores(
            count_grades(grades[specimen.rows]),
            self.protocol,
            area_mm2=specimen.area_mm2,
            is_tumour=self._is_tumour,
        )

    def format_scores(self, grades: UInt8Array, specimen: ScoredSpecimen) -> str:
        """Return a line for each score of `specimen`, and two for the cells that they are over."""
        scores = self.compute_scores(grades, specimen)
        counts = zip(GRADES, count_grades(grades[specimen.rows]), strict=True)
        return "\n".join(
            [
                *(_format_score(name, score) for name, score in scores.items()),
                f"Over {self.population}: {len(specimen.rows):,}",
                ", ".join(f"{grade}: {count:,}" for grade, count in counts),
            ]
        )

    def find_hot_spot(self, grades: UInt8Array, specimen: ScoredSpecimen) -> HotSpotView:
        """Return the most positive disc of `specimen`. Raises `UsageError` if there is none."""
        table = self._table
        settings = IhcSettings(**table.summary["settings"]["ihc"])
        mpp = np.array(table.result.summary["input"]["mpp"] or (1, 1))
        is_positive = grades[specimen.rows] > 0
        spots = find_hot_spots(table.points[specimen.rows] * mpp, is_positive, settings)
        if not spots:
            raise UsageError(
                f"No disc of {settings.hot_spot_um:g} µm has {settings.hot_spot_cells} scored "
                "cells, with a positive one among them."
            )
        centre, cell_count, positive_count = spots[0]
        x, y = centre / mpp
        text = f"Hot spot: {positive_count / cell_count:.1%} of {cell_count:,} cells are positive."
        return HotSpotView(x, y, settings.hot_spot_um / 2 / mpp[0], text)


class HotSpotView(NamedTuple):
    """A disc in level-0 pixels, and a sentence with its score."""

    x: float
    y: float
    radius: float
    description: str


def _list_specimens(
    table: CellTable,
    result: Result,
    rows: NDArray[np.integer],
    labels: StoredLabels | None,
    roles: ClassRoles,
) -> list[ScoredSpecimen]:
    """Divide the scored `rows` of `table` among the cores of `result`, if it has any."""
    cores = [core for core in read_cores(result.folder, result.summary) if not core.is_missing]
    areas = _measure_specimen_areas(result, cores, labels, roles)
    if not cores:
        return [ScoredSpecimen("slide", rows, areas[0], table.box)]
    core_indices = assign_points_to_cores(cores, table.points[rows])
    specimens = []
    for index, (core, area_mm2) in enumerate(zip(cores, areas, strict=True)):
        left, top, right, bottom = map(int, core.geometry.bounds)
        box = PixelBox(left=left, top=top, right=right, bottom=bottom)
        specimens.append(ScoredSpecimen(core.name, rows[core_indices == index], area_mm2, box))
    return specimens


def _measure_specimen_areas(
    result: Result, cores: Sequence[Core], labels: StoredLabels | None, roles: ClassRoles
) -> list[float | None]:
    """Return the analysed mm² of each of `cores` or, without any, of the slide, as `measure` does.

    An area is None if the pixel size is unknown, and NaN if `result` does not record it.
    """
    summary = result.summary
    bounds = shapely.box(0, 0, summary["input"]["width"], summary["input"]["height"])
    regions = [core.geometry.intersection(bounds) for core in cores] or [bounds]
    if not summary["input"]["mpp"]:
        return [None] * len(regions)
    record = read_input_record(result.folder, summary)
    rois = RoiSource(None, [], None).read_rois(result.folder.name, summary, record)
    label_areas = labels.measure_areas(regions) if labels else np.zeros((len(regions), 1))
    analysed_area = AnalysedArea(result, labels, rois.by_digest)
    areas = analysed_area.measure_regions(regions, label_areas, has_cores=bool(cores))
    return [float(area) for area in areas[:, [0, *roles.tissue_labels]].sum(axis=1)]


def _format_score(name: ScoreName, score: Score) -> str:
    title, value_format = _SCORE_FORMATS[name]
    if score.value is None:
        return f"{title}: none, since {score.reason}"
    if name == "her2_score":
        return f"{title}: {HER2_SCORES[int(score.value)]}"
    text = f"{title}: {value_format.format(score.value)}"
    if score.interval:
        text += " (95% CI {} to {})".format(*map(value_format.format, score.interval))
    return text


def order_thresholds(thresholds: Sequence[float], moved_index: int, step: float) -> list[float]:
    """Move the other `thresholds`, if necessary, so that all ascend by at least `step`.

    >>> order_thresholds([0.5, 0.4, 0.6], 0, 0.01)
    [0.5, 0.51, 0.6]
    """
    ordered = []
    for index, value in enumerate(thresholds):
        limit = thresholds[moved_index] + (index - moved_index) * step
        ordered.append(round(max(value, limit) if index > moved_index else min(value, limit), 6))
    return ordered
