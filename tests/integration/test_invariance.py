"""Areas and densities do not depend on tint, borders, the amount of glass or the container."""

import cv2
import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image
from support.quality import detect_labels, detect_mask
from support.slides import GLASS_LEVEL, make_tissue_texture

import pathseg
from pathseg.inference.model import Model
from pathseg.preprocessing.background import estimate_background
from pathseg.preprocessing.quality_mask import QualityClass

SHAPE = (200, 260)
SEMI_AXES = (80, 60)
SECTION_AREA = np.pi * SEMI_AXES[0] * SEMI_AXES[1]
TINTS = [(0.75, 1, 1), (1, 0.75, 1), (1, 1, 0.75), (1, 0.965, 1), (0.75, 0.75, 0.75)]
NUCLEUS_COUNT = 30


def create_section(stain_strength=1.0):
    """Create an elliptical section on noisy glass."""
    inside = cv2.ellipse(np.zeros(SHAPE, np.uint8), (120, 100), SEMI_AXES, 0, 0, 360, 1, -1)
    tissue = GLASS_LEVEL + (make_tissue_texture(*SHAPE) - float(GLASS_LEVEL)) * stain_strength
    noise = np.random.default_rng(0).normal(0, 0.5, (*SHAPE, 1))
    return np.rint(np.where(inside[..., None], tissue, GLASS_LEVEL) + noise).astype(np.uint8)


def create_nuclei(colour, background):
    """Create 192 x 160 pixels with `NUCLEUS_COUNT` nuclei that are 7 µm wide at 0.5 µm/px."""
    rgb = np.full((160, 192, 3), background, np.uint8)
    for row, column in np.ndindex(5, 6):
        cv2.circle(rgb, (20 + 30 * column, 20 + 30 * row), 7, colour, -1)
    noise = np.random.default_rng(0).normal(0, 2, rgb.shape)
    return np.rint(cv2.GaussianBlur(rgb, (0, 0), 1) + noise).clip(0, 255).astype(np.uint8)


def apply_tint(rgb, gains):
    return np.rint(rgb * np.array(gains)).astype(np.uint8)


def add_border(rgb, level, width=40):
    return np.pad(rgb, ((width, width), (width, width), (0, 0)), constant_values=level)


@pytest.mark.parametrize("border_level", [None, 0, 128, 215, 255])
@pytest.mark.parametrize("gains", [(1, 1, 1), *TINTS])
@pytest.mark.parametrize("stain_strength", [1, 0.25])
def test_tissue_area_is_that_of_the_drawn_section(stain_strength, gains, border_level):
    rgb = apply_tint(create_section(stain_strength), gains)
    if border_level is not None:
        rgb = add_border(rgb, border_level)
    labels = detect_labels(rgb)
    assert np.count_nonzero(labels == QualityClass.TISSUE) == pytest.approx(SECTION_AREA, rel=0.03)
    assert labels.max() == QualityClass.TISSUE


@pytest.mark.parametrize("gains", TINTS)
def test_glass_colour_is_estimated_inside_a_brighter_border(gains):
    background = estimate_background(add_border(apply_tint(create_section(), gains), 255), mpp=8)
    np.testing.assert_allclose(background.white, GLASS_LEVEL * np.array(gains), atol=1)


def test_nested_and_compressed_borders_are_no_tissue():
    rgb = add_border(add_border(create_section(), 150, width=21), 255, width=19)
    rgb = cv2.imdecode(cv2.imencode(".jpg", rgb)[1], cv2.IMREAD_COLOR)
    labels = detect_labels(rgb)
    assert np.count_nonzero(labels == QualityClass.TISSUE) == pytest.approx(
        detect_mask(create_section()).sum(), rel=0.03
    )
    assert labels.max() == QualityClass.TISSUE


@pytest.mark.parametrize("border_level", [0, 128, 255])
@pytest.mark.parametrize("gains", TINTS)
def test_a_field_without_glass_is_all_tissue(gains, border_level):
    rgb = add_border(apply_tint(make_tissue_texture(150, 150), gains), border_level)
    mask = detect_mask(rgb, mpp=1.4)
    assert mask[40:-40, 40:-40].all()
    assert mask.sum() == 150 * 150


@pytest.mark.parametrize("border_level", [128, 160, 255])
@pytest.mark.parametrize("width", range(48, 56))
def test_jpeg_ringing_along_a_border_is_no_tissue(width, border_level):
    rgb = add_border(apply_tint(create_section(), (0.9, 0.85, 0.8)), border_level, width=width)
    _, encoded = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 90])
    mask = detect_mask(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    assert mask.sum() == pytest.approx(SECTION_AREA, rel=0.06)  # JPEG widens the section too


@pytest.mark.parametrize("fill_level", [0, 128, 255])
def test_tinted_glass_in_a_rotated_scan_is_no_tissue(fill_level):
    scan = Image.fromarray(apply_tint(create_section(), (0.9, 0.85, 0.8)))
    rotated = scan.rotate(17, Image.Resampling.BILINEAR, expand=True, fillcolor=(fill_level,) * 3)
    assert detect_mask(np.asarray(rotated)).sum() == pytest.approx(SECTION_AREA, rel=0.03)


def test_lumen_at_the_edge_of_a_field_is_kept_inside_more_glass():
    field = make_tissue_texture(150, 150)
    cv2.circle(field, (0, 75), 35, (GLASS_LEVEL,) * 3, thickness=-1)
    assert detect_mask(field).all()
    on_glass = add_border(field, GLASS_LEVEL)
    assert detect_mask(on_glass).sum() == pytest.approx(150 * 150, rel=0.03)


def test_a_round_field_of_view_is_not_dark_field():
    visible = cv2.circle(np.zeros(SHAPE, np.uint8), (120, 100), 95, 1, -1)
    rgb = add_border(create_section() * visible[..., None], 0, width=100)
    labels = detect_labels(rgb)
    assert np.count_nonzero(labels == QualityClass.TISSUE) == pytest.approx(SECTION_AREA, rel=0.03)
    assert labels.max() == QualityClass.TISSUE


def test_class_areas_hold_under_a_tint_and_black_padding(tmp_path):
    section = create_section()
    control = pathseg.segment(
        add_border(section, GLASS_LEVEL, width=64), tmp_path / "control", mpp=1.4
    ).summary
    changed = add_border(apply_tint(section, (1, 0.75, 0.9)), 0, width=64)
    summary = pathseg.segment(changed, tmp_path / "changed", mpp=1.4).summary
    for actual, expected in zip(summary["classes"], control["classes"], strict=True):
        assert actual["pixels"] == pytest.approx(expected["pixels"], abs=0.03 * SECTION_AREA)
    assert summary["trust"]["ink_share"] == 0
    assert summary["warnings"] == control["warnings"]


def test_cell_density_is_per_area_of_tissue_in_any_container(tmp_path):
    field = create_nuclei((70, 40, 130), background=(225, 160, 205))
    rgb = add_border(field, GLASS_LEVEL, width=128)
    Image.fromarray(rgb).save(tmp_path / "plain.png")
    tifffile.imwrite(tmp_path / "tiled.tif", rgb, tile=(128, 128))
    tifffile.imwrite(tmp_path / "tinted.tif", apply_tint(rgb, (0.75, 0.9, 1)))
    expected_density = NUCLEUS_COUNT / (192 * 160 * 0.5**2 / 1e6)
    for name in ("plain.png", "tiled.tif", "tinted.tif"):
        cells = pathseg.find_cells(tmp_path / name, tmp_path / "out", mpp=0.5).summary["cells"]
        assert cells["per_mm2"] == pytest.approx(expected_density, rel=0.06)


@pytest.mark.parametrize("model", ["nuclei", "hmrf"])
def test_nuclei_are_counted_in_rgb_fluorescence(tmp_path, model):
    rgb = create_nuclei((0, 10, 170), background=(3, 3, 8))
    tifffile.imwrite(tmp_path / "dapi.tif", add_border(rgb, 255), tile=(128, 128))
    result = pathseg.find_cells(tmp_path / "dapi.tif", tmp_path / "out", mpp=0.5, model=model)
    assert len(result.cells) == NUCLEUS_COUNT
    assert result.summary["cells"]["trust"]["ink_share"] == 0


def test_brightfield_methods_refuse_fluorescence(tmp_path):
    rgb = create_nuclei((0, 10, 170), background=(3, 3, 8))
    with pytest.raises(pathseg.SlideError, match="fluorescence"):
        pathseg.segment(rgb, tmp_path, mpp=0.5)
    with pytest.raises(pathseg.SlideError, match="fluorescence") as raised:
        pathseg.find_cells(rgb, tmp_path, mpp=0.5, stain="ihc")
    assert raised.value.parameter == "stain"


def test_dense_dark_haematoxylin_is_not_dark_field():
    rgb = create_nuclei((75, 45, 95), background=(42, 22, 52))
    assert not estimate_background(rgb, mpp=0.5).is_dark_field


@pytest.mark.parametrize("repeat_count", [1, 7], ids=["field", "larger than its thumbnail"])
def test_a_tissue_model_sees_the_same_pixels_at_half_the_stain_density(monkeypatch, repeat_count):
    field = np.tile(skimage.data.immunohistochemistry()[::2, ::2], (1, repeat_count, 1))
    rgb = np.pad(field, ((0, 64), (0, 0), (0, 0)), constant_values=255)
    rgb = np.rint(255 * (rgb / 255) ** 1.3).astype(np.uint8)
    faded = np.rint(255 * np.sqrt(rgb / 255)).astype(np.uint8)
    network_inputs = []
    predict = Model.predict

    def record_input(model, pixels):
        network_inputs.append(pixels)
        return predict(model, pixels)

    monkeypatch.setattr(Model, "predict", record_input)
    for image in (rgb, faded):
        pathseg.predict(image, mpp=1, tissue={"detect": False}, workers=1)
    np.testing.assert_allclose(network_inputs[0], network_inputs[len(network_inputs) // 2], atol=8)
