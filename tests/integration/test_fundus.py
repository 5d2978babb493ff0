"""Vessel segmentation of fundus photographs."""

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data, filters
from support.slides import make_tissue_texture

import pathseg


def segment_vessels(pixels, output_directory):
    result = pathseg.segment(pixels, output_directory, model="vessels", export="png")
    return np.asarray(Image.open(result.folder / "labels.png")), result.summary


@pytest.fixture(scope="module")
def retina(tmp_path_factory):
    """A photograph from a camera outside the training data, with its labels and summary."""
    pixels = cv2.resize(data.retina(), (700, 700), interpolation=cv2.INTER_AREA)
    return pixels, *segment_vessels(pixels, tmp_path_factory.mktemp("retina"))


def test_vessels_lie_on_dark_ridges_inside_the_field(retina):
    pixels, labels, summary = retina
    ridges = filters.sato(pixels[..., 1], sigmas=[1, 2], black_ridges=True)
    assert 0.05 < np.mean(labels[labels > 0] == 2) < 0.16
    assert np.median(ridges[labels == 2]) > 3 * np.median(ridges[labels == 1])
    assert not labels[:40, :40].any()
    assert summary["classes"][1]["area_mm2"] is None
    assert not summary["warnings"]


def test_vessels_are_invariant_to_framing_and_exposure(retina, tmp_path):
    pixels, labels, _ = retina
    altered = np.pad(
        (cv2.resize(data.retina(), (1400, 1400)) * [0.6, 0.8, 1]).astype(np.uint8),
        [(0, 0), (300, 300), (0, 0)],
    )
    is_vessel = (
        cv2.resize(
            segment_vessels(altered, tmp_path)[0][:, 300:-300] * np.float32(1), pixels.shape[:2]
        )
        > 1.5
    )
    assert 2 * np.sum(is_vessel & (labels == 2)) / (is_vessel.sum() + np.sum(labels == 2)) > 0.85


@pytest.mark.parametrize(
    "pixels", [make_tissue_texture(300, 300), np.zeros((300, 300, 3), np.uint8)]
)
def test_an_image_with_no_field_of_view_is_refused(tmp_path, pixels):
    with pytest.raises(pathseg.SlideError, match="no round field of view"):
        pathseg.segment(pixels, tmp_path, model="vessels")
