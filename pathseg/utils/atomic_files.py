"""Atomic and durable file operations, for files that must survive a kill or a power cut."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

PARTIAL_FILE_PATTERN = f".{'[0-9a-f]' * 32}.partial"  # matches `generate_partial_name()`
_FLUSH_THREAD_COUNT = 16
# Some network and FUSE file systems implement no fsync, or none for directories.
_FSYNC_UNSUPPORTED_ERRORS = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EBADF}


def generate_partial_name() -> str:
    """Generate a unique, hidden name for a file that is still being written."""
    return f".{uuid4().hex}.partial"


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that is flushed and renamed to `path` unless an exception occurs."""
    partial_path = path.with_name(generate_partial_name())
    try:
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            _flush_descriptor(file.fileno())
        partial_path.replace(path)
    except BaseException:
        partial_path.unlink(missing_ok=True)
        raise


def write_text_atomic(path: Path, text: str) -> None:
    """Replace `path` atomically with `text` in UTF-8. Lone surrogates are escaped."""
    with open_atomic(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def flush_path(path: Path) -> None:
    """Write the data of the file `path`, or the entries of that directory, to storage."""
    is_windows = sys.platform == "win32"
    try:
        descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    except PermissionError:
        if path.is_dir():  # Windows opens no directory, and POSIX no write-only one
            return
        raise
    try:
        _flush_descriptor(descriptor)
    finally:
        os.close(descriptor)


def flush_paths(paths: Iterable[Path]) -> None:
    """Flush `paths` concurrently, so that the file system commits them together."""
    all_paths = list(paths)

    def flush_subset(thread_index: int) -> None:
        for path in all_paths[thread_index::_FLUSH_THREAD_COUNT]:
            flush_path(path)

    with ThreadPoolExecutor(_FLUSH_THREAD_COUNT) as executor:
        list(executor.map(flush_subset, range(min(len(all_paths), _FLUSH_THREAD_COUNT))))


def _flush_descriptor(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _FSYNC_UNSUPPORTED_ERRORS:
            raise


def list_tree(root: Path) -> list[Path]:
    """Return `root` and every file and directory below it, without following symbolic links."""
    paths = [root]
    for directory, directory_names, file_names in root.walk():
        paths.extend(directory / name for name in directory_names + file_names)
    return paths


def remove_path(path: Path) -> None:
    """Delete the file or directory tree `path`. A symbolic link is deleted, never its target."""
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
