"""DAB in objects whose darkest pixels do not follow the Beer-Lambert law.

Colour deconvolution reads a neutral density as a mixture of haematoxylin and DAB, so carbon pigment
looks positive. DAB scatters light and turns black or dark violet when it is dense, so the strongest
nuclei look like haematoxylin. One quantity separates both cases: even saturated DAB absorbs more
green than red, and neither carbon nor a blue counterstain does. Grey dust and brownish-black
pigment are recognised as a third, neutral stain. The thresholds below were set on Ki-67 fields of
BCData's validation split. Optical densities are to base 10.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathseg.cells.expansion import CellRays
from pathseg.cells.membrane import MembraneMeasurements, measure_membranes
from pathseg.cells.outlines import rasterise_outlines
from pathseg.cells.stain_vectors import StainVectors
from pathseg.cells.stains import label_surrounding_rings
from pathseg.typing import Float64Array, InstanceLabels, RgbImage
from pathseg.utils.jit import kernel

COLUMN_NAMES = ("haematoxylin", "dab", "dab_core", "dab_around", *MembraneMeasurements._fields)
_RING_WIDTH_UM = 2.0
# Pixels fall into three ranges of density, averaged over the channels.
_TRANSPARENT, _DENSE, _OPAQUE = 0, 1, 2
_MIN_DENSE_DENSITY = 0.32
_MIN_OPAQUE_DENSITY = 1.1
_MIN_OPAQUE_BLUE_DENSITY = 0.7  # a counterstain transmits more blue than this
# Added to intensities for hues, so that noise in nearly black pixels does not dominate.
_HUE_INTENSITY_OFFSET = 12
# DAB's minimum (green - red) / mean density. It falls between these densities, as DAB turns black.
_GREEN_EXCESS_DENSITIES = (1.2, 1.4)
_MIN_GREEN_EXCESS = (0.05, 0.015)
_MAX_HAEMATOXYLIN_HUE = -0.2  # (blue - red) / mean density
_MIN_BLACK_DENSITY = 0.7  # of brownish-black pigment, up to where DAB turns black too
# DAB is an artefact of unmixing if a neutral absorber explains all but this fraction of it.
_MAX_RESIDUAL_DAB_FRACTION = 0.4
_MAX_PIGMENT_FRACTION = 0.5  # of an object's pixels; with more, it is no nucleus


class DabMeasurements(NamedTuple):
    """The stain densities of N cells. One is 0 where there are no pixels to measure."""

    columns: dict[str, Float64Array]  # by their names in `COLUMN_NAMES`
    is_pigment: NDArray[np.bool_]  # whether the object is no nucleus, but pigment or dust


class _RegionSums(NamedTuple):
    pixel_counts: Float64Array  # (region, density range)
    densities: Float64Array  # (region, density range, RGB)
    dark_hues: Float64Array  # (region, RGB), over the pixels that are not transparent


class _DarkPixelKinds(NamedTuple):
    """What each region's dark pixels are. If neither holds, they are haematoxylin or absent."""

    are_dab: NDArray[np.bool_]
    are_pigment: NDArray[np.bool_]


def measure_dab(
    rgb: RgbImage,
    outlines: Float64Array,
    rays: CellRays,
    *,
    white: Float64Array,
    vectors: StainVectors,
    mpp: float,
) -> DabMeasurements:
    """Measure the stains of each compartment without pigment, and with saturated DAB as DAB.

    `outlines` of nuclei and the `rays` of their cells are in pixels of `rgb`, which are `mpp` µm
    wide. `white` is the RGB value of the background.
    """
    nucleus_ids = rasterise_outlines(outlines, rgb.shape)
    core_ids = rasterise_outlines((outlines + outlines.mean(axis=1, keepdims=True)) / 2, rgb.shape)
    # The first pixel around a nucleus is left out of its ring.
    ring_ids = label_surrounding_rings(nucleus_ids, 1 + max(1, round(_RING_WIDTH_UM / mpp)))
    density_table = _build_density_table(white, 1)
    hue_table = _build_density_table(white, _HUE_INTENSITY_OFFSET)
    nuclei, cores, rings = (
        _RegionSums(*_sum_by_density_range(rgb, ids, len(outlines), density_table, hue_table))
        for ids in (nucleus_ids, core_ids, ring_ids)
    )
    # The core of a saturated nucleus is pure black, so the whole nucleus decides for it.
    nucleus_kinds = _classify_dark_pixels(nuclei, vectors)
    haematoxylin, dab = _compute_mean_stains(nuclei, nucleus_kinds, vectors)
    ring_kinds = _classify_dark_pixels(rings, vectors)
    cell_kinds = _classify_dark_pixels(
        _RegionSums(*map(np.add, nuclei, rings, strict=True)), vectors
    )
    membranes = measure_membranes(
        rgb,
        rays,
        density_table=density_table,
        dab_weights=vectors.build_unmixing_matrix()[:, 1].copy(),
        max_densities=np.where(cell_kinds.are_pigment, _MIN_DENSE_DENSITY, np.inf),
        mpp=mpp,
    )
    dark_counts = nuclei.pixel_counts[:, _DENSE:].sum(axis=1)
    is_mostly_dark = dark_counts > _MAX_PIGMENT_FRACTION * nuclei.pixel_counts.sum(axis=1)
    columns = {
        "haematoxylin": haematoxylin,
        "dab": dab,
        "dab_core": _compute_mean_stains(cores, nucleus_kinds, vectors)[1],
        "dab_around": _compute_mean_stains(rings, ring_kinds, vectors)[1],
        **membranes._asdict(),
    }
    return DabMeasurements(columns, nucleus_kinds.are_pigment & is_mostly_dark)


def _build_density_table(white: Float64Array, intensity_offset: int) -> Float64Array:
    return np.log10((white[:, None] + intensity_offset) / (np.arange(256) + intensity_offset))


def _classify_dark_pixels(sums: _RegionSums, vectors: StainVectors) -> _DarkPixelKinds:
    dark_counts = sums.pixel_counts[:, _DENSE:].sum(axis=1)
    dark_density = sums.densities[:, _DENSE:].sum(axis=(1, 2)) / np.maximum(3 * dark_counts, 1)
    min_green_excess = np.interp(dark_density, _GREEN_EXCESS_DENSITIES, _MIN_GREEN_EXCESS)
    red, green, blue = sums.dark_hues.T
    channel_mean = sums.dark_hues.mean(axis=1)
    are_dab = green - red > min_green_excess * channel_mean
    is_black = (dark_density > _MIN_BLACK_DENSITY) & (dark_density < _GREEN_EXCESS_DENSITIES[0])
    are_dab &= ~(is_black & _is_dab_spurious(sums.dark_hues, vectors))
    are_neutral = blue - red > _MAX_HAEMATOXYLIN_HUE * channel_mean
    return _DarkPixelKinds(are_dab=are_dab, are_pigment=are_neutral & ~are_dab)


def _is_dab_spurious(densities: Float64Array, vectors: StainVectors) -> NDArray[np.bool_]:
    """Test for each of (N, 3) RGB `densities` whether a neutral absorber explains its DAB."""
    dab = densities @ vectors.build_unmixing_matrix()[:, 1]
    residual_dab = vectors.subtract_neutral(densities) @ vectors.build_unmixing_matrix()[:, 1]
    return (dab > 0) & (residual_dab < _MAX_RESIDUAL_DAB_FRACTION * dab)


def _compute_mean_stains(
    sums: _RegionSums, kinds: _DarkPixelKinds, vectors: StainVectors
) -> Float64Array:
    """Return the (2, region) densities of haematoxylin and DAB."""
    densities = sums.densities.copy()
    is_dusty = _is_dab_spurious(densities[:, :_OPAQUE].sum(axis=1), vectors)
    densities[is_dusty, :_OPAQUE] = vectors.subtract_neutral(densities[is_dusty, :_OPAQUE])
    stain_sums = densities @ vectors.build_unmixing_matrix()
    opaque_densities = sums.densities[kinds.are_dab, _OPAQUE]
    stain_sums[kinds.are_dab, _OPAQUE, 0] = 0
    stain_sums[kinds.are_dab, _OPAQUE, 1] = np.linalg.norm(opaque_densities, axis=1)
    pixel_counts = sums.pixel_counts.copy()
    stain_sums[kinds.are_pigment, _DENSE:] = 0
    pixel_counts[kinds.are_pigment, _DENSE:] = 0
    return np.maximum(stain_sums.sum(axis=1).T / np.maximum(pixel_counts.sum(axis=1), 1), 0)


@kernel
def _sum_by_density_range(
    rgb: RgbImage,
    object_ids: InstanceLabels,
    count: int,
    density_table: Float64Array,
    hue_table: Float64Array,
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the fields of `_RegionSums`. Both tables are indexed by channel and intensity."""
    pixel_counts = np.zeros((count, 3))
    density_sums = np.zeros((count, 3, 3))
    hue_sums = np.zeros((count, 3))
    for y in range(object_ids.shape[0]):
        for x in range(object_ids.shape[1]):
            index = object_ids[y, x] - 1
            if index < 0:
                continue
            blue = density_table[2, rgb[y, x, 2]]
            density = (density_table[0, rgb[y, x, 0]] + density_table[1, rgb[y, x, 1]] + blue) / 3
            density_range = _TRANSPARENT
            if density > _MIN_OPAQUE_DENSITY and blue > _MIN_OPAQUE_BLUE_DENSITY:
                density_range = _OPAQUE
            elif density > _MIN_DENSE_DENSITY:
                density_range = _DENSE
            pixel_counts[index, density_range] += 1
            for channel in range(3):
                intensity = rgb[y, x, channel]
                density_sums[index, density_range, channel] += density_table[channel, intensity]
                if density_range != _TRANSPARENT:
                    hue_sums[index, channel] += hue_table[channel, intensity]
    return pixel_counts, density_sums, hue_sums
