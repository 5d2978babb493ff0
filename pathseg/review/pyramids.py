"""Lazy image pyramids, as lists of arrays that a viewer can slice."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.results.label_store import LabelStore
from pathseg.slides.contrast_stretch import ContrastStretch
from pathseg.slides.slide import Slide
from pathseg.slides.view import SlideView
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox

_TILE_SIDE = 512
_MAX_CACHED_TILES = 200
_MAX_CACHED_CHUNKS = 24
_MAX_COARSEST_SIDE = 1024

type BoxReader = Callable[[PixelBox], UInt8Array]


class LazyArray:
    """A read-only (H, W) or (H, W, C) uint8 array that calls `read_box` for what is indexed.

    It supports integers and slices with positive steps.
    """

    def __init__(self, shape: tuple[int, ...], read_box: BoxReader) -> None:
        self.shape = shape
        self.dtype = np.dtype(np.uint8)
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.read_box = read_box

    def __getitem__(self, key: Any) -> UInt8Array:
        keys = key if isinstance(key, tuple) else (key,)
        row_key, column_key, *_ = (*keys, slice(None), slice(None))
        rows, row_selector = _resolve_axis_key(row_key, self.shape[0])
        columns, column_selector = _resolve_axis_key(column_key, self.shape[1])
        if not rows or not columns:
            return np.zeros((len(rows), len(columns), *self.shape[2:]), np.uint8)
        box = PixelBox(left=columns[0], top=rows[0], right=columns[-1] + 1, bottom=rows[-1] + 1)
        return self.read_box(box)[row_selector, column_selector, *keys[2 : self.ndim]]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self[:, :], dtype)


def _resolve_axis_key(key: int | slice, length: int) -> tuple[range, int | slice]:
    """Return the indices that `key` selects, and the key that selects them from their own span."""
    indices = range(length)[key]
    if isinstance(indices, int):
        return range(indices, indices + 1), 0
    return indices, slice(None, None, indices.step)


def compute_level_boxes(full_box: PixelBox) -> list[PixelBox]:
    """Return the extent of each level of a pyramid that starts at `full_box` and halves."""
    boxes = [full_box]
    while max(boxes[-1].shape) > _MAX_COARSEST_SIDE:
        boxes.append(boxes[-1].scale_by(0.5, 0.5))
    return boxes


def subsample_box(values: NDArray[Any], box: PixelBox, step: int) -> tuple[NDArray[Any], PixelBox]:
    """Keep the `values` of `box` whose absolute row and column are multiples of `step`.

    Returns them with their box in the subsampled image.
    """
    kept = values[-box.top % step :: step, -box.left % step :: step]
    left = math.ceil(box.left / step)
    top = math.ceil(box.top / step)
    return kept, PixelBox.from_shape(kept.shape).translate_by(left, top)


def build_slide_pyramid(slide: Slide) -> list[LazyArray]:
    """Return RGB levels at every power of two, whatever levels and channels the file has."""
    views = [SlideView(slide, box) for box in compute_level_boxes(slide.box)]
    stretch = None
    if slide.channels:
        coarsest = views[-1]
        stretch = ContrastStretch.from_pixels(coarsest.read(coarsest.box).values)

    @lru_cache(_MAX_CACHED_TILES)
    def read_tile(view: SlideView, tile_box: PixelBox) -> UInt8Array:
        values = view.read(tile_box & view.box).values
        return stretch.convert_to_rgb(values) if stretch else values

    tile_shape = (_TILE_SIDE, _TILE_SIDE, 3)
    return [
        _build_tiled_array((*view.box.shape, 3), tile_shape, partial(read_tile, view))
        for view in views
    ]


def build_store_pyramid(store: LabelStore) -> list[LazyArray]:
    """Return the levels of `store`, with a cache of the most recently decoded chunks."""

    @lru_cache(_MAX_CACHED_CHUNKS)
    def read_chunk(level: int, chunk_box: PixelBox) -> UInt8Array:
        return store.read(chunk_box, level)

    return [
        _build_tiled_array(array.shape, array.chunks, partial(read_chunk, level))
        for level, array in enumerate(store.levels)
    ]


def _build_tiled_array(
    shape: tuple[int, ...], tile_shape: tuple[int, ...], read_tile: BoxReader
) -> LazyArray:
    """Return an array of `shape` that copies each requested box from the tiles that it touches."""
    tile_height, tile_width, *channel_shape = tile_shape

    def read_box(box: PixelBox) -> UInt8Array:
        values = np.empty((*box.shape, *channel_shape), np.uint8)
        for tile_box in box.iterate_grid_cells(tile_width, tile_height):
            overlap = tile_box & box
            tile = read_tile(tile_box)
            values[overlap.get_slices_in(box)] = tile[overlap.get_slices_in(tile_box)]
        return values

    return LazyArray(shape, read_box)
