"""Tracing a label store window by window, and writing its polygons as `regions.geojson`."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pathseg.inference.classes import LabelClass
from pathseg.results.label_store import LabelStore
from pathseg.results.vector.contours import Contours, trace_contours
from pathseg.results.vector.geojson import GeoJsonEncoder, open_feature_collection
from pathseg.results.vector.hole_splitting import split_at_holes
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.jit import inline_kernel, kernel
from pathseg.utils.threads import MapFunction

WINDOW_SIZE = 2560
MAX_UNSPLIT_SIZE = 1020  # a region up to this wide and high is never cut at a window's border
_MIN_UNITS_PER_LABEL_PIXEL = 4  # `trace_contours` needs this scale
# The states of a pixel during the flood fills; 0 is unvisited.
_IN_CURRENT_FILL = 1
_IN_SMALL_REGION = 2
_IN_LARGE_REGION = 3


class RegionTracer:
    """Traces the labels of `store`, each pixel of which is `downsample` level-0 pixels in size.

    Attributes
    ----------
    windows : list of PixelBox
        The boxes to trace, row by row. Together they yield every labelled pixel exactly once.
    decimals : int
        Coordinates are integers: level-0 pixels times ``10**decimals``.
    """

    def __init__(self, store: LabelStore, downsample: Spacing) -> None:
        self._store = store
        self.decimals, self._scale = _choose_units(downsample)
        windows = {
            window & store.box
            for chunk in store.list_written_chunks()
            for window in chunk.iterate_grid_cells(WINDOW_SIZE, WINDOW_SIZE)
        }
        self.windows = sorted(windows, key=lambda window: (window.top, window.left))

    def trace_window(self, window: PixelBox, *, allows_holes: bool = True) -> Contours:
        """Trace the regions of `window`. Unless `allows_holes`, a region with holes is split."""
        read_box = window.expand_by(MAX_UNSPLIT_SIZE + 1) & self._store.box
        inner_box = window.translate_by(-read_box.left, -read_box.top)
        owned_labels, (left, top, right, bottom) = _select_owned_labels(
            self._store.read(read_box),
            (inner_box.left, inner_box.top, inner_box.right, inner_box.bottom),
            MAX_UNSPLIT_SIZE,
        )
        labels = owned_labels[top:bottom, left:right]
        origin = (read_box.left + left, read_box.top + top)
        if allows_holes:
            return trace_contours(labels, origin=origin, scale=self._scale)
        piece_ids, piece_labels = split_at_holes(labels)
        contours = trace_contours(piece_ids, origin=origin, scale=self._scale)
        return contours._replace(labels=piece_labels[contours.labels])


def write_regions(
    path: Path,
    store: LabelStore,
    *,
    downsample: Spacing,
    classes: Sequence[LabelClass],
    parallel_map: MapFunction,
) -> None:
    """Write the labels of `store` to `path` as QuPath annotations, in level-0 pixels.

    `downsample` is the size of a label pixel in level-0 pixels, and `classes` are those of the
    labels 1, 2, ...
    """
    tracer = RegionTracer(store, downsample)
    encoder = GeoJsonEncoder(classes, decimals=tracer.decimals)

    def encode_window(window: PixelBox) -> UInt8Array:
        return encoder.encode(tracer.trace_window(window))

    with open_feature_collection(path) as append_features:
        for text in parallel_map(encode_window, tracer.windows):
            append_features(text)


def write_image_regions(
    path: Path, labels: UInt8Array, *, downsample: Spacing, classes: Sequence[LabelClass]
) -> None:
    """Like `write_regions`, for (H, W) `labels` that are in memory."""
    decimals, scale = _choose_units(downsample)
    encoder = GeoJsonEncoder(classes, decimals=decimals)
    with open_feature_collection(path) as append_features:
        append_features(encoder.encode(trace_contours(labels, origin=(0, 0), scale=scale)))


def _choose_units(downsample: Spacing) -> tuple[int, tuple[float, float]]:
    """Return the decimals of a coordinate, and a label pixel's size in units of the last one."""
    # Whole pixels keep the file small, where they are much finer than the labels.
    min_units_per_pixel = _MIN_UNITS_PER_LABEL_PIXEL / min(downsample.x, downsample.y)
    decimals = max(0, math.ceil(math.log10(min_units_per_pixel)))
    return decimals, (float(downsample.x * 10**decimals), float(downsample.y * 10**decimals))


def _select_owned_labels(
    labels: UInt8Array, window: tuple[int, int, int, int], max_size: int
) -> tuple[UInt8Array, tuple[int, int, int, int]]:
    """Return `labels` with only the pixels that `window` is to trace, and a box around those.

    Both boxes are (left, top, right, bottom) in `labels`. A region up to `max_size` wide and high
    belongs, whole, to the window of its first pixel. A larger one is cut at the window's border.
    The margin of `labels` is wide enough for all windows to agree on which regions are large.
    """
    left, top, right, bottom = window
    owned_labels = np.zeros_like(labels)
    owned_labels[top:bottom, left:right] = labels[top:bottom, left:right]
    if (right - left, bottom - top) == labels.shape[::-1]:  # the only window
        return owned_labels, window
    states = np.zeros_like(labels)
    pixels = np.empty(((max_size + 2) ** 2, 2), np.int64)
    return owned_labels, _assign_border_regions(
        labels, window, max_size, states, pixels, owned_labels
    )


@kernel
def _assign_border_regions(
    labels: UInt8Array,
    window: tuple[int, int, int, int],
    max_size: int,
    states: UInt8Array,
    pixels: NDArray[np.int64],
    owned_labels: UInt8Array,
) -> tuple[int, int, int, int]:
    """Add each small region on the border of `window` to `owned_labels`, or erase it from them.

    `states` and `pixels` are buffers for `_fill_region`. Returns the box around the owned pixels.
    """
    left, top, right, bottom = window
    height, width = labels.shape
    owned_left = left
    owned_right = right
    owned_bottom = bottom
    for y in range(top, bottom):  # visit only the window's border
        x_step = 1 if y in (top, bottom - 1) else max(1, right - left - 1)
        for x in range(left, right, x_step):
            adjoins_other_window = (
                0 < x == left or 0 < y == top or x + 1 == right < width or y + 1 == bottom < height
            )
            if not adjoins_other_window or labels[y, x] == 0 or states[y, x] != 0:
                continue
            pixel_count, is_large = _fill_region(labels, states, x, y, max_size, pixels)
            for index in range(pixel_count):
                state = _IN_LARGE_REGION if is_large else _IN_SMALL_REGION
                states[pixels[index, 1], pixels[index, 0]] = state
            if is_large:
                continue
            first_index = y * width + x
            for index in range(pixel_count):
                first_index = min(first_index, pixels[index, 1] * width + pixels[index, 0])
            first_y, first_x = divmod(first_index, width)
            is_owned = top <= first_y < bottom and left <= first_x < right
            for index in range(pixel_count):
                column = pixels[index, 0]
                row = pixels[index, 1]
                if is_owned:
                    owned_labels[row, column] = labels[y, x]
                    owned_left = min(owned_left, column)
                    owned_right = max(owned_right, column + 1)
                    owned_bottom = max(owned_bottom, row + 1)
                else:
                    owned_labels[row, column] = 0
    return owned_left, top, owned_right, owned_bottom


@inline_kernel
def _fill_region(
    labels: UInt8Array,
    states: UInt8Array,
    seed_x: int,
    seed_y: int,
    max_size: int,
    pixels: NDArray[np.int64],
) -> tuple[int, bool]:
    """Flood-fill the seed's 4-connected region, and list the (x, y) of its pixels in `pixels`.

    The fill stops once the region is known to be wider or higher than `max_size`. Returns the
    number of listed pixels, and whether it stopped for that reason.
    """
    label = labels[seed_y, seed_x]
    min_x = max_x = seed_x
    min_y = max_y = seed_y
    pixels[0, 0] = seed_x
    pixels[0, 1] = seed_y
    states[seed_y, seed_x] = _IN_CURRENT_FILL
    pixel_count = 1
    visited_count = 0
    while visited_count < pixel_count:
        centre_x = pixels[visited_count, 0]
        centre_y = pixels[visited_count, 1]
        visited_count += 1
        for x, y in (
            (centre_x - 1, centre_y),
            (centre_x + 1, centre_y),
            (centre_x, centre_y - 1),
            (centre_x, centre_y + 1),
        ):
            is_inside = 0 <= y < labels.shape[0] and 0 <= x < labels.shape[1]
            if not is_inside or labels[y, x] != label or states[y, x] == _IN_CURRENT_FILL:
                continue
            min_x = min(min_x, x)
            max_x = max(max_x, x)
            min_y = min(min_y, y)
            max_y = max(max_y, y)
            if states[y, x] == _IN_LARGE_REGION or max(max_x - min_x, max_y - min_y) >= max_size:
                return pixel_count, True
            pixels[pixel_count, 0] = x
            pixels[pixel_count, 1] = y
            states[y, x] = _IN_CURRENT_FILL
            pixel_count += 1
    return pixel_count, False
