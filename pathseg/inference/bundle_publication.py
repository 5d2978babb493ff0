"""Moving a bundle's staged files into its directory, in steps that can be repeated after a kill."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pathseg.errors import UsageError
from pathseg.utils import atomic_files
from pathseg.utils.json_files import read_model_json
from pathseg.utils.locks import hold_lock
from pathseg.utils.owned_directories import find_owned_directory, remove_owned_directory

STAGING_NAME = "unfinished-model"
LOCK_NAME = ".pathseg-model.lock"
_JOURNAL_NAME = "publication.json"
_POLL_SECONDS = 0.02


def publish_files(
    directory: Path, staging_directory: Path, *, staged: Sequence[str], obsolete: Sequence[str]
) -> None:
    """Move the files named in `staged` to `directory`, and delete those named in `obsolete`.

    The last of `staged` marks the bundle as complete. The caller holds the lock.
    """
    atomic_files.flush_paths(staging_directory / name for name in staged)
    journal = json.dumps({"staged": staged, "obsolete": obsolete})
    atomic_files.write_text_atomic(staging_directory / _JOURNAL_NAME, journal)
    atomic_files.flush_paths([staging_directory, directory])
    replay_journal(directory)


def replay_journal(directory: Path) -> None:
    """Complete the publication in `directory`, if one has begun. The caller holds the lock."""
    journal_path = _find_journal(directory)
    if journal_path is None:
        return
    staging_directory = journal_path.parent
    try:
        journal = read_model_json(journal_path, max_megabytes=1)
        *data_names, marker_name = (Path(name).name for name in journal["staged"])
        obsolete_names = [Path(name).name for name in journal["obsolete"]]
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(
            f"{journal_path}: the journal is damaged. Delete it, and make the model again."
        ) from error
    if (staging_directory / marker_name).exists():
        for name in (marker_name, *obsolete_names):
            (directory / name).unlink(missing_ok=True)
        atomic_files.flush_path(directory)
        for name in data_names:
            if (staging_directory / name).exists():
                (staging_directory / name).replace(directory / name)
        atomic_files.flush_path(directory)
        (staging_directory / marker_name).replace(directory / marker_name)
    atomic_files.flush_path(directory)
    journal_path.unlink()


def finish_publication(directory: Path) -> None:
    """Wait for a publication that is running in `directory`, or complete one that was killed."""
    try:
        while _find_journal(directory):
            with suppress(BlockingIOError), hold_lock(directory / LOCK_NAME, wait=False):
                replay_journal(directory)
                remove_owned_directory(directory / STAGING_NAME, [])
            time.sleep(_POLL_SECONDS)
    except OSError as error:
        raise UsageError(
            f"{directory}: writing this model was interrupted, and cannot be completed "
            f"({error.strerror}). Make the directory writable, or copy it."
        ) from error


def _find_journal(directory: Path) -> Path | None:
    staging_directory = find_owned_directory(directory / STAGING_NAME)
    if staging_directory and (staging_directory / _JOURNAL_NAME).is_file():
        return staging_directory / _JOURNAL_NAME
    return None
