"""One input of a batch: a scene of a slide, or an array."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
import shapely

from pathseg.errors import Parameter, UsageError
from pathseg.slides.opening import SlideSource, open_slide
from pathseg.slides.pixel_size import (
    MppSource,
    PixelSize,
    build_missing_size_error,
    resolve_pixel_size,
)
from pathseg.slides.roi import resolve_roi
from pathseg.slides.slide import Slide, format_scene_name

ARRAY_NAME_PREFIX = "array-"
KEY_LENGTH = 12  # hexadecimal digits


@dataclass(frozen=True, kw_only=True)
class SlideInput:
    """What to analyse, and how to name its result. Creating one opens no file.

    Attributes
    ----------
    source
        The path of the slide's main file, or an array.
    name
        The input's name in outputs and messages: its path, or its id in a slide list.
    result_stem
        Its preferred result directory, relative to the output directory.
    alternative_stem
        The result directory of a DICOM series if its directory once held other slides, or none.
    mpp
        The pixel size in µm that a slide list states, or that an earlier run was given.
    mpp_source
        Where `mpp` was first stated.
    error_message
        Why the input fails without being opened, or "".
    found_by
        A hash of the file, directory or slide list through which the input was found.
    scene
        The index of the scene, or None if the file has only one.
    roi
        The ROI that a slide list states: a file's path, or "X,Y,W,H".
    row_location
        The slide list and the line number that state `roi`.
    user_columns
        The title and text of each other column of its row in a slide list; None without a list.
    """

    source: SlideSource
    name: str
    result_stem: PurePosixPath
    alternative_stem: PurePosixPath | None = None
    mpp: float | None = None
    mpp_source: MppSource = "list"
    error_message: str = ""
    found_by: str = ""
    scene: int | None = None
    roi: str | None = None
    row_location: str = ""
    user_columns: tuple[tuple[str, str], ...] | None = None

    @property
    def slide_name(self) -> str:
        """`name` without the scene."""
        return self.name.removesuffix(format_scene_suffix(self.scene))

    @property
    def recorded_path(self) -> str | None:
        """The absolute path that the summary records; None for an array, or if an id hides it."""
        is_named_by_path = isinstance(self.source, Path) and self.slide_name == str(self.source)
        return os.path.abspath(self.slide_name) if is_named_by_path else None  # noqa: PTH100

    @cached_property
    def key(self) -> str:
        """A hash that distinguishes inputs of the same name, without revealing their paths."""
        if isinstance(self.source, np.ndarray):
            return self.name.removeprefix(ARRAY_NAME_PREFIX)
        return hash_path(self.source, format_scene_suffix(self.scene))

    def open_slide(self, *, any_channels: bool) -> Slide:
        """Open this input's scene. With `any_channels`, it need not be an RGB image."""
        return open_slide(self.source, name=self.name, any_channels=any_channels, scene=self.scene)

    def replace_pixel_size(self, pixel_size: PixelSize | None) -> SlideInput:
        """Return this input with `pixel_size` in place of its own `mpp`."""
        if pixel_size is None:
            return replace(self, mpp=None)
        return replace(self, mpp=pixel_size.mpp.x, mpp_source=pixel_size.source)

    def resolve_pixel_size(self, slide: Slide, option_mpp: float | None) -> PixelSize | None:
        """Choose among `mpp`, the pixel size of `slide` and the setting `option_mpp`."""
        size = resolve_pixel_size(slide, self.name, option_mpp=option_mpp, listed_mpp=self.mpp)
        return replace(size, source=self.mpp_source) if size and self.mpp is not None else size

    def require_pixel_size(self, slide: Slide, option_mpp: float | None) -> PixelSize:
        """Return `resolve_pixel_size` of these arguments; raise `SlideError` if there is none."""
        if pixel_size := self.resolve_pixel_size(slide, option_mpp):
            return pixel_size
        raise build_missing_size_error(slide, self.name)

    def select_roi(
        self, slide: Slide, default_text: str | None, default_roi: shapely.Geometry | None
    ) -> shapely.Geometry | None:
        """Return the area of `slide` to analyse, in level-0 pixels, or None for all of it.

        This input's own `roi` takes precedence over the setting `default_text`, and that over the
        geometry `default_roi`.
        """
        if self.roi is None:
            return resolve_roi(slide, default_text, default_roi)
        with self.locate_roi_errors():
            return resolve_roi(slide, self.roi, None)

    @contextmanager
    def locate_roi_errors(self) -> Iterator[None]:
        """Reword a `UsageError` about this input's own ROI, to name the row that states it."""
        try:
            yield
        except UsageError as error:
            if self.roi is None:
                raise
            reason = error.format_message(_format_column).removeprefix("roi ")
            raise UsageError(f"{self.row_location}: roi {reason}") from error


def _format_column(parameter: Parameter) -> str:
    """Spell `parameter` as a column of a slide list, rather than as an option."""
    return parameter.name if parameter.value is None else f"{parameter.name} {parameter.value}"


def format_scene_suffix(scene_index: int | None) -> str:
    """Return what an input's name has after the slide's, such as " (scene-2)" for index 1."""
    return "" if scene_index is None else f" ({format_scene_name(scene_index)})"


def hash_path(path: Path, suffix: str = "") -> str:
    """Return a short hash of the real path of `path`, followed by `suffix`."""
    return hashlib.sha256(os.fsencode(os.path.realpath(path) + suffix)).hexdigest()[:KEY_LENGTH]
