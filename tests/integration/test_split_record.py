"""`tune`, `evaluate` and fine-tuning keep to the split that a bundle was trained with."""

import shutil

import pytest
from support.datasets import write_blob_dataset

import pathseg
from pathseg.inference.bundle import list_shipped_bundles
from pathseg.settings.loading import load_settings
from pathseg.training.cells.plan import CellTrainingPlan
from pathseg.training.tissue.plan import TissueTrainingPlan


def write_dataset(directory, image_count):
    directory.mkdir(exist_ok=True)
    write_blob_dataset(directory, [""] * image_count).unlink()
    return directory


def write_bundle(directory, plan, *, has_record=True):
    """A shipped network, with the record and the card of a training by `plan`."""
    name = "nuclei" if isinstance(plan, CellTrainingPlan) else "epithelium"
    shutil.copytree(
        list_shipped_bundles()[name], directory, ignore=shutil.ignore_patterns("split.json")
    )
    (directory / "README.md").write_text(f"| images | {plan.image_summary} |\n")
    if has_record:
        plan.split_record.write(directory)
    return directory


@pytest.fixture
def get_tuning_items(monkeypatch):
    """A function that runs `tune` up to the point where it has chosen its images."""

    def raise_items(model, dataset, items, *arguments, **keywords):
        raise StopIteration(items)

    def run_tuning(dataset, model, **options):
        with pytest.raises(StopIteration) as stop:
            pathseg.tune(dataset, model=model, mpp=1, **options)
        return stop.value.value

    monkeypatch.setattr("pathseg.training.tuning.tissue.predict_validation_blocks", raise_items)
    monkeypatch.setattr("pathseg.training.tuning.cells.create_cell_tuners", raise_items)
    monkeypatch.setattr("pathseg.data.cell_dataset._reject_binary_mask", lambda *_: None)
    return run_tuning


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("image_count", [1, 5])
@pytest.mark.parametrize("plan_type", [TissueTrainingPlan, CellTrainingPlan])
def test_tune_uses_what_train_held_out(
    tmp_path, get_tuning_items, plan_type, image_count, has_record
):
    dataset = write_dataset(tmp_path / "data", image_count)
    plan = plan_type.read(dataset, load_settings(mpp=1))
    model = write_bundle(tmp_path / "model", plan, has_record=has_record)
    assert get_tuning_items(dataset, model) == plan.validation_samples


def test_record_identifies_images_by_content_only(tmp_path, get_tuning_items):
    dataset = write_dataset(tmp_path / "data", 5)
    for path in list(dataset.iterdir()):
        path.rename(dataset / f"smith{path.name}")
    plan = TissueTrainingPlan.read(dataset, load_settings(mpp=1))
    model = write_bundle(tmp_path / "model", plan)
    assert "smith" not in (model / "split.json").read_text()

    renamed = write_dataset(tmp_path / "renamed", 7)
    held_out_name = plan.validation_samples[0].sample.image.name.removeprefix("smith")
    names = [item.sample.image.name for item in get_tuning_items(renamed, model)]
    assert names == [held_out_name, "5.png", "6.png"]

    manifest = write_blob_dataset(renamed, [""] * 7)
    manifest.write_text(
        "\n".join(
            ["image,mask,patient", *(f"{index}.png,{index}-mask.png,p" for index in range(7))]
        )
    )
    with pytest.raises(pathseg.UsageError, match="all 7 images"):
        pathseg.tune(manifest, model=model, mpp=1)


def test_evaluate_leaves_out_training_images_unless_they_are_requested(tmp_path):
    dataset = write_dataset(tmp_path / "data", 3)
    plan = TissueTrainingPlan.read(dataset, load_settings(mpp=1))
    options = {"model": write_bundle(tmp_path / "model", plan), "mpp": 1, "refine": "none"}
    scores = pathseg.evaluate(dataset, **options)
    assert [row["image"] for row in scores["by_image"]] == [
        plan.validation_samples[0].sample.image.name
    ]
    scores = pathseg.evaluate(dataset, split="all", **options)
    assert (scores["images"], scores["training_images"]) == (3, 2)


def test_fine_tuning_validates_on_what_no_earlier_training_has_seen(tmp_path):
    first = TissueTrainingPlan.read(write_dataset(tmp_path / "first", 9), load_settings(mpp=1))
    settings = load_settings(mpp=1, train={"start_from": write_bundle(tmp_path / "model", first)})
    second = TissueTrainingPlan.read(write_dataset(tmp_path / "second", 10), settings)
    seen_names = {item.sample.image.name for item in first.training_samples}
    assert len(second.validation_samples) == 2
    assert not seen_names & {item.sample.image.name for item in second.validation_samples}
    third = TissueTrainingPlan.read(write_dataset(tmp_path / "third", 2), settings)
    assert set(first.split_record.training) <= set(third.split_record.training)
