"""Restaining H&E as immunohistochemistry: a haematoxylin counterstain, with DAB for eosin."""

import cv2
import numpy as np
from numpy.random import Generator

from pathseg.data.augmentation.stains import draw_log_uniform, render_density
from pathseg.typing import Float32Array, InstanceLabels, RgbImage, UInt8Array
from pathseg.utils.optical_density import OPTICAL_DENSITY_TABLE

_EOSIN_RED_TO_GREEN_RATIO = 0.15  # eosin absorbs little red light, so red shows the haematoxylin
_CYTOPLASM_PERCENTILE = 35
_EVEN_CHROMATIN_DENSITY = 0.55
_CHROMATIN_SIGMA = 0.9  # in pixels
_PEAK_KERNEL = np.ones((11, 11), np.uint8)
_NUCLEUS_PEAK_FRACTION = 0.58
_MIN_NUCLEUS_DENSITY = 0.16
_NEGATIVE_PROBABILITY = 0.2
_LABEL_REGION_PROBABILITY = 0.55  # among the positive images
_NUCLEAR_PROBABILITY = 0.5  # likewise
_MEMBRANE_PROBABILITY = 0.5  # among the others
_CELLULAR_PROBABILITY = 0.8  # that a marker outside the nuclei spares tissue that has few cells
_CELLULARITY_SIGMA = 6  # in pixels
_FULL_CELLULARITY = 0.25  # the fraction of the area that nuclei cover
_NUCLEUS_SIGMA = 1.8  # in pixels


def restain_with_dab(pixels: RgbImage, mask: UInt8Array, rng: Generator) -> RgbImage:
    """Render (H, W, 3) H&E `pixels` as if they were stained for a random marker.

    The marker is nuclear, cytoplasmic or membranous. It is absent, follows a random label of
    `mask`, or lies in random patches, so that DAB says only that there are cells.
    """
    red, green, _ = cv2.split(cv2.LUT(pixels, OPTICAL_DENSITY_TABLE))
    haematoxylin = red - _EOSIN_RED_TO_GREEN_RATIO * green
    cytoplasm_level = float(np.percentile(haematoxylin[::4, ::4], _CYTOPLASM_PERCENTILE))
    nuclei = cv2.max(haematoxylin - rng.uniform(0.5, 1) * cytoplasm_level, 0)
    cytoplasm = cv2.max(green - float(green.min()) * rng.uniform(0, 0.7), 0)
    cytoplasm /= max(float(cytoplasm.mean()), 0.6)
    is_nucleus = _estimate_nuclei(nuclei)
    # Antigen retrieval evens out the chromatin.
    chromatin = nuclei + rng.uniform(0, 0.8) * (_EVEN_CHROMATIN_DENSITY * is_nucleus - nuclei)
    counterstain = (
        draw_log_uniform(rng, 0.15, 1.4) * chromatin + draw_log_uniform(rng, 0.015, 0.2) * cytoplasm
    )

    dab = np.zeros_like(counterstain)
    if rng.random() >= _NEGATIVE_PROBABILITY:
        dab = _draw_positive_region(mask, rng)
        if rng.random() < _NUCLEAR_PROBABILITY:
            cell_numbers = _estimate_cells(nuclei, is_nucleus)
            is_positive = rng.random(cell_numbers.max() + 1) < rng.uniform(0.05, 1.1)
            dab *= is_positive[cell_numbers] * is_nucleus
            counterstain *= 1 - rng.uniform(0, 1) * dab
            dab *= draw_log_uniform(rng, 0.6, 4.5)
        else:
            dab *= _draw_cytoplasmic_pattern(cytoplasm, nuclei, is_nucleus, rng)
            dab *= draw_log_uniform(rng, 0.3, 2)
            counterstain *= np.exp(-rng.uniform(0, 1.2) * cv2.blur(dab, (9, 9)))  # DAB hides it

    counterstain_colour = [rng.uniform(0.9, 1.25), rng.uniform(0.85, 1), rng.uniform(0.3, 0.65)]
    dab_colour = [rng.uniform(0.35, 0.65), rng.uniform(0.72, 0.88), rng.uniform(0.95, 1.2)]
    background = rng.uniform(0, 0.08) + rng.normal(0, 0.015, 3)
    stain_matrix = np.c_[counterstain_colour, dab_colour, background]
    return render_density(cv2.transform(cv2.merge([counterstain, dab]), stain_matrix), rng)


def _estimate_nuclei(haematoxylin: Float32Array) -> Float32Array:
    """Return from 0 to 1 whether each pixel is in a nucleus."""
    smoothed = cv2.GaussianBlur(haematoxylin, (0, 0), _CHROMATIN_SIGMA)
    # Relative to the nearest peak, so that basophilic cytoplasm does not join the nuclei.
    peak_density = cv2.blur(cv2.dilate(smoothed, _PEAK_KERNEL), (5, 5))
    threshold = np.maximum(_NUCLEUS_PEAK_FRACTION * peak_density, _MIN_NUCLEUS_DENSITY)
    return np.clip(0.5 + 3 * (smoothed / threshold - 1), 0, 1)


def _draw_cytoplasmic_pattern(
    cytoplasm: Float32Array, nuclei: Float32Array, is_nucleus: Float32Array, rng: Generator
) -> Float32Array:
    """Return the relative density of a marker in the cytoplasm, and perhaps in the membranes."""
    pattern = cv2.pow(cytoplasm, rng.uniform(0.4, 1)) * (1 - rng.uniform(0.4, 1) * is_nucleus)
    if rng.random() < _MEMBRANE_PROBABILITY:
        cell_numbers = _estimate_cells(nuclei, is_nucleus)
        membranes = _draw_membranes(cell_numbers, width=rng.uniform(0.5, 1.2))
        pattern *= rng.uniform(0.15, 0.7) + rng.uniform(0.5, 1.5) * membranes
    if rng.random() < _CELLULAR_PROBABILITY:
        cellularity = cv2.GaussianBlur(is_nucleus, (0, 0), _CELLULARITY_SIGMA)
        pattern *= np.clip(cellularity / (rng.uniform(0.3, 1) * _FULL_CELLULARITY), 0, 1)
    return pattern


def _estimate_cells(nuclei: Float32Array, is_nucleus: Float32Array) -> InstanceLabels:
    """Number the Voronoi cells of the peaks of `nuclei`."""
    smoothed = cv2.GaussianBlur(nuclei, (0, 0), _NUCLEUS_SIGMA)
    is_peak = (smoothed == cv2.dilate(smoothed, np.ones((7, 7), np.uint8))) & (is_nucleus > 0.5)
    _, cell_numbers = cv2.distanceTransformWithLabels((~is_peak).view(np.uint8), cv2.DIST_L2, 5)
    return np.asarray(cell_numbers, np.int32)


def _draw_membranes(cell_numbers: InstanceLabels, *, width: float) -> Float32Array:
    """Return a mesh, from 0 to 1, along the borders between `cell_numbers`."""
    cells = cell_numbers.astype(np.float32)
    gradient = cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    borders = (gradient > 0).astype(np.float32)
    return np.clip(2.5 * width * cv2.GaussianBlur(borders, (0, 0), width), 0, 1)


def _draw_positive_region(mask: UInt8Array, rng: Generator) -> Float32Array:
    """Return the marker's expression at each pixel of `mask`, from 0 to 1."""
    noise = _draw_smooth_noise(mask.shape, 5, rng)
    if rng.random() < _LABEL_REGION_PROBABILITY:
        is_labelled = mask == mask.flat[rng.integers(mask.size)]
        return cv2.blur(is_labelled.astype(np.float32), (5, 5)) * np.clip(0.8 + 0.3 * noise, 0, 1)
    return np.clip(noise + rng.uniform(0, 1.5), 0, 1)


def _draw_smooth_noise(shape: tuple[int, ...], node_count: int, rng: Generator) -> Float32Array:
    return cv2.resize(rng.standard_normal((node_count, node_count), np.float32), shape[::-1])
