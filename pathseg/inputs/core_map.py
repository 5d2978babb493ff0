"""Core maps: the spreadsheet that says whose tissue lies at each position of a microarray.

A map is either a grid, laid out like the image, or a long table with a row for each core.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path, PurePath
from typing import Protocol

import numpy as np

from pathseg.errors import SlideError, UsageError
from pathseg.results.core_table import CORE_COLUMNS
from pathseg.results.cores import (
    PATIENT_COLUMN,
    Core,
    GridPosition,
    parse_core_name,
    parse_letters,
)
from pathseg.results.csv_columns import unescape_formula
from pathseg.typing import Mask
from pathseg.utils.csv_reader import Record, read_csv_records
from pathseg.utils.limits import MAX_CORE_COUNT

type MetadataByName = dict[str, dict[str, str]]

_NAME_COLUMNS = ("core", "core_id", "core id", "core_name", "core name", "position", "name")
_COLUMN_COLUMNS = ("column", "col")
_INPUT_COLUMN = "input"
_MAX_TITLE_LINES = 20
_MAX_GRID_LINES = 1000
_AXIS_LABEL = re.compile(
    r"(?:(?:row|column|col)[ ._-]*)?(?:(?P<number>\d{1,3})(?:[.,]0+)?|(?P<letters>[a-z]{1,2}))",
    re.IGNORECASE,
)


class CoreMap(Protocol):
    """A parsed core map. `sha256` is a hash of its content."""

    @property
    def sha256(self) -> str: ...

    def join_cores(self, cores: Sequence[Core], input_name: str) -> MetadataByName:
        """Return the map's columns for `cores`, by name. Raises `SlideError` if it does not fit."""


def read_core_map(path: Path) -> CoreMap:
    """Read the grid or the long table in the CSV file `path`. Raises `UsageError`."""
    records = read_csv_records(path)
    filled_records = [record for record in records if any(record[1])]
    if not filled_records:
        raise UsageError(f"{path}: the core map is empty. Give a patient id for each core.")
    for index in range(min(_MAX_TITLE_LINES, len(filled_records) - 1)):
        header = [cell.lower() for cell in filled_records[index][1]]
        if key_columns := _find_key_columns(header, filled_records[index + 1][1]):
            return _parse_table(path, header, key_columns, filled_records[index + 1 :])
    return _parse_grid(path, [cells for _, cells in records])


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _find_present_positions(cores: Sequence[Core]) -> Mask:
    """Return the (rows, columns) mask of the grid positions whose core is not missing."""
    positions = [core.position for core in cores if core.position]
    row_count = max((position.row for position in positions), default=0)
    column_count = max((position.column for position in positions), default=0)
    is_present = np.zeros((row_count, column_count), np.bool_)
    for core in cores:
        if core.position and not core.is_missing:
            is_present[core.position.row - 1, core.position.column - 1] = True
    return is_present


def _build_size_error(
    path: Path, input_name: str, map_shape: Sequence[int], grid_shape: Sequence[int]
) -> SlideError:
    return SlideError(
        f"{path}: the core map has {map_shape[0]} rows and {map_shape[1]} columns, but "
        f"{input_name} has {grid_shape[0]} rows and {grid_shape[1]} columns of cores. Lay the map "
        "out as the image shows the cores. To see or correct the grid, run without a core map."
    )


@dataclass(frozen=True, slots=True)
class _TableMap:
    """A long table. `entries` has the columns by position, for each `input`, or for "" alone."""

    path: Path
    entries: dict[str, dict[GridPosition, dict[str, str]]]

    @property
    def sha256(self) -> str:
        return _hash_json({key: sorted(rows.items()) for key, rows in self.entries.items()})

    def join_cores(self, cores: Sequence[Core], input_name: str) -> MetadataByName:
        input_path = PurePath(input_name)
        keys = (input_name, input_path.name, input_path.stem, "")
        entries = next((self.entries[key] for key in keys if key in self.entries), None)
        if entries is None:
            raise SlideError(
                f"{self.path}: the column {_INPUT_COLUMN!r} does not list {input_name}. Add its "
                "cores, or delete that column to use one map for all inputs."
            )
        map_shape = tuple(np.max(list(entries), axis=0).tolist())
        grid_shape = _find_present_positions(cores).shape
        if map_shape != grid_shape:
            raise _build_size_error(self.path, input_name, map_shape, grid_shape)
        return {position.name: entries[position] for position in sorted(entries)}


def _find_key_columns(header: list[str], first_row: list[str]) -> tuple[str, ...]:
    """Return the columns that give a core's position, if `header` is that of a long table."""
    for column in _COLUMN_COLUMNS:
        if "row" in header and column in header:
            return "row", column
    values = dict(zip(header, first_row, strict=False))
    return next(((name,) for name in _NAME_COLUMNS if parse_core_name(values.get(name, ""))), ())


def _parse_table(
    path: Path, header: list[str], key_columns: tuple[str, ...], records: Sequence[Record]
) -> _TableMap:
    for name, count in Counter(header).items():
        if name and count > 1:
            raise UsageError(f"{path}: column {name!r} appears twice. Keep one.")
    omitted_columns = {"", _INPUT_COLUMN, *key_columns}
    if set(CORE_COLUMNS) <= set(header):  # a copy of cores.csv, with further columns
        omitted_columns |= set(CORE_COLUMNS)
    entries: dict[str, dict[GridPosition, dict[str, str]]] = {}
    for line, cells in records:
        if any(cells[len(header) :]):
            raise UsageError(
                f"{path}, line {line}: more cells than columns. Quote any text that holds a "
                "separator."
            )
        if [cell.lower() for cell in cells] == header:
            continue
        values = dict(zip_longest(header, cells[: len(header)], fillvalue=""))
        position = _parse_position([values[column] for column in key_columns])
        if position is None:
            raise UsageError(
                f"{path}, line {line}: {', '.join(values[column] for column in key_columns)!r} is "
                "no position. Give a name such as A-1, or a row and a column from A or 1."
            )
        input_entries = entries.setdefault(values.get(_INPUT_COLUMN, ""), {})
        if position in input_entries:
            raise UsageError(
                f"{path}, line {line}: core {position.name} is listed twice. Keep one."
            )
        input_entries[position] = {
            f"map_{column}" if column in CORE_COLUMNS else column: unescape_formula(value)
            for column, value in values.items()
            if column not in omitted_columns
        }
    return _TableMap(path, entries)


def _parse_position(keys: Sequence[str]) -> GridPosition | None:
    """Parse a core's name, or its row and its column."""
    if len(keys) == 1:
        return parse_core_name(keys[0])
    row, column = map(_parse_axis_label, keys)
    return GridPosition(row, column) if row and column else None


def _parse_axis_label(text: str) -> int:
    """Return the number of a row or a column that is labelled "B", "2" or "Row 2"; else 0."""
    match = _AXIS_LABEL.fullmatch(text)
    if match is None:
        return 0
    return int(match["number"]) if match["number"] else parse_letters(match["letters"])


@dataclass(frozen=True, slots=True)
class _GridMap:
    """A grid of patient ids, without its headers.

    `title_count` is the number of leading rows that hold one cell, which may be titles.
    """

    path: Path
    rows: list[list[str]]
    title_count: int

    @property
    def sha256(self) -> str:
        return _hash_json(self.rows)

    def join_cores(self, cores: Sequence[Core], input_name: str) -> MetadataByName:
        is_present = _find_present_positions(cores)
        # A single cell is a patient only if the slide's first row has a single core too.
        has_titles = len(is_present) > 0 and is_present[0].sum() > 1
        cells = np.array(self.rows, object)
        candidates = [cells[self.title_count :], *([] if has_titles else [cells])]
        for candidate in candidates:
            is_filled = candidate != ""
            row_pairs = _align_lines(is_filled.any(axis=1), is_present.any(axis=1))
            column_pairs = _align_lines(is_filled.any(axis=0), is_present.any(axis=0))
            if row_pairs and column_pairs:
                return {
                    GridPosition(row + 1, column + 1).name: {
                        PATIENT_COLUMN: candidate[map_row, map_column]
                    }
                    for map_row, row in row_pairs
                    for map_column, column in column_pairs
                }
        is_filled = candidates[0] != ""
        map_shape = [int(np.ptp(indices)) + 1 for indices in np.nonzero(is_filled)]
        raise _build_size_error(self.path, input_name, map_shape, is_present.shape)


def _align_lines(is_filled: Mask, is_occupied: Mask) -> list[tuple[int, int]]:
    """Pair the rows, or columns, of a map with those of a slide; none if their counts differ.

    `is_filled` marks the map's lines that hold an id, and `is_occupied` the slide's that hold a
    core. Either may have empty lines between sectors that the other lacks.
    """
    filled_lines = np.flatnonzero(is_filled).tolist()
    if not filled_lines:
        return []
    map_span = range(filled_lines[0], filled_lines[-1] + 1)
    grid_lines = range(len(is_occupied))
    # If both have empty lines, dropping only the map's would move ids into the slide's gaps.
    has_gaps_in_both = len(filled_lines) < len(map_span) and not is_occupied.all()
    for map_lines, slide_lines in (
        (map_span if has_gaps_in_both else filled_lines, grid_lines),
        (filled_lines, np.flatnonzero(is_occupied).tolist()),
        (map_span, grid_lines),
        (range(len(is_filled)), grid_lines),
    ):
        if len(map_lines) == len(slide_lines):
            return list(zip(map_lines, slide_lines, strict=True))
    return []


def _parse_grid(path: Path, rows: list[list[str]]) -> _GridMap:
    # An empty line has no separators, unlike an empty row of a spreadsheet.
    rows = [cells for cells in rows if len(cells) > 1 or any(cells)]
    filled_indices = [index for index, cells in enumerate(rows) if any(cells)]
    rows = rows[: filled_indices[-1] + 1]
    width = max(index + 1 for cells in rows for index, cell in enumerate(cells) if cell)
    if (
        max(len(rows), width) > _MAX_GRID_LINES
        or sum(map(_count_filled, rows)) > 2 * MAX_CORE_COUNT
    ):
        raise UsageError(
            f"{path}: the grid exceeds the limit of {MAX_CORE_COUNT:,} cores. If the file is a "
            "long table, name its column of positions 'core'."
        )
    rows = [(cells + [""] * width)[:width] for cells in rows]
    title_count = 0
    for index, cells in enumerate(rows[:_MAX_TITLE_LINES]):
        if _count_filled(cells) > 1:
            title_count = index
            break
    header_width = _measure_header_row(path, rows[title_count], rows[title_count + 1 :])
    if header_width is not None:
        rows, title_count = rows[title_count + 1 :], 0
    if not any(map(any, rows)):
        raise UsageError(
            f"{path}: the core map has only a header. Give a patient id for each core."
        )
    body = rows[title_count:]
    first_column = min(index for cells in body for index, cell in enumerate(cells) if cell)
    labels = [cells[first_column] for cells in body]
    other_cells = [cells[first_column + 1 :] for cells in body]
    is_replicate = header_width is None and labels == ["".join(cells[:1]) for cells in other_cells]
    if header_width != first_column and not is_replicate and _is_axis(path, labels, other_cells):
        rows, title_count = other_cells, 0
    return _GridMap(path, rows, title_count)


def _count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _measure_header_row(path: Path, cells: list[str], body: list[list[str]]) -> int | None:
    """Return the index of the first label if `cells` number the columns of `body`; else None."""
    start = next(index for index, cell in enumerate(cells) if cell) if any(cells) else 0
    is_replicate = body[:1] == [cells]
    if not is_replicate and _is_axis(path, cells[start:], body):
        return start
    # The corner may hold a caption, such as "Row", but only above the labels of the rows.
    row_labels = [row[start] for row in body]
    is_caption = not _parse_axis_label(cells[start]) and _is_axis(path, row_labels, [])
    return start + 1 if is_caption and _is_axis(path, cells[start + 1 :], body) else None


def _is_axis(path: Path, labels: Sequence[str], other_rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `labels` are A, B, C or 1, 2, 3, and not the first ids of `other_rows`.

    Raises `UsageError` if they would be, but for a repeated letter.
    """
    labels = [label for label in labels if label]
    numbers = [_parse_axis_label(label) for label in labels]
    if len(numbers) < 2 or numbers[0] != 1 or not all(numbers):
        return False
    other_cells = set(_iterate_cells(other_rows))
    if not labels[0][-1].isdigit() and len(set(numbers)) > 1:
        for label, count in Counter(labels).items():
            if count > 1 and label not in other_cells:
                raise UsageError(f"{path}: the header {label!r} appears twice. Keep one.")
        return numbers == sorted(set(numbers))  # letters may skip I and O
    continues_count = str(len(numbers) + 1) in other_cells and other_cells.isdisjoint(labels)
    return numbers == list(range(1, len(numbers) + 1)) and not continues_count


def _iterate_cells(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    for cells in rows:
        yield from cells
