"""Training, tuning and evaluating cell models on drawn nuclei."""

import json

import numpy as np
import pytest
from PIL import Image
from support.cells import render_nuclei
from support.training import (
    CELL_CLASS_NAMES,
    CELL_IMAGE_SHAPE,
    make_cell_instances,
    reduce_sample_sizes,
    write_cell_dataset,
)

import pathseg
from pathseg.cli.main import main
from pathseg.inference.bundle import load_bundle

TRAIN_SETTINGS = {
    "steps": 60,
    "minutes": 1,
    "crop_size": 64,
    "batch_size": 8,
    "class_names": ["background", *CELL_CLASS_NAMES],
}


@pytest.fixture(scope="module", params=["png", "csv"])
def cell_training(request, tmp_path_factory):
    """The label format, the data set, and a model trained on its instance masks or its points."""
    directory = tmp_path_factory.mktemp("cells")
    dataset = write_cell_dataset(directory, request.param)
    with pytest.MonkeyPatch.context() as monkeypatch:
        reduce_sample_sizes(monkeypatch)
        model = pathseg.train(
            dataset, directory / "model", mpp=0.5, labels={"cells": True}, train=TRAIN_SETTINGS
        )
    return request.param, dataset, model


@pytest.mark.needs_torch
@pytest.mark.slow
class TestTrainedModel:
    def test_classes_are_learned(self, cell_training):
        label_format, dataset, model = cell_training
        assert load_bundle(model).metadata.class_names == CELL_CLASS_NAMES
        assert "| +graph |" in (model / "README.md").read_text()
        scores = pathseg.evaluate(dataset, model=model, mpp=0.5, refine="graph")
        assert [stage["stage"] for stage in scores["stages"]] == ["watershed", "graph"]
        assert scores["stages"][0]["wrong_class_share"] < 0.1
        assert (scores["detection_f1"] is None) == (label_format == "csv")

    def test_cells_of_a_new_image_are_counted_by_class(self, cell_training, tmp_path):
        _, _, model = cell_training
        _, class_indices, instances = make_cell_instances(9)
        result = pathseg.find_cells(render_nuclei(instances), tmp_path, model=model, mpp=0.5)
        counts = [cell_class["count"] for cell_class in result.summary["cells"]["classes"]]
        assert counts == pytest.approx(np.bincount(class_indices), abs=3)

    def test_cells_without_a_point_are_false_positives_if_outside_is_background(
        self, cell_training
    ):
        label_format, dataset, model = cell_training
        scores = pathseg.evaluate(dataset, model=model, mpp=0.5, labels={"outside": "background"})
        if label_format == "csv":  # every second cell has a point: a precision of 1/2
            assert scores["aji"] is None
            assert scores["detection_f1"] == pytest.approx(2 / 3, abs=0.03)
            assert scores["mean_class_f1"] == pytest.approx(2 / 3, abs=0.15)
        else:
            assert scores["mean_class_f1"] is None

    def test_tissue_model_decides_the_classes_without_stored_labels(self, cell_training, tmp_path):
        _, _, model = cell_training
        class_name = CELL_CLASS_NAMES[1]
        cells = {
            "refine": ["graph"],
            "tissue_model": "epithelium",
            "tissue_compatibility": {"other": {class_name: 100}, "epithelium": {class_name: 100}},
        }
        image = render_nuclei(make_cell_instances(9)[2])
        result = pathseg.find_cells(image, tmp_path, model=model, mpp=0.5, cells=cells)
        assert set(result.cells["class"].to_pylist()) == {class_name}

    def test_ihc_is_scored_over_the_tumour_class(self, cell_training, tmp_path):
        _, _, model = cell_training
        _, class_indices, instances = make_cell_instances(9)
        image = render_nuclei(instances, dab=class_indices * 0.9)
        result = pathseg.find_cells(image, tmp_path, model=model, mpp=0.5, stain="ihc")
        assert result.summary["cells"]["ihc"]["over"] == "tumour cells"

    def test_segment_rejects_a_cell_model(self, cell_training, tmp_path):
        _, dataset, model = cell_training
        with pytest.raises(pathseg.UsageError, match="pathseg cells"):
            pathseg.segment(dataset.with_name("0.png"), tmp_path, model=model, mpp=0.5)


def test_evaluate_reports_the_stages_of_an_untrained_detector(tmp_path, capsys):
    dataset = write_cell_dataset(tmp_path, "png")
    command = ["evaluate", str(dataset), "--mpp", "0.5", "-o", str(tmp_path / "scores")]
    assert main([*command, "--model", "hmrf", "--cells"]) == 0
    assert "+radial" in capsys.readouterr().out


def test_evaluate_scores_the_instances_that_find_cells_writes(tmp_path, capsys):
    dataset = write_cell_dataset(tmp_path, "png")
    command = ["evaluate", str(dataset), "--mpp", "0.5", "-o", str(tmp_path / "scores")]
    assert main([*command, "--model", "nuclei", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    result = pathseg.find_cells(tmp_path / "3.png", tmp_path / "out", mpp=0.5, export="png")
    predicted = np.asarray(Image.open(result.folder / "instances.png")) > 0
    truth = make_cell_instances(3)[2] > 0
    expected_dice = 2 * np.sum(predicted & truth) / (predicted.sum() + truth.sum())
    assert scores["dice"] == pytest.approx(expected_dice, abs=1e-3)
    assert (scores["detection_f1"], scores["count_error"]) == (1, 0)
    assert "3.png: AJI" in (tmp_path / "scores" / "scores.html").read_text()


def test_outlines_are_complete_only_if_outside_is_background(tmp_path):
    dataset = write_cell_dataset(tmp_path, "geojson")
    with pytest.raises(pathseg.UsageError) as raised:
        pathseg.evaluate(dataset, model="nuclei", mpp=0.5)
    assert raised.value.parameter == "labels.outside"
    scores = pathseg.evaluate(dataset, model="nuclei", mpp=0.5, labels={"outside": "background"})
    assert scores["detection_f1"] == 1


def test_tuning_keeps_an_explicit_setting(tmp_path):
    model = pathseg.tune(
        write_cell_dataset(tmp_path, "geojson"),
        model="nuclei",
        out=tmp_path / "tuned",
        mpp=0.5,
        labels={"outside": "background"},
        cells={"split_top": 0.9},
    )
    assert load_bundle(model).metadata.cells.split_top == 0.9


def test_all_invalid_files_are_reported_before_training(tmp_path):
    dataset = write_cell_dataset(tmp_path, "png")
    binary_mask = (make_cell_instances(0)[2] > 0).astype(np.uint8)
    Image.fromarray(binary_mask).save(tmp_path / "0-mask.png")
    (tmp_path / "1-classes.png").unlink()
    Image.fromarray(np.full(CELL_IMAGE_SHAPE, 5, np.uint8)).save(tmp_path / "2-classes.png")
    with pytest.raises(pathseg.UsageError, match=r"(?s)0-mask.*1-classes.*2-classes.*value 5"):
        pathseg.train(
            dataset,
            tmp_path / "model",
            mpp=0.5,
            labels={"cells": True},
            train={"class_names": CELL_CLASS_NAMES},
        )
