"""Measure how areas and cell density change with tint, borders, background and file format."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from measure import print_header, print_row
from PIL import Image

import pathseg
from pathseg.slides.opening import open_slide
from pathseg.slides.view import SlideView
from pathseg.typing import Float64Array, RgbImage

AREA_TOLERANCE = 0.03
DENSITY_TOLERANCE = 0.06
MARGIN_FRACTION = 0.15  # of the image's longer side
RNG_SEED = 0


@dataclass(frozen=True, slots=True)
class Measurements:
    tissue_mm2: float
    class_fractions: Float64Array
    cells_per_mm2: float


def apply_tint(rgb: RgbImage, gains: tuple[float, float, float]) -> RgbImage:
    """Multiply each channel by its gain."""
    return np.rint(rgb * np.array(gains, np.float32)).astype(np.uint8)


def add_border(rgb: RgbImage, level: int) -> RgbImage:
    """Surround the image with one grey level."""
    margin = round(MARGIN_FRACTION * max(rgb.shape))
    return np.pad(rgb, ((margin, margin), (margin, margin), (0, 0)), constant_values=level)


def add_background(rgb: RgbImage) -> RgbImage:
    """Surround the image with a noisy background in the median colour of its brightest tenth."""
    pixels = rgb[::4, ::4].reshape(-1, 3)
    brightness = pixels.min(axis=1)
    background_colour = np.median(pixels[brightness >= np.percentile(brightness, 90)], axis=0)
    margin = round(2 * MARGIN_FRACTION * max(rgb.shape))
    shape = (rgb.shape[0] + 2 * margin, rgb.shape[1] + 2 * margin, 1)
    noise = np.random.default_rng(RNG_SEED).standard_normal(shape, np.float32)
    canvas = np.rint(background_colour.astype(np.float32) + noise).clip(0, 255).astype(np.uint8)
    canvas[margin:-margin, margin:-margin] = rgb
    return canvas


TRANSFORMATIONS: dict[str, Callable[[RgbImage], RgbImage]] = {
    "red x 0.75": partial(apply_tint, gains=(0.75, 1, 1)),
    "green x 0.75": partial(apply_tint, gains=(1, 0.75, 1)),
    "blue x 0.75": partial(apply_tint, gains=(1, 1, 0.75)),
    "green x 0.965": partial(apply_tint, gains=(1, 0.965, 1)),
    "all x 0.75": partial(apply_tint, gains=(0.75, 0.75, 0.75)),
    "black border": partial(add_border, level=0),
    "grey border": partial(add_border, level=200),
    "white border": partial(add_border, level=255),
    "tint and white border": lambda rgb: add_border(apply_tint(rgb, (0.95, 0.8, 0.9)), 255),
    "more glass": add_background,
}
CONTAINERS: dict[str, Callable[[Path, RgbImage], object]] = {
    "tiled.tif": partial(tifffile.imwrite, photometric="rgb", tile=(256, 256)),
    "strips.tif": partial(tifffile.imwrite, photometric="rgb"),
    "image.png": lambda path, rgb: Image.fromarray(rgb).save(path, compress_level=1),
}


def measure_image(rgb: RgbImage, mpp: float, container: str = "tiled.tif") -> Measurements:
    """Write `rgb` as `container`, and run `segment` and `cells` with default settings."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / container
        CONTAINERS[container](path, rgb)
        labels = pathseg.segment(
            path, Path(directory) / "labels", model="epithelium", mpp=mpp
        ).summary
        cells = pathseg.find_cells(path, Path(directory) / "cells", mpp=mpp).summary["cells"]
    areas = np.array([tissue_class["area_mm2"] for tissue_class in labels["classes"]])
    return Measurements(areas.sum(), areas / areas.sum(), cells["per_mm2"])


def compare_measurements(actual: Measurements, control: Measurements) -> np.ndarray:
    """Return the relative change of area, the largest of a class fraction, and that of density."""
    return np.array(
        [
            actual.tissue_mm2 / control.tissue_mm2 - 1,
            np.abs(actual.class_fractions - control.class_fractions).max(),
            actual.cells_per_mm2 / control.cells_per_mm2 - 1,
        ]
    )


def benchmark_image(path: Path, mpp: float) -> np.ndarray:
    """Print a row for each transformation and container; return the worst absolute changes."""
    with open_slide(path) as slide:
        rgb = SlideView(slide, slide.box).read(slide.box).values
    control = measure_image(rgb, mpp)
    print_row(
        path.name,
        "control",
        f"{control.tissue_mm2:.4f} mm²",
        "",
        f"{control.cells_per_mm2:.0f}/mm²",
    )
    max_changes = np.zeros(3)
    for name in [*TRANSFORMATIONS, *list(CONTAINERS)[1:]]:
        if name in CONTAINERS:
            actual = measure_image(rgb, mpp, container=name)
        else:
            actual = measure_image(TRANSFORMATIONS[name](rgb), mpp)
        changes = compare_measurements(actual, control)
        print_row(
            path.name, name, f"{changes[0]:+.1%}", f"{100 * changes[1]:.1f}", f"{changes[2]:+.1%}"
        )
        max_changes = np.maximum(max_changes, np.abs(changes))
    return max_changes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, help="directory that contains cmu-1-small-region.svs")
    parser.add_argument(
        "--image",
        nargs=2,
        action="append",
        default=[],
        metavar=("PATH", "MPP"),
        help="another brightfield image that fits in memory, and its µm per pixel",
    )
    arguments = parser.parse_args()
    images = [(arguments.slides / "cmu-1-small-region.svs", 0.499)]
    images += [(Path(path), float(mpp)) for path, mpp in arguments.image]

    print_header("image", "change", "tissue area", "class share, points", "cell density")
    max_changes = np.max([benchmark_image(path, mpp) for path, mpp in images], axis=0)
    print_row(
        "all",
        "worst",
        f"{max_changes[0]:.1%}",
        f"{100 * max_changes[1]:.1f}",
        f"{max_changes[2]:.1%}",
    )
    print_row("all", "target", f"{AREA_TOLERANCE:.0%}", "", f"{DENSITY_TOLERANCE:.0%}")


if __name__ == "__main__":
    main()
