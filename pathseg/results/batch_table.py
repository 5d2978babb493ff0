"""`summary.csv`: the table with a row for each input of a batch.

Users add columns of their own. Their values are copied into any row that replaces theirs, and such
columns are written after the last of pathseg's, where a class's column cannot be mistaken for one.
"""

import csv
import io
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path

from pathseg.errors import Parameter, UsageError
from pathseg.preprocessing.quality_mask import TISSUE_CLASSES
from pathseg.results.csv_columns import escape_formula, format_cell_counts, unescape_formula
from pathseg.results.file_names import (
    BATCH_TABLE_CSV,
    OUTPUT_FILES,
    SUMMARY_JSON,
    WORKSPACE_DIRECTORY,
)
from pathseg.results.qc_columns import (
    CORE_COUNT_COLUMNS,
    QC_COLUMNS,
    format_core_counts,
    format_qc_columns,
)
from pathseg.results.summary import Summary
from pathseg.results.summary_file import read_summary
from pathseg.results.trust import TRUST_COLUMNS, format_trust_columns
from pathseg.results.workspace import is_result_directory, read_staged_summary
from pathseg.utils.owned_directories import PRIVATE_PREFIX
from pathseg.utils.text_files import MEGABYTE, SizeLimit

_FIRST_COLUMNS = ["input", "status", "result", "mpp", "tissue_mm2"]
_LAST_COLUMNS = ["seconds", "warnings", "error", "found_by"]
_FIXED_COLUMNS = {*_FIRST_COLUMNS, *_LAST_COLUMNS}
_NAMED_COLUMNS = {*_FIXED_COLUMNS, *QC_COLUMNS, *CORE_COUNT_COLUMNS, *TRUST_COLUMNS}
# The other columns between those: one for each class, and those of `format_cell_counts`.
_MEASUREMENT_COLUMN = re.compile(
    r".+_(mm2|pixels|cells)|cells|scored_over|percent_positive|h_score|allred|hot_spot_percent",
    re.DOTALL,
)
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # of a file name that is not UTF-8
_TABLE_LIMIT = SizeLimit(
    description="a batch's table",
    max_bytes=100 * MEGABYTE,  # about 300,000 rows
    remedy="Move the file away, or choose another output directory.",
)

type TableRow = dict[str, str]  # the stored text of each column, in the file's order


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How one input of a batch ended.

    Attributes
    ----------
    name : str
        The input's path, or its id in a slide list.
    folder : pathlib.Path
        Its result directory.
    found_by : str
        A hash of the file, directory or slide list through which the input was found.
    key : str
        A hash of the input's path, as in its summary.
    summary : dict or None
        The content of ``summary.json``, or None if the input failed.
    error : str
        The error message, if the input failed.
    exception : Exception or None
        The exception behind `error`.
    was_skipped : bool
        Whether the requested result already existed.
    """

    name: str
    folder: Path
    found_by: str = ""
    key: str = ""
    summary: Summary | None = None
    error: str = ""
    exception: Exception | None = field(default=None, repr=False, compare=False)
    was_skipped: bool = False

    @property
    def status(self) -> str:
        """One of "done", "empty", "partial" and "failed"."""
        return self.summary["status"] if self.summary else "failed"

    @property
    def succeeded(self) -> bool:
        """Whether the whole input was analysed."""
        return self.status in {"done", "empty"}


def read_table(output_directory: Path) -> list[TableRow]:
    """Read the rows that earlier batches wrote into `output_directory`.

    The rows that an empty or truncated table has lost are rebuilt from the results. Raises
    `UsageError` if a file of the table's name was not written by pathseg.
    """
    path = output_directory / BATCH_TABLE_CSV
    if not path.exists():
        return []
    foreign_file_error = UsageError(
        t"{path}: the file is not a table that pathseg wrote, and would be replaced. "
        t"Move it away, or choose another {Parameter('out')}."
    )
    content = _TABLE_LIMIT.read_bytes(path)
    text = content.rstrip(b"\0").decode("utf-8-sig", errors="replace")
    try:
        reader = csv.DictReader(io.StringIO(text, newline=""))
        has_header = list(reader.fieldnames or [])[: len(_FIRST_COLUMNS)] == _FIRST_COLUMNS
        is_truncated_header = ",".join(_FIRST_COLUMNS).startswith(text)
        if not has_header and not is_truncated_header:
            raise foreign_file_error
        rows = [{column: value or "" for column, value in row.items() if column} for row in reader]
    except csv.Error as error:
        raise foreign_file_error from error
    if content.endswith(b"\n"):
        return rows
    # The last row may be truncated. Keep it only if it is a failure that reaches `found_by`.
    has_suspect_row = bool(rows) and (rows[-1]["result"] or not rows[-1].get("found_by"))
    complete_rows = rows[:-1] if has_suspect_row else rows
    rebuilt_rows = _rebuild_rows(output_directory, complete_rows)
    _copy_user_values(rows[len(complete_rows) :], rebuilt_rows)
    return complete_rows + rebuilt_rows


def _rebuild_rows(output_directory: Path, known_rows: Sequence[TableRow]) -> list[TableRow]:
    """Return a row for each result in `output_directory` that `known_rows` lack."""
    known_directories = {find_row_result(output_directory, row) for row in known_rows}
    rows = []
    for directory in _search_results(output_directory):
        summary = read_staged_summary(directory) or read_summary(directory)
        if summary and directory not in known_directories:
            name = summary["input"].get("path") or summary["input"]["name"]
            outcome = Outcome(name=name, folder=directory, summary=summary)
            rows.append(_build_row(output_directory, outcome))
    return rows


def _search_results(output_directory: Path) -> list[Path]:
    """Return the published results below `output_directory`, except those of a nested batch."""
    result_directories = []
    for directory, directory_names, file_names in output_directory.walk():
        directory_names.sort()
        if directory == output_directory:
            continue
        if BATCH_TABLE_CSV in file_names:
            directory_names.clear()
        elif is_result_directory(directory):
            directory_names[:] = [
                name
                for name in directory_names
                if name not in (*OUTPUT_FILES, WORKSPACE_DIRECTORY)
                and not name.startswith(PRIVATE_PREFIX)
            ]
            if _is_published(directory):
                result_directories.append(directory)
    return result_directories


def merge_rows(
    output_directory: Path,
    previous_rows: Sequence[TableRow],
    outcomes: Sequence[Outcome],
    *,
    is_final: bool,
    is_verified: bool = False,
) -> list[TableRow]:
    """Return the rows of this job's `outcomes`, and those `previous_rows` that are still valid.

    The row of another result is kept while its directory exists. The row of another failure is
    kept until its input is tried again, or a job on the same file, directory or slide list ends.

    Parameters
    ----------
    is_final
        Whether this job has ended, so that `outcomes` covers all that its sources contain.
    is_verified
        Whether this process has already checked the results of `previous_rows`. Then a listing of
        their parent directory shows that they still exist, and they are not opened one by one.
    """
    new_rows = [_build_row(output_directory, outcome) for outcome in outcomes]
    new_results = {row["result"] for row in new_rows}
    new_inputs = {row["input"] for row in new_rows}
    obsolete_sources: set[str | None] = {None, ""}  # a failure of unknown source is never kept
    if is_final:
        obsolete_sources |= {row["found_by"] for row in new_rows}

    @cache
    def list_directory(relative_path: str) -> set[str]:
        with suppress(OSError):
            return set(os.listdir(output_directory / relative_path))  # noqa: PTH208
        return set()

    def has_result(row: TableRow) -> bool:
        parent, _, name = row["result"].rpartition("/")
        if is_verified and name in list_directory(parent):
            return True
        return find_row_result(output_directory, row) is not None

    def is_kept(row: TableRow) -> bool:
        if row["result"]:
            return row["result"] not in new_results and has_result(row)
        return row["input"] not in new_inputs and row.get("found_by") not in obsolete_sources

    kept_rows = []
    dropped_rows = []
    for row in previous_rows:
        if is_kept(row):
            kept_rows.append(row)
        else:
            dropped_rows.append(row)
    _copy_user_values(dropped_rows, new_rows)
    if not kept_rows:
        return new_rows
    # A rerun of some inputs preserves the order of the rows, in which the viewer lists them.
    previous_indices = {_get_row_key(row): index for index, row in enumerate(previous_rows)}
    return sorted(
        kept_rows + new_rows,
        key=lambda row: previous_indices.get(_get_row_key(row), len(previous_rows)),
    )


def _get_row_key(row: TableRow) -> str:
    return row["result"] or row["input"]


def _copy_user_values(old_rows: Sequence[TableRow], new_rows: Sequence[TableRow]) -> None:
    """Add to each of `new_rows` the user's columns of the old row of its result or its input."""
    rows_by_result = {row["result"]: row for row in old_rows if row["result"]}
    rows_by_input = {row["input"]: row for row in old_rows}
    for new_row in new_rows:
        old_row = rows_by_result.get(new_row["result"]) or rows_by_input.get(new_row["input"], {})
        trailing_columns = _list_trailing_columns(list(old_row))
        for column, value in old_row.items():
            is_generated = column in _NAMED_COLUMNS or _MEASUREMENT_COLUMN.fullmatch(column)
            if column in trailing_columns or not is_generated:
                new_row.setdefault(column, value)


def _list_trailing_columns(columns: Sequence[str]) -> Sequence[str]:
    """Return those of a row's `columns` that follow the last one that pathseg writes."""
    if _LAST_COLUMNS[-1] not in columns:
        return []
    following_columns = columns[columns.index(_LAST_COLUMNS[-1]) + 1 :]
    return [column for column in following_columns if column not in _FIXED_COLUMNS]


def read_updated_table(
    output_directory: Path, result_directory: Path, summary: Summary
) -> list[TableRow]:
    """Read the table, with the row of `result_directory` updated from its new `summary`."""
    resolved_directory = result_directory.resolve()
    rows = read_table(output_directory)
    for index, row in enumerate(rows):
        if find_row_result(output_directory, row) == resolved_directory:
            outcome = Outcome(
                name=unescape_formula(row["input"]),
                folder=resolved_directory,
                found_by=row.get("found_by", ""),
                summary=summary,
            )
            rows[index] = _build_row(output_directory, outcome)
            _copy_user_values([row], [rows[index]])
    return rows


def list_table_results(output_directory: Path) -> list[Path]:
    """Return the result directories that the table in `output_directory` lists, in its order."""
    try:
        rows = read_table(output_directory)
    except UsageError:
        return []
    directories = (find_row_result(output_directory, row) for row in rows)
    return [directory for directory in directories if directory is not None]


def list_batch_results(output_directory: Path) -> list[Path]:
    """Return the results in the table of `output_directory`, then any that a killed job omitted."""
    directories = [*list_table_results(output_directory), *_search_results(output_directory)]
    return list(dict.fromkeys(directories))


def find_batch_directory(result_directory: Path) -> Path | None:
    """Return the nearest parent of `result_directory` whose table lists it, if there is one."""
    resolved_directory = result_directory.resolve()
    for parent in resolved_directory.parents:
        if resolved_directory in list_table_results(parent):
            return parent
    return None


def find_row_result(output_directory: Path, row: TableRow) -> Path | None:
    """Return the directory that the `result` column of `row` names, if its result is published."""
    stored_name = row["result"]
    decoded_name = _ESCAPED_BYTE.sub(lambda match: chr(int(match[1], 16)), stored_name)
    # An escape sequence may also be the literal name of a directory, so each reading is tried.
    candidates = [
        stored_name,
        unescape_formula(stored_name),
        decoded_name,
        unescape_formula(decoded_name),
    ]
    for name in dict.fromkeys(candidates):
        if name and _is_published(output_directory / name):
            return output_directory / name
    return None


def _is_published(directory: Path) -> bool:
    return (directory / SUMMARY_JSON).is_file() or read_staged_summary(directory) is not None


def list_columns(rows: Sequence[TableRow]) -> list[str]:
    """Return the header of a table of `rows`."""
    row_headers = dict.fromkeys(map(tuple, rows))
    user_columns = dict.fromkeys(chain.from_iterable(map(_list_trailing_columns, row_headers)))
    middle_columns = [
        column
        for column in dict.fromkeys(chain.from_iterable(row_headers))
        if column not in _FIXED_COLUMNS and column not in user_columns
    ]
    return [*_FIRST_COLUMNS, *middle_columns, *_LAST_COLUMNS, *user_columns]


def format_rows(rows: Sequence[TableRow], columns: Sequence[str], *, has_header: bool) -> bytes:
    """Return `rows` as the lines of a CSV file with `columns`."""
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    if has_header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def _build_row(output_directory: Path, outcome: Outcome) -> TableRow:
    row = {"input": outcome.name, "status": outcome.status, "result": ""}
    if summary := outcome.summary or _read_earlier_summary(outcome):
        row |= _format_areas(summary)
        if "cells" in summary:
            row |= format_cell_counts(summary["cells"])
        if "cores" in summary:
            row |= format_core_counts(summary["cores"])
        if "qc" in summary:
            row |= format_qc_columns(summary["qc"])
        row |= format_trust_columns(summary)
        row["result"] = outcome.folder.relative_to(output_directory).as_posix()
        row["seconds"] = f"{summary['seconds']['total']:.2f}"
        row["warnings"] = " ".join(summary["warnings"])
    row["error"] = outcome.error
    row["found_by"] = outcome.found_by
    return {_encode_text(column): _encode_text(value) for column, value in row.items()}


def _format_areas(summary: Summary) -> TableRow:
    """Format the area of the tissue and of each class: in mm², or in pixels without a scale."""
    classes = summary["classes"]
    mpp = summary["input"]["mpp"]
    if not mpp:
        return {f"{area['name']}_pixels": str(area["pixels"]) for area in classes}
    if classes:
        tissue_areas = [area for area in classes if area.get("is_tissue", True)]
        tissue_mm2: float | None = sum(area["area_mm2"] or 0 for area in tissue_areas)
    elif "cells" in summary:
        tissue_mm2 = summary["cells"]["area_mm2"]
    elif "qc" in summary:
        quality_areas = summary["qc"]["quality"]["classes"]
        tissue_mm2 = sum(quality_areas[value.key]["area_mm2"] or 0 for value in TISSUE_CLASSES)
    else:
        return {"mpp": f"{mpp[0]:.6g}"}
    return {
        "mpp": f"{mpp[0]:.6g}",
        "tissue_mm2": f"{tissue_mm2:.6f}",
        **{f"{area['name']}_mm2": f"{area['area_mm2']:.6f}" for area in classes},
    }


def _read_earlier_summary(outcome: Outcome) -> Summary | None:
    """Return the result that a failed input has from an earlier run; they share one row."""
    summary = read_summary(outcome.folder)
    return summary if summary and summary["input"]["key"] == outcome.key else None


def _encode_text(text: str) -> str:
    """Return `text` as the table stores it, with the bytes that are not UTF-8 escaped."""
    return escape_formula(text).encode(errors="backslashreplace").decode()
