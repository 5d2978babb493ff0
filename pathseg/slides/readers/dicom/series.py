"""Finding the DICOM files that make up one slide."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from pathseg.slides.readers.dicom.headers import (
    get_first_item,
    get_number,
    get_numbers,
    get_shared_group,
    read_header,
    suppress_pydicom_warnings,
)
from pathseg.utils.geometry import PixelBox, Spacing

if TYPE_CHECKING:
    from pydicom import Dataset

_PREAMBLE_BYTES = 128
_SIGNATURE = b"DICM"
_WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_DEFAULT_ORIENTATION = (0.0, -1.0, 0.0, -1.0, 0.0, 0.0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Instance:
    """One file's position in a slide, according to its header."""

    path: Path
    series_uid: str
    is_volume: bool
    is_resampled: bool
    pyramid_uid: str  # empty if none is stated
    box: PixelBox  # the total pixel matrix
    tile: PixelBox
    mpp: Spacing | None
    origin_mm: tuple[float, float] | None  # X and Y in the slide coordinate system
    z_um: float
    orientation: tuple[float, ...]  # direction cosines of a row, then of a column
    optical_paths: tuple[str, ...]  # their identifiers; at least one, which may be empty


def is_dicom(path: Path) -> bool:
    """Whether a file has DICOM's signature; many have no extension."""
    try:
        if not path.is_file():  # opening a pipe would block
            return False
        with path.open("rb") as file:
            return file.read(_PREAMBLE_BYTES + len(_SIGNATURE))[_PREAMBLE_BYTES:] == _SIGNATURE
    except OSError:
        return False


def read_instance(path: Path) -> Instance | None:
    """Read the position of `path` in its slide; None if it is not a readable DICOM slide file."""
    if not is_dicom(path):
        return None
    status = path.stat()
    return _read_instance_cached(path, status.st_mtime_ns, status.st_size)


@lru_cache(4096)
def _read_instance_cached(path: Path, *_version: int) -> Instance | None:
    try:
        with suppress_pydicom_warnings(), path.open("rb") as file:
            header = read_header(file)
            if header.get("SOPClassUID") != _WHOLE_SLIDE_IMAGE:
                return None
            return _describe_instance(path, header)
    except Exception:  # pydicom raises any type; the file then fails as a separate input
        return None


def _describe_instance(path: Path, header: Dataset) -> Instance:
    stated_type = header.get("ImageType") or []
    image_type = [stated_type] if isinstance(stated_type, str) else list(stated_type)
    flavour = image_type[2].strip().upper() if len(image_type) > 2 else ""
    origin = get_first_item(header, "TotalPixelMatrixOriginSequence")
    x_mm = get_numbers(origin, "XOffsetInSlideCoordinateSystem")
    y_mm = get_numbers(origin, "YOffsetInSlideCoordinateSystem")
    shared_position = get_shared_group(header, "PlanePositionSlideSequence")
    shared_z_um = get_number(shared_position, "ZOffsetInSlideCoordinateSystem")
    orientation = get_numbers(header, "ImageOrientationSlide")
    optical_paths = tuple(
        str(item.get("OpticalPathIdentifier") or "")
        for item in header.get("OpticalPathSequence") or []
    )
    return Instance(
        path=path,
        series_uid=str(header.get("SeriesInstanceUID") or path),
        is_volume=flavour in {"VOLUME", ""},
        is_resampled="RESAMPLED" in image_type,
        pyramid_uid=str(header.get("PyramidUID") or ""),
        box=PixelBox(
            right=int(get_number(header, "TotalPixelMatrixColumns")),
            bottom=int(get_number(header, "TotalPixelMatrixRows")),
        ),
        tile=PixelBox(
            right=int(get_number(header, "Columns")), bottom=int(get_number(header, "Rows"))
        ),
        mpp=read_stated_mpp(header),
        origin_mm=(x_mm[0], y_mm[0]) if x_mm and y_mm else None,
        z_um=get_number(origin, "ZOffsetInSlideCoordinateSystem", shared_z_um),
        orientation=orientation if len(orientation) == 6 else _DEFAULT_ORIENTATION,
        optical_paths=optical_paths or ("",),
    )


def read_stated_mpp(header: Dataset) -> Spacing | None:
    """Read the PixelSpacing in µm. DICOM gives the distance between rows first, in mm."""
    spacing_mm = get_numbers(get_shared_group(header, "PixelMeasuresSequence"), "PixelSpacing")
    if len(spacing_mm) != 2 or not all(0 < distance < math.inf for distance in spacing_mm):
        return None
    return Spacing(spacing_mm[1] * 1000, spacing_mm[0] * 1000)


def list_volume_instances(member: Instance) -> list[Instance]:
    """List the VOLUME instances in the series of `member`, of all regions, widest first."""
    instances = filter(None, map(read_instance, sorted(member.path.parent.iterdir())))
    levels = [
        instance
        for instance in instances
        if instance.series_uid == member.series_uid and instance.is_volume
    ]
    return sorted(levels, key=lambda instance: -instance.box.width)
