"""DAB in the cytoplasm and the membrane, sampled along the rays of each cell.

A cell's estimated outline seldom lies on its membrane. So on each ray, the membrane is the peak of
DAB between the nucleus and that outline.
"""

import math
from typing import NamedTuple

import numpy as np

from pathseg.cells.expansion import CellRays
from pathseg.typing import Float64Array, RgbImage
from pathseg.utils.jit import kernel

# Where a peak is sought: from this far inside the nucleus, to this far outside the cell.
_MEMBRANE_RANGE_UM = (0.0, 1.5)  # neighbours share a membrane
_RING_RANGE_UM = (1.0, 0.5)  # a lymphocyte's membrane overlaps its nucleus
_BACKGROUND_RANGE_UM = 5.0  # from the nucleus
_BACKGROUND_QUANTILE = 0.1
_RING_QUANTILE = 1 / 3
# A ray is stained from this fraction of the membrane's density, and never below the noise.
_MIN_STAINED_FRACTION = 0.5
_NOISE_DENSITY = 0.06


class MembraneMeasurements(NamedTuple):
    """One value for each cell. The membrane's densities are above the local background."""

    dab_cytoplasm: Float64Array  # the mean between the nucleus and the cell's outline
    dab_membrane: Float64Array  # the mean of the more intense half of the membrane
    dab_ring: Float64Array  # the density that two thirds of the membrane reach
    membrane_completeness: Float64Array  # the stained fraction of the membrane


def measure_membranes(
    rgb: RgbImage,
    rays: CellRays,
    *,
    density_table: Float64Array,
    dab_weights: Float64Array,
    max_densities: Float64Array,
    mpp: float,
) -> MembraneMeasurements:
    """Measure the cells of `rays`, which are in pixels of `rgb`. Those are `mpp` µm wide.

    Parameters
    ----------
    density_table : (3, 256) array
        The optical density of each intensity of each channel.
    dab_weights : (3,) array
        The map from RGB densities to that of DAB.
    max_densities : (N,) array
        For each cell, the mean RGB density above which a pixel is pigment, and has no DAB.
    """
    all_peaks, troughs, cytoplasm = _sample_rays(
        rgb,
        rays,
        density_table,
        dab_weights,
        max_densities,
        np.array([_MEMBRANE_RANGE_UM, _RING_RANGE_UM]) / mpp,
        _BACKGROUND_RANGE_UM / mpp,
    )
    ray_count = troughs.shape[1]
    background = np.sort(troughs, axis=1)[:, int(_BACKGROUND_QUANTILE * ray_count), None]
    peaks, ring_peaks = np.maximum(np.sort(all_peaks, axis=2) - np.maximum(background, 0), 0)
    membrane = peaks[:, ray_count // 2 :].mean(axis=1)
    min_stained_density = np.maximum(_MIN_STAINED_FRACTION * membrane, _NOISE_DENSITY)
    return MembraneMeasurements(
        dab_cytoplasm=np.maximum(cytoplasm, 0),
        dab_membrane=membrane,
        dab_ring=ring_peaks[:, int(_RING_QUANTILE * ray_count)],
        membrane_completeness=(peaks >= min_stained_density[:, None]).mean(axis=1),
    )


@kernel
def _sample_rays(
    rgb: RgbImage,
    rays: CellRays,
    density_table: Float64Array,
    dab_weights: Float64Array,
    max_densities: Float64Array,
    peak_ranges: Float64Array,
    background_range: float,
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return DAB's maxima and its minimum on each ray, and its mean in each cytoplasm.

    There is a maximum for each of the two `peak_ranges`. All ranges are in pixels.
    """
    origins, directions, lengths = rays
    first_step = -round(max(peak_ranges[0, 0], peak_ranges[1, 0]))
    margin = max(peak_ranges[0, 1], peak_ranges[1, 1])
    count, ray_count = lengths.shape
    peaks = np.zeros((2, count, ray_count))
    troughs = np.zeros((count, ray_count))
    cytoplasm = np.zeros(count)
    for index in range(count):
        weight_sum = 0.0
        for ray in range(ray_count):
            origin_x, origin_y = origins[index, ray, 0], origins[index, ray, 1]
            step_x, step_y = directions[index, ray, 0], directions[index, ray, 1]
            # The width of the ray's sector, at its origin and per pixel of its length.
            width = math.sqrt(
                (origin_x - origins[index, ray - 1, 0]) ** 2
                + (origin_y - origins[index, ray - 1, 1]) ** 2
            )
            widening = 2 * math.pi / ray_count
            length = lengths[index, ray]
            trough = np.inf
            for step in range(first_step, int(max(length + margin, background_range, 1)) + 1):
                x = min(max(int(origin_x + step * step_x), 0), rgb.shape[1] - 1)
                y = min(max(int(origin_y + step * step_y), 0), rgb.shape[0] - 1)
                red = density_table[0, rgb[y, x, 0]]
                green = density_table[1, rgb[y, x, 1]]
                blue = density_table[2, rgb[y, x, 2]]
                dab = red * dab_weights[0] + green * dab_weights[1] + blue * dab_weights[2]
                if red + green + blue > 3 * max_densities[index]:
                    dab = 0.0
                for kind in range(2):
                    if -peak_ranges[kind, 0] <= step <= length + peak_ranges[kind, 1]:
                        peaks[kind, index, ray] = max(peaks[kind, index, ray], dab)
                if 1 <= step <= max(background_range, 1):
                    trough = min(trough, dab)
                if 1 <= step <= max(length, 1):
                    cytoplasm[index] += (width + step * widening) * dab
                    weight_sum += width + step * widening
            troughs[index, ray] = trough
        cytoplasm[index] /= weight_sum
    return peaks, troughs, cytoplasm
