"""The output of --dry-run."""

import json
import logging
import shutil
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from pathseg.batch.dry_run import estimate_batch
from pathseg.batch.runner import BatchRunner
from pathseg.cli.output.log import log_event, log_options
from pathseg.cli.output.tables import format_byte_count, format_duration, print_table
from pathseg.inputs.slide_input import SlideInput


def report_estimates(runner: BatchRunner, inputs: list[SlideInput], output_directory: Path) -> int:
    """Print what a run would do. Returns 1 if an input would fail or the results would not fit."""
    estimates = estimate_batch(runner, inputs, output_directory)
    total_seconds = sum(estimate.seconds for estimate in estimates)
    total_bytes = sum(estimate.bytes for estimate in estimates)
    free_bytes = _measure_free_bytes(output_directory)
    action_counts = Counter(estimate.action for estimate in estimates)
    if log_options.is_json:
        report = {
            "counts": action_counts,
            "seconds": round(total_seconds, 1),
            "bytes": round(total_bytes),
            "free_bytes": free_bytes,
            "inputs": [asdict(estimate) for estimate in estimates],
        }
        print(json.dumps(report))
    else:
        rows = []
        for estimate in estimates:
            details = ["", "", estimate.error or "already there"]
            if estimate.action == "run":
                details = [format_duration(estimate.seconds), format_byte_count(estimate.bytes)]
            rows.append([estimate.name, estimate.action, *details])
        print_table(["input", "would", "time", "disk", ""], rows)
        print(
            f"\n{action_counts['run']} to run, {action_counts['skip']} already there, "
            f"{action_counts['fail']} would fail. "
            f"Estimated time: {format_duration(total_seconds)} on this machine. "
            f"Estimated disk space: {format_byte_count(total_bytes)}, "
            f"of {format_byte_count(free_bytes)} free. Nothing was written."
        )
    if total_bytes > free_bytes:
        message = f"{output_directory}: the results would not fit. Free some disk space."
        log_event("notice", message, level=logging.ERROR)
        return 1
    return 1 if action_counts["fail"] else 0


def _measure_free_bytes(directory: Path) -> int:
    """Measure the file system of `directory`, or of its nearest parent that exists."""
    candidates = (directory, *directory.absolute().parents)
    return shutil.disk_usage(next(path for path in candidates if path.exists())).free
