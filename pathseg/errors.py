"""The exceptions that pathseg raises on purpose. A message names the file, the cause and a remedy.

The same error reaches callers of the Python API and of the command line, which spell a parameter
differently. A message that names one is therefore a template string that interpolates `Parameter`:

>>> error = SlideError(t"a.png: the file states no pixel size. Pass {Parameter('mpp')}.")
>>> print(error)
a.png: the file states no pixel size. Pass mpp=.
>>> error.parameter
'mpp'
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import Any, Self


@dataclass(frozen=True, slots=True)
class Parameter:
    """A setting or argument that a message names, with the value to give it, if there is one.

    `name` is the Python keyword; that of a setting in a section is dotted, as in "ihc.thresholds".
    """

    name: str
    value: object = None


type ParameterFormatter = Callable[[Parameter], str]
type Message = str | Template


def format_keyword(parameter: Parameter) -> str:
    """Spell `parameter` as a Python keyword argument.

    >>> format_keyword(Parameter("overwrite", True))
    'overwrite=True'
    >>> format_keyword(Parameter("ihc.tumour_class"))
    "ihc={'tumour_class': ...}"
    """
    section, _, key = parameter.name.rpartition(".")
    value = "" if parameter.value is None else repr(parameter.value)
    if section:
        return f"{section}={{{key!r}: {value or '...'}}}"
    return f"{key}={value}"


class PathsegError(Exception):
    """Base class of the errors that the command line prints without a traceback.

    Parameters
    ----------
    message : str or template string
        A template may interpolate `Parameter` objects, other templates and other errors.
    parameter : str, optional
        The setting or argument at fault. By default, the first that `message` interpolates.
    """

    def __init__(self, message: Message, *, parameter: str | None = None) -> None:
        self._parts = tuple(_flatten_message(message))
        names = (part.name for part in self._parts if isinstance(part, Parameter))
        self.parameter = parameter or next(names, None)
        super().__init__(self.format_message(format_keyword))

    def format_message(self, format_parameter: ParameterFormatter) -> str:
        """Return the message, with each parameter spelled by `format_parameter`."""
        return "".join(
            format_parameter(part) if isinstance(part, Parameter) else part for part in self._parts
        )

    def replace_text(self, old: str, new: str) -> Self:
        """Replace `old` with `new` in the message, as for redacting a path, and return self."""
        self._parts = tuple(
            part.replace(old, new) if isinstance(part, str) else part for part in self._parts
        )
        self.args = (self.format_message(format_keyword),)
        return self


def _flatten_message(message: Any) -> Iterator[str | Parameter]:
    if isinstance(message, str | Parameter):
        yield message
    elif isinstance(message, PathsegError):
        yield from message._parts
    else:
        for part in message:
            if isinstance(part, str):
                yield part
            elif isinstance(part.value, Parameter | Template | PathsegError):
                yield from _flatten_message(part.value)
            else:
                yield format(convert(part.value, part.conversion), part.format_spec)


class UsageError(PathsegError, ValueError):
    """An argument, configuration, model bundle or data set is invalid."""


class SlideError(PathsegError):
    """An input cannot be opened or analysed."""


class ResultError(PathsegError):
    """A result is missing, unfinished, locked or incompatible with the request."""


class ResultConflictError(ResultError, SlideError):
    """An input fails because its result directory holds something that would be lost."""


class ResultLockedError(ResultError):
    """Another job holds the lock of a result."""


def build_missing_extra_error(feature: str, extra: str) -> UsageError:
    """Build the error for a `feature` whose optional dependencies, `extra`, are not installed."""
    return UsageError(
        f"{feature} needs the {extra!r} extra. In pathseg's source directory, run: "
        f'pip install ".[{extra}]"'
    )


def build_unwritable_error(output_directory: object, error: OSError) -> UsageError:
    """Build the error for an `output_directory` in which a write has failed with `error`."""
    return UsageError(
        t"{output_directory}: the directory cannot be written ({error.strerror}). "
        t"Choose another {Parameter('out')}, or free some disk space."
    )
