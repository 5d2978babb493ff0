"""The user's own columns: a CSV table with a row for each input, or for each patient."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from pathseg.errors import UsageError
from pathseg.inputs.slide_list import get_user_columns
from pathseg.measurement.cohort_inputs import CohortInput
from pathseg.utils.csv_reader import CsvRow, read_csv_rows

logger = logging.getLogger(__name__)

type UserColumns = Mapping[str, str]

# Columns that may name an input, in order of preference.
_INPUT_COLUMNS = (
    "input", "id", "path", "slide", "slide_id", "slide id", "file", "filename", "file name",
    "image", "name",
)  # fmt: skip
_PATIENT_COLUMNS = (
    "patient",
    "patient_id",
    "patient id",
    "patientid",
    "case",
    "case_id",
    "case id",
)
_MAX_LISTED_NAMES = 5


def find_patient_column(column_names: Sequence[str], requested_name: str | None) -> str | None:
    """Return the one of `column_names` that is `requested_name` or, by default, names patients."""
    names_by_key = {_fold_name(name): name for name in column_names}
    keys = map(_fold_name, [requested_name] if requested_name else _PATIENT_COLUMNS)
    return next((names_by_key[key] for key in keys if key in names_by_key), None)


def _fold_name(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", name).casefold()


def merge_columns(first: UserColumns, second: UserColumns) -> dict[str, str]:
    """Return the columns of both. One of `second` replaces that of `first` in any letter case."""
    names_by_key = {name.casefold(): name for name in first}
    return dict(first) | {names_by_key.get(name.casefold(), name): second[name] for name in second}


class MetadataTable:
    """The CSV file `path`, joined to `inputs` by a column that names them, or else by patient.

    Raises `UsageError` if a key is used twice, or could mean several inputs.

    Attributes
    ----------
    rows_by_input : dict
        The row of each input that has one, by the input's name. Empty for a table of patients.
    """

    def __init__(
        self, path: Path, inputs: Sequence[CohortInput], patient_column: str | None = None
    ) -> None:
        self._path = path
        patient_keys = (patient_column.lower(),) if patient_column else _PATIENT_COLUMNS
        rows = read_csv_rows(path, required_column=(*_INPUT_COLUMNS, *patient_keys))
        if not rows:
            raise UsageError(f"{path}: the table has no rows. Add one for each slide.")
        self._patient_column = patient_column
        self._rows_by_patient: dict[str, CsvRow] = {}
        self.rows_by_input: dict[str, CsvRow] = {}
        self._has_match = False
        self._unmatched_names: dict[str, None] = {}

        inputs_by_alias = defaultdict[str, list[str]](list)
        for cohort_input in inputs:
            for alias in cohort_input.list_aliases():
                inputs_by_alias[alias].append(cohort_input.name)
        match_counts = {
            column: sum(bool(_find_inputs(row, column, inputs_by_alias)) for row in rows)
            for column in _INPUT_COLUMNS
            if column in rows[0].titles
        }
        patient_key = next((key for key in patient_keys if key in rows[0].titles), None)
        if any(match_counts.values()):
            self._key = max(match_counts, key=match_counts.__getitem__)
            self._match_inputs(rows, inputs_by_alias)
        elif patient_key and not match_counts.keys() - {"id", "name"}:
            self._key = patient_key
            self._rows_by_patient = _index_rows(rows, patient_key)
        else:
            raise UsageError(
                f"{path}: no value of column {next(iter(match_counts))!r} names an input. Use the "
                f"ids or the file names of the slides, such as {inputs[0].name!r}."
            )

    def _match_inputs(
        self, rows: Sequence[CsvRow], inputs_by_alias: Mapping[str, list[str]]
    ) -> None:
        for row in _index_rows(rows, self._key).values():
            names = _find_inputs(row, self._key, inputs_by_alias)
            if len(names) > 1 and not _is_one_file(names):
                raise UsageError(
                    f"{row.location}: {row[self._key]!r} could be {names[0]!r} or {names[1]!r}. "
                    "Give the name that summary.csv has in its column input."
                )
            if row["scene"].isdigit() and len(names) > 1:
                names = [name for name in names if name.endswith(f"-{int(row['scene'])})")]
            for name in names:
                if (other_row := self.rows_by_input.setdefault(name, row)) is not row:
                    raise UsageError(
                        f"{row.location}: line {other_row.line} is also about {name!r}. Keep one."
                    )

    def add_columns(self, input_name: str, columns: UserColumns) -> dict[str, str]:
        """Return `columns`, which are of a slide or a core, with those of its row in this table."""
        row = self.rows_by_input.get(input_name)
        name = input_name
        if self._rows_by_patient:
            patient_column = find_patient_column(list(columns), self._patient_column)
            name = columns[patient_column] if patient_column else input_name
            row = self._rows_by_patient.get(name.casefold())
        if row is None:
            self._unmatched_names[name] = None
            return dict(columns)
        self._has_match = True
        id_column = {row.titles["id"]: row["id"]} if "id" in row.titles else {}
        added_columns = id_column | get_user_columns(row)
        added_columns.pop(row.titles.get("input", ""), None)
        return merge_columns(columns, added_columns)

    def check_matches(self) -> None:
        """Warn of the names for which `add_columns` found no row; raise `UsageError` for all."""
        if not self._has_match:
            raise UsageError(
                f"{self._path}: no value of column {self._key!r} is the patient of a slide or a "
                "core. Add a column slide, with the ids or the file names of the slides."
            )
        if names := [name for name in self._unmatched_names if name]:
            remainder = len(names) - _MAX_LISTED_NAMES
            logger.warning(
                "%s: there is no row for %s%s, so those columns are empty there.",
                self._path,
                ", ".join(names[:_MAX_LISTED_NAMES]),
                f" and {remainder} more" if remainder > 0 else "",
            )


def _find_inputs(row: CsvRow, column: str, inputs_by_alias: Mapping[str, list[str]]) -> list[str]:
    """Return the names of the inputs that `column` of `row` may mean."""
    if not row[column]:
        return []
    text = row[column].replace("\\", "/")
    aliases = (text, os.path.abspath(row.file.parent / text), text.rpartition("/")[2])  # noqa: PTH100
    matches = (inputs_by_alias.get(alias.casefold()) for alias in aliases)
    return next(filter(None, matches), [])


def _is_one_file(input_names: Sequence[str]) -> bool:
    """Return whether all `input_names` are of scenes of one file."""
    return len({re.sub(r" \(scene-\d+\)$", "", name) for name in input_names}) == 1


def _index_rows(rows: Sequence[CsvRow], column: str) -> dict[str, CsvRow]:
    """Return `rows` by their case-folded `column`, and scene. Raises `UsageError` for a repeat."""
    rows_by_key: dict[str, CsvRow] = {}
    for row in filter(lambda row: row[column], rows):
        key = f"{row[column].casefold()} {row['scene']}".strip()
        if (other_row := rows_by_key.setdefault(key, row)) is not row:
            raise UsageError(
                f"{row.location}: {column} {row[column]!r} is also in line {other_row.line}. Give "
                "each row its own."
            )
    return rows_by_key
