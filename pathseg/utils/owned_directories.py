"""Working directories that are marked as pathseg's, so that a user's files are never deleted."""

import os
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from pathseg.utils.atomic_files import PARTIAL_FILE_PATTERN, remove_path

OWNERSHIP_MARKER = ".pathseg-owned"
PRIVATE_PREFIX = ".pathseg-"  # of a working directory whose default name the user has taken


def find_owned_directory(path: Path) -> Path | None:
    """Return the directory that `create_owned_directory(path)` made, if it still exists."""
    if not path.is_symlink() and (path / OWNERSHIP_MARKER).is_file():
        return path
    private_path = _get_private_path(path)
    return private_path if private_path.is_dir(follow_symlinks=False) else None


def create_owned_directory(path: Path) -> Path:
    """Return a working directory that is marked as pathseg's. The caller holds a lock on it.

    It is `path`, unless the user has something of that name; then it is `.pathseg-<name>` beside
    it. It takes the name `path` only after it is marked, so no kill leaves it unmarked there.
    """
    if find_owned_directory(path) == path:
        return path
    private_path = _get_private_path(path)
    private_path.mkdir(parents=True, exist_ok=True)
    if not (private_path / OWNERSHIP_MARKER).exists():
        (private_path / OWNERSHIP_MARKER).touch()
    if os.path.lexists(path):
        return private_path
    try:
        return private_path.rename(path)
    except OSError:
        with suppress(OSError):
            remove_owned_directory(path, [])
        raise


def clear_owned_directory(directory: Path, name_patterns: Collection[str]) -> None:
    """Delete temporary files, and the entries of `directory` that match a glob in `name_patterns`.

    Any other entry was put there by the user, and is kept.
    """
    patterns = [PARTIAL_FILE_PATTERN, *name_patterns]
    for path in list(directory.iterdir()):
        if any(fnmatchcase(path.name, pattern) for pattern in patterns):
            remove_path(path)


def remove_owned_directory(path: Path, name_patterns: Collection[str]) -> None:
    """Delete what `create_owned_directory(path)` made, unless it holds a user's files.

    In either case the entries that match a glob in `name_patterns` are deleted.
    """
    directory = find_owned_directory(path)
    if directory is None:
        return
    clear_owned_directory(directory, name_patterns)
    if any(entry.name != OWNERSHIP_MARKER for entry in directory.iterdir()):
        return
    if directory == path:  # so that a kill cannot leave it unmarked under its default name
        directory = path.rename(_get_private_path(path))
    (directory / OWNERSHIP_MARKER).unlink(missing_ok=True)
    directory.rmdir()


def _get_private_path(path: Path) -> Path:
    return path.with_name(PRIVATE_PREFIX + path.name)
