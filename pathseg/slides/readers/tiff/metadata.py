"""Image metadata in the dialects of TIFF: OME, ImageJ, Aperio, Leica and plain tags."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tifffile

from pathseg.errors import UsageError
from pathseg.slides.errors import UnusableInputError
from pathseg.slides.readers.units import MICRONS_PER_INCH, get_microns_per_unit
from pathseg.utils.geometry import Spacing
from pathseg.utils.text_files import MEGABYTE, SizeLimit

_MICRONS_PER_RESOLUTION_UNIT = {2: MICRONS_PER_INCH, 3: 1e4, 4: 1e3, 5: 1.0}
_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+(?:[eE][-+]?\d+)?)")
_PRIMARY_NAMES = (r"\b(red|r)\b", r"\b(green|g)\b", r"\b(blue|b)\b")
_PRIMARY_COLOURS = (0xFF0000, 0x00FF00, 0x0000FF)
_FLUORESCENCE_ATTRIBUTES = {"Fluor", "ExcitationWavelength"}
_COMPANION_LIMIT = SizeLimit(
    description="an OME companion file",
    max_bytes=32 * MEGABYTE,
    remedy="Export each image as one OME-TIFF file.",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class SeriesMetadata:
    """What a dialect adds to the tags of a series' pages."""

    mpp: Spacing | None = None
    origin: tuple[int, int] = (0, 0)
    significant_bits: int | None = None
    rgb_channels: tuple[int, ...] | None = None  # the indices of the channels declared as R, G, B
    is_fluorescence: bool = False
    is_overview: bool = False


def read_series_metadata(tiff: tifffile.TiffFile, all_series: list[Any]) -> list[SeriesMetadata]:
    """Read one entry for each of `all_series`, the complete list of `tiff`."""
    if tiff.ome_metadata:
        with suppress(ElementTree.ParseError):  # tifffile then reads it as generic TIFF too
            return _read_ome_metadata(tiff.ome_metadata, all_series)
    if all_series[0].kind == "scn":
        root = ElementTree.fromstring(tiff.pages.first.description)
        return list(read_leica_metadata(root).values())
    return [SeriesMetadata(mpp=_read_dialect_mpp(tiff, series)) for series in all_series]


def read_leica_metadata(root: ElementTree.Element) -> dict[ElementTree.Element, SeriesMetadata]:
    """Read the metadata of each `image` element that has pixels, in the XML of an SCN file."""
    return {
        image: _read_leica_image(collection, image)
        for collection in root.iterfind("{*}collection")
        for image in collection.iterfind("{*}image")
        if image.find("{*}pixels/{*}dimension") is not None
    }


def read_tag_mpp(page: Any, microns_per_unit: tuple[float, float] | None = None) -> Spacing | None:
    """Read the pixel size in a page's resolution tags; `microns_per_unit` overrides their unit."""
    tag_unit = _MICRONS_PER_RESOLUTION_UNIT.get(page.resolutionunit, 0.0)
    unit_x, unit_y = microns_per_unit or (tag_unit, tag_unit)
    if "XResolution" not in page.tags or not unit_x:
        return None
    resolution_x, resolution_y = page.resolution
    if "YResolution" not in page.tags or not resolution_y:
        resolution_y = resolution_x
    return Spacing(unit_x / resolution_x, unit_y / resolution_y) if resolution_x > 0 else None


def find_companion(tiff: tifffile.TiffFile) -> Path | None:
    """Return the file with the OME-XML of `tiff`, if it declares that it has only pixels."""
    if not tiff.ome_metadata or "BinaryOnly" not in tiff.ome_metadata:
        return None
    reference = ElementTree.fromstring(tiff.ome_metadata).find("{*}BinaryOnly")
    if reference is None:
        return None
    return Path(tiff.filehandle.path).parent / Path(reference.get("MetadataFile", "")).name


def read_companion(path: Path) -> str:
    """Read the OME-XML of a companion file, or of the OME-TIFF file that serves as one."""
    with path.open("rb") as file:
        is_tiff = file.read(2) in {b"II", b"MM"}
    if is_tiff:
        return str(tifffile.tiffcomment(path))
    try:
        return _COMPANION_LIMIT.read_bytes(path).decode("utf-8-sig")
    except UsageError as error:
        raise UnusableInputError(str(error).removeprefix(f"{path}: ")) from None


def find_first_pixel_file(companion: Path) -> Path:
    """Return the first TIFF file that `companion` names."""
    reference = ElementTree.fromstring(read_companion(companion)).find(".//{*}UUID[@FileName]")
    if reference is None:
        raise UnusableInputError(
            "the file is OME-XML that names no TIFF file. Export it as OME-TIFF."
        )
    return companion.parent / Path(reference.attrib["FileName"]).name


def _read_dialect_mpp(tiff: tifffile.TiffFile, series: Any) -> Spacing | None:
    """Read the pixel size that a vendor, or ImageJ, states outside the standard tags."""
    page = series.keyframe
    if tiff.pages.first.is_svs and (match := _APERIO_MPP.search(page.description)):
        mpp = float(match[1].replace(",", "."))
        return Spacing(mpp, mpp)
    imagej = tiff.imagej_metadata or {}
    if unit_x := get_microns_per_unit(str(imagej.get("unit", ""))):
        unit_y = get_microns_per_unit(str(imagej.get("yunit", ""))) or unit_x
        return read_tag_mpp(page, (unit_x, unit_y))
    if series.kind in {"huron", "mikroscan", "motic"} and series.mpp:
        return Spacing(*series.mpp)
    return None


def _read_ome_metadata(xml: str, all_series: list[Any]) -> list[SeriesMetadata]:
    """tifffile omits the images whose pages it cannot find, so they are matched by size."""
    unmatched = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")
    entries = []
    for series in all_series:
        size = (str(series.keyframe.imagewidth), str(series.keyframe.imagelength))
        matching = (
            pixels for pixels in unmatched if (pixels.get("SizeX"), pixels.get("SizeY")) == size
        )
        pixels = next(matching, None)
        if pixels is None:
            entries.append(SeriesMetadata())
        else:
            unmatched.remove(pixels)
            entries.append(_read_ome_pixels(pixels))
    return entries


def _read_ome_pixels(pixels: ElementTree.Element) -> SeriesMetadata:
    mpp_x, mpp_y = (
        float(pixels.get(f"PhysicalSize{axis}") or 0)
        * (get_microns_per_unit(pixels.get(f"PhysicalSize{axis}Unit") or "µm") or 0)
        for axis in "XY"
    )
    channels = pixels.findall("{*}Channel")
    return SeriesMetadata(
        mpp=Spacing(mpp_x, mpp_y or mpp_x) if mpp_x > 0 else None,
        significant_bits=int(pixels.get("SignificantBits") or 0) or None,
        rgb_channels=_find_rgb_channels(channels),
        is_fluorescence=any(
            _FLUORESCENCE_ATTRIBUTES & channel.attrib.keys()
            or "fluorescence" in channel.get("IlluminationType", "").lower()
            for channel in channels
        ),
    )


def _find_rgb_channels(channels: list[ElementTree.Element]) -> tuple[int, ...] | None:
    """Return the indices of red, green and blue among OME `channels`, by name or else by colour."""
    names = [channel.get("Name", "").lower().replace("_", " ") for channel in channels]
    colours = [int(channel.get("Color") or 0) >> 8 & 0xFFFFFF for channel in channels]  # RGBA
    by_name = [
        [index for index, name in enumerate(names) if re.search(pattern, name)]
        for pattern in _PRIMARY_NAMES
    ]
    if all(len(indices) == 1 for indices in by_name):
        return tuple(indices[0] for indices in by_name)
    if sorted(colours) == sorted(_PRIMARY_COLOURS):
        return tuple(map(colours.index, _PRIMARY_COLOURS))
    return None


def _read_leica_image(
    collection: ElementTree.Element, image: ElementTree.Element
) -> SeriesMetadata:
    """A view is a box on the collection's canvas, in nm. The overview covers the whole canvas."""
    illumination = image.findtext(".//{*}illuminationSource") or "brightfield"
    view = image.find("{*}view")
    if view is None:
        return SeriesMetadata(is_fluorescence=illumination != "brightfield")
    dimensions = image.findall("{*}pixels/{*}dimension")
    nm_per_pixel = [
        int(view.attrib[size]) / max(int(dimension.attrib[size]) for dimension in dimensions)
        for size in ("sizeX", "sizeY")
    ]
    offsets = [int(view.get(offset, 0)) for offset in ("offsetX", "offsetY")]
    return SeriesMetadata(
        mpp=Spacing(nm_per_pixel[0] / 1000, nm_per_pixel[1] / 1000),
        origin=(int(offsets[0] / nm_per_pixel[0]), int(offsets[1] / nm_per_pixel[1])),
        is_fluorescence=illumination != "brightfield",
        is_overview=not any(offsets)
        and all(view.get(size) == collection.get(size) for size in ("sizeX", "sizeY")),
    )
