"""Accuracy floors of the IHC scores, on the images that their thresholds were set on.

These tests run only if PATHSEG_SAMPLE_DATA names a directory with a subdirectory per data set.
They detect regressions; `benchmarks/markers.py` estimates the accuracy on new data.
"""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pathseg
from pathseg.cells.marker_scores import HER2_SCORES

SAMPLE_DATA = os.environ.get("PATHSEG_SAMPLE_DATA")

pytestmark = pytest.mark.skipif(not SAMPLE_DATA, reason="PATHSEG_SAMPLE_DATA is not set")


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def find_sample_cells(dataset_name, output_directory, *, step, mpp, marker):
    """Yield the row and the result of one in `step` images outside the test split."""
    directory = Path(SAMPLE_DATA, dataset_name)
    rows = [row for row in read_rows(directory / "index.csv") if row["split"] != "test"]
    for row in rows[::step]:
        image_path = directory / row["image"]
        result = pathseg.find_cells(image_path, output_directory, mpp=mpp, ihc={"marker": marker})
        yield row | {"mask": directory / row.get("mask", "")}, result


def test_ki67_index_is_close_to_the_annotated_one(tmp_path):
    errors = []
    for row, result in find_sample_cells("bcdata", tmp_path, step=4, mpp=0.36, marker="ki67"):
        is_positive = [point["class"] == "positive" for point in read_rows(row["mask"])]
        errors.append(
            result.summary["cells"]["ihc"]["percent_positive"] - 100 * np.mean(is_positive)
        )
    assert np.abs(errors).mean() < 7


def test_her2_scores_agree_with_the_labels(tmp_path):
    errors = [
        HER2_SCORES.index(result.summary["cells"]["ihc"]["her2_score"])
        - HER2_SCORES.index(row["label"])
        for row, result in find_sample_cells("her2", tmp_path, step=5, mpp=0.5, marker="her2")
    ]
    assert np.abs(errors).max() <= 1
    assert np.count_nonzero(errors) <= 3


def test_positive_t_cells_lie_in_the_annotated_lymphocytes(tmp_path):
    is_annotated = []
    for row, result in find_sample_cells("nuclick_ihc", tmp_path, step=4, mpp=0.125, marker="cd8"):
        with Image.open(row["mask"]) as mask:
            is_annotated += [
                mask.getpixel((int(cell["x"]), int(cell["y"]))) > 0
                for cell in result.cells.to_pylist()
                if cell["grade"] != "negative"
            ]
    assert sum(is_annotated) >= 10
    assert np.mean(is_annotated) > 0.65
