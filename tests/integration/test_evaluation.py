"""`evaluate` scores exactly the labels that `segment` writes, and reports them."""

import json
import re
import shutil

import numpy as np
import pytest
import shapely
from PIL import Image
from support.datasets import predict_dark_blobs, write_blob_dataset, write_geojson

import pathseg
from pathseg.cli.main import main


def test_every_stage_scores_what_segment_writes(tmp_path):
    scores = pathseg.evaluate(write_blob_dataset(tmp_path), model="epithelium", mpp=0.8)
    assert [row["stage"] for row in scores["stages"]] == ["network", "grid", "grid,dense"]
    truth = np.asarray(Image.open(tmp_path / "5-mask.png")) == 1
    for refine, row in zip(["none", "grid", "grid,dense"], scores["stages"], strict=True):
        result = pathseg.segment(
            tmp_path / "5.png",
            tmp_path / refine,
            model="epithelium",
            mpp=0.8,
            refine=refine,
            export="png",
        )
        predicted = np.asarray(Image.open(result.folder / "labels.png")) == 2
        assert row["wrong_share"] == pytest.approx(np.mean(predicted != truth))
    assert scores["classes"] == scores["stages"][-1]["classes"]


@pytest.mark.parametrize("max_field_pixels", [1_000_000, 200_000])
def test_slide_matches_its_exported_regions(slide, result, tmp_path, monkeypatch, max_field_pixels):
    monkeypatch.setattr("pathseg.evaluation.tissue_comparison.MAX_FIELD_PIXELS", max_field_pixels)
    shutil.copy(slide, tmp_path / "a.svs")
    shutil.copy(result.folder / "regions.geojson", tmp_path / "a.geojson")
    scores = pathseg.evaluate(tmp_path, model="epithelium")
    assert scores["wrong_share"] < 1e-4 < scores["stages"][0]["wrong_share"]


def test_background_is_excluded_from_the_outside_class(slide, result, tmp_path):
    shutil.copy(slide, tmp_path / "a.svs")
    epithelium = [
        (region.name, region.geometry) for region in result.regions if region.name == "epithelium"
    ]
    write_geojson(tmp_path / "a.geojson", *epithelium)
    scores = pathseg.evaluate(tmp_path, model="epithelium", labels={"outside": "other"})
    label_pixel_count = sum(row["pixels"] for row in result.summary["classes"])
    assert scores["wrong_share"] < 0.03
    assert scores["scored_pixels"] == pytest.approx(label_pixel_count * 2**2, rel=0.01)


def test_score_files_match_the_printed_scores(tmp_path, capsys):
    manifest = write_blob_dataset(tmp_path)
    (tmp_path / "3.png").rename(tmp_path / "<b>.png")
    manifest.write_text(manifest.read_text().replace("3.png", "<b>.png"))
    options = ["--mpp", "1", "--split", "all", "--json", "-o", str(tmp_path / "scores")]
    assert main(["evaluate", str(manifest), *options]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores == json.loads((tmp_path / "scores/scores.json").read_text())
    low, high = scores["classes"][1]["intervals"]["dice"]
    assert low < scores["classes"][1]["dice"] < high

    page = (tmp_path / "scores/scores.html").read_text()
    error_rates = sorted((row["wrong_share"] for row in scores["by_image"]), reverse=True)
    assert re.findall(r"<h3>.*: (\S+) wrong</h3>", page) == [f"{rate:.1%}" for rate in error_rates]
    assert "&lt;b&gt;.png" in page
    assert page.count("data:image/jpeg") == 6 * 4


def test_instance_masks_must_be_declared(tmp_path, capsys):
    manifest = write_blob_dataset(tmp_path, ["test"])
    instance_ids = np.arange(150 * 170, dtype=np.uint16).reshape(150, 170) // 999
    Image.fromarray(instance_ids).save(tmp_path / "0-mask.png")
    assert main(["evaluate", str(manifest), "--mpp", "1"]) == 2
    assert "--instances" in capsys.readouterr().err
    assert main(["evaluate", str(manifest), "--mpp", "1", "--instances"]) == 0


def test_patch_is_compared_with_its_majority_class(tmp_path):
    manifest = write_blob_dataset(tmp_path, ["test"])
    write_geojson(tmp_path / "0.geojson", ("b", shapely.box(0, 0, 50, 150)))
    manifest.write_text(manifest.read_text().replace("0-mask.png", "0.geojson"))
    model = pathseg.wrap_model(
        lambda rgb: [0, 9 + predict_dark_blobs(rgb).mean() / 99], mpp=1, size=32, class_names="a,b"
    )
    scores = pathseg.evaluate(manifest, model=model, mpp=1, refine="none", labels={"outside": "a"})
    assert scores["stages"][0]["wrong_patch_share"] == pytest.approx(3 / 5)


def test_misspelt_image_label_is_rejected(tmp_path):
    manifest = write_blob_dataset(tmp_path, ["", ""])
    manifest.write_text("image,label\n0.png,tumour\n1.png,tumor")
    model = pathseg.wrap_model(predict_dark_blobs, mpp=1, class_names="other,tumour")
    with pytest.raises(pathseg.UsageError, match=r"1\.png: class 'tumor'") as error:
        pathseg.evaluate(manifest, model=model, mpp=1)
    assert error.value.parameter == "labels.rename"
