"""The checks and the validation split that precede the training of a tissue model."""

import numpy as np
import pytest
import shapely
from PIL import Image
from support.datasets import make_blob_image, write_blob_dataset, write_geojson
from support.slides import write_tissue_image

import pathseg
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.tissue_examples import load_tissue_examples
from pathseg.settings.loading import load_settings
from pathseg.training.tissue.plan import TissueTrainingPlan


def read_plan(source, **options):
    return TissueTrainingPlan.read(source, load_settings(mpp=1, **options))


def write_annotated_images(directory, *objects):
    for stem in "ab":
        write_tissue_image(directory / f"{stem}.png")
        write_geojson(directory / f"{stem}.geojson", *objects)
    return directory


def test_all_errors_are_reported_before_training(tmp_path):
    manifest = write_blob_dataset(tmp_path)
    manifest.write_text(manifest.read_text().replace("p4", "P0").replace("1.png", "9.png"))
    Image.new("L", (10, 10)).save(tmp_path / "2-mask.png")
    Image.new("L", (170, 150), 7).save(tmp_path / "3-mask.png")
    with pytest.raises(pathseg.UsageError) as error:
        pathseg.train(manifest, tmp_path / "model", mpp=1)
    for expected in ("patient p0", "9.png", "10 x 10 px", "value 7"):
        assert expected in str(error.value)
    assert not (tmp_path / "model").exists()


def test_class_absent_from_the_training_images_is_rejected(tmp_path):
    with pytest.raises(pathseg.UsageError, match="'c'"):
        read_plan(write_blob_dataset(tmp_path), train={"class_names": "a,b,c"})


def test_class_drawn_only_outside_the_image_is_not_a_class(tmp_path):
    write_annotated_images(
        tmp_path, ("x", shapely.box(0, 0, 99, 99)), ("y", shapely.box(900, 900, 999, 999))
    )
    with pytest.raises(pathseg.UsageError, match=r"\['x'\]"):
        read_plan(tmp_path)


def test_fine_tuning_keeps_the_class_order(tmp_path):
    write_annotated_images(
        tmp_path, ("Stroma", shapely.box(20, 20, 40, 30)), ("tumour", shapely.box(10, 10, 250, 60))
    )
    labels = {"rename": "tumour=Epithelium,stroma=other"}
    plan = read_plan(tmp_path, train={"start_from": "epithelium"}, labels=labels)
    assert plan.dataset.class_names == ["other", "epithelium"]


def test_corrected_labels_change_the_checkpoint_key(tmp_path):
    manifest = write_blob_dataset(tmp_path, [""] * 4)
    keys = set()
    for labels in ("abab", "baab"):
        rows = [f"{index}.png,{label}" for index, label in enumerate(labels)]
        manifest.write_text("\n".join(["image,label", *rows]))
        keys.add(read_plan(manifest).compute_checkpoint_key())
    assert len(keys) == 2


@pytest.mark.parametrize("patients", ["xaabbb", "axxbbb", "bxxaaa"])
def test_only_patient_with_a_class_is_not_held_out(tmp_path, patients):
    manifest = write_blob_dataset(tmp_path, [""] * 6)
    Image.fromarray(make_blob_image(0)[1] * 2).save(tmp_path / "0-mask.png")
    rows = [f"{index}.png,{index}-mask.png,{patient}" for index, patient in enumerate(patients)]
    manifest.write_text("\n".join(["image,mask,patient", *rows]))
    plan = read_plan(manifest, train={"class_names": "a,b,c"})
    training_patients = {item.sample.patient for item in plan.training_samples}
    validation_patients = {item.sample.patient for item in plan.validation_samples}
    assert patients[0] in training_patients
    assert len(validation_patients) == 1
    assert training_patients.isdisjoint(validation_patients)


def test_single_patient_is_split_by_area(tmp_path):
    plan = read_plan(write_blob_dataset(tmp_path, ["train", "test"]))
    items = [*plan.training_samples, *plan.validation_samples]
    training, validation = load_tissue_examples(
        plan.dataset, items, plan.resolution, load_settings(mpp=1), max_pixel_count=1e7
    )
    np.testing.assert_array_equal(training.mask == UNANNOTATED, validation.mask != UNANNOTATED)
    assert np.mean(validation.mask != UNANNOTATED) == pytest.approx(0.2, abs=0.02)
    assert "other patients" in plan.image_summary
