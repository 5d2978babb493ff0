"""Moving staged files into a result, so that a kill or a power cut at any step loses nothing.

The staged files are flushed, and then the staged `summary.json` gets its name. That rename commits
the publication. Every later step is idempotent, so any process that holds the lock can finish it.
"""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pathseg.results.backups import (
    move_user_files,
    remove_or_back_up,
    remove_output,
    rename_to_backup,
)
from pathseg.results.file_names import OUTPUT_FILES, SUMMARY_JSON, UNSAVED_EDITS_DIRECTORY
from pathseg.results.integrity import measure_file
from pathseg.results.summary import Summary
from pathseg.results.summary_file import has_truncated_summary, read_summary, serialise_summary
from pathseg.utils.atomic_files import flush_path, flush_paths, generate_partial_name, list_tree

OPTIONS_FILE = "publication.json"
REPLACED_DIRECTORY = "replaced"  # holds the previous summary while the result has none
_MAX_OPTIONS_BYTES = 10_000_000
_UNSAVED_EDIT_PATTERN = f"{'[0-9]' * 20}-*-*.npz"  # the viewer's names start with a timestamp


class PublicationOptions(BaseModel, frozen=True):
    """What a publication does besides moving its files. Stored, so that a recovery does the same.

    Attributes
    ----------
    removed_edits
        The file names of the unsaved edits that the publication saves or discards.
    unlisted_files
        Names to treat as files of the previous result, whose summary is lost.
    keeps_backups
        Whether to back up each replaced file whose content the new one lacks.
    updates_batch
        Whether to update the result's row in the batch's table and report.
    """

    removed_edits: list[str] = []
    unlisted_files: list[str] = []
    keeps_backups: bool = False
    updates_batch: bool = False


def list_unsaved_edits(result_directory: Path) -> list[str]:
    """Return the names of the viewer's files in `unsaved-edits` of `result_directory`, sorted."""
    edits_directory = result_directory / UNSAVED_EDITS_DIRECTORY
    return sorted(path.name for path in edits_directory.glob(_UNSAVED_EDIT_PATTERN))


def commit_publication(
    staging_directory: Path, result_directory: Path, summary: Summary, options: PublicationOptions
) -> Summary:
    """Flush the staged files, and commit them. Returns `summary` with the sizes of its files."""
    staged_names = _list_staged_files(staging_directory, summary)
    previous_summary = read_summary(result_directory)
    sizes = previous_summary.get("file_sizes", {}) if previous_summary else {}
    sizes |= {name: measure_file(staging_directory / name) for name in staged_names}
    summary = summary.copy()
    summary.pop("file_sizes", None)  # so that it is the last key
    summary["file_sizes"] = {name: sizes[name] for name in summary["files"] if name in sizes}

    partial_summary = staging_directory / generate_partial_name()
    partial_summary.write_bytes(serialise_summary(summary, result_directory))
    paths = [path for name in staged_names for path in list_tree(staging_directory / name)]
    if options != PublicationOptions():
        (staging_directory / OPTIONS_FILE).write_bytes(options.model_dump_json().encode())
        paths.append(staging_directory / OPTIONS_FILE)
    flush_paths([*paths, partial_summary, staging_directory])
    partial_summary.replace(staging_directory / SUMMARY_JSON)
    return summary


def read_options(staging_directory: Path) -> PublicationOptions:
    """Return the options of the publication in `staging_directory`."""
    try:
        with (staging_directory / OPTIONS_FILE).open("rb") as file:
            return PublicationOptions.model_validate_json(file.read(_MAX_OPTIONS_BYTES))
    except FileNotFoundError, ValidationError:  # the file is truncated only before the commit
        return PublicationOptions()


def move_staged_files(staging_directory: Path, result_directory: Path, summary: Summary) -> None:
    """Execute, or resume, the committed publication whose staged summary is `summary`."""
    options = read_options(staging_directory)
    previous_names = set(options.unlisted_files)
    replaced_directory = staging_directory / REPLACED_DIRECTORY
    if previous_summary := read_summary(result_directory) or read_summary(replaced_directory):
        previous_names.update(previous_summary.get("files", []))
    staged_names = _list_staged_files(staging_directory, summary)
    outdated_names = [
        name
        for name in OUTPUT_FILES
        if name in previous_names and (name in staged_names or name not in summary["files"])
    ]
    _remove_previous_summary(staging_directory, result_directory, is_outdated=bool(outdated_names))
    for name in OUTPUT_FILES:
        staged_path = staging_directory / name
        path = result_directory / name
        if name in outdated_names and not options.keeps_backups:
            remove_output(path, staged_path)
        elif name in outdated_names:
            move_user_files(path, staged_path)
            remove_or_back_up(path, staged_path)
        elif name in staged_names:  # an existing file of this name is the user's
            remove_or_back_up(path, staged_path)
        if name in staged_names:
            staged_path.rename(path)
    _remove_unsaved_edits(result_directory, options.removed_edits)
    flush_paths([result_directory, result_directory.parent])
    (staging_directory / SUMMARY_JSON).replace(result_directory / SUMMARY_JSON)
    flush_path(result_directory)


def _list_staged_files(staging_directory: Path, summary: Summary) -> list[str]:
    listed_names = (name for name in OUTPUT_FILES if name in summary["files"])
    return [name for name in listed_names if (staging_directory / name).exists()]


def _remove_previous_summary(
    staging_directory: Path, result_directory: Path, *, is_outdated: bool
) -> None:
    """Remove the previous summary if it is unusable, or `is_outdated` by a file that changes."""
    path = result_directory / SUMMARY_JSON
    if not os.path.lexists(path):
        return
    if has_truncated_summary(result_directory):
        path.unlink()
    elif read_summary(result_directory) is None:
        rename_to_backup(path)
    elif is_outdated:
        replaced_directory = staging_directory / REPLACED_DIRECTORY
        replaced_directory.mkdir(exist_ok=True)
        path.replace(replaced_directory / SUMMARY_JSON)
        flush_path(replaced_directory)
    else:
        return
    flush_paths([staging_directory, result_directory])  # before any old file is deleted


def _remove_unsaved_edits(result_directory: Path, names: list[str]) -> None:
    directory = result_directory / UNSAVED_EDITS_DIRECTORY
    if not names or not directory.is_dir():
        return
    for name in set(names) & set(list_unsaved_edits(result_directory)):
        (directory / name).unlink(missing_ok=True)
    flush_path(directory)
    with suppress(OSError):  # the directory may hold another viewer's edits, or a user's files
        directory.rmdir()
