"""Files that hold several scenes, focal planes or associated images, or are part of a data set."""

import io
import pickle
import re
import struct

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from support.slides import (
    downsample_image,
    make_tissue_texture,
    measure_difference,
    paste_on_glass,
    read_level,
)

from pathseg import SlideError
from pathseg.slides.opening import list_ome_files, list_scene_names, open_slide
from pathseg.slides.readers.openslide import detect_vendor
from pathseg.utils.geometry import Spacing

TEXTURE = make_tissue_texture(250, 250)
FIRST = TEXTURE[:128, :192].copy()
SECOND = TEXTURE[122:, 58:].copy()
TILED = {
    "tile": (64, 64),
    "resolution": (20_000, 20_000),
    "resolutionunit": "CENTIMETER",
    "metadata": None,
}


def build_stack(pixels, sharp_index):
    """Four planes whose blur grows with their distance from `sharp_index`."""
    return np.stack(
        [
            cv2.GaussianBlur(pixels, (0, 0), 0.01 + 0.7 * abs(index - sharp_index))
            for index in range(4)
        ]
    )


def assert_scenes(path, expected):
    assert list_scene_names(path) == [f"scene-{index + 1}" for index in range(len(expected))]
    for index, pixels in enumerate(expected):
        with open_slide(path, scene=index) as slide, pickle.loads(pickle.dumps(slide)) as reopened:
            np.testing.assert_array_equal(read_level(reopened), pixels)


@pytest.mark.parametrize("second", [SECOND, SECOND[:100, :90], SECOND[:64, :96]])
@pytest.mark.parametrize("options", [TILED, {"metadata": None}, {}])
def test_every_page_with_other_content_is_a_scene(tmp_path, second, options):
    for pixels in (FIRST, second):
        tifffile.imwrite(tmp_path / "a.tif", pixels, append=True, **options)
    assert_scenes(tmp_path / "a.tif", [FIRST, second])
    with pytest.raises(SlideError, match="2 scenes, so there is no scene 3"):
        open_slide(tmp_path / "a.tif", scene=2)


@pytest.mark.parametrize("is_copy", [False, True])
def test_an_ome_image_at_half_the_resolution_is_a_level_only_if_it_is_a_copy(tmp_path, is_copy):
    coarse = downsample_image(FIRST if is_copy else SECOND, 2)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(FIRST, metadata={"PhysicalSizeX": 0.25})
        writer.write(coarse, metadata={"PhysicalSizeX": 0.5})
    assert_scenes(tmp_path / "a.ome.tif", [FIRST] if is_copy else [FIRST, coarse])


def test_every_level_joins_its_own_scene(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for factor in (1, 2):
            for pixels in (FIRST, SECOND):
                writer.write(downsample_image(pixels, factor), subfiletype=factor - 1, **TILED)
        writer.write(SECOND[:50, :70], description="label", metadata=None)
    assert_scenes(tmp_path / "a.tif", [FIRST, SECOND])
    for index, pixels in enumerate((FIRST, SECOND)):
        with open_slide(tmp_path / "a.tif", scene=index) as slide:
            assert (len(slide.levels), slide.warnings) == (2, [])
            np.testing.assert_array_equal(read_level(slide, 1), downsample_image(pixels, 2))


def test_only_associated_images_are_left_out_of_an_ome_tiff(tmp_path):
    images = [
        ("label image", TEXTURE, None),
        ("CD68 macrophages", FIRST, 0.5),
        ("BrdU label retention", SECOND[:100], 0.5),
        ("a.vsi - overview", TEXTURE[:200], 2),
        ("a.svs #5", TEXTURE[:40, :90], None),
    ]
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for name, pixels, mpp in images:
            writer.write(pixels, metadata={"Name": name} | ({"PhysicalSizeX": mpp} if mpp else {}))
    assert_scenes(tmp_path / "a.ome.tif", [FIRST, SECOND[:100]])
    with open_slide(tmp_path / "a.ome.tif") as slide:
        assert slide.stated_mpp == Spacing(0.5, 0.5)
        assert "no comparable pixel size (1)" in slide.warnings[0]


def write_aperio_stack(path, stack):
    options = TILED | {"description": "Aperio Image Library\n|MPP = 0.5"}
    with tifffile.TiffWriter(path) as writer:
        for plane in stack:
            writer.write(plane, **options)
            writer.write(downsample_image(plane, 2), **options)


def write_ndpi_stack(path, stack):
    """Classic TIFF with 64-bit offsets, and one JPEG strip with restart markers for each plane."""
    content = bytearray(b"II*\0" + bytes(8))
    link_offset = 4
    for index, plane in enumerate(stack):
        stream = io.BytesIO()
        options = {"quality": 100, "subsampling": 0, "restart_marker_blocks": 8}
        Image.fromarray(plane).save(stream, "JPEG", **options)
        height, width = plane.shape[:2]
        integers = {256: width, 257: height, 258: 8, 259: 7, 262: 6, 273: len(content), 277: 3}
        integers |= {278: height, 279: stream.tell(), 65420: 1, 65424: index}
        entries = {tag: struct.pack("<HHII", tag, 4, 1, value) for tag, value in integers.items()}
        entries[65421] = struct.pack("<HHIf", 65421, 11, 1, 20)
        jpeg = stream.getvalue()
        content += jpeg
        entries[271] = struct.pack("<HHII", 271, 2, 10, len(content))
        content += b"Hamamatsu\0"
        starts = [jpeg.index(b"\xff\xda") + 14]
        starts += [marker.end() for marker in re.finditer(rb"\xff[\xd0-\xd7]", jpeg)]
        entries[65426] = struct.pack("<HHII", 65426, 4, len(starts), len(content))
        content += struct.pack(f"<{len(starts)}I", *starts)
        content[link_offset : link_offset + 8] = struct.pack("<Q", len(content))
        content += struct.pack("<H", len(entries)) + b"".join(map(entries.get, sorted(entries)))
        link_offset = len(content)
        content += bytes(8 + 4 * len(entries))
    path.write_bytes(content)
    assert detect_vendor(path) == "hamamatsu"


def write_leica_scans(path, scans):
    """`scans` holds the planes, the left edge in µm and the pixel size in nm of each scan."""
    images = ""
    page_index = 0
    for planes, left_um, pixel_nm in scans:
        height, width = planes[0].shape[:2]
        dimensions = "".join(
            f'<dimension sizeX="{width}" sizeY="{height}" r="0" z="{z}" ifd="{page_index + z}"/>'
            for z in range(len(planes))
        )
        page_index += len(planes)
        images += (
            "<image><scanSettings><illuminationSettings><illuminationSource>brightfield"
            "</illuminationSource></illuminationSettings><objectiveSettings><objective>"
            f"{10_000 // pixel_nm}</objective></objectiveSettings></scanSettings><pixels>"
            f'{dimensions}</pixels><view sizeX="{width * pixel_nm}" sizeY="{height * pixel_nm}" '
            f'offsetX="{left_um * 1000}" offsetY="0"/></image>'
        )
    description = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="1000000" sizeY="500000">{images}</collection></scn>'
    )
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for planes, _, _ in scans:
            for plane in planes:
                writer.write(plane, description=description, **TILED)


STACK_WRITERS = {
    "a.svs": write_aperio_stack,
    "a.ndpi": write_ndpi_stack,
    "a.scn": lambda path, stack: write_leica_scans(path, [(stack, 10, 500)]),
    "a.ome.tif": lambda path, stack: tifffile.imwrite(path, stack, metadata={"axes": "ZYXS"}),
    "channels.ome.tif": lambda path, stack: tifffile.imwrite(
        path, np.moveaxis(stack, 3, 0), photometric="minisblack", metadata={"axes": "CZYX"}
    ),
    "imagej.tif": lambda path, stack: tifffile.imwrite(
        path, stack, imagej=True, metadata={"axes": "ZYXS"}
    ),
    "one-page.tif": lambda path, stack: tifffile.imwrite(
        path, stack, imagej=True, truncate=True, metadata={"axes": "ZYXS"}
    ),
    "volume.tif": lambda path, stack: tifffile.imwrite(
        path, stack, volumetric=True, tile=(2, 64, 64), metadata=None
    ),
}


@pytest.mark.parametrize("name", STACK_WRITERS)
@pytest.mark.parametrize(("sharp_index", "any_channels"), [(1, False), (3, True)])
def test_the_sharpest_plane_is_read(tmp_path, name, sharp_index, any_channels):
    STACK_WRITERS[name](tmp_path / name, build_stack(FIRST, sharp_index))
    with open_slide(tmp_path / name, any_channels=any_channels) as slide:
        assert (slide.scene_count, slide.plane_index, slide.plane_count) == (1, sharp_index, 4)
        assert f"4 focal planes; plane {sharp_index + 1} " in slide.warnings[0]
        assert measure_difference(read_level(slide), FIRST) < 1


def test_noise_does_not_count_as_sharpness(tmp_path):
    stack = build_stack(paste_on_glass(FIRST, top=1100, left=30, shape=(1300, 1100)), 1)[:2]
    stack[0] += np.random.default_rng(0).integers(0, 5, stack[0].shape, np.uint8)
    write_aperio_stack(tmp_path / "a.svs", stack)
    with open_slide(tmp_path / "a.svs") as slide:
        assert slide.plane_index == 1


def test_leica_scans_of_one_scale_share_a_canvas_and_others_are_scenes(tmp_path):
    overview = ([TEXTURE[:125]], 0, 4000)
    write_leica_scans(tmp_path / "alike.scn", [overview, ([FIRST], 10, 500), ([SECOND], 106, 500)])
    assert_scenes(tmp_path / "alike.scn", [np.hstack([FIRST, SECOND])])
    write_leica_scans(tmp_path / "a.scn", [overview, ([FIRST], 10, 500), ([SECOND], 200, 250)])
    assert_scenes(tmp_path / "a.scn", [FIRST, SECOND])
    with open_slide(tmp_path / "a.scn", scene=1) as slide:
        assert (slide.origin, slide.stated_mpp) == ((800, 0), Spacing(0.25, 0.25))


@pytest.mark.parametrize("has_companion", [False, True])
def test_any_file_of_an_ome_data_set_opens_all_its_channels(tmp_path, has_companion):
    paths = [tmp_path / f"c{index}.ome.tif" for index in range(3)]
    root = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'
    references = "".join(
        f'<TiffData FirstC="{index}" IFD="0"><UUID FileName="{path.name}">urn:uuid:{index}</UUID>'
        "</TiffData>"
        for index, path in enumerate(paths)
    )
    image = (
        '<Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="192" SizeY="128" '
        f'SizeC="3" SizeZ="1" SizeT="1" PhysicalSizeX="0.5">{references}</Pixels></Image>'
    )
    companion = tmp_path / "a.companion.ome"
    companion.write_text(f'{root} UUID="urn:uuid:9">{image}</OME>')
    body = f'<BinaryOnly MetadataFile="{companion.name}"/>' if has_companion else image
    for index, path in enumerate(paths):
        description = f'{root} UUID="urn:uuid:{index}">{body}</OME>'
        tifffile.imwrite(path, FIRST[..., index], description=description, metadata=None)
    for path in (paths[1], companion):
        with open_slide(path) as slide:
            assert slide.stated_mpp == Spacing(0.5, 0.5)
            np.testing.assert_array_equal(read_level(slide), FIRST)
    assert list_ome_files(paths[2]) == paths
    paths[2].unlink()
    with pytest.raises(SlideError, match=r"missing\. Put all files"):
        open_slide(paths[0])
    if has_companion:
        companion.unlink()
        with open_slide(paths[0]) as slide:
            assert "companion" in slide.warnings[0]


def test_openslide_error_omits_header_text(tmp_path):
    write_leica_scans(tmp_path / "a.scn", [([FIRST], 10, 500)])
    description = tifffile.tiffcomment(tmp_path / "a.scn")
    tifffile.tiffcomment(tmp_path / "a.scn", re.sub('ifd="0"', 'ifd="7"', description))
    with pytest.raises(SlideError, match=r"^case: OpenSlide cannot open the slide \(.*directory"):
        open_slide(tmp_path / "a.scn", name="case")
    assert list_scene_names(tmp_path / "missing.tif") == ["scene-1"]
