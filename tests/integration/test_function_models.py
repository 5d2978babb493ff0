"""A Python function as the model, directly or through `pathseg.wrap_model`."""

import cv2
import numpy as np
import pytest
from scipy import special
from support.datasets import make_blob_image, predict_dark_blobs
from support.slides import damage_tile, make_tissue_texture, paste_on_glass, write_svs

import pathseg

IMAGE = make_blob_image(0, (200, 330))[0]
NETWORK_ONLY = {"mpp": 1, "refine": "none", "tissue": {"detect": False}}


def test_each_tissue_patch_is_scored_once_at_any_block_size(tmp_path):
    scored_patches = []

    def classify(rgb):
        scored_patches.append(rgb.tobytes())
        return predict_dark_blobs(rgb).mean()

    noise = np.random.default_rng(0).integers(0, 9, (640, 768, 3), np.uint8)
    section = make_blob_image(1, (640, 768), 40)[0] | noise
    pixels = paste_on_glass(section, top=320, left=384, shape=(1280, 1536))
    model = pathseg.wrap_model(classify, mpp=1, size=64, output="logits")
    scored_patches.clear()
    small_blocks = pathseg.segment(pixels, tmp_path / "small", model=model, mpp=1, block_size=128)
    assert 10 * 12 <= len(scored_patches) <= 12 * 14
    large_blocks = pathseg.segment(pixels, tmp_path / "large", model=model, mpp=1)
    np.testing.assert_array_equal(small_blocks.labels[:], large_blocks.labels[:])


def test_corrupt_tile_that_only_a_patch_classifier_reads_is_reported(tmp_path):
    write_svs(tmp_path / "a.svs", make_tissue_texture(1024, 1024), mpp=0.5, downsamples=(1, 4))
    damage_tile(tmp_path / "a.svs", page=0, tile=5)
    model = pathseg.wrap_model(lambda rgb: predict_dark_blobs(rgb).mean(), mpp=0.5, size=128)
    result = pathseg.segment(tmp_path / "a.svs", tmp_path / "out", model=model)
    assert result.summary["status"] == "partial"
    assert not result.labels[64:128, 64:128].any()


@pytest.mark.parametrize(
    "function",
    [
        predict_dark_blobs,
        lambda rgb: special.expit(predict_dark_blobs(rgb)),
        lambda rgb: np.stack([-predict_dark_blobs(rgb), predict_dark_blobs(rgb)]),
        lambda rgb: np.dstack([-predict_dark_blobs(rgb), predict_dark_blobs(rgb)]),
    ],
    ids=["logit", "probability", "channels-first", "channels-last"],
)
def test_function_runs_as_the_model(tmp_path, function):
    result = pathseg.segment(IMAGE, tmp_path, model=function, **NETWORK_ONLY)
    assert np.mean(result.labels[:] == 1 + (predict_dark_blobs(IMAGE) > 0)) > 0.999


def test_result_of_another_function_is_not_reused(tmp_path):
    pathseg.segment(IMAGE, tmp_path, model=predict_dark_blobs, **NETWORK_ONLY)
    with pytest.raises(pathseg.SlideError, match=r"\bmodel\b") as raised:
        pathseg.segment(
            IMAGE, tmp_path, model=lambda rgb: predict_dark_blobs(rgb) - 1, **NETWORK_ONLY
        )
    assert raised.value.parameter == "overwrite"


@pytest.mark.parametrize(("input_size", "output_size"), [(513, 129), (224, 16), (300, 38)])
def test_scores_with_no_integer_stride_are_rejected(input_size, output_size):
    def predict(rgb):
        shape = (output_size, output_size)
        return cv2.resize(predict_dark_blobs(rgb), shape, interpolation=cv2.INTER_AREA)

    with pytest.raises(pathseg.UsageError, match="stride"):
        pathseg.wrap_model(predict, mpp=1, size=input_size)


def test_function_that_returns_labels_is_rejected():
    with pytest.raises(pathseg.UsageError, match="argmax"):
        pathseg.wrap_model(lambda rgb: rgb.argmax(axis=2)[None], mpp=1)


def test_ambiguous_scores_require_the_output_type():
    with pytest.raises(pathseg.UsageError) as raised:
        pathseg.wrap_model(lambda rgb: rgb / 255, mpp=1)
    assert raised.value.parameter == "output"
