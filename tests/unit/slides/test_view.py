"""Resampling, colour profiles and damaged tiles."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from support.slides import (
    damage_tile,
    make_tissue_texture,
    measure_difference,
    paste_on_glass,
    read_downsampled,
    write_leica,
    write_svs,
)

from pathseg.slides.opening import open_slide
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import PixelBox, Spacing

PIXELS = make_tissue_texture(523, 701)


@pytest.mark.parametrize("downsample", [1.3, 2, 2.8, 9])
def test_any_scale_matches_opencvs_area_average(tmp_path, downsample):
    write_svs(tmp_path / "a.svs", PIXELS, mpp=0.5)
    exact = read_downsampled(PIXELS, downsample).values
    through_jpeg = read_downsampled(tmp_path / "a.svs", downsample).values
    expected = cv2.resize(PIXELS, exact.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert measure_difference(exact, expected) < 0.1
    assert measure_difference(through_jpeg, expected) < 4


@given(st.floats(0.4, 6), st.integers(0, 70), st.integers(0, 70))
def test_a_pixel_does_not_depend_on_the_box_read(downsample, left, top):
    view = SlideView.from_mpp(open_slide(PIXELS), slide_mpp=Spacing(1, 1), mpp=downsample)
    box = PixelBox(left=left, top=top, right=left + 17, bottom=top + 13)
    np.testing.assert_array_equal(view.read(box).values, view.read(view.box).values[box.slices])


def test_rounded_level_stays_aligned_at_the_far_corner(tmp_path):
    pixels = paste_on_glass(
        np.zeros((40, 40, 3), np.uint8), top=1980, left=2980, shape=(2051, 3003 + 40)
    )
    write_svs(tmp_path / "a.svs", pixels, mpp=0.25, downsamples=(1, 4), compression="zlib")
    with open_slide(tmp_path / "a.svs") as slide:
        view = SlideView.from_mpp(slide, slide_mpp=slide.stated_mpp, mpp=1)
        darkness = 243.0 - view.read(view.box).values[..., 0]
    rows, columns = np.indices(darkness.shape) + 0.5
    assert view.level == 1
    assert np.average(columns, weights=darkness) * view.downsample.x == pytest.approx(3000, abs=0.5)
    assert np.average(rows, weights=darkness) * view.downsample.y == pytest.approx(2000, abs=0.5)


def test_an_icc_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=swapped)
    assert measure_difference(read_downsampled(tmp_path / "a.png").values, PIXELS[..., ::-1]) < 1


@pytest.mark.parametrize(("name", "fraction"), [("a.svs", 1), ("a.svs", 0.4), ("a.scn", 1)])
def test_tile_damage_is_confined_to_the_tile(tmp_path, name, fraction):
    write_svs(tmp_path / "a.svs", PIXELS, mpp=0.5)
    write_leica(tmp_path / "a.scn", PIXELS, left=256, top=256)
    intact = read_downsampled(tmp_path / name).values
    damage_tile(tmp_path / name, page=0, tile=1, fraction=fraction)
    pixels = read_downsampled(tmp_path / name)
    assert pixels.unreadable[:256, 256:512].all()
    # OpenSlide also decodes the tiles around the requested one.
    assert pixels.unreadable.sum() <= (4 if name == "a.scn" else 1) * 256 * 256
    np.testing.assert_array_equal(pixels.values[~pixels.unreadable], intact[~pixels.unreadable])
