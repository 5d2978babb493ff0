"""Lookup tables from 8-bit intensity to optical density, in natural-log units."""

import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float32Array

WHITE = 255
# (256,): the density of each intensity against white. The offset of 4 keeps that of black finite.
OPTICAL_DENSITY_TABLE = -np.log((np.arange(256, dtype=np.float32) + 4) / 259)


def compute_density_table(glass: NDArray[np.floating]) -> Float32Array:
    """Compute the (3, 256) density of each intensity of each channel, against a background.

    `glass` is the (3,) RGB colour of that background, from 0 to 255.
    """
    return np.log((glass[:, None] + 1) / np.arange(1, 257)).astype(np.float32)
