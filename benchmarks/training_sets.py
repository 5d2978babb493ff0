"""The training sets of `learning.py`, derived from public data sets.

Each `write_*_index` function writes a CSV into `work_directory` and returns its path.
"""

import csv
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from problems import IndexRow, read_index

from pathseg.typing import UInt8Array

SCRIBBLED_FRACTION = 0.05
STROKE_WIDTH = 3
CLEARANCE = 3  # pixels between a stroke and any boundary
UNLABELLED = np.uint8(255)
COLUMNS = ["image", "mask", "fov", "patient", "split"]
DRIVE_VALIDATION_PATIENTS = {"39", "40"}


def write_rows(path: Path, rows: Iterable[IndexRow]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def sample_small_set(data_directory: Path) -> list[IndexRow]:
    """Return 16 training and 4 validation rows of ebhi-seg, drawn at random with a fixed seed."""
    rng = np.random.default_rng(0)
    sampled_rows = []
    for split, count in (("train", 16), ("val", 4)):
        rows = read_index(data_directory / "ebhi-seg", split)
        sampled_rows += [rows[index] for index in rng.choice(len(rows), count, replace=False)]
    return sampled_rows


def write_small_index(data_directory: Path, work_directory: Path) -> Path:
    """List 20 images of ebhi-seg with their full masks."""
    return write_rows(work_directory / "few.csv", sample_small_set(data_directory))


def write_drive_index(data_directory: Path, work_directory: Path) -> Path:
    """List DRIVE, which has no validation split, with two of its 20 training images as one."""
    rows = read_index(data_directory / "drive")
    for row in rows:
        if row["patient"] in DRIVE_VALIDATION_PATIENTS:
            row["split"] = "val"
    return write_rows(work_directory / "drive.csv", rows)


def write_scribble_index(data_directory: Path, work_directory: Path) -> Path:
    """List the training and validation images of ebhi-seg, with scribbles as their masks."""
    scribble_directory = (work_directory / "strokes").resolve()
    scribble_directory.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    rows = []
    for row in read_index(data_directory / "ebhi-seg"):
        if row["split"] != "test":
            path = scribble_directory / row["mask"].name
            Image.fromarray(draw_scribbles(np.asarray(Image.open(row["mask"])), rng)).save(path)
            rows.append(row | {"mask": path})
    return write_rows(work_directory / "scribbles.csv", rows)


def write_small_scribble_index(data_directory: Path, work_directory: Path) -> Path:
    """List the images of `write_small_index` with the masks of `write_scribble_index`."""
    write_scribble_index(data_directory, work_directory)
    scribble_directory = (work_directory / "strokes").resolve()
    rows = [
        row | {"mask": scribble_directory / row["mask"].name}
        for row in sample_small_set(data_directory)
    ]
    return write_rows(work_directory / "few-scribbles.csv", rows)


def draw_scribbles(mask: UInt8Array, rng: np.random.Generator) -> UInt8Array:
    """Keep `mask` under random curved strokes, up to `SCRIBBLED_FRACTION`; unlabel the rest."""
    footprint = np.ones((2 * CLEARANCE + 1, 2 * CLEARANCE + 1), np.uint8)
    is_interior = cv2.erode(mask, footprint) == cv2.dilate(mask, footprint)
    interior_positions = np.argwhere(is_interior)
    is_scribbled = np.zeros_like(is_interior)
    while True:
        y, x = interior_positions[rng.integers(len(interior_positions))]
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.3, 12).cumsum()
        points = [x, y] + 5 * np.c_[np.cos(angles), np.sin(angles)].cumsum(axis=0)
        stroke = cv2.polylines(np.zeros_like(mask), [np.int32(points)], False, 1, STROKE_WIDTH - 1)
        with_stroke = is_scribbled | ((stroke > 0) & is_interior & (mask == mask[y, x]))
        if with_stroke.mean() > SCRIBBLED_FRACTION:
            return np.where(is_scribbled, mask, UNLABELLED)
        is_scribbled = with_stroke
