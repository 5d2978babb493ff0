"""`pathseg export`."""

import logging
from argparse import Namespace
from pathlib import Path

from pathseg.cli.commands.common import load_command_settings
from pathseg.cli.output.log import format_error, log_event
from pathseg.errors import PathsegError, UsageError
from pathseg.jobs.export_job import export_result, list_result_directories
from pathseg.results.file_names import EXPORT_FILES
from pathseg.settings.schema import Settings


def run_command(options: Namespace) -> int:
    """Add formats to each named result, or to each result of a named batch."""
    settings = load_command_settings(options)
    for path in options.results:
        if not path.is_dir():
            raise UsageError(f"{path}: no such directory. Give a result, or a batch's directory.")
    successes = [
        _export_and_log(directory, settings, options.slide)
        for path in options.results
        for directory in list_result_directories(path)
    ]
    return 0 if all(successes) else 1


def _export_and_log(directory: Path, settings: Settings, slide_path: Path | None) -> bool:
    """Export one result, and return whether that succeeded. A usage error ends the command."""
    try:
        summary = export_result(directory, settings, slide_path).summary
    except UsageError:
        raise
    except PathsegError as error:
        log_event(
            "export",
            format_error(error),
            level=logging.ERROR,
            exception=error,
            status="failed",
            result=str(directory),
        )
        return False
    file_names = [name for name in summary["files"] if name in EXPORT_FILES]
    message = " ".join(
        [f"{directory}: {', '.join(file_names) or 'no file'}.", *summary["warnings"]]
    )
    log_event("export", message, status="done", result=str(directory), files=file_names)
    return True
