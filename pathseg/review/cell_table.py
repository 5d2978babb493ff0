"""A result's `cells.parquet`, read one column or one row group at a time."""

from functools import cached_property, lru_cache
from threading import Lock
from typing import Any

import numpy as np
import pyarrow.compute
import shapely
from numpy.typing import ArrayLike, NDArray
from pyarrow.parquet import ParquetFile

from pathseg.cells.markers import ScoringProtocol
from pathseg.inference.classes import get_summary_classes
from pathseg.results.cell_tables import POSITION_COLUMNS, extract_outlines
from pathseg.results.file_names import CELLS_PARQUET
from pathseg.results.result import Result
from pathseg.typing import Float32Array, Float64Array, UInt8Array
from pathseg.utils.geometry import PixelBox

_MAX_CACHED_COLUMNS = 6
_MAX_CACHED_GROUPS = 32
_MAX_CELL_RADIUS_UM = 40
_ASSUMED_MPP = 0.5  # of a slide without a pixel size
_CANDIDATE_COUNT = 4  # the nearest centres, whose outlines are tested


class CellTable:
    """The N cells of `result`. Positions are in level-0 pixels. Any thread may read.

    Attributes
    ----------
    summary
        The `cells` of the result's summary.
    protocol : ScoringProtocol or None
        None if the cells have no IHC grades.
    measurement_names : list of str
        The numeric columns, except positions.
    """

    def __init__(self, result: Result) -> None:
        input_info = result.summary["input"]
        self.result = result
        self.summary = result.summary["cells"]
        self.classes = get_summary_classes(self.summary)
        self.protocol = ScoringProtocol.from_summary(self.summary)
        self.box = PixelBox(right=input_info["width"], bottom=input_info["height"])
        self.mpp = input_info["mpp"][0] if input_info["mpp"] else _ASSUMED_MPP
        self._file = ParquetFile(result.folder / CELLS_PARQUET)
        self._file_lock = Lock()
        self.measurement_names = [
            field.name
            for field in self._file.schema_arrow
            if pyarrow.types.is_floating(field.type) and field.name not in POSITION_COLUMNS
        ]
        row_counts = [
            self._file.metadata.row_group(index).num_rows
            for index in range(self._file.num_row_groups)
        ]
        self._group_starts = np.cumsum([0, *row_counts])
        self._group_bounds = _read_group_bounds(self._file)
        self.read_column = lru_cache(_MAX_CACHED_COLUMNS)(self._read_column)
        self.read_outlines = lru_cache(_MAX_CACHED_GROUPS)(self._read_outlines)
        self._read_measurements = lru_cache(2)(self._read_group_measurements)

    @cached_property
    def points(self) -> Float64Array:
        """The (N, 2) x and y of the centres."""
        return np.c_[self._read_column("x"), self._read_column("y")]

    def read_indices(self, name: str, values: list[str]) -> UInt8Array:
        """Return the index in `values` of each cell's text in the column `name`."""
        with self._file_lock:
            column = self._file.read([name], use_threads=False)[name]
        return pyarrow.compute.index_in(column, pyarrow.array(values)).to_numpy().astype(np.uint8)

    def list_groups(self, box: PixelBox) -> dict[int, slice]:
        """Return the rows of each row group, by its index, whose cells may reach into `box`."""
        box = box.expand_by(int(_MAX_CELL_RADIUS_UM / self.mpp))
        return {
            index: slice(self._group_starts[index], self._group_starts[index + 1])
            for index, bounds in self._group_bounds.items()
            if (bounds & box).area
        }

    def find_cell(self, point: ArrayLike, tolerance: float) -> int | None:
        """Return the row of the nucleus nearest to `point`, if it is within `tolerance` of it."""
        x, y = np.asarray(point).tolist()
        box = PixelBox(left=int(x), top=int(y), right=int(x) + 1, bottom=int(y) + 1)
        groups = self.list_groups(box.expand_by(int(tolerance))).values()
        if not groups:
            return None
        rows = np.r_[*groups]
        centre_distances = np.hypot(*(self.points[rows] - (x, y)).T)
        candidates = rows[np.argsort(centre_distances)[:_CANDIDATE_COUNT]]
        outlines = shapely.polygons([self.read_outline(row) for row in candidates])
        distances = shapely.distance(outlines, shapely.Point(x, y))
        return int(candidates[distances.argmin()]) if distances.min() <= tolerance else None

    def read_outline(self, row: int) -> Float32Array:
        """Return the (V, 2) vertices of the nucleus in `row`."""
        group_index, group_row = self._locate_row(row)
        return self.read_outlines(group_index)[group_row]

    def format_cell(self, row: int, grade: str | None = None) -> tuple[str, list[str]]:
        """Return a title for the cell in `row`, which has `grade`, and each of its measurements."""
        group_index, group_row = self._locate_row(row)
        (values,) = self._read_measurements(group_index).slice(group_row, 1).to_pylist()
        measurements = {name: f"{name} {values[name]:.4g}" for name in self.measurement_names}
        if grade and self.protocol:
            grade += f" ({measurements[self.protocol.column_names[0]]})"
        region = values["region"] and f"in {values['region']}"
        title = ", ".join(filter(None, [values["class"], grade, region]))
        return f"Cell {values['id']}: {title}", list(measurements.values())

    def _locate_row(self, row: int) -> tuple[int, int]:
        """Return the index of the row group that holds `row`, and the row's index within it."""
        group_index = int(np.searchsorted(self._group_starts, row, side="right")) - 1
        return group_index, int(row - self._group_starts[group_index])

    def _read_column(self, name: str) -> NDArray[Any]:
        with self._file_lock:
            return self._file.read([name], use_threads=False)[name].to_numpy()

    def _read_outlines(self, group_index: int) -> Float32Array:
        return extract_outlines(self._read_group(group_index, ["outline"]))

    def _read_group_measurements(self, group_index: int) -> pyarrow.Table:
        names = [name for name in self._file.schema_arrow.names if name != "outline"]
        return self._read_group(group_index, names)

    def _read_group(self, group_index: int, names: list[str]) -> pyarrow.Table:
        with self._file_lock:
            return self._file.read_row_group(group_index, names, use_threads=False)


def _read_group_bounds(file: ParquetFile) -> dict[int, PixelBox]:
    """Return the box of the centres of each non-empty row group of `file`, from its statistics."""
    column_names = file.schema_arrow.names
    bounds = {}
    for group_index in range(file.num_row_groups):
        group = file.metadata.row_group(group_index)
        if group.num_rows:
            x, y = (group.column(column_names.index(axis)).statistics for axis in "xy")
            bounds[group_index] = PixelBox(
                left=int(x.min), top=int(y.min), right=int(x.max) + 1, bottom=int(y.max) + 1
            )
    return bounds
