"""Restaining an H&E crop as DAB immunohistochemistry, with patterns that follow its nuclei."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pathseg.data.augmentation.stains import draw_log_uniform, render_density
from pathseg.typing import Float32Array, RgbImage
from pathseg.utils.optical_density import OPTICAL_DENSITY_TABLE

# Where the DAB is. "surface" is a membrane so close to a small nucleus that it covers it, as CD3.
_PATTERN_PROBABILITIES = {
    "nucleus": 0.45,
    "membrane": 0.26,
    "surface": 0.15,
    "cytoplasm": 0.11,
    "none": 0.03,
}
_SPECK_PROBABILITY = 0.35
_MAX_SPECK_COUNT = 40
_NEIGHBOURHOOD = np.ones((2, 2), np.uint8)
_MAX_RELATIVE_DENSITY = 2.0


def restain_cells(pixels: RgbImage, instance_ids: NDArray[np.uint16], rng: Generator) -> RgbImage:
    """Render the (H, W, 3) H&E `pixels` with haematoxylin and DAB.

    DAB is in the nuclei, the membranes or the cytoplasm of a random subset of the cells.
    `instance_ids` numbers their nuclei from 1, and has at least one.
    """
    chromatin, tissue = _separate_structures(pixels, instance_ids)
    chromatin = _blur(chromatin, draw_log_uniform(rng, 0.2, 1.3))  # antigen retrieval smooths it
    nucleus_weight = _blur((instance_ids > 0).astype(np.float32), rng.uniform(0.5, 1.5))
    cytoplasm_factor = draw_log_uniform(rng, 0.15, 1)
    haematoxylin = cv2.pow(chromatin, rng.uniform(0.7, 1.5)) * draw_log_uniform(rng, 0.13, 1.3)
    haematoxylin *= cytoplasm_factor + (1 - cytoplasm_factor) * nucleus_weight

    # The DAB concentration of each cell, by identifier.
    cell_count = int(instance_ids.max()) + 1
    levels = np.exp(rng.normal(0, rng.uniform(0.1, 0.7), cell_count)).astype(np.float32)
    levels *= rng.random(cell_count) < rng.uniform(0.05, 1.3)
    levels[0] = 0
    dab = tissue * draw_log_uniform(rng, 0.005, 0.25)
    match rng.choice(list(_PATTERN_PROBABILITIES), p=list(_PATTERN_PROBABILITIES.values())):
        case "nucleus":
            dab += _draw_nuclear_dab(instance_ids, levels, chromatin, rng)
            # DAB that is deposited first keeps the haematoxylin out.
            is_positive = _blur(np.minimum(levels, 1)[instance_ids], 1)
            haematoxylin *= 1 - min(rng.uniform(0, 2), 1) * is_positive
        case "surface":
            radius = rng.uniform(1, 3.5)
            cytoplasm, membranes = _draw_cells(instance_ids, levels, tissue, radius, rng)
            cell_dab = cytoplasm * (1 - rng.uniform(0, 0.6) * nucleus_weight)
            cell_dab += membranes * rng.uniform(0.1, 0.8)
            dab += cell_dab * draw_log_uniform(rng, 0.5, 2)
        case "membrane" | "cytoplasm" as pattern:
            radius = draw_log_uniform(rng, 3, 20)
            seed_ids = _add_anuclear_seeds(instance_ids, rng)
            cytoplasm, membranes = _draw_cells(seed_ids, levels, tissue, radius, rng)
            cell_dab = cytoplasm * draw_log_uniform(rng, 0.1, 1.5)
            if pattern == "membrane":
                cell_dab += membranes * draw_log_uniform(rng, 0.25, 2.5)
            dab += cell_dab * (1 - min(rng.uniform(0.6, 1.2), 1) * nucleus_weight)
    if rng.random() < _SPECK_PROBABILITY:
        dab += _draw_specks(dab.shape, rng)
    return _render_stains(haematoxylin, dab, rng)


def _separate_structures(
    pixels: RgbImage, instance_ids: NDArray[np.uint16]
) -> tuple[Float32Array, Float32Array]:
    """Return the density of the chromatin and of all tissue, each about 1 where it is typical."""
    red, green, _ = cv2.split(cv2.LUT(pixels, OPTICAL_DENSITY_TABLE))  # eosin absorbs little red
    is_nucleus = (instance_ids > 0).view(np.uint8)

    def normalise_density(density: Float32Array, mask: NDArray[np.uint8]) -> Float32Array:
        density = density - density.min()
        return np.minimum(density / (cv2.mean(density, mask)[0] + 0.05), _MAX_RELATIVE_DENSITY)

    return normalise_density(red, is_nucleus), normalise_density(green, 1 - is_nucleus)


def _draw_nuclear_dab(
    instance_ids: NDArray[np.uint16], levels: Float32Array, chromatin: Float32Array, rng: Generator
) -> Float32Array:
    """Return the DAB of a nuclear marker: from pale and speckled to nearly black."""
    dab = _blur(levels[instance_ids], rng.uniform(0.5, 1.1))
    dab += _blur(dab, 3) * rng.uniform(0, 0.2)
    texture = cv2.pow(chromatin, rng.uniform(0.5, 1.5))
    texture *= cv2.exp(_draw_noise(dab.shape, rng.uniform(1.5, 5), rng) * rng.uniform(0, 0.6))
    return dab * texture * draw_log_uniform(rng, 0.3, 4.5)


def _add_anuclear_seeds(instance_ids: NDArray[np.uint16], rng: Generator) -> NDArray[np.uint16]:
    """Add single pixels with existing identifiers, for the cells whose nucleus was not cut."""
    max_id = int(instance_ids.max())
    count = rng.integers(max_id // 2 + 4)
    seed_ids = np.zeros_like(instance_ids)
    seed_ids.put(rng.integers(seed_ids.size, size=count), rng.integers(1, max_id + 1, count))
    return np.where(instance_ids > 0, instance_ids, seed_ids)


def _draw_cells(
    instance_ids: NDArray[np.uint16],
    levels: Float32Array,
    tissue: Float32Array,
    radius: float,
    rng: Generator,
) -> tuple[Float32Array, Float32Array]:
    """Grow cells by about `radius` pixels around the nuclei; return their bodies and membranes."""
    shape = instance_ids.shape
    is_nucleus = instance_ids > 0
    distances, nearest_pixels = cv2.distanceTransformWithLabels(
        (~is_nucleus).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    radii = radius * cv2.exp(_draw_noise(shape, 12, rng) * 0.35)
    cell_ids = instance_ids[is_nucleus][nearest_pixels - 1] * (distances < radii)
    cell_levels = levels[cell_ids]
    texture = cv2.pow(tissue, rng.uniform(0.3, 1))
    texture *= cv2.exp(_draw_noise(shape, 2, rng) * rng.uniform(0, 0.3))
    is_boundary = cv2.morphologyEx(cell_ids, cv2.MORPH_GRADIENT, _NEIGHBOURHOOD) > 0
    width = rng.uniform(0.6, 2)
    membranes = _blur(cv2.dilate(cell_levels, _NEIGHBOURHOOD) * is_boundary, width) * (2 * width)
    membranes *= cv2.exp(_draw_noise(shape, rng.uniform(3, 10), rng) * rng.uniform(0.2, 0.7))
    return _blur(cell_levels, rng.uniform(0.7, 2)) * texture, membranes * texture


def _draw_specks(shape: tuple[int, ...], rng: Generator) -> Float32Array:
    """Return the DAB of granules and precipitate, which are smaller than any nucleus."""
    specks = np.zeros(shape, np.float32)
    count = rng.integers(1, _MAX_SPECK_COUNT)
    specks.put(rng.integers(specks.size, size=count), rng.exponential(size=count))
    sigma = rng.uniform(0.6, 1.4)
    return _blur(specks, sigma) * (2 * np.pi * sigma**2 * draw_log_uniform(rng, 0.3, 1.5))


def _render_stains(haematoxylin: Float32Array, dab: Float32Array, rng: Generator) -> RgbImage:
    """Convert two (H, W) concentrations to RGB, with random stain vectors and illumination."""
    haematoxylin_green = rng.uniform(0.6, 1)
    haematoxylin_vector = [1, haematoxylin_green, haematoxylin_green * rng.uniform(0.15, 0.7)]
    dab_red = rng.uniform(0.3, 0.75)
    dab_vector = [dab_red, 1, 1 + (1 - dab_red) * rng.uniform(0.35, 1.9)]
    background = rng.uniform(0, 0.3) * rng.random() + rng.normal(0, 0.015, 3)
    background[2] += rng.uniform(0, 0.12) * rng.random()  # halogen light is yellow
    stain_matrix = np.c_[haematoxylin_vector, dab_vector, background]
    return render_density(cv2.transform(cv2.merge([haematoxylin, dab]), stain_matrix), rng)


def _blur(values: Float32Array, sigma: float) -> Float32Array:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma), np.float32)


def _draw_noise(shape: tuple[int, ...], grain_size: float, rng: Generator) -> Float32Array:
    """Draw Gaussian noise of `shape` that is smooth over `grain_size` pixels."""
    coarse_shape = [int(side / grain_size) + 2 for side in shape]
    noise = rng.standard_normal(coarse_shape, np.float32)
    return np.asarray(cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32)
