"""A class that the truth lacks is in no mean, and its false positives are reported."""

import numpy as np
import pytest
from PIL import Image
from support.cells import draw_discs, generate_centres, render_nuclei
from support.datasets import make_blob_image, predict_dark_blobs, write_blob_dataset

import pathseg
from pathseg.evaluation.tables import format_headline


def score_three_classes(rgb):
    logits = predict_dark_blobs(rgb)
    return np.dstack([np.zeros_like(logits), logits, 2 * logits - 3.5])


def compute_dice(predicted, truth):
    return 2 * np.sum(predicted & truth) / (np.sum(predicted) + np.sum(truth))


def test_absent_tissue_class_is_left_out_of_the_means(tmp_path):
    manifest = write_blob_dataset(tmp_path, ["test", "test"])
    model = pathseg.wrap_model(score_three_classes, mpp=1, class_names="a,b,c")
    options = {"model": model, "mpp": 1, "refine": "none"}
    scores = pathseg.evaluate(manifest, out=tmp_path / "scores", **options)

    images, masks = zip(make_blob_image(0), make_blob_image(1), strict=True)
    truth = np.stack(masks)
    results = [
        pathseg.segment(image, tmp_path / str(index), **options)
        for index, image in enumerate(images)
    ]
    predicted = np.stack([np.asarray(result.labels) for result in results]) - 1
    expected_dice = [compute_dice(predicted == index, truth == index) for index in range(2)]
    (stage,) = scores["stages"]
    assert stage["mean_dice"] == pytest.approx(np.mean(expected_dice))
    image_dice = sorted(image["mean_dice"] for image in scores["by_image"])
    assert stage["intervals"]["mean_dice"] == pytest.approx(image_dice)
    absent = stage["classes"][2]
    assert [absent[key] for key in ("dice", "iou", "object_dice")] == [None, None, None]
    assert absent["true_pixels"] == 0
    assert absent["false_positive_pixels"] == np.sum(predicted == 2) > 0
    assert f"{absent['false_positive_pixels']:,}" in (tmp_path / "scores/scores.html").read_text()


def test_image_with_no_true_nucleus_is_left_out_of_the_means(tmp_path):
    ids = draw_discs((128, 128), generate_centres((128, 128)))
    for name, mask in {"a": ids, "b": np.zeros_like(ids)}.items():
        Image.fromarray(render_nuclei(ids)).save(tmp_path / f"{name}.png")
        Image.fromarray(mask).save(tmp_path / f"{name}_mask.png")
    scores = pathseg.evaluate(tmp_path, model="nuclei", mpp=0.5, out=tmp_path / "scores")
    marked, empty = scores["by_image"]
    assert scores["aji"] == marked["aji"] > 0.5
    assert scores["stages"][-1]["cells_in_empty_images"] == empty["cells"] > 0
    assert f"{empty['cells']} cells" in format_headline(scores)
    assert (tmp_path / "scores/scores.html").read_text().count("<h3>") == 1
