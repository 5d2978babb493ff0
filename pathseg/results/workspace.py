"""The staging directory of a result, so that a kill never leaves one that only looks finished.

Every file is written below `unfinished/`, then moved up, `summary.json` last. A previous result
stays complete until then. A journal lists the finished blocks, and a lock excludes other jobs.
"""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from pathseg.errors import Parameter, ResultError, ResultLockedError
from pathseg.results import file_names, publication
from pathseg.results.integrity import is_intact
from pathseg.results.label_store import remove_partial_chunks
from pathseg.results.publication import PublicationOptions
from pathseg.results.summary import Summary
from pathseg.results.summary_file import has_truncated_summary, parse_summary, read_summary
from pathseg.utils import owned_directories
from pathseg.utils.atomic_files import PARTIAL_FILE_PATTERN
from pathseg.utils.locks import hold_lock, is_locked

_JOURNAL_FILE = "journal.jsonl"
_LOCK_FILE = ".pathseg.lock"
_LEGACY_LOCK_FILE = "lock"  # inside a workspace of pathseg 0.3, which has no ownership marker
# Glob patterns of all that pathseg writes into a workspace. Any other entry is the user's.
_STAGED_NAMES = (
    file_names.SUMMARY_JSON,
    *file_names.OUTPUT_FILES,
    file_names.CELL_BLOCKS_DIRECTORY,
    file_names.PATCHES_ZARR,
    _JOURNAL_FILE,
    _LEGACY_LOCK_FILE,
    "work.pickle",  # the block task, for the workers of a Dask cluster
    publication.OPTIONS_FILE,
    publication.REPLACED_DIRECTORY,
    PARTIAL_FILE_PATTERN,
)
_PUBLICATION_TIMEOUT_SECONDS = 60
_PUBLICATION_POLL_SECONDS = 0.02


class Workspace:
    """The staging directory `path` of `result_directory`. `lock_result_directory` yields one.

    Set `is_retained` to keep the staged files when the lock is released.
    """

    def __init__(self, result_directory: Path, path: Path) -> None:
        self.result_directory = result_directory
        self.path = path
        self.is_retained = False
        self._journal_path = path / _JOURNAL_FILE

    def record_block(self, cache_key: str, block_name: str, record: Any) -> None:
        """Journal a finished block, with its JSON `record`, for the run with `cache_key`."""
        with self._journal_path.open("a", encoding="ascii") as journal:
            journal.write("\n" + json.dumps([cache_key, block_name, record]))

    def resume_blocks(self, cache_key: str, store_name: str) -> dict[str, Any]:
        """Return the records, by block name, that an interrupted run with `cache_key` journaled.

        `store_name` is the staged directory that holds those blocks. If there are none, or one is
        damaged, the workspace is cleared and the returned dict is empty.
        """
        records = self._read_journal(cache_key)
        has_blocks = bool(records) and (self.path / store_name).is_dir()
        if not has_blocks or not self._has_intact_blocks(records):
            self.clear()
            return {}
        remove_partial_chunks(self.path)
        return records

    def _read_journal(self, cache_key: str) -> dict[str, Any]:
        records = {}
        with suppress(FileNotFoundError):
            for line in self._journal_path.read_bytes().splitlines():
                with suppress(ValueError, TypeError, RecursionError):  # a kill truncated the line
                    line_cache_key, block_name, record = json.loads(line)
                    if line_cache_key == cache_key:
                        records[block_name] = record
        return records

    def _has_intact_blocks(self, block_names: Iterable[str]) -> bool:
        """Blocks are flushed only at publication, so a power cut can truncate journaled ones."""
        cell_directory = self.path / file_names.CELL_BLOCKS_DIRECTORY
        cell_paths = (cell_directory / f"{block_name}.npy" for block_name in block_names)
        try:
            for path in filter(Path.exists, cell_paths):
                np.load(path, mmap_mode="r")
        except ValueError, EOFError:
            return False
        patch_paths = filter(Path.is_file, (self.path / file_names.PATCHES_ZARR).rglob("*"))
        if not all(any(path.read_bytes()) or path.suffix == ".partial" for path in patch_paths):
            return False
        store_paths = (self.path / file_names.LABELS_ZARR, self.path / file_names.UNCERTAINTY_ZARR)
        return all(is_intact(path) for path in store_paths if path.exists())

    def publish(self, summary: Summary, options: PublicationOptions | None = None) -> Summary:
        """Move the staged files that `summary` lists into the result; return the stored summary."""
        stored_summary = publication.commit_publication(
            self.path, self.result_directory, summary, options or PublicationOptions()
        )
        self.finish_publishing()
        return stored_summary

    def finish_publishing(self) -> None:
        """Complete a committed publication, if there is one."""
        staged_summary = self._read_committed_summary()
        if staged_summary is not None:
            self._journal_path.unlink(missing_ok=True)
            publication.move_staged_files(self.path, self.result_directory, staged_summary)
        if publication.read_options(self.path).updates_batch:
            from pathseg.results.batch_files import update_batch_row  # which imports this module

            if summary := read_summary(self.result_directory):
                update_batch_row(self.result_directory, summary)
        (self.path / publication.OPTIONS_FILE).unlink(missing_ok=True)

    def _read_committed_summary(self) -> Summary | None:
        """Return the staged summary, or None if it is absent or truncated.

        Raises `ResultError` if it cannot be read: the staged files may be the only copy.
        """
        try:
            (self.path / file_names.SUMMARY_JSON).stat()
        except FileNotFoundError:
            return None
        if has_truncated_summary(self.path):
            return None
        try:
            return parse_summary(self.path)
        except ResultError as error:
            raise ResultError(
                f"{self.path}: the staged {file_names.SUMMARY_JSON} cannot be read "
                f"({error.__cause__ or error}). The staged files are kept. Run again once it is "
                "readable, or delete this directory to compute them again."
            ) from error

    def has_blocks(self, store_name: str) -> bool:
        """Return whether an interrupted run has journaled blocks in the staged `store_name`."""
        return self._journal_path.exists() and (self.path / store_name).is_dir()

    def discard(self, names: Iterable[str]) -> None:
        """Delete the staged outputs `names`."""
        owned_directories.clear_owned_directory(self.path, list(names))

    def clear(self) -> None:
        """Delete whatever is staged. Files of other names are the user's, and are kept."""
        self._journal_path.unlink(missing_ok=True)  # first, so that it never lists a deleted block
        owned_directories.clear_owned_directory(self.path, _STAGED_NAMES)


@contextmanager
def lock_result_directory(result_directory: Path) -> Iterator[Workspace]:
    """Lock `result_directory`, creating it if necessary, and yield its workspace.

    The workspace is kept for a rerun after an exception or if it `is_retained`, and is otherwise
    removed. Raises `ResultLockedError` if another job holds the lock.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lock(result_directory / _LOCK_FILE, wait=False))
        except BlockingIOError:
            raise ResultLockedError(
                t"{result_directory}: another job is working on this result. Wait for that job, "
                t"or choose another {Parameter('out')}."
            ) from None
        path = result_directory / file_names.WORKSPACE_DIRECTORY
        if _is_legacy_workspace(path):
            (path / owned_directories.OWNERSHIP_MARKER).touch()
        workspace = Workspace(result_directory, owned_directories.create_owned_directory(path))
        workspace.finish_publishing()
        yield workspace
        if workspace.is_retained:
            return
        with suppress(OSError):
            (workspace.path / _JOURNAL_FILE).unlink(missing_ok=True)
            owned_directories.remove_owned_directory(path, _STAGED_NAMES)


def find_workspace(result_directory: Path) -> Path | None:
    """Return the staging directory that a job has made in `result_directory`, if there is one."""
    path = result_directory / file_names.WORKSPACE_DIRECTORY
    return path if _is_legacy_workspace(path) else owned_directories.find_owned_directory(path)


def _is_legacy_workspace(path: Path) -> bool:
    """Return whether pathseg 0.3 made `path`. Its empty lock file alone does not prove that."""
    try:
        if path.is_symlink() or (path / _LEGACY_LOCK_FILE).stat().st_size > 0:
            return False
        if (path / _JOURNAL_FILE).is_file() or read_summary(path):
            return True
        return all(
            any(fnmatchcase(entry.name, pattern) for pattern in _STAGED_NAMES)
            for entry in path.iterdir()
        )
    except OSError:
        return False


def read_staged_summary(result_directory: Path) -> Summary | None:
    """Return the summary of a committed but incomplete publication into `result_directory`."""
    path = find_workspace(result_directory)
    return read_summary(path) if path else None


def is_result_directory(directory: Path) -> bool:
    """Return whether pathseg has written a result, or part of one, into `directory`."""
    if read_summary(directory) is not None or find_workspace(directory) is not None:
        return True
    main_outputs = (file_names.LABELS_ZARR, file_names.CELLS_PARQUET)
    has_outputs = any((directory / name).exists() for name in main_outputs)
    return has_outputs and has_truncated_summary(directory)


def is_result_locked(result_directory: Path) -> bool:
    """Return whether a live job holds the lock of `result_directory`."""
    return is_locked(result_directory / _LOCK_FILE)


def has_unfinished_job(result_directory: Path) -> bool:
    """Return whether a job is running in `result_directory`, or was killed there."""
    return (result_directory / _LOCK_FILE).exists() or find_workspace(result_directory) is not None


def recover_publication(result_directory: Path) -> None:
    """Complete a publication that a kill has interrupted, or wait for a live job to complete it.

    Raises `ResultError` if that is not possible and the previous result is no longer complete.
    """
    deadline = time.monotonic() + _PUBLICATION_TIMEOUT_SECONDS
    while path := find_workspace(result_directory):
        is_committed = read_summary(path) is not None
        if not is_committed and not publication.read_options(path).updates_batch:
            return
        try:
            with lock_result_directory(result_directory):  # which completes the publication
                return
        except ResultLockedError:
            if not is_committed or time.monotonic() > deadline:
                return
            time.sleep(_PUBLICATION_POLL_SECONDS)
        except OSError as error:
            if read_summary(result_directory) is not None:
                return
            raise ResultError(
                f"{result_directory}: a job was interrupted while it moved its files into the "
                f"result, and the move cannot be completed ({error.strerror}). Nothing is lost. "
                "Open the result once with write access, or copy it and open the copy."
            ) from error
