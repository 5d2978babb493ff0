"""Rendering of any channels as 8-bit RGB, for display and as the guide image of a CRF."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float32Array, RgbImage

_SAMPLE_VALUE_COUNT = 10**6
_RANGE_PERCENTILES = (0.5, 99.5)


@dataclass(frozen=True, slots=True)
class ContrastStretch:
    """A linear map of each channel's range to 0-255, and of the channels to red, green and blue."""

    black_levels: Float32Array  # (C,)
    mixing_matrix: Float32Array  # (C, 3)

    @classmethod
    def from_pixels(cls, pixels: NDArray[Any]) -> ContrastStretch:
        """Fit the stretch to (H, W, C) `pixels`. Channels and colours are paired cyclically."""
        step = max(1, round(np.sqrt(pixels.size / _SAMPLE_VALUE_COUNT)))
        low, high = np.percentile(pixels[::step, ::step], _RANGE_PERCENTILES, axis=(0, 1))
        channel_count = len(low)
        pair_indices = np.arange(max(channel_count, 3))
        assignment = np.zeros((channel_count, 3))
        assignment[pair_indices % channel_count, pair_indices % 3] = 1
        ranges = np.where(high > low, high - low, 1)
        mixing_matrix = 255 * assignment / assignment.sum(axis=0) / ranges[:, None]
        return cls(low.astype(np.float32), mixing_matrix.astype(np.float32))

    def convert_to_rgb(self, pixels: NDArray[Any]) -> RgbImage:
        """Convert (H, W, C) `pixels` to (H, W, 3) uint8."""
        return ((pixels - self.black_levels) @ self.mixing_matrix).clip(0, 255).astype(np.uint8)
