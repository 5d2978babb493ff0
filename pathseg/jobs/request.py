"""What a batch asks of the job of one input."""

from dataclasses import dataclass, field
from pathlib import Path

import shapely

from pathseg.inputs.slide_input import SlideInput
from pathseg.jobs.protected_files import ProtectedFiles
from pathseg.results.file_names import SUMMARY_JSON
from pathseg.settings.schema import Settings

# Distinguishes successive results in one directory: the summary's modification time, in ns.
type ResultVersion = int


@dataclass(frozen=True, slots=True, kw_only=True)
class Overwrite:
    """Permission to replace a stored result.

    The result of `outdated_version` is replaced in any case; None stands for a directory without a
    summary. Any other result has been published by a concurrent job, and is replaced only if it
    differs from the requested one.
    """

    outdated_version: ResultVersion | None


@dataclass(frozen=True, slots=True, kw_only=True)
class JobRequest:
    """An input, its settings and its result directory.

    Attributes
    ----------
    roi
        The batch's region of interest, in level-0 pixels. An input's own ROI takes precedence.
    overwrite
        None if no stored result may be replaced.
    is_watched
        Whether a watcher found the input. A partial result may then be of an incomplete copy.
    protected_files
        The files that the batch reads, which no output may replace.
    """

    slide_input: SlideInput
    result_directory: Path
    settings: Settings
    roi: shapely.Geometry | None
    overwrite: Overwrite | None = None
    is_watched: bool = False
    protected_files: ProtectedFiles = field(default_factory=lambda: ProtectedFiles([]))


def read_result_version(result_directory: Path) -> ResultVersion | None:
    """Return the version of the result in `result_directory`, or None if it has no summary."""
    try:
        return (result_directory / SUMMARY_JSON).stat().st_mtime_ns
    except OSError:
        return None
