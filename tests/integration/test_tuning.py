"""Tuning the CRFs of an existing tissue model."""

import json
import shutil
import subprocess
import sys

import onnx
import pytest
from PIL import Image
from support.datasets import make_blob_image, write_blob_dataset
from support.networks import build_darkness_network, export_onnx, predict_darkness

import pathseg

SCRIPT_WITHOUT_TORCH = """
import sys, pathseg
sys.modules["torch"] = None
pathseg.import_model("a.onnx", "model", mpp=1, normalise="unit")
pathseg.tune("index.csv", model="model", out="tuned", mpp=1)
pathseg.evaluate("index.csv", model="tuned", mpp=1, out="scores")
"""


@pytest.fixture(scope="module")
def tuned_directory(tmp_path_factory):
    """A data set, a model that was imported and tuned on it without torch, and its scores."""
    directory = tmp_path_factory.mktemp("tuning")
    write_blob_dataset(directory, ["val"] * 3 + ["test"])
    onnx.save(export_onnx(build_darkness_network(), (1, 3, 64, 64), [2, 3]), directory / "a.onnx")
    subprocess.run([sys.executable, "-c", SCRIPT_WITHOUT_TORCH], cwd=directory, check=True)
    return directory


@pytest.mark.slow
def test_tuning_without_torch_reduces_the_error_rate(tuned_directory):
    stages = json.loads((tuned_directory / "scores/scores.json").read_text())["stages"]
    assert stages[-1]["wrong_share"] < 0.7 * stages[0]["wrong_share"]
    assert "| +dense |" in (tuned_directory / "tuned/README.md").read_text()


@pytest.mark.slow
def test_stages_that_do_not_help_are_disabled(tuned_directory, tmp_path):
    directory = shutil.copytree(tuned_directory, tmp_path / "copy")
    for seed in range(3):  # no CRF can improve on the network's own labels
        network_labels = predict_darkness(make_blob_image(seed)[0])
        Image.fromarray(network_labels).save(directory / f"{seed}-mask.png")
    model = pathseg.tune(directory / "index.csv", model=directory / "tuned", mpp=1)
    assert pathseg.evaluate(directory / "index.csv", model=model, mpp=1)["refine"] == []


def test_shipped_model_is_not_tuned_in_place(tmp_path):
    with pytest.raises(pathseg.UsageError) as raised:
        pathseg.tune(write_blob_dataset(tmp_path), model="epithelium", mpp=1)
    assert raised.value.parameter == "out"


@pytest.mark.parametrize("split", ["test", "all"])
def test_test_split_is_never_tuned_on(tmp_path, split):
    dataset = write_blob_dataset(tmp_path)
    with pytest.raises(pathseg.UsageError) as raised:
        pathseg.tune(dataset, model="epithelium", out=tmp_path / "copy", split=split, mpp=1)
    assert raised.value.parameter == "split"
