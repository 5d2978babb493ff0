"""The text of errors and logged notices, with parameters named after the dock's controls."""

import logging
import weakref
from collections.abc import Callable
from typing import override

from pathseg.errors import Parameter, PathsegError, format_keyword

# The control that sets each parameter.
_CONTROL_NAMES = {
    "model": "'model'",
    "classes": "the Segment tab's 'classes'",
    "mpp": "'µm/px' (under the Run buttons)",
    "out": "'results' directory",
    "overwrite": "'replace' (under the Run buttons)",
    "stain": "the Cells tab's 'stain'",
    "ihc.marker": "the Cells tab's 'marker'",
    "ihc.compartment": "the Cells tab's 'compartment'",
    "ihc.thresholds": "the Cells tab's 'thresholds'",
    "cells.classifier": "the Cells tab's 'classifier'",
    "core_diameter_um": "the Cores tab's 'diameter'",
    "slide": "'Find slide'",
}


def format_control(parameter: Parameter) -> str:
    """Spell `parameter` as the control that sets it, or as a Python keyword if there is none.

    >>> format_control(Parameter("model", "hmrf"))
    "'model' set to hmrf"
    >>> format_control(Parameter("discard_edits", True))
    'discard_edits=True (outside the viewer)'
    """
    control_name = _CONTROL_NAMES.get(parameter.name)
    if control_name is None:
        return f"{format_keyword(parameter)} (outside the viewer)"
    if parameter.value is None or parameter.value is True:
        return control_name
    return f"{control_name} set to {parameter.value}"


def format_error(error: Exception) -> str:
    """Return the message to display for `error`, whether or not pathseg raised it on purpose."""
    if isinstance(error, PathsegError):
        return error.format_message(format_control)
    return f"Unexpected {type(error).__name__}: {error}. Please report this."


def forward_notices(show_notice: Callable[[str], object]) -> None:
    """Pass pathseg's log records to the bound method `show_notice`, while its object exists.

    It is called on the thread that logs.
    """
    logger = logging.getLogger("pathseg")
    method_reference = weakref.WeakMethod(show_notice, lambda _: logger.removeHandler(handler))
    handler: logging.Handler = _NoticeHandler(method_reference)
    logger.addHandler(handler)


class _NoticeHandler(logging.Handler):
    def __init__(self, method_reference: weakref.WeakMethod[Callable[[str], object]]) -> None:
        super().__init__(logging.INFO)
        self._method_reference = method_reference

    @override
    def emit(self, record: logging.LogRecord) -> None:
        show_notice = self._method_reference()
        if show_notice is None:
            return
        if isinstance(record.msg, PathsegError):
            show_notice(format_error(record.msg))
        else:
            show_notice(record.getMessage())
