"""The rows of `cells.csv`, `cells.parquet` and `cells.geojson`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.cells import dab
from pathseg.cells.ihc import GRADES
from pathseg.jobs.cells.block_detection import CellRecords
from pathseg.jobs.cells.slide_cell_index import SlideCellIndex
from pathseg.methods.nuclei.plan import CellPlan
from pathseg.results.cell_tables import (
    RATIO_DECIMALS,
    CategoricalColumn,
    CellRows,
)
from pathseg.results.display_classes import build_display_classes
from pathseg.typing import Float32Array, Float64Array, UInt8Array

_STAIN_COLUMNS = {"he": ("haematoxylin", "eosin"), "ihc": dab.COLUMN_NAMES}
_GEOMETRY_DECIMALS = 2
_PROBABILITY_DECIMALS = 3


class CellRowBuilder:
    """Joins the per-block measurements of `cells` with values that were computed for all of them.

    Parameters
    ----------
    class_indices, probabilities : (N,) arrays
        From `SlideCellIndex.classify_cells`.
    grades : (N,) array or None
        Indices into `GRADES`.
    roi_numbers : (N,) array
        Each cell's ROI in `plan.rois`, from 1, or 0.
    tissue_names : sequence of str
        The names of the tissue labels from 1.

    Attributes
    ----------
    display_classes, display_indices
        The classes in which cells are drawn, split by grade if there are grades; each cell's own.
    """

    def __init__(
        self,
        plan: CellPlan,
        cells: SlideCellIndex,
        *,
        class_indices: UInt8Array,
        probabilities: Float32Array,
        grades: UInt8Array | None,
        roi_numbers: NDArray[np.int32],
        tissue_names: Sequence[str],
    ) -> None:
        self._plan = plan
        self._cells = cells
        self._class_indices = class_indices
        self._probabilities = probabilities
        self._roi_numbers = roi_numbers
        self._tissue_names = tissue_names
        self._is_expanded = plan.cell_settings.expansion_um > 0
        self.grades = grades
        self.display_classes = build_display_classes(plan.classes, is_graded=grades is not None)
        self.display_indices = class_indices.astype(np.int64)
        if grades is not None:
            self.display_indices = self.display_indices * len(GRADES) + grades

    def iterate_rows(self) -> Iterator[CellRows]:
        """Yield the rows of each block. Without cells, yield empty rows that define the columns."""
        if not len(self._cells):
            yield self._build_rows(None, slice(0, 0))
        for records, row_slice in self._cells.iterate_blocks():
            yield self._build_rows(records, row_slice)

    def _build_rows(self, records: CellRecords | None, row_slice: slice) -> CellRows:
        """Build the rows of `records`, which are the `row_slice` of all cells."""
        plan = self._plan
        columns: dict[str, Any] = {"id": np.arange(row_slice.start, row_slice.stop) + 1}
        for name, values in self._compute_geometry_columns(records).items():
            columns[name] = values.round(_GEOMETRY_DECIMALS)
        for name, values in self._compute_ratio_columns(records).items():
            columns[name] = values.round(RATIO_DECIMALS)
        if self.grades is not None:
            columns["grade"] = CategoricalColumn(self.grades[row_slice], GRADES)
        class_names = [cell_class.name for cell_class in plan.classes]
        columns["class"] = CategoricalColumn(self._class_indices[row_slice], class_names)
        if len(class_names) > 1:
            probabilities = self._probabilities[row_slice].astype(float)
            columns["probability"] = probabilities.round(_PROBABILITY_DECIMALS)
        if plan.is_trained:
            confidence = _read_field(records, "detection_confidence")
            columns["detection_confidence"] = confidence.round(_PROBABILITY_DECIMALS)
        tissue_labels = _read_field(records, "tissue").astype(int)
        columns["region"] = CategoricalColumn(tissue_labels, [None, *self._tissue_names])
        columns["roi"] = CategoricalColumn(self._roi_numbers[row_slice], [None, *plan.rois])
        return CellRows(
            columns=columns,
            outlines=_read_outlines(records, "outline"),
            cell_outlines=_read_outlines(records, "cell_outline") if self._is_expanded else None,
            display_indices=self.display_indices[row_slice],
        )

    def _compute_geometry_columns(self, records: CellRecords | None) -> dict[str, Float64Array]:
        """Return positions, sizes and angles. The names end in the unit, except level-0 x and y."""
        unit = self._plan.length_unit
        pixel_width, pixel_height = self._cells.pixel_size
        x = _read_field(records, "x")
        y = _read_field(records, "y")
        columns = {"x": x / pixel_width, "y": y / pixel_height}
        if unit == "um":
            columns |= {"x_um": x, "y_um": y}
        for name in ("area", *self._plan.extra_area_names):
            columns[f"{name}_{unit}2"] = _read_field(records, name)
        for name in ("perimeter", "major_axis", "minor_axis"):
            columns[f"{name}_{unit}"] = _read_field(records, name)
        columns["orientation_deg"] = _read_field(records, "orientation")
        if self._is_expanded:
            columns[f"cell_area_{unit}2"] = _read_field(records, "cell_area")
        return columns

    def _compute_ratio_columns(self, records: CellRecords | None) -> dict[str, Float64Array]:
        """Return the dimensionless columns: shape factors and optical densities."""
        axis_ratio = _read_field(records, "minor_axis") / _read_field(records, "major_axis")
        area = _read_field(records, "area")
        return {
            "eccentricity": np.sqrt((1 - axis_ratio**2).clip(0)),
            "circularity": 4 * np.pi * area / _read_field(records, "perimeter") ** 2,
            **{name: _read_field(records, name) for name in _STAIN_COLUMNS[self._plan.stain]},
        }


def _read_outlines(records: CellRecords | None, name: str) -> NDArray[np.int32]:
    return np.empty((0, 3, 2), np.int32) if records is None else records[name]


def _read_field(records: CellRecords | None, name: str) -> Float64Array:
    return np.empty(0) if records is None else records[name].astype(float)
