"""PNG, JPEG and other plain images whose samples are not simply 8-bit RGB."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support.slides import make_tissue_texture, measure_difference, read_level, read_pixels

from pathseg import SlideError
from pathseg.slides.errors import describe_error
from pathseg.slides.opening import open_slide
from pathseg.slides.readers.openslide import open_with_openslide
from pathseg.slides.readers.stored_image import read_stored_image

PIXELS = make_tissue_texture(96, 128)


@pytest.mark.parametrize("bit_depth", [10, 12, 14, 16])
def test_deep_samples_give_the_8_bit_image(tmp_path, bit_depth):
    samples = PIXELS.astype(np.uint16) << (bit_depth - 8)
    opaque = np.pad(samples, [(0, 0), (0, 0), (0, 1)], constant_values=65_535)
    files = {
        "a.png": imagecodecs.png_encode(samples),
        "alpha.png": imagecodecs.png_encode(opaque),
        "a.jp2": imagecodecs.jpeg2k_encode(samples),
        "declared.jp2": imagecodecs.jpeg2k_encode(samples, bitspersample=bit_depth),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        np.testing.assert_array_equal(read_pixels(tmp_path / name), PIXELS)
        np.testing.assert_array_equal(read_stored_image(tmp_path / name).values, samples)


def test_alpha_that_is_zero_throughout_is_ignored(tmp_path):
    samples = np.pad(PIXELS, [(0, 0), (0, 0), (0, 1)])
    Image.fromarray(samples).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), PIXELS)
    np.testing.assert_array_equal(read_pixels(samples), PIXELS)
    Image.fromarray(0 * samples).save(tmp_path / "blank.png")
    assert read_pixels(tmp_path / "blank.png").min() == 255


def test_cmyk_jpeg_is_converted(tmp_path):
    Image.fromarray(PIXELS).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    assert measure_difference(read_pixels(tmp_path / "a.jpg"), PIXELS) < 1


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
def test_exif_orientation_is_reported_and_not_applied(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(PIXELS).save(tmp_path / name, exif=exif, quality=100)
    stored = read_stored_image(tmp_path / name)
    with open_slide(tmp_path / name) as slide:
        assert slide.orientation == stored.orientation == 6
        np.testing.assert_array_equal(read_level(slide), stored.values)
    assert measure_difference(stored.values, PIXELS) < 5


def test_an_invalid_icc_profile_is_ignored_with_a_warning(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=b"no profile")
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, tile=(64, 64), iccprofile=b"no profile")
    for name in ("a.png", "a.tif"):
        with open_slide(tmp_path / name) as slide:
            assert "ICC profile" in slide.warnings[0]
            np.testing.assert_array_equal(read_level(slide), PIXELS)
    with open_with_openslide(tmp_path / "a.tif") as slide:
        assert slide.icc_profile == b"no profile"
        np.testing.assert_array_equal(read_level(slide), PIXELS)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_palette_mask_gives_indices_colours_and_transparency(tmp_path, name):
    image = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    image.putpalette([9, 9, 9, 255, 0, 0, 0, 0, 255])
    image.save(tmp_path / name, transparency=0)
    stored = read_stored_image(tmp_path / name)
    assert stored.values.ravel().tolist() == [0, 1, 2]
    assert stored.palette[1].tolist() == [255, 0, 0]
    assert stored.alpha.tolist() == [[0, 255, 255]]


@pytest.mark.parametrize(("name", "expected"), [("a.vsi", "Olympus VSI"), ("a.kfb", "KFBIO")])
def test_an_unsupported_format_is_named(tmp_path, name, expected):
    (tmp_path / name).write_bytes(b"some bytes")
    with pytest.raises(SlideError, match=f"{expected}, is not supported"):
        open_slide(tmp_path / name)


def test_error_description_omits_quoted_text():
    assert describe_error(ValueError("Couldn't open /data/Jane Doe.dat")) == "Couldn't open ..."
    assert describe_error(ValueError("Can't parse 'Doe^Jane' as Z")) == "Can't parse ... as Z"
