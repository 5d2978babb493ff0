"""Reading `summary.json`, which may be missing, truncated or another program's file."""

import json
from pathlib import Path
from typing import cast

from pathseg.errors import ResultError, UsageError
from pathseg.results.file_names import SUMMARY_JSON
from pathseg.results.summary import Summary
from pathseg.utils.text_files import MEGABYTE, SizeLimit, measure_nesting

MAX_SUMMARY_NESTING = 32
_SUMMARY_LIMIT = SizeLimit(
    description="a result's summary",
    max_bytes=64 * MEGABYTE,  # a summary takes about 1 kB for each region of an ROI
    remedy="Check that pathseg wrote it.",
)
_SUMMARY_START = b'{\n  "format_version"'
_SUMMARY_END = b"\n}"


def parse_summary(directory: Path) -> Summary:
    """Read the summary in `directory`. Raises `ResultError` with the reason why there is none."""
    path = directory / SUMMARY_JSON
    missing_error = ResultError(
        f"{directory}: the directory has no readable {SUMMARY_JSON}. Give the result directory of "
        "one input, such as out/slide."
    )
    nesting_error = ResultError(
        f"{path}: objects or arrays are nested more than {MAX_SUMMARY_NESTING} levels deep, the "
        "limit for a result's summary. Check that pathseg wrote it."
    )
    try:
        content = json.loads(_SUMMARY_LIMIT.read_bytes(path))
    except UsageError as error:
        raise ResultError(t"{error}") from error
    except RecursionError:
        raise nesting_error from None
    except (OSError, ValueError) as error:
        raise missing_error from error
    if measure_nesting(content) > MAX_SUMMARY_NESTING:
        raise nesting_error
    is_summary = (
        isinstance(content, dict)
        and isinstance(content.get("format_version"), int)
        and isinstance(content.get("input"), dict)
    )
    if not is_summary:
        raise missing_error
    return cast(Summary, content)


def read_summary(directory: Path) -> Summary | None:
    """Return the summary in `directory`, or None if there is none that pathseg wrote."""
    try:
        return parse_summary(directory)
    except ResultError:
        return None


def serialise_summary(summary: Summary, result_directory: Path) -> bytes:
    """Return the JSON of `summary`. Raises `ResultError` if it is too large to be read back."""
    content = (json.dumps(summary, indent=2) + "\n").encode()
    if len(content) > _SUMMARY_LIMIT.max_bytes:
        raise ResultError(
            f"{result_directory}: {SUMMARY_JSON} would be larger than "
            f"{_SUMMARY_LIMIT.max_bytes / MEGABYTE:,g} MB, the limit for a result's summary. "
            "Use an ROI with fewer regions."
        )
    return content


def has_truncated_summary(directory: Path) -> bool:
    """Return whether the summary in `directory` is empty, zero-filled or cut short."""
    try:
        content = _SUMMARY_LIMIT.read_bytes(directory / SUMMARY_JSON).rstrip(b"\0")
    except OSError, UsageError:
        return False
    starts_like_summary = _SUMMARY_START.startswith(content[: len(_SUMMARY_START)])
    ends_like_summary = content.rstrip().endswith(_SUMMARY_END)
    return starts_like_summary and not ends_like_summary and not read_summary(directory)
