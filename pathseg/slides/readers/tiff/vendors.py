"""Scanner formats in which OpenSlide would skip focal planes or scenes; tifffile reads those."""

import struct
from pathlib import Path
from xml.etree import ElementTree

import openslide

from pathseg.slides.readers.library_warnings import suppress_library_warnings

_IMAGE_WIDTH_TAG = 256
_NDPI_ENTRY = struct.Struct("<HHII")


def has_hidden_images(path: Path, vendor: str) -> bool:
    """Whether OpenSlide, whose name for the format is `vendor`, would omit or refuse a scan."""
    if vendor == "hamamatsu":
        return _count_ndpi_planes(path) > 1
    return vendor == "leica" and not _is_single_leica_canvas(path)


def _count_ndpi_planes(path: Path) -> int:
    """Count the pages of full width. tifffile would also load millions of JPEG restart offsets."""
    widths: dict[int, int] = {}
    with path.open("rb") as file:
        if file.read(4) != b"II*\0":  # VMS and VMU are text files
            return 1
        # NDPI is classic TIFF, except that the offsets of its pages have 64 bits.
        offset = int.from_bytes(file.read(8), "little")
        while offset and offset not in widths:
            file.seek(offset)
            entries = file.read(int.from_bytes(file.read(2), "little") * _NDPI_ENTRY.size)
            values = {tag: value for tag, _, _, value in _NDPI_ENTRY.iter_unpack(entries)}
            widths[offset] = values.get(_IMAGE_WIDTH_TAG, 0)
            offset = int.from_bytes(file.read(8), "little")
    return list(widths.values()).count(max(widths.values(), default=0))


@suppress_library_warnings("tifffile")
def _is_single_leica_canvas(path: Path) -> bool:
    """OpenSlide draws all scans on one canvas if they are brightfield, flat and of one scale."""
    import tifffile

    from pathseg.slides.readers.tiff.metadata import read_leica_metadata

    with tifffile.TiffFile(path) as tiff:
        root = ElementTree.fromstring(tiff.pages.first.description)
    images = read_leica_metadata(root).values()
    has_planes = any(plane.get("z") != "0" for plane in root.iterfind(".//{*}dimension[@z]"))
    if has_planes or any(image.is_fluorescence and not image.is_overview for image in images):
        return False
    try:
        if len(images) > 1:
            openslide.OpenSlide(path).close()
    except openslide.OpenSlideError:
        return False
    return True
