"""Fitting a detector with `tune`, and what results say with a new, an old and no detector."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from PIL import Image
from support.slides import make_tissue_texture

import pathseg

TISSUE = make_tissue_texture(360, 360)
STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
darkest_channel (float[N, 3, H, W] image) => (float[N, 3, H, W] logits) { logits = Neg(image) }
"""


def make_other_tissue(seed):
    """Return the colours of `TISSUE` in parallel fibres."""
    rng = np.random.default_rng(seed)
    return np.ascontiguousarray(np.broadcast_to(TISSUE[rng.integers(250), :256], (256, 256, 3)))


def write_images(directory, images):
    directory.mkdir()
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(directory / f"{index}.png")
    return directory


def segment(pixels, directory, model):
    """Return the summary, the row of summary.csv and the report of a run on `pixels`."""
    summary = pathseg.segment(pixels, directory, model=model, mpp=1.4, refine="none").summary
    with (directory / "summary.csv").open(newline="", encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    return summary, row, (directory / "report.html").read_text()


def test_imported_model_is_unchecked_until_it_gets_a_detector(tmp_path, monkeypatch):
    monkeypatch.setattr("pathseg.training.ood.fitting.MAX_PATCH_COUNT", 64)
    onnx.save(onnx.parser.parse_model(GRAPH), tmp_path / "network.onnx")
    model = pathseg.import_model(
        tmp_path / "network.onnx", tmp_path / "m", mpp=1.4, normalise="unit"
    )
    summary, row, report = segment(TISSUE[100:356, 50:306], tmp_path / "before", model)
    assert row["ood_status"] == "not_checked"
    assert summary["trust"]["mean_uncertainty"] is None
    assert "Not checked for out-of-distribution tissue" in report

    images = write_images(tmp_path / "images", [TISSUE, TISSUE[::-1], TISSUE[:, ::-1]])
    outliers = write_images(tmp_path / "outliers", map(make_other_tissue, range(4)))
    pathseg.tune(images, model=model, outliers=outliers, only_ood=True, mpp=1.4)

    summary, row, _ = segment(TISSUE[100:356, 50:306], tmp_path / "same", model)
    assert summary["trust"]["ood_checks"] == ["colour", "features", "pixel_size", "outliers"]
    assert (row["ood_status"], row["warnings"]) == ("in_distribution", "")
    assert row["expected_error"] == ""  # it has not been calibrated
    _, row, report = segment(make_other_tissue(9), tmp_path / "other", model)
    assert row["ood_status"] == "out_of_distribution"
    assert "Out of distribution: 100% of the tissue" in report


def test_expected_error_is_withheld_out_of_distribution(tmp_path):
    noise = np.random.default_rng(0).integers(0, 200, (256, 256, 3), np.uint8)
    summary, row, _ = segment(noise, tmp_path, "epithelium")
    assert summary["trust"]["calibrated"]
    assert summary["trust"]["mean_uncertainty"] is None
    assert (row["ood_status"], row["expected_error"]) == ("out_of_distribution", "")


def test_missing_outliers_are_refused_before_fitting(tmp_path):
    images = write_images(tmp_path / "images", [TISSUE])
    with pytest.raises(pathseg.UsageError, match="absent"):
        pathseg.tune(
            images,
            model="epithelium",
            out=tmp_path / "m",
            outliers=tmp_path / "absent",
            only_ood=True,
        )


def test_bundle_with_a_colour_detector_says_what_it_checked(tmp_path):
    model = shutil.copytree(STORED_DIRECTORY / "bundle-0.3", tmp_path / "model")
    reliability = json.loads((model / "trust.json").read_text())
    reliability["familiar"]["limit"] = 1000  # so that any image passes
    (model / "trust.json").write_text(json.dumps(reliability))
    summary, row, report = segment(TISSUE, tmp_path / "results", model)
    assert summary["trust"]["ood_checks"] == ["colour"]
    assert (row["ood_status"], row["expected_error"]) == ("colour_only", "")
    assert "Not checked for other organs" in report
