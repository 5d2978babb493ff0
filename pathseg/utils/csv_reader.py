"""CSV files, as people and spreadsheets write them."""

import codecs
import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pathseg.errors import UsageError
from pathseg.utils.limits import MAX_MPP, MIN_MPP
from pathseg.utils.text_files import MEGABYTE, SizeLimit

# Excel's own limits, so that any sheet that it saves is accepted.
MAX_LINES = 1_048_576
MAX_COLUMNS = 16_384
_MAX_LINE_BYTES = MEGABYTE
_MAX_LINES_ABOVE_HEADER = 1000
_SIZE_LIMIT = SizeLimit(
    description="a CSV table",
    max_bytes=100 * MEGABYTE,
    remedy="Delete the columns that pathseg does not use, or split it.",
)
_SEPARATORS = ",;\t|"

type Record = tuple[int, list[str]]  # a line number and the cells of its row


@dataclass(frozen=True, slots=True)
class CsvRow:
    """One row's cells by lower-case column name. A missing column reads as an empty cell.

    `titles` has the name of each column of the file as it is written there, by lower-case name.
    """

    file: Path
    line: int
    cells: dict[str, str]
    titles: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    @property
    def location(self) -> str:
        """The file and line, for error messages."""
        return f"{self.file}, line {self.line}"

    def resolve_path(self, column: str, directory: Path | None = None) -> Path:
        """Return the path in `column`, relative to `directory` or else to the CSV file's."""
        return (directory or self.file.parent) / Path(self[column].replace("\\", "/")).expanduser()

    def parse_mpp(self) -> float | None:
        """Return the `mpp` cell in µm/px, or None if it is empty. A decimal comma is accepted."""
        if not self["mpp"]:
            return None
        with suppress(ValueError):
            mpp = float(self["mpp"].replace(",", "."))
            if MIN_MPP <= mpp <= MAX_MPP:
                return mpp
        raise UsageError(
            f"{self.location}: mpp {self['mpp']!r} is no pixel size. Give µm/px, such as 0.25."
        )


def read_csv_rows(file: Path, *, required_column: str | Sequence[str]) -> list[CsvRow]:
    """Read the rows below the header, the first line that has the `required_column`.

    If that is a sequence of names, the header needs one of them, and a row a value in one.
    """
    candidates = [required_column] if isinstance(required_column, str) else required_column
    with _translate_errors(file):
        lines = _read_lines(file)
        for separator in _SEPARATORS:
            records = _iterate_records(file, lines, separator)
            for _, cells in islice(records, _MAX_LINES_ABOVE_HEADER + 1):
                header = [cell.lower() for cell in cells]
                has_other_separator = len(header) == 1 and separator != _SEPARATORS[-1]
                keys = [name for name in candidates if name in header]
                if keys and not has_other_separator:
                    return _build_rows(file, cells, records, keys)
    raise UsageError(
        f"{file}: none of the first {_MAX_LINES_ABOVE_HEADER:,} lines has a {candidates[0]!r} "
        "column. Add a header line that names it."
    )


def read_csv_records(file: Path) -> list[Record]:
    """Read every line of a table that may have no header, by the separator that splits the most."""
    with _translate_errors(file):
        lines = _read_lines(file)

        def count_split_lines(separator: str) -> int:
            records = _iterate_records(file, lines[:_MAX_LINES_ABOVE_HEADER], separator)
            return sum(len(cells) > 1 for _, cells in records)

        # Commas lose a tie: they occur in the text of cells far more often than the others.
        separator = max(reversed(_SEPARATORS), key=count_split_lines)
        return list(_iterate_records(file, lines, separator))


@contextmanager
def _translate_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, csv.Error) as error:
        raise UsageError(f"{file}: cannot be read ({error}). Save it as UTF-8 CSV.") from error


def _read_lines(file: Path) -> list[str]:
    """Read the lines of `file` with their line breaks. Limits are checked before parsing."""
    content = _SIZE_LIMIT.read_bytes(file).removeprefix(codecs.BOM_UTF8)
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINES:
        raise UsageError(
            f"{file}: the file has more than {MAX_LINES:,} lines, the limit for a CSV table. "
            "Split it."
        )
    lines = content.splitlines(keepends=True)
    if max(map(len, lines), default=0) > _MAX_LINE_BYTES:
        raise UsageError(
            f"{file}: a line is longer than {_MAX_LINE_BYTES:,} bytes, the limit for a CSV table. "
            "Check that it is a CSV file with one row per line."
        )
    return [line.decode() for line in lines]


def _iterate_records(file: Path, lines: list[str], separator: str) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if len(cells) > MAX_COLUMNS:
            raise UsageError(
                f"{file}, line {reader.line_num}: {len(cells):,} columns exceed the limit of "
                f"{MAX_COLUMNS:,}. Delete the columns that pathseg does not use."
            )
        yield reader.line_num, [cell.strip() for cell in cells]


def _build_rows(
    file: Path, titles: list[str], records: Iterable[Record], keys: Sequence[str]
) -> list[CsvRow]:
    header = [title.lower() for title in titles]
    titles_by_name = {title.lower(): title for title in titles if title}
    key = keys[0]
    for name, count in Counter(header).items():
        if name and count > 1:
            raise UsageError(f"{file}: column {name!r} appears twice. Keep one.")
    rows = []
    for line, cells in records:
        row = CsvRow(file, line, dict(zip(header, cells, strict=False)), titles_by_name)
        if any(cells[len(header) :]):
            raise UsageError(
                f"{row.location}: more cells than columns. Quote any text that holds a separator."
            )
        if any(cells) and row[key].lower() != key:
            if not any(row[name] for name in keys):
                raise UsageError(
                    f"{row.location}: {key!r} is empty. Fill it in, or delete the row."
                )
            rows.append(row)
    return rows
