"""One image in many DICOM layouts, against its own pixels, OpenSlide and wsidicom."""

import logging
import threading
import warnings
from dataclasses import replace

import numpy as np
import openslide
import pydicom
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.dicom import NATIVE_CODECS, Layout, blur_image, build_item, write_instance
from support.slides import downsample_image, make_tissue_texture, measure_difference
from wsidicom import WsiDicom

from pathseg import SlideError
from pathseg.slides.opening import list_scene_names, open_slide
from pathseg.slides.readers.dicom.headers import suppress_pydicom_warnings
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import Spacing

PIXELS = make_tissue_texture(72, 100)
PLANES = [blur_image(PIXELS, 2), PIXELS, blur_image(PIXELS, 3)]
PHOTOMETRICS = {
    **dict.fromkeys(NATIVE_CODECS, ("RGB", "YBR_FULL", "YBR_FULL_422")),
    **dict.fromkeys(["deflated-frames", "rle", "jpeg-lossless", "jpeg-ls"], ("RGB", "YBR_FULL")),
    "jpeg": ("RGB", "YBR_FULL", "YBR_FULL_422"),
    "jpeg-2000": ("YBR_RCT", "YBR_ICT"),
    "jpeg-2000-no-mct": ("RGB", "YBR_FULL", "YBR_ICT"),
    "htj2k": ("RGB",),
    "jpeg-xl": ("RGB",),
}
# What the other readers implement.
OPENSLIDE_FORMATS = {("explicit", "RGB"), ("jpeg", "RGB"), ("jpeg", "YBR_FULL_422")}
WSIDICOM_FORMATS = OPENSLIDE_FORMATS | {
    ("jpeg", "YBR_FULL"),
    ("jpeg-2000", "YBR_RCT"),
    ("jpeg-2000", "YBR_ICT"),
    ("jpeg-2000-no-mct", "RGB"),
    ("jpeg-ls", "RGB"),
}


def read_stored_level(slide, level=0):
    view = SlideView(slide, slide.levels[level].box, level=level)
    pixels = view.read(view.box)
    assert not pixels.unreadable.any()
    return pixels.values


@st.composite
def draw_layout(draw, formats):
    codec, photometric = draw(st.sampled_from(sorted(formats)))
    is_native = codec in NATIVE_CODECS
    offset_table = draw(st.sampled_from(["basic", "extended", "none"]))
    allows_fragments = "j" in codec and offset_table != "extended"
    allows_more_bits = (is_native or codec in {"rle", "jpeg-lossless"}) and photometric == "RGB"
    return Layout(
        codec=codec,
        photometric=photometric,
        bits_stored=draw(st.sampled_from([8, 12, 16])) if allows_more_bits else 8,
        is_planar=is_native and photometric != "YBR_FULL_422" and draw(st.booleans()),
        is_sparse=draw(st.booleans()),
        has_undefined_lengths=draw(st.booleans()),
        offset_table=offset_table,
        fragment_count=draw(st.integers(1, 3)) if allows_fragments else 1,
        part_count=draw(st.integers(1, 2)),
        tile_shape=draw(st.sampled_from([(48, 48), (40, 64)])),
    )


def write_pyramid(directory, layout, mpp, *, is_padded=False):
    coarse = downsample_image(PIXELS, 2)
    if is_padded:
        padding = -np.array(coarse.shape[:2]) % layout.tile_shape
        coarse = np.pad(coarse, [(0, padding[0]), (0, padding[1]), (0, 0)], constant_values=255)
    write_instance(directory / "coarse.dcm", [coarse], layout, mpp=(2 * mpp[0], 2 * mpp[1]))
    return write_instance(directory / "fine.dcm", [PIXELS], layout, mpp=mpp)


PIXEL_SIZES = st.sampled_from([(0.5, 0.5), (0.25, 0.375)])


@pytest.mark.parametrize("codec", PHOTOMETRICS)
@settings(derandomize=True, deadline=None, max_examples=5)
@given(data=st.data(), mpp=PIXEL_SIZES, is_padded=st.booleans())
def test_every_layout_gives_the_written_pixels(tmp_path_factory, codec, data, mpp, is_padded):
    layout = data.draw(draw_layout({(codec, photometric) for photometric in PHOTOMETRICS[codec]}))
    path = write_pyramid(tmp_path_factory.mktemp("slide"), layout, mpp, is_padded=is_padded)
    is_lossless = codec != "jpeg" and (layout.photometric == "RGB" or codec == "jpeg-2000")
    with open_slide(path) as slide:
        assert (slide.scene_count, slide.plane_count) == (1, 1)
        assert slide.stated_mpp == Spacing(*mpp)
        assert [level.downsample for level in slide.levels] == [Spacing(1, 1), Spacing(2, 2)]
        for level, expected in enumerate([PIXELS, downsample_image(PIXELS, 2)]):
            difference = measure_difference(read_stored_level(slide, level), expected)
            assert difference <= (0 if is_lossless else 3)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(layout=draw_layout(WSIDICOM_FORMATS), mpp=PIXEL_SIZES)
@example(layout=Layout(codec="jpeg", photometric="YBR_FULL_422"), mpp=(0.25, 0.375))
def test_pixels_and_geometry_equal_those_of_other_readers(tmp_path_factory, layout, mpp):
    layout = replace(layout, bits_stored=8, is_planar=False, fragment_count=1)
    path = write_pyramid(tmp_path_factory.mktemp("slide"), layout, mpp)
    with open_slide(path) as slide:
        levels = [read_stored_level(slide, level) for level in range(2)]
        stated_mpp = (slide.stated_mpp.x, slide.stated_mpp.y)
    sizes = [(pixels.shape[1], pixels.shape[0]) for pixels in levels]

    with WsiDicom.open(path.parent) as peer:
        assert [level.size.to_tuple() for level in peer.pyramid.levels] == sizes
        assert (peer.mpp.width, peer.mpp.height) == pytest.approx(stated_mpp)
        for level, pixels in enumerate(levels):
            expected = np.asarray(peer.read_region((0, 0), level, sizes[level]))
            assert measure_difference(pixels, expected) < 0.5
    if (layout.codec, layout.photometric) in OPENSLIDE_FORMATS and layout.part_count == 1:
        with openslide.OpenSlide(path) as peer:
            assert list(peer.level_dimensions) == sizes
            peer_mpp = [float(peer.properties[f"openslide.mpp-{axis}"]) for axis in "xy"]
            assert peer_mpp == pytest.approx(stated_mpp)
            for level, pixels in enumerate(levels):
                expected = np.asarray(peer.read_region((0, 0), level, sizes[level]))[..., :3]
                assert measure_difference(pixels, expected) < 0.5


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("container", ["one file", "concatenation", "three files"])
def test_the_sharpest_focal_plane_is_read_at_every_level(tmp_path, container, is_sparse):
    layout = Layout(is_sparse=is_sparse, part_count=2 if container == "concatenation" else 1)
    for factor in (1, 2):
        planes = [downsample_image(plane, factor) for plane in PLANES]
        mpp = (factor / 2, factor / 2)
        if container == "three files":
            for name, plane, z_um in zip("cab", planes, (-2, 0, 2), strict=True):
                write_instance(
                    tmp_path / f"{name}{factor}.dcm", [plane], layout, mpp=mpp, z_um=z_um
                )
        else:
            write_instance(tmp_path / f"a{factor}.dcm", planes, layout, mpp=mpp, z_um=-2)
    write_instance(tmp_path / "blurred.dcm", [downsample_image(PLANES[0], 4)], mpp=(2, 2), z_um=-2)
    with open_slide(tmp_path / "a1.dcm") as slide:
        assert (slide.scene_count, slide.plane_count, slide.plane_index) == (1, 3, 1)
        assert len(slide.levels) == 2
        assert np.array_equal(read_stored_level(slide), PIXELS)
        assert np.array_equal(read_stored_level(slide, 1), downsample_image(PIXELS, 2))


def test_sparse_frames_may_be_missing_or_offset(tmp_path):
    path = write_instance(tmp_path / "a.dcm", [PIXELS[:64, :96]], Layout(is_sparse=True))
    header = pydicom.dcmread(path)
    header.TotalPixelMatrixColumns = 140
    for frame_index, item in enumerate(header.PerFrameFunctionalGroupsSequence):
        position = item.PlanePositionSlideSequence[0]
        position.ColumnPositionInTotalImagePixelMatrix += 5
        position.ZOffsetInSlideCoordinateSystem = frame_index / 10
    header.save_as(path)
    with open_slide(path) as slide:
        assert slide.plane_count == 1
        expected = np.pad(PIXELS[:64, :96], [(0, 0), (5, 39), (0, 0)], constant_values=255)
        assert np.array_equal(read_stored_level(slide), expected)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_brightfield_optical_path_is_read(tmp_path, is_sparse):
    brightfield = build_item(CodeValue="111744", CodingSchemeDesignator="DCM")
    path = write_instance(
        tmp_path / "a.dcm",
        [255 - plane for plane in PLANES] + PLANES,
        Layout(is_sparse=is_sparse),
        optical_path_count=2,
        OpticalPathSequence=[
            build_item(OpticalPathIdentifier="1"),
            build_item(OpticalPathIdentifier="2", IlluminationTypeCodeSequence=[brightfield]),
        ],
    )
    with open_slide(path) as slide:
        assert np.array_equal(read_stored_level(slide), PIXELS)
        assert any("2 optical paths" in warning for warning in slide.warnings)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_grey_optical_paths_are_channels(tmp_path, is_sparse):
    values = PIXELS[..., :2].astype(np.uint16) * 16
    layout = Layout(photometric="MONOCHROME2", bits_stored=12, is_sparse=is_sparse)
    layers = [values[..., :1] | 0xF000, values[..., 1:]]  # unused bits may be set
    path = write_instance(tmp_path / "a.dcm", layers, layout, optical_path_count=2)
    with open_slide(path, any_channels=True) as slide:
        assert np.array_equal(read_stored_level(slide), values)


def test_inverted_grey_and_palettes_are_rendered(tmp_path):
    grey = PIXELS[..., 1:2]
    path = write_instance(tmp_path / "a/a.dcm", [255 - grey], Layout(photometric="MONOCHROME1"))
    with open_slide(path) as slide:
        assert np.array_equal(read_stored_level(slide), grey.repeat(3, axis=2))

    palette = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint16)
    attributes = {}
    for colour, table in zip(["Red", "Green", "Blue"], palette.T, strict=True):
        attributes[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        attributes[f"{colour}PaletteColorLookupTableData"] = (table * 257).tobytes()
    layout = Layout(photometric="PALETTE COLOR")
    with open_slide(write_instance(tmp_path / "b/b.dcm", [grey], layout, **attributes)) as slide:
        assert np.array_equal(read_stored_level(slide), palette[grey[..., 0]])


def test_big_endian_words_of_two_samples_are_swapped(tmp_path):
    layout = Layout(codec="big-endian", tile_shape=(25, 25))
    header = pydicom.dcmread(write_instance(tmp_path / "a.dcm", [PIXELS], layout))
    header.add_new("PixelData", "OW", np.frombuffer(header.PixelData, "u2").byteswap().tobytes())
    header.save_as(tmp_path / "a.dcm")
    with open_slide(tmp_path / "a.dcm") as slide:
        assert np.array_equal(read_stored_level(slide), PIXELS)


def test_a_bad_icc_profile_is_ignored(tmp_path):
    optical_path = build_item(OpticalPathIdentifier="1", ICCProfile=b"not a profile!")
    layout = Layout(is_sparse=True)
    path = write_instance(tmp_path / "a.dcm", [PIXELS], layout, OpticalPathSequence=[optical_path])
    with open_slide(path) as slide:
        assert np.array_equal(read_stored_level(slide), PIXELS)


def test_only_volume_instances_of_one_origin_form_a_pyramid(tmp_path):
    half = downsample_image(PIXELS, 2)
    path = write_instance(tmp_path / "first.dcm", [PIXELS])
    write_instance(tmp_path / "half.dcm", [half], mpp=(1, 1), origin_mm=(19.99975, 39.99975))
    write_instance(
        tmp_path / "shifted.dcm", [downsample_image(half, 2)], mpp=(2, 2), origin_mm=(20, 39.995)
    )
    localizer = ["DERIVED", "PRIMARY", "LOCALIZER", "RESAMPLED"]
    write_instance(tmp_path / "localizer.dcm", [half[::4, ::4]], mpp=(4, 4), ImageType=localizer)
    write_instance(tmp_path / "second.dcm", [255 - half], origin_mm=(20, 50))
    write_instance(tmp_path / "third.dcm", [half[::-1]], mpp=(1, 1), origin_mm=(30, 40))
    assert len(list_scene_names(path)) == 3
    for scene, expected in enumerate([[PIXELS, half], [255 - half], [half[::-1]]]):
        with open_slide(path, scene=scene) as slide:
            assert len(slide.levels) == len(expected)
            for level, pixels in enumerate(expected):
                assert np.array_equal(read_stored_level(slide, level), pixels)


def test_a_level_that_repeats_the_finest_pixel_spacing_is_still_a_level(tmp_path):
    write_instance(tmp_path / "coarse.dcm", [downsample_image(PIXELS, 4)])
    with open_slide(write_instance(tmp_path / "fine.dcm", [PIXELS])) as slide:
        assert slide.scene_count == 1
        assert [level.downsample for level in slide.levels] == [Spacing(1, 1), Spacing(4, 4)]


def test_an_unsupported_transfer_syntax_is_named(tmp_path):
    path = write_instance(tmp_path / "a.dcm", [PIXELS], Layout(codec="hevc"))
    with pytest.raises(SlideError, match=r"HEVC/H\.265 Main Profile.* is not supported") as raised:
        open_slide(path)
    assert "Copy it again" not in str(raised.value)


def test_a_missing_part_of_a_concatenation_is_unreadable(tmp_path):
    path = write_instance(tmp_path / "a.dcm", [PIXELS], Layout(part_count=3))
    (tmp_path / "a-2.dcm").unlink()
    with open_slide(path) as slide:
        unreadable = SlideView(slide, slide.box).read(slide.box).unreadable
    assert unreadable.all(axis=1).tolist() == [32 <= row < 64 for row in range(72)]


def test_header_values_reach_no_warning_or_log(tmp_path, caplog):
    path = write_instance(tmp_path / "a.dcm", [PIXELS], SeriesInstanceUID="1.2.999999")
    path.write_bytes(path.read_bytes().replace(b"1.2.999999", b"1.2.Secret"))
    with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.WARNING):
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        open_slide(path).close()
        assert (caught, caplog.records) == ([], [])
        assert warnings.filters == filters

        def read_series_uid():
            return pydicom.dcmread(path).SeriesInstanceUID

        with suppress_pydicom_warnings():  # other threads keep their warnings
            thread = threading.Thread(target=read_series_uid)
            thread.start()
            thread.join()
        assert "Secret" in str(caught[0].message)
