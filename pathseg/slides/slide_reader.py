"""`pathseg.open_slide`: a slide's size, scale and pixels, for a user's own code."""

import logging
import math
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pathseg.errors import Parameter, SlideError, UsageError
from pathseg.slides import opening
from pathseg.slides.errors import translate_read_errors
from pathseg.slides.pixel_size import resolve_pixel_size
from pathseg.slides.slide import ChannelFormat, Slide
from pathseg.slides.view import PixelRegion, SlideView
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.optical_density import WHITE

MAX_REGION_PIXELS = 500_000_000
_GREY_FORMAT = ChannelFormat(1, "uint8")

_logger = logging.getLogger(__name__)


class LevelInfo(NamedTuple):
    """A stored resolution: its (width, height), its pixel in level-0 pixels, and that in µm."""

    size: tuple[int, int]
    downsample: float
    mpp: float | None


class SlideReader:
    """An open slide, from `open_slide`. It is a context manager, and threads may share it.

    Attributes
    ----------
    size : (int, int)
        The width and height of the scanned area, in level-0 pixels.
    mpp : float or None
        The µm per level-0 pixel, if it is known. For oblong pixels, the geometric mean.
    levels : list of LevelInfo
        The stored resolutions, finest first, each with its `size`, `downsample` and `mpp`.
    """

    def __init__(self, slide: Slide, spacing: Spacing | None) -> None:
        self._slide = slide
        self._spacing = spacing
        self._is_closed = False
        self.size = (slide.box.width, slide.box.height)
        self.mpp = spacing.mean if spacing else None
        self.levels = [
            LevelInfo(
                size=(level.box.width, level.box.height),
                downsample=level.downsample.mean,
                mpp=self.mpp * level.downsample.mean if self.mpp else None,
            )
            for level in slide.levels
        ]

    def __repr__(self) -> str:
        scale = f"{self.mpp:.4g} µm/px" if self.mpp else "no pixel size"
        width, height = self.size
        return f"<pathseg.SlideReader {self._slide.name!r}, {width} x {height} px, {scale}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the slide's files."""
        if not self._is_closed:
            self._is_closed = True
            self._slide.close()

    def read_region(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        *,
        mpp: float | None = None,
        level: int | None = None,
    ) -> NDArray[Any]:
        """Read a box of the slide at any resolution; by default, that of level 0.

        Parameters
        ----------
        x, y, width, height : float
            The box, all in level-0 pixels from the corner of the scanned area. Any part of it
            beyond the slide is white, or 0 in channels that are not RGB.
        mpp : float, optional
            The µm per pixel of the output.
        level : int, optional
            Instead of `mpp`, the index of the level whose resolution the output has.

        Returns
        -------
        (H, W, 3) uint8 array
            In sRGB. An image that is neither RGB nor 8-bit grey gives (H, W, C) stored values.

        Raises
        ------
        UsageError
            If the box is empty, outside the slide or over 500 million pixels of output.
        SlideError
            If it touches a damaged tile, or `mpp` is given and the slide has no pixel size.
        """
        downsample = self._choose_downsample(mpp, level)
        slide_width, slide_height = self.size
        is_finite = all(map(math.isfinite, (x, y, width, height)))
        if not (
            is_finite
            and width > 0
            and height > 0
            and -width < x < slide_width
            and -height < y < slide_height
        ):
            raise UsageError(
                f"{self._slide.name}: the box x={x}, y={y}, width={width}, height={height} has no "
                f"area inside the slide's {slide_width} x {slide_height} level-0 pixels."
            )
        box = PixelBox(
            right=max(1, round(width / downsample.x)), bottom=max(1, round(height / downsample.y))
        )
        # The output's pixels are adjusted, so that a whole number of them spans the box exactly.
        region = self._read(box, Spacing(width / box.width, height / box.height), (x, y))
        if region.unreadable.any():
            raise SlideError(
                f"{self._slide.name}: the box touches a damaged tile. Copy or scan the slide again."
            )
        return region.values

    def read_thumbnail(self, max_side: int = 1024) -> NDArray[Any]:
        """Read the whole slide, reduced to at most `max_side` pixels, as `read_region` would.

        Damaged tiles are white, with a warning in the log.
        """
        if max_side < 1:
            raise UsageError(f"max_side must be at least 1; got {max_side}.", parameter="max_side")
        width, height = self.size
        box = self._slide.box.resize_by(min(1, max_side / max(self.size)))
        region = self._read(box, Spacing(width / box.width, height / box.height), (0, 0))
        if region.unreadable.any():
            _logger.warning("%s: the thumbnail has damaged tiles.", self._slide.name)
        return region.values

    def _choose_downsample(self, mpp: float | None, level: int | None) -> Spacing:
        """Return the size of an output pixel in level-0 pixels."""
        if mpp is None:
            if level is not None and level not in range(len(self.levels)):
                raise UsageError(
                    f"level must be from 0 to {len(self.levels) - 1}; got {level}.",
                    parameter="level",
                )
            return self._slide.levels[level or 0].downsample
        if level is not None:
            raise UsageError("Pass either mpp or level, not both.", parameter="level")
        _check_mpp(mpp)
        if self._spacing is None:
            raise SlideError(
                t"{self._slide.name}: the file states no usable pixel size. Pass the scanner's µm "
                t"per pixel as {Parameter('mpp')} to `open_slide`."
            )
        return Spacing(mpp / self._spacing.x, mpp / self._spacing.y)

    def _read(self, box: PixelBox, downsample: Spacing, origin: tuple[float, float]) -> PixelRegion:
        """Read `box` of a grid of `downsample` that starts at the level-0 point `origin`."""
        slide = self._slide
        if self._is_closed:
            raise UsageError(f"{slide.name}: the slide is closed. Call `open_slide` again.")
        if box.area > MAX_REGION_PIXELS:
            raise UsageError(
                t"{slide.name}: {box.width:,} x {box.height:,} px is over the limit of "
                t"{MAX_REGION_PIXELS:,}. Read a smaller box, or pass a larger {Parameter('mpp')}."
            )
        view = SlideView(slide, box, downsample=downsample, origin=origin)
        scanned_box = box & PixelBox(
            left=round(-origin[0] / downsample.x),
            top=round(-origin[1] / downsample.y),
            right=round((slide.box.width - origin[0]) / downsample.x),
            bottom=round((slide.box.height - origin[1]) / downsample.y),
        )
        dtype = np.dtype(slide.channels.dtype if slide.channels else np.uint8)
        channel_count = slide.channels.count if slide.channels else 3
        values = np.full((*box.shape, channel_count), 0 if slide.channels else WHITE, dtype)
        unreadable = np.zeros(box.shape, np.bool_)
        if scanned_box.area:
            with translate_read_errors(slide.name):
                region = view.read(scanned_box)
            is_rounded = slide.channels is not None and dtype.kind != "f"
            values[scanned_box.slices] = region.values.round() if is_rounded else region.values
            unreadable[scanned_box.slices] = region.unreadable
        return PixelRegion(values, unreadable)


def open_slide(
    source: str | Path | NDArray[Any],
    *,
    mpp: float | None = None,
    scene: int | None = None,
    plane: int | None = None,
) -> SlideReader:
    """Open a slide, an image or an array, to read its pixels.

    Parameters
    ----------
    source : path or array
        In any format that `segment` reads.
    mpp : float, optional
        The µm per level-0 pixel. It replaces what the file states.
    scene, plane : int, optional
        The index of a scene and of a focal plane, from 0. By default, the largest and the sharpest.

    Returns
    -------
    SlideReader

    Raises
    ------
    SlideError
        If `source` is missing, damaged or unsupported, or has no such scene or plane.

    Examples
    --------
    >>> import skimage.data, pathseg
    >>> with pathseg.open_slide(skimage.data.immunohistochemistry(), mpp=0.5) as slide:
    ...     print(slide.size, slide.read_region(100, 50, 300, 200, mpp=1.0).shape)
    (512, 512) (100, 150, 3)
    """
    if mpp is not None:
        _check_mpp(mpp)
    slide = opening.open_slide(source, any_channels=True, scene=scene, plane=plane)
    if slide.channels == _GREY_FORMAT:
        slide.close()
        slide = opening.open_slide(source, scene=slide.scene_index, plane=slide.plane_index)
    for warning in slide.warnings:
        _logger.warning("%s: %s", slide.name, warning)
    pixel_size = resolve_pixel_size(slide, slide.name, option_mpp=None, listed_mpp=mpp)
    return SlideReader(slide, pixel_size.mpp if pixel_size else None)


def _check_mpp(mpp: float) -> None:
    if not 0 < mpp < math.inf:
        raise UsageError(t"{Parameter('mpp')} must be a positive number; got {mpp}.")
