"""Identifying an input's content, and detecting that its files change during a run."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from pathseg.errors import SlideError
from pathseg.slides.opening import SlideSource, list_ome_files
from pathseg.slides.readers.dicom.series import list_volume_instances, read_instance

MAX_FULLY_HASHED_BYTES = 64 << 20
_SAMPLE_COUNT = 256
_SAMPLE_BYTES = 32 << 10

type FileSignature = tuple[int, int]  # the size in bytes, and the modification time in ns


def compute_fingerprint(source: SlideSource) -> str:
    """Return the SHA-256, in hexadecimal, of an array or of all the files of the slide `source`.

    Of a file above `MAX_FULLY_HASHED_BYTES`, only the size and evenly spaced samples are hashed.
    """
    if isinstance(source, np.ndarray):
        digest = hashlib.sha256(repr(source.shape).encode())
        for row in np.atleast_2d(source):  # a copy of the whole array might not fit in memory
            digest.update(row.tobytes())
        return digest.hexdigest()
    digest = hashlib.sha256()
    for path in _list_slide_files(source):
        byte_count = path.stat().st_size
        digest.update(byte_count.to_bytes(8))
        with path.open("rb") as file:
            if byte_count <= MAX_FULLY_HASHED_BYTES:
                digest.update(hashlib.file_digest(file, "sha256").digest())
                continue
            for offset in np.linspace(0, byte_count - _SAMPLE_BYTES, _SAMPLE_COUNT, dtype=np.int64):
                file.seek(int(offset))
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def get_file_signature(source: SlideSource) -> FileSignature | None:
    """Return the size and modification time of `source`; None for an array or a missing file."""
    if not isinstance(source, Path):
        return None
    try:
        status = source.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class FileChangeDetector:
    """Detects a change to the files of the slide `source`, without reading them.

    Attributes
    ----------
    paths : list of Path
        The slide's files; none for an array.
    signatures : list
        What `get_file_signature` returned for each of them when the detector was created.
    """

    def __init__(self, source: SlideSource) -> None:
        self.paths: list[Path] = []
        if isinstance(source, Path):
            with suppress(OSError):  # opening the slide reports the cause
                self.paths = _list_slide_files(source)
        self.signatures = self._read_signatures()

    def check_unchanged(self, name: str) -> None:
        """Raise `SlideError`, about the input `name`, if a file's signature has changed."""
        if self._read_signatures() != self.signatures:
            raise SlideError(
                f"{name}: the file was changed, moved or deleted while it was being read. "
                "Run again once the file is complete."
            )

    def _read_signatures(self) -> list[FileSignature | None]:
        return [get_file_signature(path) for path in self.paths]


def _list_slide_files(path: Path) -> list[Path]:
    """Return every file that holds pixels of the slide whose main file or store is `path`."""
    if path.is_dir():
        return sorted(member for member in path.rglob("*") if member.is_file())
    if instance := read_instance(path):
        return [level.path for level in list_volume_instances(instance)]
    if path.suffix.lower() == ".mrxs":
        return [path, *sorted(path.with_suffix("").glob("*.dat"))]
    return list_ome_files(path)
