"""A bundle's unlabelled class gets label 0, and its non-tissue classes add no tissue area."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from support.datasets import write_blob_dataset

import pathseg
from pathseg.settings.loading import load_settings
from pathseg.training.tissue.plan import TissueTrainingPlan

CLASS_NAMES = ["tumour", "air", "stroma", "space"]
GREY_LEVELS = np.array([40, 100, 160, 220], np.uint8)
STRIPE_SHAPE = (64, 32)
STRIPE_MM2 = 64 * 32 / 1e6


def score_grey_levels(batch):
    return -np.abs(batch[..., :1].astype(np.float32) - GREY_LEVELS)


def test_result_omits_air_and_excludes_space_from_the_tissue_area(tmp_path):
    model = pathseg.wrap_model(score_grey_levels, mpp=1, class_names=CLASS_NAMES)
    *classes, space = model.metadata.classes
    classes.append(space.model_copy(update={"is_tissue": False}))
    metadata = model.metadata.model_copy(update={"classes": classes, "unlabelled_class": "air"})
    image = np.kron(GREY_LEVELS[None, :, None], np.ones((*STRIPE_SHAPE, 3), np.uint8))
    result = pathseg.segment(
        image,
        tmp_path,
        model=replace(model, metadata=metadata),
        mpp=1,
        refine="none",
        tissue={"detect": False, "drop_ink": False},
    )
    np.testing.assert_array_equal(result.labels[:], np.kron([[1, 0, 2, 3]], np.ones(STRIPE_SHAPE)))
    summary_classes = [
        (entry["label"], entry["name"], entry.get("is_tissue", True))
        for entry in result.summary["classes"]
    ]
    assert summary_classes == [(1, "tumour", True), (2, "stroma", True), (3, "space", False)]
    with (tmp_path / "summary.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert float(row["tissue_mm2"]) == pytest.approx(2 * STRIPE_MM2)
    assert float(row["space_mm2"]) == pytest.approx(STRIPE_MM2)


def read_plan(directory, **train_settings):
    settings = load_settings(mpp=1, train={"class_names": "pale,dark", **train_settings})
    return TissueTrainingPlan.read(write_blob_dataset(directory), settings)


def test_training_settings_mark_the_classes(tmp_path):
    plan = read_plan(tmp_path, non_tissue_classes="dark", unlabelled_class="pale")
    assert [entry.is_tissue for entry in plan.coloured_classes] == [True, False]
    assert plan.unlabelled_class == "pale"


@pytest.mark.parametrize("setting", ["unlabelled_class", "non_tissue_classes"])
def test_unknown_class_is_rejected(tmp_path, setting):
    with pytest.raises(pathseg.UsageError, match="Did you mean 'pale'") as error:
        read_plan(tmp_path, **{setting: "pail"})
    assert error.value.parameter == f"train.{setting}"
