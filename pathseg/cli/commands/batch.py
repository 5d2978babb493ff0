"""Running a method over inputs, as `segment`, `cells` and `refine` do."""

import logging
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pathseg.batch.runner import BatchRunner
from pathseg.cli.commands.common import start_method
from pathseg.cli.output.log import log_event
from pathseg.cli.output.progress import BatchDisplay
from pathseg.cli.parameter_names import format_option
from pathseg.inputs.discovery import find_inputs
from pathseg.jobs.job import Job
from pathseg.jobs.label_job import LabelJob
from pathseg.results.file_names import BATCH_TABLE_CSV, REPORT_HTML

if TYPE_CHECKING:
    from pathseg.inputs.slide_input import SlideInput
    from pathseg.methods.base import Method
    from pathseg.results.batch_table import Outcome


def find_command_inputs(options: Namespace) -> list[SlideInput] | None:
    """Find the slides that `options` name, or return None if they are to be watched for."""
    if options.watch and not options.dry_run:
        return None
    return find_inputs(options.inputs, options.out)


def run_batch(
    options: Namespace,
    inputs: list[SlideInput] | None,
    method: Method,
    job_class: type[Job[Any, Any]] = LabelJob,
) -> int:
    """Run, estimate or, if `inputs` is None, watch a batch. Returns the exit status."""
    input_count = len(inputs) if inputs else None
    restart_state = options.restart_state
    with BatchDisplay(input_count) as display:
        runner = BatchRunner(
            method,
            display,
            job_class=job_class,
            restart_state=restart_state,
            protected_paths=[options.config, *getattr(options, "inputs", ())],
            format_parameter=format_option,
        )
        if restart_state and restart_state.restart_reason:
            log_event("restart", restart_state.restart_reason, level=logging.WARNING)
        else:
            start_method(method, inputs=input_count)
        if inputs is None:
            from pathseg.batch.watcher import watch_sources

            log_event("watching", "Watching for slides, until this job is stopped.")
            watch_sources(runner, options.inputs, options.out)
        _warn_of_missing_ids(inputs)
        if options.dry_run:
            from pathseg.cli.commands.dry_run import report_estimates

            return report_estimates(runner, inputs, options.out)
        outcomes = runner.run(inputs, options.out)
    return _log_end(outcomes, options.out)


def _warn_of_missing_ids(inputs: list[SlideInput]) -> None:
    """Warn if only some inputs have an id, since the others' file names reach the outputs."""
    named_count = sum(bool(slide_input.recorded_path) for slide_input in inputs)
    if 0 < named_count < len(inputs):
        message = f"{named_count} of the inputs have no id, so their file names will show."
        log_event("notice", message, level=logging.WARNING)


def _log_end(outcomes: list[Outcome], output_directory: Path) -> int:
    """Log the `end` event, and return the exit status: 0 if every input has succeeded."""
    status_counts = Counter(outcome.status for outcome in outcomes)
    exit_status = 0 if all(outcome.succeeded for outcome in outcomes) else 1
    totals = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    message = f"{totals}. See {output_directory / REPORT_HTML} and {BATCH_TABLE_CSV}"
    log_event("end", message, counts=status_counts, exit_status=exit_status)
    return exit_status
