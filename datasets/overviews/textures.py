"""Tissue textures that fill a scene, as H&E densities: real fields, and drawn fat and blood."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from scene import (
    SHAPE,
    SIDE,
    apply_dye,
    apply_ramp,
    blend_layers,
    blur_image,
    distort_image,
    draw_curves,
    sample_curve,
    sample_fractal_noise,
    sample_key,
    sample_log_uniform,
    sample_noise,
)

EOSIN = np.array([0.2, 1, 0.5])
HAEMATOXYLIN = np.array([0.9, 1, 0.45])
# The sets that allow any use: the µm per pixel of each, and its sampling weight.
SOURCE_SETS = {
    "wsss4luad": (1.0, 5),
    "camelyon": (1.0, 3),
    "ebhi-seg": (1.4, 2),
    "brca-m2c": (0.5, 3),
    "consep": (0.25, 2),
    "puma": (0.4, 2),
    "tnbc": (0.33, 1.5),
    "nuinsseg": (0.4, 2),
    "nct-crc-he": (1.0, 1.5),
    "kather2016": (0.77, 1.5),
    "pcam": (0.97, 1.5),
}
_MIN_WHITE_LEVELS = {"nuinsseg": 150}  # that set is underexposed
_MIN_FIELD_SIDE = 40  # pixels; a field that is reduced further has no structure left


@dataclass(frozen=True)
class TextureSource:
    """The images of the split `split` of the data sets in `data_directory`."""

    data_directory: Path
    split: str

    def sample_field(self, rng: Generator, mpp: float) -> np.ndarray:
        """Return the density of a random image, reduced towards `mpp` µm per pixel."""
        name = sample_key(rng, {name: weight for name, (_, weight) in SOURCE_SETS.items()})
        paths = _list_images(self.data_directory / name, self.split)
        pixels = cv2.imread(str(paths[rng.integers(len(paths))]))
        zoom = SOURCE_SETS[name][0] / mpp
        # Histology is roughly self-similar, so a fine field also stands for coarser structures.
        min_zoom = sample_log_uniform(rng, 1, 5) * _MIN_FIELD_SIDE / min(pixels.shape[:2])
        zoom = min(max(zoom, min(min_zoom, 1)), 2.5)
        brightest = np.percentile(pixels[::4, ::4], 99.7, axis=(0, 1))[::-1]
        white = np.maximum(brightest, max(_MIN_WHITE_LEVELS.get(name, 230), 0.95 * brightest.max()))
        interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
        pixels = cv2.resize(pixels[2:-2, 2:-2], None, fx=zoom, fy=zoom, interpolation=interpolation)
        return np.maximum(
            np.log((white.astype(np.float32) + 4) / (pixels[..., ::-1] + np.float32(4))), 0
        )


@cache
def _list_images(directory: Path, split: str) -> list[Path]:
    with (directory / "index.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row.get("label") not in {"glass", "fat"}]
    selected = [row for row in rows if row["split"] == split]
    selected = selected or [row for row in rows if row["split"] == "train"]
    return [directory / row["image"] for row in selected]


def tile_field(rng: Generator, field: np.ndarray) -> np.ndarray:
    """Fill a scene with irregular patches of rotated copies of `field`, so that none repeats."""

    def sample_copy() -> np.ndarray:
        centre = rng.uniform(0, 1, 2) * field.shape[1::-1]
        transform = cv2.getRotationMatrix2D(tuple(centre), rng.uniform(0, 360), 1)
        transform[:, 2] += SIDE / 2 - centre
        return cv2.warpAffine(
            field, transform, SHAPE, flags=interpolation, borderMode=cv2.BORDER_REFLECT
        )

    interpolation = cv2.INTER_NEAREST if rng.random() < 0.5 else cv2.INTER_LINEAR
    texture = sample_copy()
    side = min(field.shape[:2])
    for threshold in (0, 0.4) if side < SIDE else ():
        opacity = apply_ramp(sample_noise(rng, side / 2) - threshold, 0.3)
        texture = blend_layers(texture, sample_copy(), opacity)
    return texture


def _sample_region_level(rng: Generator, source: TextureSource) -> np.ndarray:
    """Draw a standardised (H, W) map whose level sets are the outlines of tissue compartments."""
    if rng.random() < 0.5:
        level = sample_fractal_noise(rng, sample_log_uniform(rng, 15, 160), rng.uniform(0.3, 0.7))
        return distort_image(rng, level, 60, rng.uniform(0, 20))
    level = blur_image(tile_field(rng, source.sample_field(rng, 1.0)[..., 1]), rng.uniform(1.5, 6))
    return (level - level.mean()) / (level.std() + 1e-4) * float(rng.choice((-1, 1)))


def sample_tissue(rng: Generator, source: TextureSource, mpp: float) -> np.ndarray:
    """Draw solid tissue: up to three compartments, with strands of stroma and pools of blood."""
    texture = _sample_compartment(rng, source, mpp)
    for _ in range(rng.integers(3 if mpp > 2 else 2)):
        level = _sample_region_level(rng, source) - rng.uniform(0, 1)
        opacity = apply_ramp(level, sample_log_uniform(rng, 0.1, 1.5))
        texture = blend_layers(texture, _sample_compartment(rng, source, mpp), opacity)
    if rng.random() < 0.25:  # septa and vessel walls, which must not be taken for folds
        curves = [sample_curve(rng, rng.uniform(80, 400), 0.8) for _ in range(rng.integers(1, 7))]
        opacity = distort_image(rng, draw_curves(curves, sample_log_uniform(rng, 1, 20)), 12, 2)
        strands = _sample_compartment(rng, source, mpp)
        strands *= min(1, 1.5 * texture.mean() / (strands.mean() + 1e-4))
        texture = blend_layers(texture, strands, blur_image(opacity, 1))
    if rng.random() < 0.15:  # blood, colloid, mucus or pigment
        absorbance, low, high = sample_key(
            rng,
            {
                ((0.17, 1, 0.8), 0.8, 1.7): 4,
                ((0.15, 1, 0.45), 0.1, 0.8): 3,
                ((0.8, 1, 0.55), 0.05, 0.3): 2,
                ((0.75, 1, 1.15), 1, 2.2): 1,
            },
        )
        grain = rng.uniform(0.06, 0.2) * sample_noise(rng, max(1, 6 / mpp))
        amount = rng.uniform(low, high) * np.exp(grain + 0.12 * sample_noise(rng, 20))
        level = _sample_region_level(rng, source) + grain - rng.uniform(0.5, 1.8)
        texture = blend_layers(texture, apply_dye(amount, absorbance), apply_ramp(level, 0.3))
    if mpp > 3 and rng.random() < 0.6:  # clefts and clusters of cells, a pixel or two wide
        grain = sample_noise(rng, rng.uniform(1, 2.5)) * np.exp(0.4 * sample_noise(rng, 30))
        texture *= np.maximum(1 + rng.uniform(0.04, 0.25) * grain, 0)[..., None]
    if rng.random() < 0.5:  # the thickness of a section varies
        texture *= np.exp(rng.uniform(0, 0.2) * sample_fractal_noise(rng, 120))[..., None]
    return texture


def _sample_compartment(rng: Generator, source: TextureSource, mpp: float) -> np.ndarray:
    field = source.sample_field(rng, mpp)
    if mpp > 3:  # coarse pixels average the cells
        mean = field.mean(axis=(0, 1))
        field = mean + (field - mean) * sample_log_uniform(rng, 0.3, 1.1)
    return tile_field(rng, field * sample_log_uniform(rng, 0.6, 1.25))


def sample_fat(rng: Generator, mpp: float) -> np.ndarray:
    """Draw adipose tissue: the thin membranes of a Voronoi diagram, and a few septa."""
    diameter = sample_log_uniform(rng, 45, 130) / mpp
    membrane_width = sample_log_uniform(rng, 1, 5) / mpp
    supersampling = 2 if diameter < 25 else 1
    side = SIDE * supersampling
    spacing = max(3.5, diameter * supersampling)
    lattice = np.mgrid[: side + spacing : spacing, : side + spacing : spacing].reshape(2, -1).T
    seeds = (lattice + rng.normal(0, 0.3 * spacing, lattice.shape)).astype(int).clip(0, side - 1)
    canvas = np.ones((side, side), np.uint8)
    canvas[tuple(seeds.T)] = 0
    distances, cells = cv2.distanceTransformWithLabels(canvas, cv2.DIST_L2, 5)
    is_membrane = (cells != np.roll(cells, 1, 0)) | (cells != np.roll(cells, 1, 1))
    amount = cv2.resize(is_membrane.astype(np.float32), SHAPE, interpolation=cv2.INTER_AREA)
    amount *= membrane_width * supersampling
    if membrane_width > 1:
        amount = blur_image(amount, membrane_width / 2.5)
    junctions = apply_ramp(cv2.resize(distances, SHAPE) / spacing - rng.uniform(0.7, 1), 0.1)
    amount += junctions * rng.uniform(0, 0.6) * min(1, diameter / 8)
    amount = distort_image(rng, amount, max(6, diameter / 1.5), diameter * rng.uniform(0.02, 0.1))
    variation = sample_noise(rng, max(2, diameter / 2)) + sample_noise(rng, 5 * diameter)
    amount *= np.exp(rng.uniform(0.15, 0.5) * variation)
    if mpp > 3:
        curves = [sample_curve(rng, rng.uniform(30, 300), 0.8) for _ in range(rng.integers(25))]
        septa = distort_image(rng, draw_curves(curves, rng.uniform(10, 40) / mpp), 10, 1.5)
        amount += apply_ramp(sample_fractal_noise(rng, 9, 0.8) - rng.uniform(1.3, 3), 1) * 0.6
        amount += septa * np.exp(0.5 * sample_noise(rng, 8)) * 0.6
    absorbance = EOSIN + (HAEMATOXYLIN - EOSIN) * rng.uniform(0, 0.7)
    return apply_dye(amount * sample_log_uniform(rng, 0.25, 0.9), absorbance)


def sample_drawing(rng: Generator) -> np.ndarray:
    """Draw flat H&E colours with or without noise, as in schematic images and phantoms."""

    def sample_colour() -> np.ndarray:
        absorbance = EOSIN + (HAEMATOXYLIN - EOSIN) * rng.uniform(-0.1, 1.1)
        absorbance = absorbance * np.exp(rng.normal(0, 0.12, 3))
        return apply_dye(np.full(SHAPE, sample_log_uniform(rng, 0.2, 1.6), np.float32), absorbance)

    texture = sample_colour()
    for _ in range(rng.integers(3)):
        level = sample_noise(rng, sample_log_uniform(rng, 5, 200)) - rng.uniform(0, 1.2)
        texture = blend_layers(texture, sample_colour(), apply_ramp(level, 0.02))
    if rng.random() < 0.6:
        channel_count = rng.choice((1, 3))
        noise = rng.standard_normal((*SHAPE, channel_count), np.float32)
        texture += noise * sample_log_uniform(rng, 0.01, 0.25)
    return texture
