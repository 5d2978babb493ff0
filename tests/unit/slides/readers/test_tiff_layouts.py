"""One image in many TIFF layouts, compared with its source pixels and with independent readers."""

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from support.slides import (
    clear_tile,
    damage_tile,
    downsample_image,
    make_tissue_texture,
    measure_difference,
    read_level,
    read_pixels,
    write_svs,
)

from pathseg import SlideError
from pathseg.slides.opening import open_slide
from pathseg.slides.orientation import apply_orientation, undo_orientation
from pathseg.slides.readers.openslide import open_with_openslide
from pathseg.slides.readers.stored_image import read_stored_image
from pathseg.utils.geometry import Spacing

TEXTURE = make_tissue_texture(256, 384)
PIXELS = TEXTURE[:96, :128].copy()


def convert_with_pillow(pixels, mode):
    return np.asarray(Image.fromarray(pixels).convert(mode))


def encode_samples(pixels, colour_model):
    """The samples and tifffile options that store `pixels` in `colour_model`."""
    if colour_model == "ycbcr":
        return convert_with_pillow(pixels, "YCbCr"), {"photometric": "ycbcr", "subsampling": (1, 1)}
    if colour_model == "cmyk":
        return convert_with_pillow(pixels, "CMYK"), {"photometric": "separated"}
    if colour_model == "16-bit":
        return pixels.astype(np.uint16) * 257, {"photometric": "rgb"}
    if colour_model == "padded":
        padded = np.pad(pixels, [(0, 0), (0, 0), (0, 1)])
        return padded, {"photometric": "rgb", "extrasamples": ["unspecified"]}
    return pixels, {"photometric": "rgb"}


@settings(derandomize=True, deadline=None, max_examples=120, database=None, phases=[Phase.generate])
@given(
    shape=st.tuples(st.integers(65, 130), st.integers(65, 130)),
    tile=st.sampled_from([None, (16, 16), (32, 64), (256, 256)]),
    compression=st.sampled_from([None, "lzw", "zlib", "zstd", "packbits", "jpeg"]),
    colour_model=st.sampled_from(["rgb", "ycbcr", "cmyk", "16-bit", "padded"]),
    is_planar=st.booleans(),
    pyramid=st.sampled_from(["flat", "reduced pages", "plain pages", "subifds"]),
    file_options=st.fixed_dictionaries(
        {"bigtiff": st.booleans(), "byteorder": st.sampled_from("<<>")}
    ),
    orientation=st.just(1) | st.integers(2, 8),
    mpp=st.sampled_from([(0.25, 0.25), (0.5, 0.625)]),
)
def test_every_layout_gives_the_same_pixels_and_geometry(
    tmp_path_factory,
    shape,
    tile,
    compression,
    colour_model,
    is_planar,
    pyramid,
    file_options,
    orientation,
    mpp,
):
    path = tmp_path_factory.mktemp("layout") / "a.tif"
    if compression == "jpeg":
        colour_model = "rgb"
        is_planar = False
    finest = TEXTURE[: shape[0], : shape[1]]
    levels = [finest] if pyramid == "flat" else [finest, downsample_image(finest, 2)]
    with tifffile.TiffWriter(path, **file_options) as writer:
        for index, pixels in enumerate(levels):
            samples, options = encode_samples(pixels, colour_model)
            writer.write(
                np.moveaxis(samples, 2, 0) if is_planar else samples,
                planarconfig="separate" if is_planar else "contig",
                tile=tile,
                rowsperstrip=32,
                compression=compression,
                resolution=(1e4 / mpp[0], 1e4 / mpp[1]),
                resolutionunit="CENTIMETER",
                subifds=1 if pyramid == "subifds" and not index else None,
                subfiletype=0 if pyramid == "plain pages" else index,
                extratags=[(274, "H", 1, orientation, True)],
                metadata=None,
                **options,
            )
    tolerance = {"ycbcr": 1.5}.get(colour_model, 8 if compression == "jpeg" else 0)
    with open_slide(path) as slide:
        assert (slide.scene_count, slide.plane_count, slide.orientation) == (1, 1, orientation)
        assert (slide.stated_mpp.x, slide.stated_mpp.y) == pytest.approx(mpp)
        assert [level.downsample.x for level in slide.levels] == [1, 2][: len(levels)]
        actual = [read_level(slide, index) for index in range(len(levels))]
    for pixels, expected in zip(actual, levels, strict=True):
        assert measure_difference(pixels, expected) <= tolerance
    if compression == "jpeg":
        assert measure_difference(actual[0], tifffile.imread(path, key=0)) < 1
    # OpenSlide 4.0.1 does not open these files if they are big-endian, and its libtiff rejects
    # uncompressed tiles of less than 1,024 bytes.
    has_tiny_tiles = tile == (16, 16) and compression is None
    is_openslide_layout = tile and not has_tiny_tiles and file_options["byteorder"] == "<"
    if is_openslide_layout and colour_model in {"rgb", "ycbcr"}:
        with openslide.OpenSlide(path) as reference:
            region = reference.read_region((0, 0), 0, reference.dimensions)
        # OpenSlide leaves other codecs to libtiff, which flips each tile by its orientation.
        if orientation == 1 or compression == "jpeg":
            assert measure_difference(actual[0], np.asarray(region)[..., :3]) < 1
        with open_with_openslide(path) as slide:
            assert (slide.stated_mpp.x, slide.stated_mpp.y) == pytest.approx(mpp)
            np.testing.assert_array_equal(read_level(slide), np.asarray(region)[..., :3])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_reported_and_matches_pillow(tmp_path, orientation):
    tags = [(274, "H", 1, orientation, True)]
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, compression="zlib", extratags=tags)
    stored = read_stored_image(tmp_path / "a.tif")
    with Image.open(tmp_path / "a.tif") as image:
        displayed = np.asarray(image)
    np.testing.assert_array_equal(stored.values, read_pixels(tmp_path / "a.tif"))
    np.testing.assert_array_equal(apply_orientation(stored.values, stored.orientation), displayed)
    np.testing.assert_array_equal(undo_orientation(displayed, orientation), PIXELS)


@pytest.mark.parametrize("subsampling", [(1, 1), (2, 1), (2, 2), (4, 2)])
@pytest.mark.parametrize("is_video_range", [False, True])
def test_subsampled_ycbcr_reads_as_in_libtiff(tmp_path, subsampling, is_video_range):
    path = tmp_path / "a.tif"
    step_x, step_y = subsampling
    ycbcr = convert_with_pillow(PIXELS, "YCbCr").clip(16, 235)
    blocks = ycbcr.reshape(96 // step_y, step_y, 128 // step_x, step_x, 3).swapaxes(1, 2)
    units = np.dstack([blocks[..., 0].reshape(*blocks.shape[:2], -1), blocks[:, :, 0, 0, 1:]])
    tifffile.imwrite(
        path,
        iter([imagecodecs.zlib_encode(units.tobytes())]),
        shape=PIXELS.shape,
        dtype=np.uint8,
        photometric="ycbcr",
        subsampling=(1, 1),
        compression="zlib",
        rowsperstrip=96,
        extratags=[(529, "2I", 3, (2126, 10_000, 7152, 10_000, 722, 10_000), True)],
    )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags[530].overwrite(subsampling)
        if is_video_range:
            tiff.pages.first.tags[532].overwrite((16, 1, 235, 1, 128, 1, 240, 1, 128, 1, 240, 1))
    with Image.open(path) as image:
        assert measure_difference(read_pixels(path), np.asarray(image.convert("RGB"))) < 1


@pytest.mark.parametrize(
    ("compression", "has_colour_transform"), [(33003, False), (34712, False), (34712, True)]
)
def test_jpeg_2000_ycbcr_is_converted_once(tmp_path, compression, has_colour_transform):
    samples = PIXELS if has_colour_transform else convert_with_pillow(PIXELS, "YCbCr")
    tile = imagecodecs.jpeg2k_encode(samples, codecformat="j2k", mct=has_colour_transform)
    tifffile.imwrite(
        tmp_path / "a.tif",
        iter([tile]),
        shape=PIXELS.shape,
        dtype=np.uint8,
        tile=PIXELS.shape[:2],
        compression=compression,
        photometric="rgb" if compression == 33003 else "ycbcr",
    )
    assert measure_difference(read_pixels(tmp_path / "a.tif"), PIXELS) < 1.5


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (PIXELS.astype(np.uint16) << 2, {}),
        (PIXELS.astype(np.uint16) << 4, {"bitspersample": 12}),
        (PIXELS.astype(np.uint16) << 6, {"tile": (16, 16)}),
        (PIXELS.astype(np.uint16) << 8, {"ome": True, "metadata": {"SignificantBits": 12}}),
        (PIXELS.astype(np.float32) / 255, {}),
        (np.dstack([PIXELS, 0 * PIXELS[..., 0]]), {"extrasamples": ["unassalpha"]}),
        (np.dstack([PIXELS, PIXELS]), {"extrasamples": [0, 0, 0], "planarconfig": "contig"}),
    ],
)
def test_deep_and_extra_samples_give_the_8_bit_image(tmp_path, samples, options):
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", **options)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), PIXELS)


def test_dark_16_bit_samples_remain_channels(tmp_path):
    samples = PIXELS.astype(np.uint16)
    samples[:8, :8] = 4000
    tifffile.imwrite(tmp_path / "a.tif", samples)
    with pytest.raises(SlideError, match="16-bit"):
        open_slide(tmp_path / "a.tif")
    with open_slide(tmp_path / "a.tif", any_channels=True) as slide:
        np.testing.assert_array_equal(read_level(slide), samples)


def test_premultiplied_alpha_is_not_multiplied_again(tmp_path):
    samples = np.array([[[100, 50, 0, 128], [0, 0, 0, 0], [9, 8, 7, 255]]], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=["assocalpha"])
    assert read_pixels(tmp_path / "a.tif").tolist() == [[[227, 177, 127], [255] * 3, [9, 8, 7]]]


@pytest.mark.parametrize(("bit_count", "factor"), [(8, 257), (8, 256), (8, 1), (16, 257)])
def test_colour_map_is_applied(tmp_path, bit_count, factor):
    rng = np.random.default_rng(0)
    colours = rng.integers(0, 256, (2**bit_count, 3), np.uint16)
    indices = rng.integers(0, 2**bit_count, (9, 7)).astype("u2" if bit_count > 8 else "u1")
    options = {"colormap": colours.T * factor, "bitspersample": bit_count}
    tifffile.imwrite(tmp_path / "a.tif", indices, photometric="palette", **options)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), colours[indices])
    stored = read_stored_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(stored.values[..., 0], indices)
    np.testing.assert_array_equal(stored.palette, colours)


@pytest.mark.parametrize("grey", [PIXELS[..., 1], PIXELS[..., 1] > 99])
def test_miniswhite_is_inverted_in_an_image_but_not_in_a_mask(tmp_path, grey):
    tifffile.imwrite(tmp_path / "a.tif", grey, photometric="miniswhite")
    with Image.open(tmp_path / "a.tif") as image:
        np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), image.convert("RGB"))
    np.testing.assert_array_equal(read_stored_image(tmp_path / "a.tif").values[..., 0], grey)


@pytest.mark.parametrize(("photometric", "offset"), [("cielab", 0), ("icclab", 128)])
def test_lab_gives_the_primaries(tmp_path, photometric, offset):
    # sRGB red and white under D50, with L* scaled to 255.
    lab = (np.array([[[138, 81, 70], [255, 0, 0]]]) + np.array([0, offset, offset])).astype("u1")
    tifffile.imwrite(tmp_path / "a.tif", lab, photometric=photometric, planarconfig="contig")
    assert measure_difference(read_pixels(tmp_path / "a.tif"), [[[255, 0, 0], [255] * 3]]) < 3


@pytest.mark.parametrize(
    ("channels", "order"),
    [
        ({"Name": ["Blue", "Green", "Red"]}, [2, 1, 0]),
        ({"Color": [0x00FF00FF, 0xFF0000FF - 2**32, 0x0000FFFF]}, [1, 0, 2]),
        ({}, [0, 1, 2]),
    ],
)
def test_separate_brightfield_channels_are_rgb(tmp_path, channels, order):
    planes = np.moveaxis(PIXELS[..., order], 2, 0)
    metadata = {"axes": "CYX", "Channel": channels}
    tifffile.imwrite(tmp_path / "a.ome.tif", planes, photometric="minisblack", metadata=metadata)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.ome.tif"), PIXELS)
    tifffile.imwrite(
        tmp_path / "dark.ome.tif", planes // 8, photometric="minisblack", metadata=metadata
    )
    with pytest.raises(SlideError, match="3 channels"):
        open_slide(tmp_path / "dark.ome.tif")


@pytest.mark.parametrize(
    ("unit", "size"),
    [
        ("microns", 0.5),
        ("Micrometre", 0.5),
        ("\\u00B5m", 0.5),
        ("nanometers", 500),
        ("\\u00C5", 5000),
        ("inch", 0.5 / 25_400),
    ],
)
def test_imagej_unit_is_converted(tmp_path, unit, size):
    options = {"resolution": (1 / size, 1 / size), "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, imagej=True, **options)
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.stated_mpp.x == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("unit", "expected"), [("µm", 2), ("μm", 2), ("Å", 2e-4), ("pm", 2e-6), ("pixel", None)]
)
def test_ome_unit_is_converted(tmp_path, unit, expected):
    metadata = {"PhysicalSizeX": 2, "PhysicalSizeXUnit": unit}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS, metadata=metadata)
    with open_slide(tmp_path / "a.ome.tif") as slide:
        assert slide.stated_mpp == (expected and Spacing(expected, expected))


@pytest.mark.parametrize("dialect", ["generic", "philips"])
def test_a_padded_level_takes_its_downsample_from_its_pixel_size(tmp_path, dialect):
    representations = "".join(
        '<DataObject ObjectType="PixelDataRepresentation"><Attribute Name="DICOM_PIXEL_SPACING">'
        f'"{spacing}" "{spacing}"</Attribute></DataObject>'
        for spacing in (0.0005, 0.001)
    )
    description = (
        '<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">'
        '<Attribute Name="PIM_DP_SCANNED_IMAGES"><Array><DataObject ObjectType="DPScannedImage">'
        '<Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>'
        f'<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array>{representations}'
        "</Array></Attribute></DataObject></Array></Attribute></DataObject>"
    )
    header = {"software": "Philips DP v1.0", "description": description}
    options = {"tile": (128, 128), "metadata": None, "resolutionunit": "CENTIMETER"}
    coarse = np.pad(downsample_image(TEXTURE, 2), [(0, 0), (0, 64), (0, 0)], constant_values=255)
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(
            TEXTURE, resolution=(2e4, 2e4), **options, **(header if dialect == "philips" else {})
        )
        writer.write(coarse, resolution=(1e4, 1e4), subfiletype=1, **options)
    with open_slide(tmp_path / "a.tif") as slide:
        assert ("philips" in slide.format) == (dialect == "philips")
        assert slide.levels[1].downsample == Spacing(2, 2)
        np.testing.assert_array_equal(read_level(slide, 1), downsample_image(TEXTURE, 2))


@pytest.mark.parametrize("fault", ["empty", "damaged", "empty in generic TIFF"])
def test_a_lost_tile_of_a_coarse_level_is_redrawn(tmp_path, fault):
    path = tmp_path / "a.svs"
    pixels = make_tissue_texture(600, 1100)
    write_svs(path, pixels, mpp=0.5, downsamples=(1, 2, 4), compression="zlib")
    if fault == "empty in generic TIFF":
        tifffile.tiffcomment(path, "")
    if fault == "damaged":
        damage_tile(path, page=2, tile=1)
    else:
        clear_tile(path, page=2, tile=1)
    if fault == "empty":  # Aperio's next level is built from the lost tile
        damage_tile(path, page=3, tile=0)
    assert measure_difference(read_pixels(path, 1), downsample_image(pixels, 2)) < 0.1
    assert measure_difference(read_pixels(path, 2), downsample_image(pixels, 4)) < 0.5


def test_an_unsupported_encoding_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, compression="zlib", predictor=True)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages.first.tags["Predictor"].overwrite(77)
    with pytest.raises(SlideError, match=r"encoding is not supported \(77 .*PREDICTOR"):
        open_slide(tmp_path / "a.tif")


@pytest.mark.parametrize("layout", ["tiled", "pages", "appended", "last axis"])
def test_a_mask_gives_all_its_channels_as_stored(tmp_path, layout):
    path = tmp_path / "a.tif"
    values = np.arange(40 * 50 * 5, dtype=np.int64).reshape(40, 50, 5) << 33
    pages = np.moveaxis(values, 2, 0)
    if layout == "appended":
        for page in pages:
            tifffile.imwrite(path, page, append=True)
    elif layout == "last axis":
        tifffile.imwrite(path, values)
    else:
        tifffile.imwrite(path, pages, tile=(16, 16) if layout == "tiled" else None, metadata=None)
    np.testing.assert_array_equal(read_stored_image(path).values, values)


def test_tifffile_logs_nothing_about_a_damaged_header(tmp_path, caplog):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, PIXELS, extratags=[(274, "H", 1, 99, True)], metadata=None)
    np.testing.assert_array_equal(read_pixels(path), PIXELS)
    read_stored_image(path)
    assert caplog.records == []
    tifffile.imread(path)
    assert caplog.records


def test_three_grey_pages_of_an_unnamed_axis_are_rgb(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(PIXELS, 2, 0), photometric="minisblack")
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), PIXELS)
