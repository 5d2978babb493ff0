"""Keeping the report's page of each result up to date, in a directory beside `report.html`."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pathseg.errors import Parameter, UsageError
from pathseg.results.batch_table import TableRow, find_row_result
from pathseg.results.file_names import REPORT_PAGES_DIRECTORY
from pathseg.results.rendering.html_templates import DOCUMENT_START
from pathseg.results.rendering.slide_page import render_slide_page
from pathseg.results.summary_file import read_summary
from pathseg.utils.atomic_files import PARTIAL_FILE_PATTERN, open_atomic

_MAX_STEM_LENGTH = 40
_HASH_LENGTH = 12
_PAGE_NAME = re.compile(rf"[\w-]*-[0-9a-f]{{{_HASH_LENGTH}}}\.html")


def get_page_name(row: TableRow) -> str:
    """Return the file name of the page of the result of `row`. It needs no escaping in a URL."""
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", row["result"]).strip("-")[-_MAX_STEM_LENGTH:]
    digest = hashlib.sha256(row["result"].encode()).hexdigest()[:_HASH_LENGTH]
    return f"{stem or 'slide'}-{digest}.html"


class ReportPages:
    """The pages of the batch in `output_directory`. Each starts with the key of what it shows."""

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._directory = output_directory / REPORT_PAGES_DIRECTORY
        self._names_by_key: dict[str, str] = {}  # of the pages that are known to be current

    def check_ownership(self) -> None:
        """Raise `UsageError` if a file has the name of the pages' directory."""
        if self._directory.exists() and not self._directory.is_dir():
            raise UsageError(
                t"{self._directory}: the report needs a directory of this name. "
                t"Move the file away, or choose another {Parameter('out')}."
            )

    def update(self, keyed_rows: Iterable[tuple[str, TableRow]]) -> None:
        """Write the missing and outdated pages of `keyed_rows`, and delete all other pages.

        A row's key must change whenever the row or its result does.
        """
        existing_names: set[str] = set()
        with suppress(FileNotFoundError):
            existing_names = {path.name for path in self._directory.iterdir()}
        names_by_key = {}
        for key, row in keyed_rows:
            if row["result"]:
                name = self._names_by_key.get(key)
                if name not in existing_names:
                    name = get_page_name(row)
                    self._write_page(self._directory / name, key, row)
                names_by_key[key] = name
        self._names_by_key = names_by_key
        for name in existing_names - set(names_by_key.values()):
            path = self._directory / name
            is_page = _PAGE_NAME.fullmatch(name) and _starts_with(path, DOCUMENT_START)
            if is_page or path.match(PARTIAL_FILE_PATTERN):
                path.unlink()

    def _write_page(self, path: Path, key: str, row: TableRow) -> None:
        start = DOCUMENT_START + f"<!-- {key} -->\n".encode()
        if _starts_with(path, start):
            return
        result_directory = find_row_result(self._output_directory, row)
        summary = read_summary(result_directory) if result_directory else None
        if result_directory and summary:
            markup = render_slide_page(self._output_directory, result_directory, row, summary)
            self._directory.mkdir(exist_ok=True)
            with open_atomic(path) as file:
                file.write(start + markup.encode(errors="replace"))


def _starts_with(path: Path, prefix: bytes) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(len(prefix)) == prefix
    return False
