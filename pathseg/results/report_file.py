"""Keeping `report.html` up to date, at a cost that depends only on the rows that have changed.

Each row is one line, marked with a hash of what it shows, so it is rendered only once. A small
report is replaced atomically. A large one that this process wrote is updated in place: new rows
are appended, and outdated ones are overwritten with spaces.
"""

import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pathseg.errors import Parameter, UsageError
from pathseg.results.batch_table import TableRow, find_row_result
from pathseg.results.file_names import REPORT_HTML, REPORT_PAGES_DIRECTORY, SUMMARY_JSON
from pathseg.results.rendering import html_report
from pathseg.results.rendering.html_report import ReportLayout
from pathseg.results.rendering.html_templates import DOCUMENT_START, hash_report_templates
from pathseg.results.report_pages import ReportPages, get_page_name
from pathseg.utils.atomic_files import flush_path, open_atomic

MAX_REWRITTEN_BYTES = 1_000_000
_HEAD_ALIGNMENT = 4096  # the head is padded, so that its counts can grow in place
_ROW_START = b'<tr id="r'
_ROW_END = b"</tr>\n"
_HASH_LENGTH = 16
_KEY_LENGTH = 2 * _HASH_LENGTH  # of a row: the hash of its content, and that of the layout


class _Extent(NamedTuple):
    """Where a row lies in the file."""

    offset: int
    byte_count: int


class ReportFile:
    """The report in `output_directory`. An instance is valid until another job writes the file."""

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._path = output_directory / REPORT_HTML
        self._pages = ReportPages(output_directory)
        self._layout = ReportLayout(columns=[], has_small_thumbnails=False)
        # Each entry also holds its row, so that no other object can reuse the row's id.
        self._keys_by_row_id: dict[int, tuple[TableRow, str]] = {}
        self._extents: dict[str, _Extent] = {}
        self._head = b""
        self._tail_offset = 0

    def check_ownership(self) -> None:
        """Raise `UsageError` if the file exists and pathseg did not write it."""
        self._pages.check_ownership()
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            actual_start = file.read(len(DOCUMENT_START))
            if not DOCUMENT_START.startswith(
                actual_start.rstrip(b"\0")
            ):  # a power cut truncates it
                raise UsageError(
                    t"{self._path}: pathseg did not write this file, and would replace it. "
                    t"Move it away, or choose another {Parameter('out')}."
                )

    def update(self, rows: Sequence[TableRow]) -> None:
        """Make the file and the pages show `rows`. A row that has changed must be a new object."""
        self._layout = html_report.choose_layout(rows)
        known_keys = self._keys_by_row_id
        self._keys_by_row_id = {
            id(row): known_keys.get(id(row)) or (row, self._compute_key(row)) for row in rows
        }
        self._pages.update((key, row) for row, key in self._keys_by_row_id.values())
        layout_key = _hash_values(*self._layout)
        rows_by_key = {key + layout_key: row for row, key in self._keys_by_row_id.values()}
        head = self._render_head(rows)
        if head == self._head and rows_by_key.keys() == self._extents.keys():
            return
        kept_bytes = sum(
            extent.byte_count for key, extent in self._extents.items() if key in rows_by_key
        )
        is_rewrite_costly = kept_bytes > max(MAX_REWRITTEN_BYTES, self._tail_offset // 2)
        if is_rewrite_costly and len(head) == len(self._head):
            self._update_in_place(head, rows_by_key)
        else:
            self._rewrite(head, rows_by_key)
        self._head = head

    def _compute_key(self, row: TableRow) -> str:
        """Hash all that the page of `row` depends on. Its table row also depends on the layout."""
        modification_time = None
        if directory := find_row_result(self._output_directory, row):
            with suppress(FileNotFoundError):  # another job is replacing that result
                modification_time = (directory / SUMMARY_JSON).stat().st_mtime_ns
        values = sorted((column, value) for column, value in row.items() if value)
        return _hash_values(values, modification_time, hash_report_templates())

    def _render_head(self, rows: Sequence[TableRow]) -> bytes:
        head = DOCUMENT_START + html_report.render_head(rows, self._layout).encode(errors="replace")
        padding_length = -(len(head) + 1) % _HEAD_ALIGNMENT
        return head + b" " * padding_length + b"\n"

    def _render_row(self, key: str, row: TableRow) -> bytes:
        page_url = f"{REPORT_PAGES_DIRECTORY}/{get_page_name(row)}"
        cells = html_report.render_row_cells(self._output_directory, row, self._layout, page_url)
        return _ROW_START + f'{key}">{cells}'.encode(errors="replace") + _ROW_END

    def _rewrite(self, head: bytes, rows_by_key: dict[str, TableRow]) -> None:
        """Replace the file atomically, copying the rows that it already has."""
        self._extents = {}
        with open_atomic(self._path) as file, self._open_old_file() as old_file:
            old_extents = _find_rows(old_file)
            file.write(head)
            for key, row in rows_by_key.items():
                if key in old_extents:
                    old_file.seek(old_extents[key].offset)
                    self._append_row(file, key, old_file.readline())
                else:
                    self._append_row(file, key, self._render_row(key, row))
            self._append_tail(file)

    def _update_in_place(self, head: bytes, rows_by_key: dict[str, TableRow]) -> None:
        with self._path.open("r+b") as file:
            file.seek(self._tail_offset)
            for key, row in rows_by_key.items():
                if key not in self._extents:
                    self._append_row(file, key, self._render_row(key, row))
            self._append_tail(file)
            for key in self._extents.keys() - rows_by_key.keys():
                offset, byte_count = self._extents.pop(key)
                file.seek(offset)
                file.write(b" " * (byte_count - 1))  # all but the line break
            file.seek(0)
            file.write(head)
        flush_path(self._path)

    def _append_row(self, file: BinaryIO, key: str, line: bytes) -> None:
        self._extents[key] = _Extent(file.tell(), len(line))
        file.write(line)

    def _append_tail(self, file: BinaryIO) -> None:
        self._tail_offset = file.tell()
        file.write(html_report.render_tail().encode())

    def _open_old_file(self) -> BinaryIO:
        return self._path.open("rb") if self._path.exists() else io.BytesIO()


def _hash_values(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:_HASH_LENGTH]


def _find_rows(file: BinaryIO) -> dict[str, _Extent]:
    """Return the extent of each complete row of a report, by its key."""
    extents = {}
    offset = 0
    for line in file:
        if line.startswith(_ROW_START) and line.endswith(_ROW_END) and b"\0" not in line:
            key = line[len(_ROW_START) :][:_KEY_LENGTH].decode(errors="replace")
            extents[key] = _Extent(offset, len(line))
        offset += len(line)
    return extents
