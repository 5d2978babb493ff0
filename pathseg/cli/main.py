"""The entry points: process configuration, signals, and the exit status of each kind of error."""

import gc
import logging
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from pathseg.cli.output.log import (
    OwnLoggerOnly,
    attach_log_handler,
    format_error,
    log_event,
    log_options,
)
from pathseg.cli.parser import parse_arguments
from pathseg.errors import PathsegError, UsageError

if TYPE_CHECKING:
    from pathseg.batch.restart_state import RestartState

# These decode slides in a child process, which is restarted after a crash or a timeout.
_SUPERVISED_COMMANDS = {"segment", "cells", "refine", "qc", "dearray"}
_EXIT_FAILED = 1
_EXIT_USAGE = 2
_EXIT_INTERRUPTED = 128 + signal.SIGINT
_EXIT_TERMINATED = 128 + signal.SIGTERM


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` without configuring this process; return its exit status."""
    return _call_with_error_log(lambda: _run_command(parse_arguments(arguments), None))


def run() -> None:
    """Run the command in `sys.argv` as the `pathseg` program, and exit with its status."""
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin at start-up
    _configure_process()
    exit_status = _call_with_error_log(_dispatch_command)
    if exit_status in {_EXIT_INTERRUPTED, _EXIT_TERMINATED}:
        with attach_log_handler():
            message = "Stopped. Run the same command again to resume."
            log_event("stopped", message, exit_status=exit_status)
    # Freezing skips the last collection, which takes as long as a small image. torch imports
    # triton, which reports every object that is not collected as a leak.
    if "triton" not in sys.modules:
        gc.freeze()
    sys.exit(exit_status)


def _dispatch_command() -> int:
    """Run the command in `sys.argv`, under a supervisor if it decodes slides."""
    options = parse_arguments(None)
    if options.command not in _SUPERVISED_COMMANDS:
        return _run_command(options, None)

    from pathseg.batch.supervisor import supervise_command

    return supervise_command(partial(_run_in_child_process, options))


def _run_in_child_process(options: Namespace, restart_state: RestartState) -> int:
    _configure_process()
    return _call_with_error_log(partial(_run_command, options, restart_state))


def _configure_process() -> None:
    """Set what only the owner of a process may: its streams, collector, warnings and loggers."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(100_000)  # imports create many objects and no garbage
    logging.setLoggerClass(OwnLoggerOnly)
    if not sys.warnoptions:  # a library's warning may quote a slide's header or its path
        warnings.showwarning = lambda *_: None


def _run_command(options: Namespace, restart_state: RestartState | None) -> int:
    """Run the module of `options.command`. `restart_state` is None without a supervisor."""
    if options.version:
        from importlib.metadata import version

        print(f"pathseg {version('pathseg')}")
        return 0
    log_options.is_json = getattr(options, "log_format", None) == "json"
    log_options.shows_tracebacks = options.traceback
    options.restart_state = restart_state
    module_name = "import_model" if options.command == "import" else options.command
    return import_module(f"pathseg.cli.commands.{module_name}").run_command(options)


def _call_with_error_log(command: Callable[[], int]) -> int:
    """Return the exit status of `command`. A `PathsegError` is logged instead of raised."""
    with attach_log_handler():
        try:
            return command()
        except PathsegError as error:
            exit_status = _EXIT_USAGE if isinstance(error, UsageError) else _EXIT_FAILED
            log_event(
                "error",
                format_error(error),
                level=logging.ERROR,
                exception=error,
                exit_status=exit_status,
            )
            return exit_status
        except KeyboardInterrupt:
            return _EXIT_INTERRUPTED
