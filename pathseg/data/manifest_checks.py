"""Checks of a manifest CSV for misspelt columns and splits, which drop rows or leak patients."""

import difflib
import re
from collections.abc import Sequence

from pathseg.errors import PathsegError, UsageError
from pathseg.settings.error_messages import suggest_choice
from pathseg.utils.csv_reader import CsvRow

_SPLITS = ["train", "val", "test"]
_SPLIT_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_PATH_COLUMNS = ["mask", "fov", "classes"]
_OPTIONAL_COLUMNS = [*_PATH_COLUMNS, "patient", "split", "mpp"]
_COLUMN_SUFFIX = re.compile(r"[ _.-]?(id|name|path|file|filename)$")
_MIN_SIMILARITY = 0.8


def normalise_split_name(text: str) -> str:
    """Return `text` in lower case, with a synonym such as "validation" replaced by "val"."""
    return _SPLIT_SYNONYMS.get(text.lower(), text.lower())


def find_column_errors(rows: Sequence[CsvRow]) -> list[PathsegError]:
    """Report each column of `rows` that resembles a column that pathseg reads and `rows` lack."""
    columns = {column for row in rows for column in row.cells}
    absent_columns = [column for column in _OPTIONAL_COLUMNS if column not in columns]
    errors: list[PathsegError] = []
    for column in sorted(columns - {*_OPTIONAL_COLUMNS}):
        stem = _COLUMN_SUFFIX.sub("", column)
        for expected in difflib.get_close_matches(stem, absent_columns, 1, _MIN_SIMILARITY):
            if expected not in _PATH_COLUMNS or _contains_file_paths(rows, column):
                errors.append(
                    UsageError(
                        f"{rows[0].file}: column {column!r} would be ignored. Rename it to "
                        f"{expected!r} or, if it means something else, add a column {expected!r}."
                    )
                )
    return errors


def _contains_file_paths(rows: Sequence[CsvRow], column: str) -> bool:
    first_row = next((row for row in rows if row[column]), None)
    return first_row is not None and first_row.resolve_path(column).is_file()


def find_split_errors(rows: Sequence[CsvRow], requested_split: str | None) -> list[PathsegError]:
    """Report each row whose split is unknown, or is empty although other rows state `train`.

    A `requested_split` other than train, val or test shows that the CSV has custom split names.
    """
    if requested_split and normalise_split_name(requested_split) not in _SPLITS:
        return []
    splits = [normalise_split_name(row["split"]) for row in rows]
    allowed_splits = {*_SPLITS} if "train" in splits else {*_SPLITS, ""}
    return [
        UsageError(
            f"{row.location}: split {row['split']!r} is unknown. {suggest_choice(split, _SPLITS)}"
        )
        for row, split in zip(rows, splits, strict=True)
        if split not in allowed_splits
    ]
