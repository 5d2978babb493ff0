"""Floors of the quality mask on real images, none of which it was trained on.

These tests run only if PATHSEG_SAMPLE_DATA names a directory with a subdirectory per data set.
"""

import csv
import os
from pathlib import Path

import cv2
import numpy as np
import pytest

import pathseg
from pathseg.preprocessing.quality_mask import TISSUE_CLASSES, QualityClass

SAMPLE_DATA = Path(os.environ.get("PATHSEG_SAMPLE_DATA", "missing"))

pytestmark = pytest.mark.skipif(not SAMPLE_DATA.is_dir(), reason="PATHSEG_SAMPLE_DATA is not set")


def compute_labels(image_path, mpp, output_directory):
    """Return `qc-mask.png` of the image at `image_path`, at the size of that image."""
    pathseg.check_quality(SAMPLE_DATA / image_path, output_directory, mpp=mpp)
    result = pathseg.open_result(output_directory / Path(image_path).stem)
    labels = cv2.imread(str(result.file("qc-mask.png")), cv2.IMREAD_UNCHANGED)
    size = (result.summary["input"]["width"], result.summary["input"]["height"])
    return cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)


@pytest.mark.parametrize(
    ("name", "mpp", "max_missed", "min_tissue"),
    [("coverslip-he", 32, 0.15, 0.5), ("pen-black", 8, 0.01, 0), ("pen-red", 24, 0.25, 0.4)],
)
def test_labelled_artefacts_are_not_tissue(name, mpp, max_missed, min_tissue, tmp_path):
    labels = compute_labels(f"overviews/images/{name}.jpg", mpp, tmp_path)
    is_artefact = cv2.imread(f"{SAMPLE_DATA}/overviews/masks/{name}.png", cv2.IMREAD_GRAYSCALE) > 0
    is_tissue = np.isin(labels, TISSUE_CLASSES)
    assert is_tissue[is_artefact].mean() <= max_missed
    assert is_tissue.mean() >= min_tissue


@pytest.mark.parametrize("name", ["glass-line", "glass-red-pen"])
def test_artefacts_on_glass_leave_no_tissue(name, tmp_path):
    labels = compute_labels(f"regions/images/{name}.jpg", 1, tmp_path)
    assert not np.isin(labels, TISSUE_CLASSES).any()


def test_fat_is_kept(tmp_path):
    assert (compute_labels("regions/images/fat.jpg", 0.25, tmp_path) == 1).mean() >= 0.95


def test_a_fold_and_red_ink_are_marked(tmp_path):
    labels = compute_labels("regions/images/breast-fold-red-ink.jpg", 1, tmp_path)
    assert labels[270, 150] == QualityClass.FOLD
    assert labels[190, 300] == QualityClass.PEN
    assert (labels == QualityClass.TISSUE).mean() > 0.7


def test_pale_microarray_cores_are_tissue(tmp_path):
    labels = compute_labels("tma/images/ABC_101_1_009_1.jpg", 24, tmp_path)
    with (SAMPLE_DATA / "tma/masks/ABC_101_1_009_1.csv").open(newline="") as file:
        centres = [(round(float(row["x"])), round(float(row["y"]))) for row in csv.DictReader(file)]
    is_found = [(labels[y - 10 : y + 10, x - 10 : x + 10] == 1).any() for x, y in centres]
    assert np.mean(is_found) >= 0.98
    assert (labels == QualityClass.TISSUE).mean() < 0.2
