"""A snapshot of a result directory: all that the rerun policy needs from the file system."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pathseg.inputs.large_files import ContentComparison, LargeFileChecksum
from pathseg.jobs.protected_files import ProtectedFiles
from pathseg.jobs.request import JobRequest, ResultVersion, read_result_version
from pathseg.results.file_names import (
    CORES_GEOJSON,
    EDITS_GEOJSON,
    ORIGINAL_LABELS_ZARR,
    OUTPUT_FILES,
    SUMMARY_JSON,
)
from pathseg.results.integrity import find_damaged_files
from pathseg.results.publication import list_unsaved_edits
from pathseg.results.run_identity import INPUT_FILE_KEY, RunIdentity, get_run_identity
from pathseg.results.summary import FORMAT_VERSION, Summary
from pathseg.results.summary_file import has_truncated_summary, read_summary

RESULT_FILES = (SUMMARY_JSON, *OUTPUT_FILES)


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredState:
    """The contents of a result directory at one moment. The defaults describe an empty one.

    Attributes
    ----------
    summary, version
        Those of the stored result. `summary` is None if it is missing, unreadable or of a newer
        format.
    is_newer_format
        Whether the summary's `format_version` exceeds `FORMAT_VERSION`. Nothing else is then read.
    is_summary_truncated
        Whether the summary exists but is empty or cut short, as after a power cut.
    input_content
        How the input file compares with the one from which the result was computed.
    has_new_input_times
        Whether the modification times that the summary records for large inputs are out of date.
    existing_files, damaged_files
        The names of `RESULT_FILES` that exist, and those of the summary's files that are missing
        or truncated.
    has_edits
        Whether a user has corrected the labels, saved or not.
    has_core_edits, has_new_core_edits
        Whether a user has replaced `cores.geojson`; and has done so since it was last read back.
    protected_paths
        For each name of `RESULT_FILES` that is, or contains, a file that the run reads: that file.
    """

    summary: Summary | None = None
    version: ResultVersion | None = None
    is_newer_format: bool = False
    is_summary_truncated: bool = False
    input_content: ContentComparison = "same"
    has_new_input_times: bool = False
    existing_files: Collection[str] = ()
    damaged_files: Sequence[str] = ()
    has_edits: bool = False
    has_core_edits: bool = False
    has_new_core_edits: bool = False
    protected_paths: Mapping[str, Path] = field(default_factory=dict)


def load_stored_state(
    request: JobRequest,
    identity: RunIdentity,
    *,
    checksum: LargeFileChecksum,
    other_inputs: Sequence[Path],
) -> StoredState:
    """Read the result directory of `request`, for a run with `identity`.

    `checksum` is that of the input's large files. `other_inputs` are further files that the run
    reads, such as score maps.
    """
    directory = request.result_directory
    version = read_result_version(directory)
    summary = read_summary(directory)
    if summary is not None and summary["format_version"] > FORMAT_VERSION:
        return StoredState(version=version, is_newer_format=True)
    protected_files = [request.protected_files, ProtectedFiles(other_inputs)]
    state = StoredState(
        summary=summary,
        version=version,
        is_summary_truncated=summary is None and has_truncated_summary(directory),
        existing_files={name for name in RESULT_FILES if os.path.lexists(directory / name)},
        has_edits=has_edits(directory),
        protected_paths=_find_protected_paths(directory, protected_files),
    )
    if (directory / CORES_GEOJSON).is_file():
        state = _add_core_edits(state, directory / CORES_GEOJSON)
    if summary is None:
        return state
    if get_run_identity(summary)[INPUT_FILE_KEY] != identity[INPUT_FILE_KEY]:
        return replace(state, input_content="changed")

    input_content = checksum.compare(
        summary["input"],
        result_time_ns=_find_oldest_time(directory, summary),
        key=request.slide_input.key,
    )
    if input_content == "changed":
        return replace(state, input_content=input_content)
    stored_record = summary["input"].get("large_files")
    return replace(
        state,
        input_content=input_content,
        has_new_input_times=stored_record is not None and stored_record != checksum.get_record(),
        damaged_files=find_damaged_files(directory, summary),
    )


def has_edits(result_directory: Path) -> bool:
    """Return whether the labels in `result_directory` have saved or unsaved corrections."""
    saved_paths = [result_directory / EDITS_GEOJSON, result_directory / ORIGINAL_LABELS_ZARR]
    return any(path.exists() for path in saved_paths) or bool(list_unsaved_edits(result_directory))


def compute_file_sha256(path: Path) -> str:
    """Return the SHA-256, in hex, of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _add_core_edits(state: StoredState, geojson_path: Path) -> StoredState:
    """Return `state` with the status of `geojson_path`, the existing file of the cores."""
    if state.summary is None:  # without the recorded hash, the file may hold corrections
        return replace(state, has_core_edits=state.is_summary_truncated)
    cores = state.summary.get("cores")
    if cores is None:
        return state
    is_changed = compute_file_sha256(geojson_path) != cores["geojson_sha256"]
    return replace(
        state, has_core_edits=is_changed or cores["is_corrected"], has_new_core_edits=is_changed
    )


def _find_protected_paths(
    result_directory: Path, protected_files: Sequence[ProtectedFiles]
) -> dict[str, Path]:
    """Map each of `RESULT_FILES` in `result_directory` to a protected file that it holds."""
    paths: dict[str, Path] = {}
    for group in protected_files:
        for name in RESULT_FILES:
            if path := group.find_conflict(result_directory, [name]):
                paths.setdefault(name, path)
    return paths


def _find_oldest_time(result_directory: Path, summary: Summary) -> int:
    """Return the oldest modification time, in ns, among the files of a result."""
    paths = [result_directory / name for name in (SUMMARY_JSON, *summary["files"])]
    return min((path.stat().st_mtime_ns for path in paths if path.exists()), default=0)
