"""The errors that readers raise, and their translation to a `SlideError` that names the input."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pathseg.errors import Parameter, PathsegError, SlideError
from pathseg.slides.slide import RGB_PIXEL_FORMAT

# Quoted text, paths and markup: where a library's message can repeat a header or a file name.
_QUOTED_TEXT = re.compile(r"""(?<!\w)b?['"].*['"]|\S*[/\\].*|<.*""")
_MAX_DESCRIPTION_LENGTH = 120


class UnusableInputError(PathsegError):
    """An input cannot be used. The message has the cause and a remedy, but not the input's name.

    `translate_read_errors` adds that name, which may be an ID that stands for a confidential path.
    """


class NotRgbError(UnusableInputError):
    """An image is fluorescence, 16-bit or another `pixel_format` that no network accepts."""

    def __init__(self, pixel_format: str) -> None:
        super().__init__(
            t"the image is {pixel_format}, not {RGB_PIXEL_FORMAT}. Export it as that, or `segment` "
            t"it with {Parameter('model', 'hmrf')}, which takes any channels from TIFF or PNG."
        )


class DamagedTileError(Exception):
    """One tile cannot be decoded; the other tiles may be intact."""


def describe_error(error: BaseException) -> str:
    """Return the first line of a library's `error`, without the header text or paths it quotes."""
    first_line = str(error).partition("\n")[0]
    return _QUOTED_TEXT.sub("...", first_line)[:_MAX_DESCRIPTION_LENGTH] or type(error).__name__


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Reraise an `UnusableInputError` as a `SlideError` that starts with the input's `name`.

    Reads need this too, because a plain image is decoded only when it is first read.
    """
    try:
        yield
    except UnusableInputError as error:
        raise SlideError(t"{name}: {error}") from error


@contextmanager
def translate_open_errors(name: str) -> Iterator[None]:
    """Reraise any exception as a `SlideError` that starts with the input's `name`.

    Parsers raise any type at a damaged header. Their messages may quote it, so they are omitted.
    """
    with translate_read_errors(name):
        try:
            yield
        except UnusableInputError:
            raise
        except Exception as error:
            raise UnusableInputError(_describe_open_failure(error)) from error


def _describe_open_failure(error: Exception) -> str:
    if system_message := getattr(error, "strerror", None):
        return f"{system_message}. Check the path and its permissions."
    if isinstance(error, NotImplementedError):
        return (
            f"the file's layout is not supported ({describe_error(error)}). Export it as OME-TIFF."
        )
    return (
        f"the file is damaged, incomplete or of an unsupported kind ({type(error).__name__}). "
        "Copy it again, with any files that belong to it."
    )
