"""Opening each kind of file, and the errors for those that cannot be opened."""

import io

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from support.slides import (
    downsample_image,
    make_tissue_texture,
    measure_difference,
    read_downsampled,
    write_dicom,
    write_leica,
    write_svs,
)

from pathseg import SlideError
from pathseg.slides.opening import open_slide
from pathseg.utils.geometry import Spacing

PIXELS = make_tissue_texture(523, 701)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rowsperstrip": 50, "compression": "lzw", "predictor": True},
        {"tile": (128, 64), "compression": "zstd"},
        {"tile": (256, 256), "compression": "jpeg2000", "compressionargs": {"reversible": True}},
        {"tile": (64, 64), "planarconfig": "separate"},
        {"ome": True, "tile": (64, 64), "bigtiff": True},
    ],
)
def test_lossless_tiffs_read_exactly(tmp_path, options):
    stored = np.moveaxis(PIXELS, 2, 0) if "planarconfig" in options else PIXELS
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **options)
    np.testing.assert_array_equal(read_downsampled(tmp_path / "a.tif").values, PIXELS)


def test_jpeg_tiles_match_openslide(tmp_path):
    write_svs(tmp_path / "a.svs", PIXELS, mpp=0.5)
    reference = openslide.OpenSlide(tmp_path / "a.svs").read_region((0, 0), 0, (701, 523))
    assert (
        measure_difference(
            read_downsampled(tmp_path / "a.svs").values, np.asarray(reference)[..., :3]
        )
        < 0.5
    )


def test_ome_tiff_pyramid_metadata_is_read(tmp_path):
    metadata = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(PIXELS, tile=(64, 64), subifds=1, metadata=metadata)
        tiff.write(downsample_image(PIXELS, 2), tile=(64, 64), subfiletype=1)
    with open_slide(tmp_path / "a.ome.tif") as slide:
        assert [level.downsample.x for level in slide.levels] == [1, 2]
        assert slide.stated_mpp == Spacing(0.25, 0.5)


def test_coordinates_start_at_the_scanned_area(tmp_path):
    write_leica(tmp_path / "a.scn", PIXELS, left=1000, top=300)
    assert openslide.OpenSlide(tmp_path / "a.scn").properties["openslide.bounds-x"] == "1000"
    np.testing.assert_array_equal(read_downsampled(tmp_path / "a.scn").values, PIXELS)


@pytest.mark.parametrize("options", [{}, {"offset_table": False}, {"jpeg": False}])
def test_any_file_of_a_dicom_series_opens_all_its_levels(tmp_path, options):
    series = uid.generate_uid()
    write_dicom(tmp_path / "b.dcm", PIXELS, mpp=0.5, series=series, **options)
    write_dicom(tmp_path / "a.dcm", downsample_image(PIXELS, 4), mpp=2, series=series, **options)
    write_dicom(tmp_path / "label.dcm", PIXELS[:99], mpp=9, series=series, image_flavour="LABEL")
    write_dicom(tmp_path / "other.dcm", PIXELS[:99], mpp=1, series=uid.generate_uid())
    with open_slide(tmp_path / "label.dcm") as slide:
        assert [level.box.shape for level in slide.levels] == [(523, 701), (130, 175)]
        assert slide.stated_mpp == Spacing(0.5, 0.5)
    assert measure_difference(read_downsampled(tmp_path / "a.dcm").values, PIXELS) < 3


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparency_is_composited_on_white(tmp_path, name):
    pixels = np.zeros((4, 3, 4), np.uint8)
    pixels[..., 3] = (0, 128, 255)
    Image.fromarray(pixels).save(tmp_path / name)
    assert read_downsampled(tmp_path / name).values[0, :, 0].tolist() == [255, 127, 0]


def encode_tiff(array, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, array, **options)
    return stream.getvalue()


def encode_oversized_png():
    stream = io.BytesIO()
    Image.new("1", (15_000, 15_000)).save(stream, "PNG")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("build_content", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"not an image", "known format"),
        (lambda: encode_tiff(PIXELS)[:20], "damaged|truncated"),
        (lambda: encode_tiff(PIXELS[..., 0].astype(np.uint16)), "16-bit"),
        (
            lambda: encode_tiff(np.moveaxis(PIXELS // 8, 2, 0), photometric="minisblack"),
            "3 channels",
        ),
        (encode_oversized_png, "170 Mpx"),
    ],
)
def test_open_error_identifies_file_and_cause(tmp_path, build_content, cause):
    (tmp_path / "odd.tif").write_bytes(build_content())
    with pytest.raises(SlideError, match=f"odd.tif: .*({cause})"):
        open_slide(tmp_path / "odd.tif")


def test_rgb_error_names_the_model_parameter():
    with pytest.raises(SlideError) as raised:
        open_slide(np.zeros((4, 4), np.uint16))
    assert raised.value.parameter == "model"


def test_open_error_keeps_the_system_error_as_its_cause(tmp_path):
    with pytest.raises(SlideError, match=r"^case: ") as raised:
        open_slide(tmp_path / "missing.svs", name="case")
    assert isinstance(raised.value.__cause__.__cause__, FileNotFoundError)


def test_mirax_preview_is_not_opened_as_an_image(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.mrxs", "JPEG")
    with pytest.raises(SlideError, match="data directory"):
        open_slide(tmp_path / "a.mrxs")
