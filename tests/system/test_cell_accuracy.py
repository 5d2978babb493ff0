"""Accuracy floors of the shipped cell models, on validation splits that they were not trained on.

These tests run only if PATHSEG_SAMPLE_DATA names a directory with a subdirectory per data set.
The floors lie about 0.03 below the measured scores.
"""

import os
from pathlib import Path

import pytest

import pathseg

SAMPLE_DATA = os.environ.get("PATHSEG_SAMPLE_DATA")

pytestmark = pytest.mark.skipif(not SAMPLE_DATA, reason="PATHSEG_SAMPLE_DATA is not set")


@pytest.mark.parametrize(
    ("dataset_name", "score_name", "floor"),
    [("puma", "aji", 0.68), ("tnbc", "aji", 0.55), ("brca-m2c", "detection_f1", 0.79)],
)
def test_nuclei_reaches_its_accuracy_floor(dataset_name, score_name, floor):
    index_path = Path(SAMPLE_DATA, dataset_name, "index.csv")
    scores = pathseg.evaluate(
        index_path, model="nuclei", split="val", labels={"outside": "background"}
    )
    assert scores[score_name] >= floor


def test_nuclei_reaches_its_accuracy_floor_on_fluorescence():
    scores = pathseg.evaluate(
        Path(SAMPLE_DATA, "dsb2018", "index.csv"),
        model="nuclei",
        split="val",
        mpp=0.5,
        train={"class_names": "nucleus"},
    )
    assert scores["aji"] >= 0.66


def test_cell_types_reaches_its_accuracy_floor():
    scores = pathseg.evaluate(
        Path(SAMPLE_DATA, "brca-m2c", "index.csv"),
        model="cell-types",
        split="val",
        labels={"outside": "background", "rename": {"lymphocyte": "immune"}},
    )
    assert scores["mean_class_f1"] >= 0.71
    assert scores["wrong_class_share"] < scores["stages"][0]["wrong_class_share"]
