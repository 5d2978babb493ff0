"""Resampling at any ratio, such that a pixel's value does not depend on the box that was read.

OpenCV's resize cannot start at a fraction of a pixel, and Pillow's takes four times as long.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float32Array
from pathseg.utils.jit import kernel

_MIN_TAP_OVERLAP = 1e-9  # source pixels


@dataclass(frozen=True, slots=True)
class FilterTaps:
    """The source pixels that contribute to each output pixel along one axis, and their weights."""

    start: int  # the first source pixel that any tap uses
    stop: int  # one past the last
    indices: NDArray[np.uint32]  # (outputs, taps), counted from `start`
    weights: Float32Array  # (outputs, taps)

    @classmethod
    def from_range(
        cls, start: int, stop: int, *, ratio: float, length: int, origin: float = 0
    ) -> FilterTaps:
        """Compute the taps of the output pixels from `start` up to `stop`.

        `ratio` is the number of source pixels per output pixel. Above 1, the taps average areas;
        below, they interpolate linearly. The source has `length` pixels, and its edges repeat.
        Output pixel 0 starts at the source coordinate `origin`.
        """
        span = max(ratio, 1.0)
        span_starts = ((np.arange(start, stop) + 0.5) * ratio + origin - span / 2)[:, None]
        sources = np.floor(span_starts) + np.arange(int(np.ceil(span)) + 1)
        overlaps = np.minimum(sources + 1, span_starts + span) - np.maximum(sources, span_starts)
        # A tap with no weight points at the centre, so that it needs no further tile.
        centres = np.floor(span_starts + span / 2)
        sources = np.where(overlaps > _MIN_TAP_OVERLAP, sources, centres).clip(0, length - 1)
        first_source = int(sources.min())
        return cls(
            start=first_source,
            stop=int(sources.max()) + 1,
            indices=(sources - first_source).astype(np.uint32),
            weights=(overlaps.clip(0) / span).astype(np.float32),
        )


def resample_image(
    source: NDArray[Any], row_taps: FilterTaps, column_taps: FilterTaps
) -> NDArray[Any]:
    """Resample a contiguous (H, W, C) uint8 or float32 `source` that spans exactly the taps."""
    channel_count = source.shape[2]
    rounding_offset = np.float32(0.5 if source.dtype == np.uint8 else 0)
    height = len(row_taps.indices)
    output = np.empty((height, len(column_taps.indices) * channel_count), source.dtype)
    _apply_separable_filter(
        source.reshape(len(source), -1),
        row_taps.indices,
        row_taps.weights,
        column_taps.indices * channel_count,
        column_taps.weights,
        rounding_offset,
        np.zeros(source.shape[1] * channel_count + 2, np.float32),
        np.empty(output.shape[1] + 2, output.dtype),
        output,
    )
    return output.reshape(height, -1, channel_count)


@kernel
def _apply_separable_filter(
    source: NDArray[Any],
    row_indices: NDArray[np.uint32],
    row_weights: Float32Array,
    column_offsets: NDArray[np.uint32],
    column_weights: Float32Array,
    rounding_offset: np.float32,
    source_line: Float32Array,
    output_line: NDArray[Any],
    output: NDArray[Any],
) -> None:
    """Filter `source` vertically, then horizontally, into `output`. Both are (H, W * C).

    Channels are filtered three at a time. The last group may overrun into the next pixel, so it
    is written first, and both line buffers have two spare elements.
    """
    channel_count = np.uint32(output.shape[1] // len(column_offsets))
    # Unsigned indices spare Numba's test for negative ones.
    one = np.uint32(1)
    two = np.uint32(2)
    for y in range(len(row_indices)):
        for x in range(source.shape[1]):
            source_line[x] = rounding_offset
        for tap in range(row_indices.shape[1]):
            row = row_indices[y, tap]
            weight = row_weights[y, tap]
            for x in range(source.shape[1]):
                source_line[x] += weight * np.float32(source[row, x])
        for first_channel in range((channel_count - 1) // 3 * 3, -1, -3):
            group_source = source_line[first_channel:]
            group_output = output_line[first_channel:]
            for x in range(len(column_offsets)):
                red = green = blue = np.float32(0)
                for tap in range(column_offsets.shape[1]):
                    source_offset = column_offsets[x, tap]
                    weight = column_weights[x, tap]
                    red += weight * group_source[source_offset]
                    green += weight * group_source[source_offset + one]
                    blue += weight * group_source[source_offset + two]
                output_offset = np.uint32(x) * channel_count
                group_output[output_offset] = red
                group_output[output_offset + one] = green
                group_output[output_offset + two] = blue
        for x in range(output.shape[1]):
            output[y, x] = output_line[x]
