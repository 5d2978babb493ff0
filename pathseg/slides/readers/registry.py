"""The table of readers, and the choice among them. Each is imported on first use, to start fast."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pathseg.slides.errors import UnusableInputError
from pathseg.slides.readers import formats
from pathseg.slides.readers.dicom.series import is_dicom
from pathseg.slides.slide import Scene


class SceneReader(Protocol):
    """Lists the scenes of a file. `any_channels` is as for `open_slide`."""

    def __call__(self, source: Any, /, *, any_channels: bool) -> list[Scene]: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Reader:
    """A test for a format, and the import path of the `SceneReader` for files that pass it."""

    can_read: Callable[[Path, bytes], bool]  # takes a file and its first four bytes
    entry_point: str  # "module:function"

    def load(self) -> SceneReader:
        """Import and return the function that `entry_point` names."""
        read_format_scenes: SceneReader = pkgutil.resolve_name(self.entry_point)
        return read_format_scenes


def _is_dicom_file(path: Path, _signature: bytes) -> bool:
    return is_dicom(path)


def _is_plain_image_file(path: Path, signature: bytes) -> bool:
    """Recognise the commonest plain images, so that they do not cost the import of OpenSlide."""
    suffix = path.suffix.lower()
    if suffix == formats.MIRAX_SUFFIX:
        return False
    return suffix == ".npy" or signature.startswith(formats.IMAGE_SIGNATURES)


def _is_openslide_file(path: Path, _signature: bytes) -> bool:
    from pathseg.slides.readers.openslide import needs_openslide

    return path.suffix.lower() == formats.MIRAX_SUFFIX or needs_openslide(path)


def _is_tiff_file(path: Path, signature: bytes) -> bool:
    is_companion = path.suffix.lower() == formats.OME_COMPANION_SUFFIX
    return signature in formats.TIFF_SIGNATURES or is_companion


# It also takes arrays, directories and the files that no reader recognises.
_IMAGE_READER = Reader(
    can_read=_is_plain_image_file, entry_point="pathseg.slides.readers.image:read_image_scenes"
)
# The first reader that accepts a file is used. Many scanner formats are also TIFF files.
READERS = (
    Reader(
        can_read=_is_dicom_file, entry_point="pathseg.slides.readers.dicom.reader:read_dicom_scenes"
    ),
    _IMAGE_READER,
    Reader(
        can_read=_is_openslide_file,
        entry_point="pathseg.slides.readers.openslide:read_openslide_scenes",
    ),
    Reader(
        can_read=_is_tiff_file, entry_point="pathseg.slides.readers.tiff.reader:read_tiff_scenes"
    ),
)


def read_scenes(source: Path | NDArray[Any], *, any_channels: bool) -> list[Scene]:
    """List the scenes of `source` with the first reader that accepts it. No file stays open."""
    return _choose_reader(source).load()(source, any_channels=any_channels)


def _choose_reader(source: Path | NDArray[Any]) -> Reader:
    if isinstance(source, np.ndarray) or source.is_dir():
        return _IMAGE_READER
    if source.exists() and not source.is_file():
        raise UnusableInputError("the path is a pipe or a device. Save the slide as a file.")
    signature = formats.read_signature(source)
    if not signature:
        raise UnusableInputError("the file is empty. Copy it again.")
    if source.suffix.lower() == ".vsi":  # a TIFF file, but it holds only previews
        raise formats.build_unknown_format_error(source.suffix)
    return next((reader for reader in READERS if reader.can_read(source, signature)), _IMAGE_READER)
