import cv2
import numpy as np
import pytest
from skimage import data
from support.quality import detect_labels, detect_mask
from support.slides import GLASS_LEVEL, make_tissue_texture, paste_on_glass

from pathseg.blocks.quality_network import classify_overview
from pathseg.preprocessing.quality_mask import QualityClass

SECTION = np.s_[100:300, 100:300]


def create_section(strength=1):
    pixels = paste_on_glass(make_tissue_texture(200, 200), top=100, left=100, shape=(400, 500))
    return np.rint(GLASS_LEVEL + (pixels - float(GLASS_LEVEL)) * strength).astype(np.uint8)


@pytest.mark.parametrize("strength", [1, 0.2])
def test_strong_and_pale_tissue_is_kept_and_glass_is_not(strength):
    mask = detect_mask(create_section(strength))
    assert mask[SECTION].mean() > 0.95
    assert mask.sum() < 204 * 204


def test_min_contrast_moves_the_limit_of_detection():
    is_inside = cv2.circle(np.zeros((400, 500), np.uint8), (200, 200), 99, 1, -1) > 0
    pixels = create_section(0.04)
    pixels[~is_inside] = GLASS_LEVEL
    assert not detect_mask(pixels).any()
    assert detect_mask(pixels, min_contrast=0.01)[is_inside].mean() > 0.95
    assert detect_mask(create_section(0.2), min_contrast=2).mean() < 0.01


@pytest.mark.parametrize(
    "colour", [(40, 160, 130), (50, 110, 200), (215, 15, 20), (25, 25, 25), (60, 60, 60)]
)
def test_a_pen_circle_is_not_tissue_and_encloses_none(colour):
    pixels = create_section()
    cv2.circle(pixels, (200, 200), 175, colour, thickness=12)
    mask = detect_mask(cv2.GaussianBlur(pixels, (0, 0), 1))
    assert mask[SECTION].all()
    assert mask.sum() < 208 * 208


def test_a_bubble_is_a_foreign_object_and_encloses_no_tissue():
    pixels = create_section()
    cv2.circle(pixels, (400, 200), 70, (100, 100, 100), thickness=2, lineType=cv2.LINE_AA)
    labels = detect_labels(cv2.GaussianBlur(pixels, (0, 0), 0.6))
    assert labels[200, 330] == QualityClass.FOREIGN_OBJECT
    assert not (labels[:, 310:] == QualityClass.TISSUE).any()


def test_a_fold_is_marked_unless_artefacts_are_kept():
    pixels = create_section()
    band = cv2.ellipse(np.zeros((400, 500), np.uint8), (200, 200), (90, 7), 30, 0, 360, 1, -1) > 0
    pixels[band] = (pixels[band] / GLASS_LEVEL) ** 3 * GLASS_LEVEL
    is_fold = detect_labels(pixels) == QualityClass.FOLD
    assert is_fold[band].mean() > 0.6
    assert is_fold[SECTION].mean() < 0.1
    assert detect_mask(pixels, drop_artefacts=False)[band].all()


@pytest.mark.parametrize(
    "absorbance", [(2, 1.2, 0.5), (1.5, 1.5, 1.6)], ids=["trichrome", "silver"]
)
def test_a_stain_with_the_colour_of_an_artefact_is_tissue(absorbance):
    pixels = (create_section()[..., 1:2] / GLASS_LEVEL) ** absorbance * GLASS_LEVEL
    assert detect_mask(pixels.astype(np.uint8))[SECTION].mean() > 0.95


def test_a_blue_counterstain_is_not_ink():
    assert detect_mask(data.immunohistochemistry()[::2, ::2].copy(), mpp=1.4).mean() > 0.99


def test_fragments_and_enclosed_spaces_are_kept():
    pixels = create_section()
    pixels[150:250, 150:250] = GLASS_LEVEL
    pixels[20:24, 450:454] = (150, 80, 160)
    assert detect_mask(pixels)[200, 200]
    assert detect_mask(pixels)[22, 452]
    assert not detect_mask(pixels, max_hole_um2=1000)[200, 200]


def test_a_field_with_no_glass_and_a_cut_lumen_is_all_tissue():
    pixels = make_tissue_texture(250, 250)
    cv2.circle(pixels, (0, 120), 70, (GLASS_LEVEL,) * 3, thickness=-1)
    assert detect_mask(pixels, mpp=1.4).all()


def test_shaded_noisy_glass_is_empty_unless_detection_is_off():
    shade = np.linspace(215, 245, 500)[None, :, None] + np.random.default_rng(0).normal(
        0, 1, (400, 500, 3)
    )
    assert not detect_mask(shade.astype(np.uint8)).any()
    assert detect_mask(shade.astype(np.uint8), detect=False).all()


def test_a_section_across_the_networks_tiles_has_no_seam():
    pixels = paste_on_glass(make_tissue_texture(200, 200), top=560, left=530, shape=(800, 800))
    is_tissue = classify_overview(pixels, GLASS_LEVEL, 8) == QualityClass.TISSUE
    assert is_tissue[562:758, 532:728].all()
    assert is_tissue.sum() < 204 * 204
