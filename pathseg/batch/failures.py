"""Turning the exception that ends a job into the error that is reported for its input."""

import logging
import traceback
from pathlib import Path

from pathseg.errors import (
    ParameterFormatter,
    PathsegError,
    ResultConflictError,
    ResultError,
    SlideError,
)
from pathseg.inputs.slide_input import SlideInput
from pathseg.jobs.request import JobRequest

logger = logging.getLogger(__name__)


def convert_to_input_error(error: Exception, request: JobRequest) -> SlideError:
    """Return `error` if it is a `SlideError`, or else one whose `__cause__` it is.

    A `ResultError` stays one. If an id stands for the input, the message has neither its path nor
    its file name. The traceback, which may have both, is logged at the debug level.
    """
    logger.debug("%s failed.", request.slide_input.name, exc_info=error)
    _release_frames(error)
    if isinstance(error, SlideError):
        input_error = error
    else:
        input_error = _wrap_error(error, request)
        input_error.__cause__ = error
    _redact_paths(input_error, request.slide_input)
    return input_error


def format_error_line(error: PathsegError, format_parameter: ParameterFormatter) -> str:
    """Return the message of `error` on one line, with parameters spelled by `format_parameter`."""
    return " ".join(error.format_message(format_parameter).splitlines())


def _wrap_error(error: Exception, request: JobRequest) -> SlideError:
    """Build a `SlideError` with the cause and a remedy for an `error` of another type."""
    name = request.slide_input.name
    if isinstance(error, PathsegError):
        error_class = ResultConflictError if isinstance(error, ResultError) else SlideError
        return error_class(t"{error}", parameter=error.parameter)
    if isinstance(error, OSError):
        return SlideError(
            f"{name}: {error.strerror or error}. Check that the input can be read, and that "
            f"{request.result_directory} can be written and has space; then run again."
        )
    return SlideError(f"{name}: unexpected {type(error).__name__}: {error}. Please report this.")


def _redact_paths(error: PathsegError, slide_input: SlideInput) -> None:
    """Replace the paths of an input that has an id in the message of `error`."""
    if slide_input.recorded_path:
        return
    source = slide_input.source
    if isinstance(source, Path):
        for path in (source.resolve(), source.absolute(), source):
            error.replace_text(str(path), slide_input.name)
        if source.suffix:
            error.replace_text(source.name, slide_input.name)
    if slide_input.roi and Path(slide_input.roi).suffix:  # often named after the slide
        error.replace_text(slide_input.roi, "file")


def _release_frames(error: BaseException | None) -> None:
    """Free the local variables in the tracebacks of `error` and of the exceptions behind it.

    A batch keeps each failure until its end, and must not keep that input's pixels with it.
    """
    visited_ids = set()
    while error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__
