"""Reading a slide at any resolution, in sRGB, with one treatment of damaged tiles."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathseg.slides.errors import DamagedTileError, UnusableInputError
from pathseg.slides.readers.colour_models import build_srgb_transform
from pathseg.slides.resampling import FilterTaps, resample_image
from pathseg.slides.slide import Level, Slide
from pathseg.typing import Mask
from pathseg.utils.decode_watchdog import track_decode
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.optical_density import WHITE

_MAX_LEVEL_UPSAMPLING = 1.02  # a level that is this much coarser than the view still serves it
_MAX_RGB_SOURCE_SIDE = 3072  # of the stored pixels that one resampling call holds
_RGB_PIXEL_BYTES = 3
_TILE_CACHE_BYTES = 48_000_000
_PIXELS_PER_DECODE_TIMEOUT = 25_000_000  # the first read of a plain image decodes all of it


@dataclass(frozen=True, slots=True)
class PixelRegion:
    """The pixels of one box. Where a tile is damaged, `values` are undefined."""

    values: NDArray[Any]  # (H, W, 3) uint8 RGB, or (H, W, C) float32 for a slide's other channels
    unreadable: Mask  # (H, W): true where a tile is damaged


class SlideView:
    """A whole slide, resampled to a given size. Reads are thread-safe.

    Parameters
    ----------
    slide : Slide
        It must stay open while the view is read.
    box : PixelBox
        The view's extent in its own pixels, from (0, 0).
    level : int, optional
        The index of the level to read. By default, the coarsest that is fine enough.
    downsample : Spacing, optional
        The size of a view pixel in level-0 pixels. By default, `box` covers the slide exactly.
    origin : (float, float)
        The level-0 x and y of the view's top left corner.
    """

    def __init__(
        self,
        slide: Slide,
        box: PixelBox,
        *,
        level: int | None = None,
        downsample: Spacing | None = None,
        origin: tuple[float, float] = (0, 0),
    ) -> None:
        self.slide = slide
        self.box = box
        self._origin = origin
        self.downsample = downsample or Spacing(
            slide.box.width / box.width, slide.box.height / box.height
        )
        max_downsample = self.downsample.mean * _MAX_LEVEL_UPSAMPLING
        self.level = _choose_level(slide, max_downsample) if level is None else level
        self._source_level = slide.levels[self.level]
        self._shrink = _choose_shrink_factor(self._source_level, max_downsample)
        # Source pixels are those that the decoder returns: the level's, reduced by `_shrink`.
        self._source_box = self._source_level.box.scale_by(1 / self._shrink, 1 / self._shrink)
        level_downsample = self._source_level.downsample
        self._source_ratio = Spacing(
            self.downsample.x / level_downsample.x / self._shrink,
            self.downsample.y / level_downsample.y / self._shrink,
        )
        self._source_origin = (
            origin[0] / level_downsample.x / self._shrink,
            origin[1] / level_downsample.y / self._shrink,
        )
        self._channel_count = slide.channels.count if slide.channels else 3
        self._dtype = np.dtype(np.float32 if slide.channels else np.uint8)
        self._srgb_transform = None
        if slide.icc_profile:
            self._srgb_transform = build_srgb_transform(slide.icc_profile)
        self._timeout_factor = 1.0
        if slide.is_plain_image:
            self._timeout_factor = max(1.0, slide.box.area / _PIXELS_PER_DECODE_TIMEOUT)
        self._has_tile_cache = False

    @classmethod
    def from_mpp(cls, slide: Slide, *, slide_mpp: Spacing, mpp: float) -> SlideView:
        """Create a view whose pixels are `mpp` µm wide, as nearly as a whole pixel count allows.

        `slide_mpp` is the size of a level-0 pixel in µm.
        """
        width = max(1, round(slide.box.width * slide_mpp.x / mpp))
        height = max(1, round(slide.box.height * slide_mpp.y / mpp))
        return cls(slide, PixelBox(right=width, bottom=height))

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            partial(SlideView, level=self.level, downsample=self.downsample, origin=self._origin),
            (self.slide, self.box),
            self._has_tile_cache,
        )

    def __setstate__(self, has_tile_cache: bool) -> None:
        if has_tile_cache:
            self.enable_tile_cache()

    def enable_tile_cache(self) -> None:
        """Cache recently decoded tiles, for reads that overlap, such as blocks with halos."""
        tile = self._source_level.tile
        if tile and not self._has_tile_cache:
            tile_count = _TILE_CACHE_BYTES * self._shrink**2 // (tile.area * self._channel_count)
            read_tile = lru_cache(tile_count)(self._source_level.read_tile)
            self._source_level = replace(self._source_level, read_tile=read_tile)
        self._has_tile_cache = True

    @property
    def max_read_size(self) -> int:
        """The side, in view pixels, of the largest box that `read` resamples without splitting."""
        pixel_bytes = self._channel_count * self._dtype.itemsize
        source_side = _MAX_RGB_SOURCE_SIDE / (pixel_bytes / _RGB_PIXEL_BYTES) ** 0.5
        return max(1, int(source_side / max(self._source_ratio.x, self._source_ratio.y, 1)))

    def allocate_region(self, box: PixelBox) -> PixelRegion:
        """Allocate uninitialised values for `box`, none of them marked as unreadable."""
        values = np.empty((*box.shape, self._channel_count), self._dtype)
        return PixelRegion(values, np.zeros(box.shape, np.bool_))

    def read(self, box: PixelBox) -> PixelRegion:
        """Read `box`, which lies within the view. A pixel's value does not depend on `box`."""
        if max(box.shape) <= self.max_read_size:
            values, damaged_boxes = self._read_chunk(box)
            region = PixelRegion(
                np.require(values, requirements="W"), np.zeros(box.shape, np.bool_)
            )
        else:
            region, damaged_boxes = self.allocate_region(box), []
            for chunk in box.split(self.max_read_size):
                region.values[chunk.get_slices_in(box)], chunk_boxes = self._read_chunk(chunk)
                damaged_boxes += chunk_boxes
        ratio = self._source_ratio
        offset_x, offset_y = (-round(value) for value in self._source_origin)
        for damaged_box in damaged_boxes:
            unreadable_box = damaged_box.translate_by(offset_x, offset_y)
            unreadable_box = unreadable_box.scale_by(1 / ratio.x, 1 / ratio.y) & box
            region.unreadable[unreadable_box.get_slices_in(box)] = True
        return region

    def _read_chunk(self, chunk: PixelBox) -> tuple[NDArray[Any], list[PixelBox]]:
        """Return the resampled values of `chunk`, and the unreadable boxes in source pixels."""
        row_taps = FilterTaps.from_range(
            chunk.top,
            chunk.bottom,
            ratio=self._source_ratio.y,
            length=self._source_box.height,
            origin=self._source_origin[1],
        )
        column_taps = FilterTaps.from_range(
            chunk.left,
            chunk.right,
            ratio=self._source_ratio.x,
            length=self._source_box.width,
            origin=self._source_origin[0],
        )
        source_box = PixelBox(
            left=column_taps.start, top=row_taps.start, right=column_taps.stop, bottom=row_taps.stop
        )
        values, damaged_boxes = self._assemble_tiles(source_box)
        if damaged_boxes and self.level > 0:
            damaged_boxes = self._repair_from_finer_level(damaged_boxes, values, source_box)
        is_copy = self._source_ratio == Spacing(1, 1) and source_box.shape == chunk.shape
        if not is_copy or any(value % 1 for value in self._source_origin):
            values = resample_image(values, row_taps, column_taps)
        if self._srgb_transform:
            values = np.asarray(self._srgb_transform.apply(Image.fromarray(values)))
        return values, damaged_boxes

    def _assemble_tiles(self, source_box: PixelBox) -> tuple[NDArray[Any], list[PixelBox]]:
        """Return the source pixels of `source_box`, and its damaged cells. Unscanned is white."""
        values = np.full((*source_box.shape, self._channel_count), WHITE, self._dtype)
        damaged_cells = []
        shrink = self._shrink
        tile = self._source_level.tile
        cells: Iterable[PixelBox] = [source_box]
        if tile:
            cells = source_box.iterate_grid_cells(tile.width // shrink, tile.height // shrink)
        for cell in cells:
            try:
                with track_decode(self.slide.name, self._timeout_factor):
                    pixels = self._source_level.read_tile(cell.scale_by(shrink, shrink), shrink)
            except DamagedTileError:
                damaged_cells.append(cell)
                continue
            if pixels is None:
                continue
            overlap = cell & source_box
            overlap_pixels = pixels[overlap.get_slices_in(cell)]
            if overlap_pixels.shape[:2] == overlap.shape:
                values[overlap.get_slices_in(source_box)] = overlap_pixels
            else:
                damaged_cells.append(cell)
        if self.slide.channels and not np.isfinite([values.min(), values.max()]).all():
            raise UnusableInputError(
                "the image holds NaN or infinite values. Replace them, and save it again."
            )
        return values, damaged_cells

    def _repair_from_finer_level(
        self, damaged_cells: list[PixelBox], values: NDArray[Any], source_box: PixelBox
    ) -> list[PixelBox]:
        """Fill `damaged_cells` in `values`, which cover `source_box`, from the next finer level.

        Returns the boxes that are unreadable at every level.
        """
        level_downsample = self._source_level.downsample
        finer_view = SlideView(
            replace(self.slide, icc_profile=None),
            self._source_box,
            level=self.level - 1,
            downsample=Spacing(
                level_downsample.x * self._shrink, level_downsample.y * self._shrink
            ),
        )
        unreadable_boxes = []
        for cell in damaged_cells:
            overlap = cell & source_box
            region = finer_view.read(overlap)
            values[overlap.get_slices_in(source_box)] = region.values
            rows, columns = np.nonzero(region.unreadable)
            if rows.size:
                bounds = PixelBox(
                    left=int(columns.min()),
                    top=int(rows.min()),
                    right=int(columns.max()) + 1,
                    bottom=int(rows.max()) + 1,
                )
                unreadable_boxes.append(bounds.translate_by(overlap.left, overlap.top))
        return unreadable_boxes


def _choose_level(slide: Slide, max_downsample: float) -> int:
    """Return the index of the coarsest level within `max_downsample`, or else 0."""
    indices = [
        index for index, level in enumerate(slide.levels) if level.downsample.mean <= max_downsample
    ]
    return max(indices, default=0)


def _choose_shrink_factor(level: Level, max_downsample: float) -> int:
    """Return the decoder's largest reduction of `level` within `max_downsample`, or else 1."""
    downsample = level.downsample.mean
    factors = [factor for factor in level.shrink_factors if downsample * factor <= max_downsample]
    return max(factors, default=1)
