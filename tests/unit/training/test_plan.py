import pytest
from support.datasets import write_blob_dataset
from support.training import write_cell_dataset

import pathseg
from pathseg.settings.loading import load_settings
from pathseg.training.cells.plan import CellTrainingPlan
from pathseg.training.tissue.plan import TissueTrainingPlan


def test_cell_model_of_one_patient_validates_on_a_strip(tmp_path):
    settings = load_settings(mpp=0.5, labels={"cells": True})
    plan = CellTrainingPlan.read(write_cell_dataset(tmp_path, "csv", splits=[""]), settings)
    assert plan.training_samples[0].region.right == plan.validation_samples[0].region.left > 150
    assert "other patients" in plan.image_summary


def test_cell_model_rejects_a_tissue_setting(tmp_path):
    with pytest.raises(pathseg.UsageError) as raised:
        CellTrainingPlan.read(tmp_path, load_settings(train={"patch_size": 64}))
    assert raised.value.parameter == "train.patch_size"


@pytest.mark.parametrize(
    ("train_settings", "keeps_checkpoint"),
    [({"minutes": 99, "credit": "A"}, True), ({"seed": 1}, False), ({"mpp": 2}, False)],
)
def test_checkpoint_key_ignores_only_time_and_card_text(tmp_path, train_settings, keeps_checkpoint):
    dataset = write_blob_dataset(tmp_path, ["train", "val"])
    default_plan = TissueTrainingPlan.read(dataset, load_settings(mpp=1))
    changed_plan = TissueTrainingPlan.read(dataset, load_settings(mpp=1, train=train_settings))
    is_same_key = changed_plan.compute_checkpoint_key() == default_plan.compute_checkpoint_key()
    assert is_same_key == keeps_checkpoint


def test_hashed_representation_of_the_resolution_is_that_of_version_0_3(tmp_path):
    dataset = write_blob_dataset(tmp_path, ["train", "val"])
    plan = TissueTrainingPlan.read(dataset, load_settings(mpp=1))
    assert repr(plan.resolution) == "Resolution(mpp=1.0, field_diameter=None, slack=1.4)"
