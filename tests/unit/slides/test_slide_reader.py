"""`open_slide`, against the arrays that its files were written from."""

import numpy as np
import pytest
from support.slides import damage_tile, make_tissue_texture, measure_difference, write_svs

import pathseg

PIXELS = make_tissue_texture(400, 600)


@pytest.fixture
def path(tmp_path):
    write_svs(tmp_path / "a.svs", PIXELS, mpp=0.25, downsamples=(1, 4))
    return tmp_path / "a.svs"


def test_slide_states_its_size_scale_and_levels(path):
    with pathseg.open_slide(path) as slide:
        assert (slide.size, slide.mpp) == ((600, 400), 0.25)
        assert slide.levels == [((600, 400), 1, 0.25), ((150, 100), 4, 1)]
        assert slide.read_thumbnail(300).shape == (200, 300, 3)
        coarse = slide.read_region(200, 100, 400, 200, level=1)
    expected = PIXELS[100:300, 200:].reshape(50, 4, 100, 4, 3).mean(axis=(1, 3))
    assert measure_difference(coarse, expected) < 6
    with pytest.raises(pathseg.UsageError, match="closed"):
        slide.read_thumbnail()


@pytest.mark.parametrize("factor", [1, 3])
def test_region_averages_exactly_its_own_pixels(factor):
    with pathseg.open_slide(PIXELS, mpp=0.25) as slide:
        region = slide.read_region(101, 37, 90, 60, mpp=0.25 * factor)
    blocks = PIXELS[37:97, 101:191].reshape(60 // factor, factor, 90 // factor, factor, 3)
    np.testing.assert_allclose(region, blocks.mean(axis=(1, 3)), atol=0.51)


def test_region_beyond_the_slide_is_white():
    with pathseg.open_slide(PIXELS) as slide:
        region = slide.read_region(-10, 380, 50, 30)
    expected = np.pad(PIXELS[380:, :40], ((0, 10), (10, 0), (0, 0)), constant_values=255)
    np.testing.assert_array_equal(region, expected)


def test_other_channels_keep_their_values():
    cube = np.random.default_rng(0).integers(0, 60_000, (40, 50, 2), np.uint16)
    with pathseg.open_slide(cube) as slide:
        np.testing.assert_array_equal(
            slide.read_region(5, 6, 20, 10), cube[6:16, 5:25], strict=True
        )


def test_damaged_tile_fails_only_the_regions_that_touch_it(path):
    damage_tile(path, page=0, tile=0)
    with pathseg.open_slide(path) as slide:
        assert slide.read_region(300, 300, 100, 50).shape == (50, 100, 3)
        with pytest.raises(pathseg.SlideError, match="damaged"):
            slide.read_region(100, 100, 300, 200)


@pytest.mark.parametrize(
    ("box", "options", "pattern"),
    [
        ((600, 0, 10, 10), {}, "no area"),
        ((0, 0, 0, 10), {}, "no area"),
        ((0, 0, 10, 10), {"mpp": 0.5}, "mpp.*open_slide"),
        ((0, 0, 10, 10), {"level": 1}, "level"),
        ((0, 0, 10**6, 10**6), {}, "limit"),
    ],
)
def test_invalid_region_names_its_cause(box, options, pattern):
    with pathseg.open_slide(PIXELS) as slide, pytest.raises(pathseg.PathsegError, match=pattern):
        slide.read_region(*box, **options)
