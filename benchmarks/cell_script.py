"""The baseline for `pathseg cells`: stain separation, Otsu, watershed and regionprops.

It uses scikit-image under pathseg's conditions: two cores, tissue only, blocks, and 0.5 µm/px.
Usage: python cell_script.py SLIDE OUTPUT.csv
"""

import csv
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import openslide
from scipy import ndimage
from skimage import color, feature, filters, measure, morphology, segmentation

MPP = 0.5
BLOCK_SIZE = 1024
HALO = 32
PROCESS_COUNT = 2
THUMBNAIL_DOWNSAMPLE = 32
BACKGROUND_LEVEL = 220  # a pixel is tissue if any channel is darker
MIN_TISSUE_FRACTION = 0.02
PROPERTIES = (
    "centroid",
    "area",
    "perimeter",
    "axis_major_length",
    "axis_minor_length",
    "eccentricity",
    "orientation",
    "intensity_mean",
)

open_cached_slide = cache(openslide.OpenSlide)


def find_nuclei(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (H, W) instance labels, and (H, W, 2) haematoxylin and eosin densities.

    The parameters were the best of a search on MoNuSeg's training split.
    """
    stains = color.rgb2hed(rgb.astype(np.float32) / 255)[..., :2]
    haematoxylin = filters.gaussian(stains[..., 0], 1)
    threshold = 1.1 * filters.threshold_otsu(haematoxylin)
    mask = morphology.opening(ndimage.binary_fill_holes(haematoxylin > threshold))
    distance = filters.gaussian(ndimage.distance_transform_edt(mask).astype(np.float32), 1)
    peaks = feature.peak_local_max(
        distance, min_distance=3, threshold_abs=1.5, exclude_border=False
    )
    markers = np.zeros(mask.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return segmentation.watershed(-distance, markers, mask=mask), stains


def measure_block(slide_path: str, downsample: float, corner: tuple[int, int]) -> list[list[float]]:
    """Return the `PROPERTIES` of each nucleus centred in the block at `corner` (x, y)."""
    slide = open_cached_slide(slide_path)
    side = BLOCK_SIZE + 2 * HALO
    level = slide.get_best_level_for_downsample(downsample * 1.01)
    stored_side = round(side * downsample / slide.level_downsamples[level])
    left, top = corner
    origin = (round((left - HALO) * downsample), round((top - HALO) * downsample))
    image = slide.read_region(origin, level, (stored_side, stored_side)).convert("RGB")
    if stored_side % side == 0:
        image = image.reduce(stored_side // side)
    else:
        image = image.resize((side, side))
    table = measure.regionprops_table(*find_nuclei(np.asarray(image)), properties=PROPERTIES)
    rows = np.column_stack(list(table.values()))
    centroids = rows[:, :2]
    rows = rows[((centroids >= HALO) & (centroids < HALO + BLOCK_SIZE)).all(axis=1)]
    rows[:, :2] += np.subtract((top, left), HALO)
    return rows.round(3).tolist()


def main(slide_path: str, output_path: str) -> None:
    with openslide.OpenSlide(slide_path) as slide:
        downsample = MPP / float(slide.properties["openslide.mpp-x"])
        width, height = (int(side / downsample) for side in slide.dimensions)
        thumbnail_size = (width // THUMBNAIL_DOWNSAMPLE, height // THUMBNAIL_DOWNSAMPLE)
        thumbnail = np.asarray(slide.get_thumbnail(thumbnail_size))
    tissue_mask = thumbnail.min(axis=2) < BACKGROUND_LEVEL

    def has_tissue(left: int, top: int) -> bool:
        row = top // THUMBNAIL_DOWNSAMPLE
        column = left // THUMBNAIL_DOWNSAMPLE
        side = BLOCK_SIZE // THUMBNAIL_DOWNSAMPLE
        tissue_fraction = float(tissue_mask[row : row + side, column : column + side].mean())
        return tissue_fraction > MIN_TISSUE_FRACTION

    corners = [
        (left, top)
        for top in range(0, height, BLOCK_SIZE)
        for left in range(0, width, BLOCK_SIZE)
        if has_tissue(left, top)
    ]
    context = multiprocessing.get_context("fork")  # the default would import everything again
    with (
        ProcessPoolExecutor(PROCESS_COUNT, context) as pool,
        Path(output_path).open("w", newline="") as output_file,
    ):
        for rows in pool.map(partial(measure_block, slide_path, downsample), corners):
            csv.writer(output_file).writerows(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
