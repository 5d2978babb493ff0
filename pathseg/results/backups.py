"""Removal of a file that a publication replaces, without the loss of anything that a user made."""

import os
from pathlib import Path

from pathseg.results.label_store import STORE_SUFFIX, list_store_files
from pathseg.utils.atomic_files import remove_path

_READ_BYTES = 1 << 20


def remove_output(path: Path, replacement: Path) -> None:
    """Delete the output `path`, which pathseg wrote. A user's files inside it are kept."""
    if path.is_dir(follow_symlinks=False):
        move_user_files(path, replacement)
        if path.suffix != STORE_SUFFIX or list_store_files(path).user_files:
            rename_to_backup(path)
    remove_path(path)


def move_user_files(store_path: Path, replacement: Path) -> None:
    """Move the files that a user has added to a Zarr store into its `replacement`, if any."""
    if not (store_path.is_dir(follow_symlinks=False) and replacement.is_dir()):
        return
    for path in list_store_files(store_path).user_files:
        destination = replacement / path.relative_to(store_path)
        destination.parent.mkdir(parents=True, exist_ok=True)
        path.replace(destination)


def remove_or_back_up(path: Path, replacement: Path) -> None:
    """Delete `path` if `replacement` holds all of its content, or else rename it to a backup."""
    if not os.path.lexists(path):
        return
    if _is_contained_in(path, replacement):
        remove_path(path)
    else:
        rename_to_backup(path)


def rename_to_backup(path: Path) -> None:
    """Rename `path` to `<name>.backup`, or to `<name>.2.backup` and so on if that exists."""
    backup_number = 1
    backup_path = path.with_name(f"{path.name}.backup")
    while os.path.lexists(backup_path):
        backup_number += 1
        backup_path = path.with_name(f"{path.name}.{backup_number}.backup")
    path.rename(backup_path)


def _is_contained_in(path: Path, replacement: Path) -> bool:
    """Return whether each file of `path`, less trailing zeros, is a prefix of its replacement."""
    if path.is_dir(follow_symlinks=False):
        return all(_is_contained_in(child, replacement / child.name) for child in path.iterdir())
    if not path.is_file(follow_symlinks=False):
        return False
    if not replacement.is_file():
        replacement = Path(os.devnull)
    with path.open("rb") as old_file, replacement.open("rb") as new_file:
        while old_bytes := old_file.read(_READ_BYTES):
            if not new_file.read(_READ_BYTES).startswith(old_bytes.rstrip(b"\0")):
                return False
    return True
