"""Masks and maps give their stored values, in any layout and only in their image's orientation."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.datasets import make_blob_image

import pathseg
from pathseg.data.manifest import read_manifest
from pathseg.data.tissue_dataset import TissueDataset
from pathseg.inference.score_maps.reader import open_map
from pathseg.settings.loading import load_settings
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import PixelBox

PIXELS, MASK = make_blob_image(0)
OPAQUE = np.full_like(MASK, 255)
BLACK = np.zeros_like(MASK)
ONE_HOT = np.stack([1 - MASK, MASK])


def write_image(path, values, orientation=None, **options):
    if path.suffix == ".tif":
        tags = [(274, "H", 1, orientation, True)] if orientation else []
        tifffile.imwrite(path, values, extratags=tags, **options)
        return
    exif = Image.Exif()
    if orientation:
        exif[274] = orientation
    Image.fromarray(values).save(path, exif=exif, **options)


def read_truth(directory, **options):
    settings = load_settings(mpp=1, **options)
    dataset = TissueDataset(directory, *read_manifest(directory), settings, is_fundus=False)
    with dataset.open_item(dataset.items[0]) as (slide, truth):
        return truth.read(SlideView(slide, slide.box), slide.box)


@pytest.mark.parametrize(
    ("suffix", "values", "options"),
    [
        ("tif", MASK * 255, {"photometric": "miniswhite"}),
        ("tif", MASK > 0, {"photometric": "miniswhite"}),
        ("tif", MASK.astype(np.int64), {"compression": "zlib"}),
        ("tif", MASK.astype(np.float64), {"byteorder": ">"}),
        ("ome.tif", MASK.astype(np.uint32), {"tile": (64, 64), "compression": "zstd"}),
        ("tif", MASK, {"colormap": np.arange(768, dtype=np.uint16).reshape(3, 256)[:, ::-1] * 85}),
        ("tif", ONE_HOT * 255, {"imagej": True, "metadata": {"axes": "CYX"}}),
        ("tif", ONE_HOT, {"photometric": "minisblack", "planarconfig": "separate"}),
        ("tif", np.dstack([*ONE_HOT, BLACK]), {"photometric": "rgb"}),
        ("tif", np.dstack([MASK, MASK, MASK, OPAQUE]), {"photometric": "rgb"}),
        ("png", np.dstack([MASK, OPAQUE]), {}),
        ("png", np.dstack([MASK * 255] * 4), {}),
        ("png", np.dstack([BLACK, BLACK, BLACK, MASK * 255]), {}),
        ("gif", MASK * 255, {}),
    ],
)
def test_every_layout_gives_the_stored_classes(tmp_path, suffix, values, options):
    write_image(tmp_path / "a.png", PIXELS)
    write_image(tmp_path / f"a_mask.{suffix}", values, **options)
    settings = {"train": {"class_names": "a,b,c"}} if values.shape[-1] == 3 else {}
    np.testing.assert_array_equal(read_truth(tmp_path, **settings), MASK)


def test_transparent_pixels_are_unannotated(tmp_path):
    alpha = OPAQUE.copy()
    alpha[:50] = 0
    write_image(tmp_path / "a.png", PIXELS)
    write_image(tmp_path / "a_mask.png", np.dstack([MASK * (alpha > 0), alpha]))
    np.testing.assert_array_equal(read_truth(tmp_path), np.where(alpha, MASK, 255))


def test_number_of_class_names_decides_what_empty_channels_mean(tmp_path):
    expected = MASK + 1
    expected[:50] = 0
    write_image(tmp_path / "a.png", PIXELS)
    pages = np.stack([expected == 1, expected == 2]).astype(np.uint8)
    write_image(tmp_path / "a_mask.tif", pages, imagej=True, metadata={"axes": "CYX"})
    np.testing.assert_array_equal(read_truth(tmp_path, train={"class_names": "a,b,c"}), expected)
    np.testing.assert_array_equal(read_truth(tmp_path, train={"class_names": "b,c"}), expected - 1)
    with pytest.raises(pathseg.UsageError, match="2 channels") as error:
        read_truth(tmp_path)
    assert error.value.parameter == "train.class_names"


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize(
    ("image_tag", "mask_tag"), [(4, 4), (6, 6), (3, None), (8, None), (None, 2)]
)
def test_mask_in_stored_order_is_read_whatever_the_tags(tmp_path, suffix, image_tag, mask_tag):
    write_image(tmp_path / f"a.{suffix}", PIXELS, image_tag)
    write_image(tmp_path / f"a_mask.{suffix}", MASK, mask_tag)
    np.testing.assert_array_equal(read_truth(tmp_path), MASK)


@pytest.mark.parametrize(("tag", "displayed"), [(4, MASK[::-1]), (6, np.rot90(MASK, -1))])
def test_mask_of_the_displayed_image_is_rejected(tmp_path, tag, displayed):
    write_image(tmp_path / "a.tif", PIXELS, tag)
    write_image(tmp_path / "a_mask.png", displayed)
    with pytest.raises(pathseg.UsageError, match=r"a_mask\.png.*displayed"):
        read_truth(tmp_path)


def test_map_of_the_displayed_image_is_rejected(tmp_path):
    write_image(tmp_path / "a.tif", PIXELS, 4)
    with pytest.raises(pathseg.SlideError, match="displayed"):
        pathseg.refine(tmp_path / "a.tif", [MASK[::-1]], tmp_path / "out", refine="none")


def test_labelled_image_with_two_scenes_is_rejected(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(PIXELS, photometric="rgb")
        writer.write(PIXELS[::-1], photometric="rgb")
    write_image(tmp_path / "a_mask.png", MASK)
    with pytest.raises(pathseg.UsageError, match="2 scenes"):
        read_truth(tmp_path)


@pytest.mark.parametrize(
    ("channels", "expected_count"),
    [
        ([MASK, MASK, MASK, OPAQUE], 1),
        ([MASK, MASK, MASK], 1),
        ([MASK * 200, BLACK, OPAQUE, OPAQUE], 3),
        ([BLACK, BLACK, 255 - MASK * 255, MASK * 255], 4),
    ],
)
def test_tiff_map_loses_only_opaque_alpha_and_repeated_grey(tmp_path, channels, expected_count):
    values = np.dstack(channels)
    write_image(tmp_path / "map.tif", values, photometric="rgb")
    with open_map(tmp_path / "map.tif", PixelBox.from_shape(MASK.shape), "map") as stored:
        actual = stored.levels[0].read_tile(stored.box, 1)
    np.testing.assert_array_equal(actual, values[..., :expected_count])
