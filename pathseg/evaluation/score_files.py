"""Writing `scores.json` and `scores.html`, without replacing a file that pathseg did not write."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pathseg.errors import Parameter, UsageError, build_unwritable_error
from pathseg.evaluation.html_report import SCORE_PAGE_FILE, CaseFigure, render_score_page
from pathseg.inference.classes import LabelClass
from pathseg.utils.atomic_files import write_text_atomic

SCORES_FILE = "scores.json"
# How each file begins if pathseg wrote it, in this or an earlier version.
_HEADER_PATTERNS = {
    SCORES_FILE: r'\{\n(  "kind": "cells",\n)?  "model": .*\n  "refine": ',
    SCORE_PAGE_FILE: r"<!doctype html>\n.*\n.*\n<title>.*: scores</title>",
}
_HEADER_LENGTH = 1000


def prepare_output_directory(directory: Path) -> None:
    """Create `directory`. Raises `UsageError` if the scores would replace a file of the user's."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name, pattern in _HEADER_PATTERNS.items():
            path = directory / name
            if not path.exists():
                continue
            with path.open(encoding="utf-8", errors="replace") as file:
                header = file.read(_HEADER_LENGTH)
            if header and not re.match(pattern, header):
                raise UsageError(
                    t"{path}: pathseg did not write this file, so it is never replaced. "
                    t"Choose another {Parameter('out')}, or move the file."
                )
    except OSError as error:
        raise build_unwritable_error(directory, error) from error


def write_score_files(
    directory: Path,
    report: dict[str, Any],
    figures: Sequence[CaseFigure],
    legend_classes: Sequence[LabelClass],
) -> None:
    """Write `report` to `directory` as JSON, and as a page with `figures` and their legend."""
    try:
        write_text_atomic(directory / SCORES_FILE, json.dumps(report, indent=2) + "\n")
        page = render_score_page(report, figures, legend_classes)
        write_text_atomic(directory / SCORE_PAGE_FILE, page)
    except OSError as error:
        raise build_unwritable_error(directory, error) from error
