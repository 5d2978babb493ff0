"""Writing tables that R and spreadsheets read as they are meant, over no file of the user's."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow
import pyarrow.csv

from pathseg.errors import ResultError, UsageError
from pathseg.results.csv_columns import escape_formula
from pathseg.utils.atomic_files import open_atomic

_R_RESERVED_WORDS = {
    "if", "else", "repeat", "while", "function", "for", "in", "next", "break", "TRUE", "FALSE",
    "NULL", "Inf", "NaN", "NA", "NA_integer_", "NA_real_", "NA_character_", "NA_complex_",
}  # fmt: skip
# Text that starts like a formula but is none: a signed number, or a grade such as "++".
_PLAIN_VALUE = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?|[-+]+")
_HEAD_BYTES = 200


def make_r_name(text: str) -> str:
    """Convert `text` to a syntactic name of R, which `read.csv` leaves as it is.

    >>> make_r_name("Age (years)"), make_r_name("5-year survival"), make_r_name("CD8+")
    ('Age_years', 'X5_year_survival', 'CD8_plus')
    """
    text = unicodedata.normalize("NFKC", text).replace("+", " plus ").replace("%", " percent ")
    name = re.sub(r"[^\w.]+", "_", text).strip("_.")
    return name if name[:1].isalpha() and name not in _R_RESERVED_WORDS else f"X{name}"


class ColumnNames:
    """Gives each key a distinct name that is valid in R, and is not among `reserved_names`."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        self._used_names = set(reserved_names)
        self._names_by_key: dict[object, str] = {}

    def is_used(self, text: str) -> bool:
        """Return whether the name that `text` converts to is reserved or assigned."""
        return make_r_name(text) in self._used_names

    def assign_name(self, key: object, text: str) -> str:
        """Return the name of `key`. A new key gets one from `text`, numbered if that is taken."""
        if key not in self._names_by_key:
            name = stem = make_r_name(text)
            number = 1
            while name in self._used_names:
                number += 1
                name = f"{stem}_{number}"
            self._used_names.add(name)
            self._names_by_key[key] = name
        return self._names_by_key[key]


def check_replaceable(path: Path, signature: str) -> None:
    """Raise `UsageError` if `path` exists, and does not start with `signature` as pathseg's does.

    Quotes are ignored, because a spreadsheet drops them when it saves the file.
    """
    if not path.is_file():
        return
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    head = head.replace('"', "").replace(";", ",").rstrip("\0")
    if not head.startswith(signature) and not signature.startswith(head):
        raise UsageError(
            f"{path}: the file is not one that pathseg wrote, and would be replaced. Move it away."
        )


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for atomic replacement. Raises `ResultError` if it cannot be written."""
    try:
        with open_atomic(path) as file:
            yield file
    except OSError as error:
        raise ResultError(
            f"{path}: the file cannot be written ({error.strerror}). Close it in other programs, "
            "free some disk space, or measure a writable copy of the results."
        ) from error


def write_csv(path: Path, table: pyarrow.Table) -> None:
    """Replace `path` with `table`. Text is quoted, and escaped where it would run as a formula."""
    check_replaceable(path, ",".join(table.column_names[:2]))
    columns = [_escape_column(column) for column in table.columns]
    with open_output(path) as file:
        pyarrow.csv.write_csv(pyarrow.table(columns, table.column_names), file)


def _escape_column(column: pyarrow.ChunkedArray) -> pyarrow.Array | pyarrow.ChunkedArray:
    if not pyarrow.types.is_string(column.type):
        return column
    encoded = column.combine_chunks().dictionary_encode()
    texts = [
        text if _PLAIN_VALUE.fullmatch(text) else escape_formula(text)
        for text in encoded.dictionary.to_pylist()
    ]
    return pyarrow.DictionaryArray.from_arrays(encoded.indices, pyarrow.array(texts, column.type))
