"""Opening an input under the watchdog, with detection of changes to its files."""

from collections.abc import Iterator
from contextlib import contextmanager

from pathseg.errors import ResultLockedError, SlideError
from pathseg.inputs.fingerprint import FileChangeDetector
from pathseg.inputs.slide_input import SlideInput
from pathseg.slides.errors import translate_read_errors
from pathseg.slides.slide import Slide
from pathseg.utils.decode_watchdog import track_decode, track_input


@contextmanager
def open_input(
    slide_input: SlideInput, *, any_channels: bool
) -> Iterator[tuple[Slide, FileChangeDetector]]:
    """Yield the open slide of `slide_input`, and a change detector from before it was opened.

    With `any_channels`, images other than RGB are accepted too. If the process crashes inside the
    context, the supervisor suspects this input. If the files have changed, that is raised as a
    `SlideError` in place of any other error.
    """
    name = slide_input.name
    if slide_input.error_message:
        raise SlideError(t"{name}: {slide_input.error_message}")
    with track_input(name), translate_read_errors(name):
        with track_decode(name):
            change_detector = FileChangeDetector(slide_input.source)
        try:
            with slide_input.open_slide(any_channels=any_channels) as slide:
                yield slide, change_detector
        except ResultLockedError:
            raise
        except Exception:
            change_detector.check_unchanged(name)
            raise
