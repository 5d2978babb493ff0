"""The headers of the DICOM slide that an export refers to."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from highdicom import PatientSexValues
from pydicom import Dataset
from pydicom.valuerep import DA, TM, DSfloat

from pathseg.results.summary import InputInfo
from pathseg.slides.errors import UnusableInputError
from pathseg.slides.readers.dicom.headers import read_header
from pathseg.slides.readers.dicom.reader import PlaneLevel, read_scanned_regions
from pathseg.slides.readers.dicom.series import read_instance, read_stated_mpp
from pathseg.utils.geometry import PixelBox

_REQUIRED_KEYWORDS = (
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "SOPInstanceUID",
    "FrameOfReferenceUID",
    "ImageOrientationSlide",
)
# Type 2 attributes: an export must contain them, but they may be empty.
_TYPE_2_KEYWORDS = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
    "PositionReferenceIndicator",
    "IssuerOfTheContainerIdentifierSequence",
)
# The Type 2 attributes whose values highdicom validates.
_PARSERS: dict[str, Callable[[str], object]] = {
    "PatientBirthDate": DA,
    "StudyDate": DA,
    "StudyTime": TM,
    "PatientSex": PatientSexValues,
}


class SourceLevel(NamedTuple):
    """A level's header, and the part of its total pixel matrix that corresponds to level 0."""

    header: Dataset
    box: PixelBox


def read_source_levels(slide: object, input_info: InputInfo | None) -> list[SourceLevel]:
    """Read the levels of the DICOM slide at the path `slide`, finest first.

    The scene and the focal plane are those in `input_info`; by default, the largest scene and the
    first plane. Raises `UnusableInputError` unless an export can refer to them and align with them.
    """
    if not isinstance(slide, Path) or read_instance(slide) is None:
        raise UnusableInputError(
            "a DICOM export must refer to a DICOM slide, and this input is not one. Convert the "
            "slide first, for example with wsidicomizer, or export ome-tiff or asap-xml."
        )
    regions = read_scanned_regions(slide)
    if input_info and "scene" in input_info:
        region = regions[input_info["scene"]["index"]]
    else:
        region = max(regions, key=lambda region: region.box.area)
    plane_index = 0
    if input_info and "focal_plane" in input_info:
        plane_index = input_info["focal_plane"]["index"]
    return [
        SourceLevel(_read_source_header(level, is_z_stack=len(region) > 1), level.box)
        for level in region.list_levels(plane_index)
    ]


def _read_source_header(level: PlaneLevel, *, is_z_stack: bool) -> Dataset:
    """Read the header of `level`, and supply or clear what would make highdicom reject it."""
    with level.first_file.instance.path.open("rb") as file:
        header = read_header(file)
    missing_keywords = [keyword for keyword in _REQUIRED_KEYWORDS if not header.get(keyword)]
    if not read_stated_mpp(header):
        missing_keywords.append("PixelSpacing")
    if missing_keywords:
        raise UnusableInputError(
            f"the slide's header has no {missing_keywords[0]}, so a DICOM export cannot be aligned "
            "with the slide. Convert the original slide again, or export ome-tiff or asap-xml."
        )
    header.decode()  # the export is UTF-8, whatever the slide's character set
    for keyword in _TYPE_2_KEYWORDS:
        header.setdefault(keyword, None)
    for keyword, parse in _PARSERS.items():
        try:
            parse(header.get(keyword) or "")
        except ValueError:
            setattr(header, keyword, None)
    # Some converters state no origin. Positions in pixels are valid without one.
    origin = (header.get("TotalPixelMatrixOriginSequence") or [Dataset()])[0]
    for axis in "XY":
        origin.setdefault(f"{axis}OffsetInSlideCoordinateSystem", 0)
    if is_z_stack:
        origin.ZOffsetInSlideCoordinateSystem = DSfloat(level.layers[0].z_um, auto_format=True)
    header.TotalPixelMatrixOriginSequence = [origin]
    return header
