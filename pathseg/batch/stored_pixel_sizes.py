"""Reusing the pixel size that the user gave to an earlier command on the same result."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pathseg.errors import PathsegError
from pathseg.inputs.fingerprint import compute_fingerprint
from pathseg.inputs.slide_input import SlideInput
from pathseg.results.input_record import get_supplied_pixel_size
from pathseg.results.summary_file import read_summary
from pathseg.slides.pixel_size import PixelSize

logger = logging.getLogger(__name__)


def inherit_pixel_sizes(
    inputs: Sequence[SlideInput], result_directories: Sequence[Path]
) -> list[SlideInput]:
    """Give those `inputs` that have no `mpp` the one that was supplied for their stored result."""
    pixel_sizes = list(map(_find_stored_pixel_size, inputs, result_directories, strict=True))
    if values := sorted({pixel_size.mpp.x for pixel_size in pixel_sizes if pixel_size}):
        logger.info(
            "Using the pixel size that an earlier command was given: %s µm.",
            f"{values[0]:g}" if len(values) == 1 else f"{values[0]:g} to {values[-1]:g}",
        )
    return [
        slide_input.replace_pixel_size(pixel_size) if pixel_size else slide_input
        for slide_input, pixel_size in zip(inputs, pixel_sizes, strict=True)
    ]


def _find_stored_pixel_size(slide_input: SlideInput, result_directory: Path) -> PixelSize | None:
    """Return the supplied pixel size of the result, if the input's content is still the same."""
    if slide_input.mpp or slide_input.error_message:
        return None
    summary = read_summary(result_directory)
    pixel_size = get_supplied_pixel_size(summary) if summary else None
    if summary is None or pixel_size is None:
        return None
    if pixel_size.source == "list" and slide_input.user_columns is not None:
        return None  # the slide list no longer states it
    with suppress(OSError, PathsegError):  # the job reports the cause
        if compute_fingerprint(slide_input.source) == summary["input"]["fingerprint"]:
            return pixel_size
    return None
