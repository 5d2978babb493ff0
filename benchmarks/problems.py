"""Shared inputs of the benchmarks: public data sets, image mosaics and noisy class scores."""

import csv
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from pathseg.typing import Float32Array, RgbImage

_CROP_SIDE = 512
_PATH_COLUMNS = ("image", "mask", "fov")

type IndexRow = dict[str, Any]
type LabelledImage = tuple[Path, np.ndarray]  # an image's path, and its ground truth


def read_index(dataset_directory: Path, split: str | None = None) -> list[IndexRow]:
    """Return the rows of `index.csv` in `split` (by default all), with absolute paths."""
    root = dataset_directory.resolve()
    with (root / "index.csv").open(newline="") as index_file:
        return [
            row | {column: root / row[column] for column in _PATH_COLUMNS if column in row}
            for row in csv.DictReader(index_file)
            if split is None or row["split"] == split
        ]


def load_labelled_images(dataset_directory: Path, split: str) -> list[LabelledImage]:
    """Return the path and the mask of each image in `split`."""
    rows = read_index(dataset_directory, split)
    return [(row["image"], np.asarray(Image.open(row["mask"]))) for row in rows]


def list_images(dataset_directory: Path) -> list[Path]:
    """Return the sorted absolute paths in a data set's `images` directory."""
    return sorted((dataset_directory / "images").resolve().iterdir())


def read_rgb(path: Path) -> RgbImage:
    """Read an image file as RGB."""
    return np.asarray(Image.open(path).convert("RGB"))


def build_mosaic(data_directory: Path, side: int) -> RgbImage:
    """Tile a square of `side` pixels with 512 px crops of GlaS fields."""
    images = (Image.open(row["image"]) for row in read_index(data_directory / "glas"))
    crops = (
        np.asarray(image)[:_CROP_SIDE, :_CROP_SIDE]
        for image in images
        if min(image.size) >= _CROP_SIDE
    )
    positions = range(side // _CROP_SIDE)
    return np.vstack([np.hstack([next(crops) for _ in positions]) for _ in positions])


def generate_noisy_scores(image: RgbImage, class_count: int) -> Float32Array:
    """Return (H, W, K) probabilities of brightness quantiles, with noise that flips many pixels."""
    brightness = cv2.GaussianBlur(image.mean(axis=2), (0, 0), 8)
    thresholds = np.quantile(brightness, np.arange(1, class_count) / class_count)
    true_labels = np.digitize(brightness, thresholds)
    noise = np.random.default_rng(0).normal(size=(*true_labels.shape, class_count))
    odds = np.exp(1.5 * np.eye(class_count)[true_labels] + noise)
    return (odds / odds.sum(axis=2, keepdims=True)).astype(np.float32)
