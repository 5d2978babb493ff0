"""Running a network with a fixed input size on an image of any size."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from pathseg.inference.onnx_runtime import NetworkFunction
from pathseg.typing import Float32Array, RgbImage

_OVERLAP_FRACTION = 1 / 4  # of a tile's side; neighbours meet in the middle of their overlap


class _TileSpan(NamedTuple):
    """One tile along one axis, in image pixels: where its scores start, and the range kept."""

    start: int
    kept_start: int
    kept_stop: int

    def get_image_slice(self, stride: int) -> slice:
        """Return the kept range in the whole image's map at `stride`."""
        return slice(self.kept_start // stride, self.kept_stop // stride)

    def get_tile_slice(self, stride: int) -> slice:
        """Return the kept range in the tile's own map at `stride`."""
        offset = self.start // stride
        return slice(self.kept_start // stride - offset, self.kept_stop // stride - offset)


def run_in_tiles(
    run_network: NetworkFunction, rgb: RgbImage, *, tile_size: int, margin: int, max_stride: int
) -> dict[str, Float32Array]:
    """Return the network's (h, w, channels) maps of the whole image, by output name.

    Parameters
    ----------
    rgb : (H, W, 3) array
        Its sides are multiples of `max_stride`.
    tile_size : int
        The side of the network's input.
    margin : int
        Input pixels on each side of a tile for which the network gives no scores.
    max_stride : int
        The stride of the network's coarsest map.
    """
    height, width = rgb.shape[:2]
    scored_side = tile_size - 2 * margin
    overlap = max(0, int(tile_size * _OVERLAP_FRACTION) - 2 * margin)
    row_spans = _plan_spans(height, scored_side, overlap, max_stride)
    column_spans = _plan_spans(width, scored_side, overlap, max_stride)
    bottom_overhang = max(0, row_spans[-1].start + scored_side - height)
    right_overhang = max(0, column_spans[-1].start + scored_side - width)
    padding = [(margin, margin + bottom_overhang), (margin, margin + right_overhang), (0, 0)]
    padded = np.pad(rgb, padding, mode="symmetric")

    maps: dict[str, Float32Array] = {}
    for rows, columns in product(row_spans, column_spans):
        top, left = rows.start, columns.start
        batch = padded[None, top : top + tile_size, left : left + tile_size]
        for name, (tile_map,) in run_network(batch).items():
            stride = round(scored_side / len(tile_map))
            if name not in maps:
                shape = (height // stride, width // stride, tile_map.shape[2])
                maps[name] = np.empty(shape, np.float32)
            kept = tile_map[rows.get_tile_slice(stride), columns.get_tile_slice(stride)]
            maps[name][rows.get_image_slice(stride), columns.get_image_slice(stride)] = kept
    return maps


def _plan_spans(length: int, scored_side: int, overlap: int, alignment: int) -> list[_TileSpan]:
    """Cover `length` pixels with tiles that start, and meet, at multiples of `alignment`."""
    last_start = max(0, length - scored_side)
    last_start += -last_start % alignment
    advance = max(alignment, (scored_side - overlap) // alignment * alignment)
    starts = [*range(0, last_start, advance), last_start]
    seams = [
        (start + scored_side + next_start) // 2 // alignment * alignment
        for start, next_start in pairwise(starts)
    ]
    kept_ranges = pairwise([0, *seams, length])
    return [_TileSpan(start, *kept) for start, kept in zip(starts, kept_ranges, strict=True)]
