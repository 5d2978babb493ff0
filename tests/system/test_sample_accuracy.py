"""Accuracy floors of the shipped tissue models, on labelled H&E images of their validation splits.

These tests run only if PATHSEG_SAMPLE_DATA names a directory with a subdirectory per data set.
The floors lie 0.02 to 0.04 below the measured Dice scores. They detect regressions; since the CRFs
were tuned on these splits, they do not estimate the accuracy on new data.
"""

import csv
import os
from pathlib import Path

import numpy as np
import pytest

import pathseg

SAMPLE_DATA = os.environ.get("PATHSEG_SAMPLE_DATA")
IMAGE_COUNT = 8
GLAND_LABELS_AS_COLORECTAL = {"0": "stroma|lymphoid|necrosis|space", "1": "tumour|mucosa|space"}
LUNG_LABELS_AS_TISSUE = {
    "0": "space",
    "1": "epithelium",
    "2": "stroma|lymphoid|necrosis",
    "3": "stroma|lymphoid|space",
}

pytestmark = pytest.mark.skipif(not SAMPLE_DATA, reason="PATHSEG_SAMPLE_DATA is not set")


def write_validation_subset(dataset_name, output_directory):
    """Write a manifest of `IMAGE_COUNT` evenly spaced validation images, and return its path."""
    directory = Path(SAMPLE_DATA, dataset_name).resolve()
    with (directory / "index.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "val"]
    manifest = output_directory / "index.csv"
    with manifest.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "mask", "split"])
        for index in range(IMAGE_COUNT):
            row = rows[index * len(rows) // IMAGE_COUNT]
            writer.writerow([directory / row["image"], directory / row["mask"], "test"])
    return manifest


@pytest.mark.parametrize(
    ("model", "dataset_name", "options", "min_dice", "max_error_rate"),
    [
        (
            "tissue",
            "wsss4luad",
            {"mpp": 1, "labels": {"rename": LUNG_LABELS_AS_TISSUE}},
            {"epithelium": 0.86, "stroma": 0.86, "space": 0.72},
            0.15,
        ),
        (
            "colorectal",
            "ebhi-seg",
            {"mpp": 1.4, "labels": {"rename": GLAND_LABELS_AS_COLORECTAL}},
            {"mucosa": 0.94, "stroma": 0.80},
            0.13,
        ),
        ("epithelium", "ebhi-seg", {"mpp": 1.4}, {"other": 0.88, "epithelium": 0.93}, 0.075),
        (
            "lung-tumour",
            "wsss4luad",
            {"mpp": 1, "train": {"class_names": "air,tumour,stroma,normal"}},
            {"tumour": 0.86, "stroma": 0.81, "normal": 0.39, "air": 0.77},
            0.19,
        ),
    ],
    ids=["tissue", "colorectal", "epithelium", "lung-tumour"],
)
def test_shipped_model_reaches_its_accuracy_floor(
    tmp_path, model, dataset_name, options, min_dice, max_error_rate
):
    manifest = write_validation_subset(dataset_name, tmp_path)
    scores = pathseg.evaluate(manifest, model=model, **options)
    dice = {row["name"]: row["dice"] for row in scores["classes"]}
    for class_name, floor in min_dice.items():
        assert dice[class_name] >= floor
    assert scores["wrong_share"] <= max_error_rate
    assert scores["wrong_share"] < scores["stages"][0]["wrong_share"]


@pytest.mark.parametrize(
    ("name", "min_fraction", "max_fraction"), [("fat", 0.85, 1), ("prostate", 0, 0.01)]
)
def test_tissue_tells_fat_from_lumens(name, min_fraction, max_fraction):
    directory = Path(SAMPLE_DATA, "regions")
    with (directory / "index.csv").open(newline="") as file:
        row = next(row for row in csv.DictReader(file) if Path(row["image"]).stem == name)
    prediction = pathseg.predict(directory / row["image"], mpp=float(row["mpp"]), model="tissue")
    fat_fraction = np.mean(prediction.labels == prediction.class_names.index("fat") + 1)
    assert min_fraction <= fat_fraction <= max_fraction
