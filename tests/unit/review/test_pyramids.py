import numpy as np
import pytest

from pathseg.review.pyramids import LazyArray, build_slide_pyramid, subsample_box
from pathseg.slides.opening import open_slide
from pathseg.utils.geometry import PixelBox

KEYS = [np.s_[5:540:3, 500:], np.s_[7], np.s_[-1, 3], np.s_[:9, :9, 1], np.s_[4:4]]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_lazy_array_is_indexed_like_numpy(key):
    pixels = np.random.default_rng(0).integers(256, size=(550, 750, 3), dtype=np.uint8)
    lazy_array = LazyArray(pixels.shape, lambda box: pixels[box.slices])
    np.testing.assert_array_equal(lazy_array[key], pixels[key], strict=True)


def test_slide_level_is_consistent_across_tile_borders(slide):
    with open_slide(slide) as opened:
        level = build_slide_pyramid(opened)[2]
        pixels = np.asarray(level)
        for key in KEYS:
            np.testing.assert_array_equal(level[key], pixels[key])


@pytest.mark.parametrize("step", [1, 2, 3, 16])
def test_subsampled_box_matches_the_subsampled_image(step):
    image = np.arange(40 * 50).reshape(40, 50)
    box = PixelBox(left=7, top=5, right=33, bottom=16)
    values, subsampled_box = subsample_box(image[box.slices], box, step)
    np.testing.assert_array_equal(values, image[::step, ::step][subsampled_box.slices])
    assert set(values.flat) == set(image[::step, ::step].flat) & set(image[box.slices].flat)
