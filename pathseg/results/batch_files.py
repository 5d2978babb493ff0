"""Updating a batch's table and report, under a lock that all jobs in one output directory share."""

import errno
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from pathseg.errors import build_unwritable_error
from pathseg.results import batch_table
from pathseg.results.batch_table import Outcome, TableRow
from pathseg.results.file_names import BATCH_TABLE_CSV, REPORT_HTML
from pathseg.results.qc_columns import mark_stain_outliers
from pathseg.results.report_file import ReportFile
from pathseg.results.summary import Summary
from pathseg.utils.atomic_files import PARTIAL_FILE_PATTERN, flush_path, open_atomic
from pathseg.utils.locks import hold_lock

_LOCK_FILE = ".summary.lock"
_MAX_CACHED_BATCHES = 8

type _FileSignatures = list[tuple[int, int, int]]  # inode, size and modification time


class _BatchFiles:
    """The table and report of a batch. Raises `UsageError` if pathseg did not write either file."""

    def __init__(self, output_directory: Path) -> None:
        self._table_path = output_directory / BATCH_TABLE_CSV
        self._report_file = ReportFile(output_directory)
        self.rows = batch_table.read_table(output_directory)
        self._report_file.check_ownership()
        self.is_written = False  # by this object, so that `rows` are exactly the file's
        self._columns: list[str] = []

    def write(self, rows: list[TableRow]) -> None:
        """Store `rows` in both files, with the stain outliers marked. Both flush concurrently."""
        rows = mark_stain_outliers(rows)
        with ThreadPoolExecutor(1) as executor:
            table_future = executor.submit(self._write_table, rows)
            self._report_file.update(rows)
            table_future.result()
        self.rows = rows
        self.is_written = True

    def _write_table(self, rows: list[TableRow]) -> None:
        """Append to the table if `rows` only extends it, and otherwise replace it."""
        columns = batch_table.list_columns(rows)
        previous_count = len(self.rows)
        if columns != self._columns or rows[:previous_count] != self.rows:
            with open_atomic(self._table_path) as file:
                file.write(batch_table.format_rows(rows, columns, has_header=True))
        elif new_rows := rows[previous_count:]:
            with self._table_path.open("ab") as file:
                file.write(batch_table.format_rows(new_rows, columns, has_header=False))
            flush_path(self._table_path)
        self._columns = columns


# What this process last read or wrote, so that a loop of API calls takes linear time.
_cached_batches: dict[Path, tuple[_FileSignatures, _BatchFiles]] = {}


def check_batch_directory(output_directory: Path, *, may_write: bool) -> None:
    """Check that a batch can write its table and report into `output_directory`.

    Unless `may_write`, as in a dry run, nothing is created. Raises `UsageError` if a file of either
    name is not pathseg's, and `UsageError` or `OSError` if the directory cannot be written.
    """
    if may_write:
        with _open_batch_files(output_directory):
            return
    candidates = (output_directory, *output_directory.absolute().parents)
    existing_path = next(path for path in candidates if path.exists())
    if not (existing_path.is_dir() and os.access(existing_path, os.W_OK)):
        error = OSError(errno.EACCES, os.strerror(errno.EACCES))
        raise build_unwritable_error(output_directory, error)
    _BatchFiles(output_directory)


def write_batch_files(
    output_directory: Path, outcomes: Sequence[Outcome], *, is_final: bool
) -> None:
    """Merge a job's `outcomes` into the table and the report in `output_directory`.

    `is_final` means that the job has ended: earlier failures of its sources are then dropped.
    """
    with _open_batch_files(output_directory) as batch:
        rows = batch_table.merge_rows(
            output_directory, batch.rows, outcomes, is_final=is_final, is_verified=batch.is_written
        )
        batch.write(rows)


def update_batch_row(result_directory: Path, summary: Summary) -> None:
    """Update the row of `result_directory` from `summary`, in the batch that lists it, if any."""
    if output_directory := batch_table.find_batch_directory(result_directory):
        with _open_batch_files(output_directory) as batch:
            batch.write(batch_table.read_updated_table(output_directory, result_directory, summary))


@contextmanager
def _open_batch_files(output_directory: Path) -> Iterator[_BatchFiles]:
    """Lock the batch's files. They are read again only if another job has changed them."""
    directory = output_directory.absolute()
    with hold_lock(directory / _LOCK_FILE, wait=True):
        signatures, batch = _cached_batches.pop(directory, ([], None))
        if batch is None or signatures != _read_signatures(directory):
            for path in directory.glob(PARTIAL_FILE_PATTERN):  # of a job that was killed
                path.unlink()
            batch = _BatchFiles(directory)
        yield batch
        _cached_batches[directory] = (_read_signatures(directory), batch)
        for stale_directory in list(_cached_batches)[:-_MAX_CACHED_BATCHES]:
            _cached_batches.pop(stale_directory, None)


def _read_signatures(output_directory: Path) -> _FileSignatures:
    """Return the attributes that change when the table or the report is written."""
    signatures = []
    for name in (BATCH_TABLE_CSV, REPORT_HTML):
        # Opening a file makes an NFS client fetch its attributes again.
        with suppress(FileNotFoundError), (output_directory / name).open("rb") as file:
            status = os.fstat(file.fileno())
            signatures.append((status.st_ino, status.st_size, status.st_mtime_ns))
    return signatures
