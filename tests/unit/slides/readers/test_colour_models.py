"""The same rules for deep samples and for alpha, in every format."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from support.dicom import Layout, write_instance
from support.slides import make_tissue_texture, measure_difference, read_pixels

PIXELS = make_tissue_texture(96, 128)
PIXELS[:8] = 255


def write_samples(path, samples):
    if path.suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(samples))
    elif path.suffix == ".dcm":
        write_instance(path, [samples], Layout(bits_stored=16))
    else:
        tifffile.imwrite(path, samples, photometric="rgb")
    return path


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.dcm"])
@pytest.mark.parametrize("gain", [1, 16, 17, 24, 100, 128, 257])
def test_deep_colour_is_scaled_to_its_white_level(tmp_path, name, gain):
    samples = PIXELS.astype(np.uint16) * gain
    samples[0, 0] = 65_535  # a hot pixel
    assert measure_difference(read_pixels(write_samples(tmp_path / name, samples)), PIXELS) == 0


def test_signed_colour_is_scaled_to_its_white_level(tmp_path):
    path = write_samples(tmp_path / "a.tif", PIXELS.astype(np.int16) * 128)
    np.testing.assert_array_equal(read_pixels(path), PIXELS)


def test_dark_dicom_keeps_its_bits_stored(tmp_path):
    samples = PIXELS.astype(np.uint16)
    samples[:8] = 4000
    path = write_samples(tmp_path / "a.dcm", samples)
    np.testing.assert_array_equal(read_pixels(path), samples >> 8)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "array"])
@pytest.mark.parametrize("alpha", [0, 1, 128, 255])
def test_uniform_alpha_is_ignored(tmp_path, name, alpha):
    samples = np.pad(PIXELS, [(0, 0), (0, 0), (0, 1)], constant_values=alpha)
    source = samples if name == "array" else write_samples(tmp_path / name, samples)
    np.testing.assert_array_equal(read_pixels(source), PIXELS)


def test_uniform_premultiplied_alpha_is_divided_out(tmp_path):
    samples = np.pad(PIXELS // 2, [(0, 0), (0, 0), (0, 1)], constant_values=128)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=["assocalpha"])
    assert measure_difference(read_pixels(tmp_path / "a.tif"), PIXELS) < 1.5
