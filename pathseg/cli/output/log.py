"""The command line's handler for the "pathseg" logger: text or JSON lines on stderr.

A record from `log_event` has an event name and fields. Any other record is a `notice` event.
"""

import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pathseg.cli.parameter_names import format_option
from pathseg.errors import PathsegError

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ANSI_RED = 31
_ANSI_GREEN = 32
_ANSI_YELLOW = 33
_STATUS_COLOURS = {
    "done": _ANSI_GREEN,
    "empty": _ANSI_YELLOW,
    "partial": _ANSI_RED,
    "failed": _ANSI_RED,
}

_logger = logging.getLogger("pathseg")


@dataclass(slots=True)
class LogOptions:
    """How the current command logs. A traceback is opt-in, because it may hold patient paths."""

    is_json: bool = False
    shows_tracebacks: bool = False

    @property
    def is_interactive(self) -> bool:
        """Whether a person reads stderr in a terminal, which can show colours and progress bars."""
        return not self.is_json and sys.stderr.isatty()


log_options = LogOptions()


def log_event(
    event: str,
    message: str,
    *,
    level: int = logging.INFO,
    exception: BaseException | None = None,
    **fields: Any,
) -> None:
    """Log `message`. `event` and `fields` show in JSON, and `exception` with --traceback."""
    _logger.log(level, message, exc_info=exception, extra={"event": event, "fields": fields})


def format_error(error: PathsegError) -> str:
    """Return the message of `error`, with its parameters spelled as options."""
    return error.format_message(format_option)


def escape_control_characters(text: str) -> str:
    """Escape what would let a file's name forge a line or move the cursor."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


@contextmanager
def attach_log_handler() -> Iterator[None]:
    """Send the records of the "pathseg" logger to stderr, and only there, until the exit."""
    previous_handlers = _logger.handlers
    previous_level = _logger.level
    previous_propagate = _logger.propagate
    _logger.handlers = [_StderrHandler()]
    _logger.setLevel(logging.INFO)
    _logger.propagate = False
    try:
        yield
    finally:
        _logger.handlers = previous_handlers
        _logger.setLevel(previous_level)
        _logger.propagate = previous_propagate


class OwnLoggerOnly(logging.Logger):
    """A logger class that silences other libraries, whose handlers would break the JSON lines."""

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        return self.name.partition(".")[0] == "pathseg" and super().isEnabledFor(level)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        line = _format_json(record) if log_options.is_json else _format_text(record)
        # sys.stderr is looked up for each record, because a progress bar redirects it.
        with suppress(OSError):  # a full disk or a closed pipe must not stop the work
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()


def _format_json(record: logging.LogRecord) -> str:
    entry = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "event": getattr(record, "event", "notice"),
        "message": _get_message(record),
        **getattr(record, "fields", {}),
    }
    if traceback := _format_traceback(record):
        entry["traceback"] = traceback
    return json.dumps(entry)


def _format_text(record: logging.LogRecord) -> str:
    """Format the message after "error:" or an input's status, and before any traceback."""
    label = "error: " if getattr(record, "event", None) == "error" else ""
    if status := getattr(record, "fields", {}).get("status"):
        label = f"{status:8}"
        if log_options.is_interactive:
            label = f"\x1b[{_STATUS_COLOURS[status]}m{label}\x1b[0m"
    line = label + escape_control_characters(_get_message(record))
    if traceback := _format_traceback(record):
        return f"{line}\n{traceback}"
    return line


def _get_message(record: logging.LogRecord) -> str:
    """Return the text of `record`. A notice that names parameters is logged as an error object."""
    if isinstance(record.msg, PathsegError):
        return format_error(record.msg)
    return record.getMessage()


def _format_traceback(record: logging.LogRecord) -> str | None:
    if not (log_options.shows_tracebacks and record.exc_info):
        return None
    return logging.Formatter().formatException(record.exc_info)
