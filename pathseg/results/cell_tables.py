"""The tables and outlines of a result's cells: CSV, Parquet and QuPath objects."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from pathseg.inference.classes import LabelClass
from pathseg.results.csv_columns import escape_formula, format_cell_counts, format_value
from pathseg.results.file_names import CELLS_CSV, CELLS_GEOJSON, CELLS_PARQUET
from pathseg.results.summary import CellCounts, SlideCounts
from pathseg.results.vector.cell_geojson import encode_cell_features
from pathseg.results.vector.geojson import open_feature_collection
from pathseg.typing import Float32Array, UInt8Array
from pathseg.utils.threads import MapFunction

RATIO_DECIMALS = 4  # of optical densities and shape factors; no column has more
POSITION_COLUMNS = frozenset({"id", "x", "y", "x_um", "y_um"})  # no measurements in QuPath
_OUTLINE_DECIMALS = 1
UNITS_PER_PIXEL = 10**_OUTLINE_DECIMALS  # outlines are fixed-point numbers of level-0 pixels
_STATISTIC_NAMES = ("mean", "sd", "min_max_ratio", "disorder")


class CategoricalColumn(NamedTuple):
    """A column of text, in which row i has the value `names[indices[i]]`."""

    indices: NDArray[np.integer]
    names: Sequence[str | None]


class CellRows(NamedTuple):
    """The rows of N cells.

    Attributes
    ----------
    columns
        N values for each column name.
    outlines, cell_outlines
        (N, vertices, 2) x and y, in level-0 pixels times `UNITS_PER_PIXEL`: of the nuclei, and of
        the whole cells if the nuclei were expanded.
    display_indices
        (N,) indices into the list from `build_display_classes`.
    """

    columns: dict[str, NDArray[Any] | CategoricalColumn]
    outlines: NDArray[np.int32]
    cell_outlines: NDArray[np.int32] | None
    display_indices: NDArray[np.int64]


class _EncodedRows(NamedTuple):
    parquet_table: pyarrow.Table
    csv_text: pyarrow.Buffer
    geojson_text: UInt8Array


def write_cell_files(
    directory: Path,
    row_batches: Iterable[CellRows],
    display_classes: Sequence[LabelClass],
    parallel_map: MapFunction,
) -> None:
    """Stream `cells.csv`, `cells.parquet` and `cells.geojson` into `directory`, in one order.

    `row_batches` must have at least one element, which may have no rows. `display_classes` are
    those from `build_display_classes`.
    """

    def encode_batch(indexed_rows: tuple[int, CellRows]) -> _EncodedRows:
        batch_index, rows = indexed_rows
        return _encode_rows(rows, display_classes, has_header=batch_index == 0)

    with ExitStack() as stack:
        append_features = stack.enter_context(open_feature_collection(directory / CELLS_GEOJSON))
        csv_file = stack.enter_context((directory / CELLS_CSV).open("wb"))
        parquet_file = stack.enter_context((directory / CELLS_PARQUET).open("wb"))
        parquet_writer = None
        for encoded in parallel_map(encode_batch, enumerate(row_batches)):
            if parquet_writer is None:
                parquet_writer = stack.enter_context(
                    pyarrow.parquet.ParquetWriter(
                        parquet_file,
                        encoded.parquet_table.schema,
                        use_dictionary=["grade", "class", "region", "roi"],
                        write_statistics=["id", "x", "y"],
                    )
                )
            parquet_writer.write_table(encoded.parquet_table)
            csv_file.write(encoded.csv_text)
            append_features(encoded.geojson_text)


def _encode_rows(
    rows: CellRows, display_classes: Sequence[LabelClass], *, has_header: bool
) -> _EncodedRows:
    csv_stream = pyarrow.BufferOutputStream()
    csv_options = pyarrow.csv.WriteOptions(include_header=has_header)
    pyarrow.csv.write_csv(_build_table(rows, escapes_formulas=True), csv_stream, csv_options)

    geojson_text = encode_cell_features(
        ids=np.asarray(rows.columns["id"]),
        measurements={
            name: values
            for name, values in rows.columns.items()
            if isinstance(values, np.ndarray) and name not in POSITION_COLUMNS
        },
        measurement_decimals=RATIO_DECIMALS,
        nucleus_outlines=rows.outlines,
        cell_outlines=rows.cell_outlines,
        outline_decimals=_OUTLINE_DECIMALS,
        classes=display_classes,
        class_indices=rows.display_indices,
    )
    return _EncodedRows(build_parquet_table(rows), csv_stream.getvalue(), geojson_text)


def build_parquet_table(rows: CellRows) -> pyarrow.Table:
    """Build the table of `rows` that `cells.parquet` holds."""
    table = _build_table(rows, escapes_formulas=False)
    return table.append_column("outline", _build_outline_column(rows.outlines))


def _build_outline_column(outlines: NDArray[np.int32]) -> pyarrow.Array:
    cell_count, vertex_count, _ = outlines.shape
    starts = np.arange(cell_count + 1, dtype=np.int32) * (2 * vertex_count)
    coordinates = (outlines.ravel() / UNITS_PER_PIXEL).astype(np.float32)
    return pyarrow.ListArray.from_arrays(starts, coordinates)


def _build_table(rows: CellRows, *, escapes_formulas: bool) -> pyarrow.Table:
    def build_column(values: NDArray[Any] | CategoricalColumn) -> pyarrow.Array:
        if not isinstance(values, CategoricalColumn):
            return pyarrow.array(values)
        names = list(values.names)
        if escapes_formulas:
            names = [None if name is None else escape_formula(name) for name in names]
        return pyarrow.array(names, pyarrow.string()).take(values.indices)

    return pyarrow.table({name: build_column(values) for name, values in rows.columns.items()})


def read_outlines(path: Path) -> Float32Array:
    """Read the (N, vertices, 2) outlines, in level-0 pixels, from the Parquet file `path`."""
    with pyarrow.parquet.ParquetFile(path) as parquet_file:
        return extract_outlines(parquet_file.read(["outline"]))


def extract_outlines(table: pyarrow.Table) -> Float32Array:
    """Return the `outline` column of `table` as (N, vertices, 2) x and y, in level-0 pixels."""
    coordinates = table["outline"].combine_chunks().flatten().to_numpy()
    if len(table) == 0:  # the vertex count is unknown; a polygon has at least three
        return coordinates.reshape(0, 3, 2)
    return coordinates.reshape(len(table), -1, 2)


def write_region_table(path: Path, counts: SlideCounts) -> None:
    """Write `counts` to the CSV file `path`: all cells, then each region."""
    rows = [_format_region_row("all", "all", counts)]
    for region in counts["regions"]:
        rows.append(_format_region_row(region["kind"], region["name"], region))
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def _format_region_row(kind: str, name: str, counts: CellCounts) -> dict[str, str]:
    row = {"kind": kind, "name": name, "area_mm2": format_value(counts["area_mm2"])}
    row |= format_cell_counts(counts)
    if counts["ihc"]:
        for grade, cell_count in counts["ihc"]["grades"].items():
            row[f"grade_{grade}"] = str(cell_count)
    for feature, statistics in counts["architecture"].items():
        values: Mapping[str, object] = statistics or {}
        for statistic in _STATISTIC_NAMES:
            row[f"{feature}_{statistic}"] = format_value(values.get(statistic))
    return {escape_formula(column): escape_formula(value) for column, value in row.items()}
