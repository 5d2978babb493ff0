"""The uncertainty map, and the warnings for unfamiliar, blurred or inked tissue."""

import cv2
import numpy as np
import pytest
import zarr
from ome_zarr_models.v04.image import Image as OmeImage
from skimage import data
from support.datasets import predict_dark_blobs
from support.slides import make_tissue_texture, paste_on_glass

import pathseg


@pytest.mark.parametrize(("shape", "expected_step"), [((150, 171), 1), ((1301, 1602), 4)])
def test_uncertainty_is_probability_of_other_classes(tmp_path, shape, expected_step):
    pixels = paste_on_glass(make_tissue_texture(101, 130) // 2, top=37, left=29, shape=shape)
    result = pathseg.segment(
        pixels, tmp_path, model=predict_dark_blobs, mpp=1, refine="none", block_size=128
    )
    step = result.summary["labels"]["uncertainty_step"]
    assert step == expected_step
    expected = 255 / (1 + np.exp(np.abs(predict_dark_blobs(pixels)))) * (result.labels[:] > 0)
    np.testing.assert_allclose(result.uncertainty[:], expected[::step, ::step], atol=1.1)
    image = OmeImage.from_zarr(zarr.open_group(result.folder / "uncertainty.ome.zarr", mode="r"))
    assert image.attributes.multiscales[0].datasets[0].coordinateTransformations[0].scale[0] == step


@pytest.mark.parametrize("model", ["epithelium", "hmrf"])
def test_uncertainty_is_highest_at_boundaries(tmp_path, model):
    result = pathseg.segment(make_tissue_texture(300, 300), tmp_path, model=model, mpp=1.4)
    is_boundary = cv2.morphologyEx(result.labels[:], cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
    uncertainty = result.uncertainty[:]
    assert uncertainty[is_boundary].mean() > 2 * uncertainty[~is_boundary].mean()


def test_normal_tissue_gets_no_warning(tmp_path):
    result = pathseg.segment(make_tissue_texture(300, 300), tmp_path, mpp=1.4)
    assert result.summary["warnings"] == []


def test_other_stain_is_out_of_distribution(tmp_path):
    pixels = data.immunohistochemistry()[::2, ::2]
    summary = pathseg.segment(pixels, tmp_path, model="epithelium", mpp=1.4).summary
    assert "unlike the model's training data" in " ".join(summary["warnings"])


@pytest.mark.parametrize("model", ["epithelium", "hmrf"])
def test_blurred_half_is_reported_as_out_of_focus(tmp_path, model):
    pixels = make_tissue_texture(256, 384)
    pixels[:, 192:] = cv2.GaussianBlur(pixels, (0, 0), 2)[:, 192:]
    summary = pathseg.segment(pixels, tmp_path, mpp=1.4, model=model).summary
    assert summary["trust"]["out_of_focus_share"] == pytest.approx(0.5, abs=0.1)
    assert "looks out of focus" in " ".join(summary["warnings"])


def test_ink_fraction_is_reported(tissue, tmp_path):
    pixels = tissue.copy()
    pixels[300:560, 150:1350] = (20, 110, 40)
    summary = pathseg.segment(pixels, tmp_path, mpp=1.4, refine="none").summary
    assert summary["trust"]["ink_share"] == pytest.approx(260 / 900, abs=0.05)
    assert "hides none of the tissue" in summary["warnings"][-1]
