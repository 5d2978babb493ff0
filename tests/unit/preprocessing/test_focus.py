import cv2
import numpy as np
import pytest
from support.slides import make_tissue_texture

from pathseg.preprocessing.focus import MIN_SHARPNESS, map_focus, measure_sharpness
from pathseg.slides.opening import open_slide
from pathseg.utils.geometry import Spacing


def blur_with_noise(pixels, sigma):
    noise = np.random.default_rng(0).normal(0, 0.7, (*pixels.shape[:2], 1))
    return np.rint(cv2.GaussianBlur(pixels, (0, 0), sigma) + noise).astype(np.uint8)


def compute_focus_map(pixels, mpp=1):
    tissue = np.ones((len(pixels) // 8, pixels.shape[1] // 8), np.bool_)
    with open_slide(pixels) as slide:
        return map_focus(slide, tissue, slide_mpp=Spacing(mpp, mpp), parallel_map=map)


@pytest.mark.parametrize("sigma", [3, 5, 8])
def test_blur_is_detected_despite_sensor_noise(sigma):
    texture = make_tissue_texture(128, 128)
    assert measure_sharpness(texture[:64, :64]) > MIN_SHARPNESS
    assert measure_sharpness(blur_with_noise(texture, sigma)[32:96, 32:96]) < MIN_SHARPNESS


def test_sharpness_does_not_depend_on_the_strength_of_the_stain():
    patch = make_tissue_texture(64, 64)
    assert measure_sharpness(patch // 4 + 180) == pytest.approx(measure_sharpness(patch), abs=0.03)


def test_only_the_blurred_side_of_a_slide_is_mapped():
    pixels = make_tissue_texture(1000, 2000)
    assert compute_focus_map(pixels).blurred_fraction == 0
    pixels[:, 1250:] = blur_with_noise(pixels, 4)[:, 1250:]
    focus = compute_focus_map(pixels)
    assert not focus.is_blurred[:, : 1100 // 8].any()
    assert focus.is_blurred[:, 1450 // 8 :].all()
    assert focus.blurred_fraction == pytest.approx(0.375, abs=0.08)


def test_focus_is_not_measured_without_cells_to_measure_it_on():
    assert compute_focus_map(make_tissue_texture(200, 200), mpp=16) is None
    assert compute_focus_map(make_tissue_texture(40, 200)) is None
    assert compute_focus_map(np.full((200, 200, 3), 200, np.uint8)) is None
