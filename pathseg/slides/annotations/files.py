"""Names, compression and size limits of annotation files."""

import gzip
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import IO

from pathseg.errors import UsageError
from pathseg.utils.text_files import MEGABYTE, SizeLimit

SIZE_LIMIT = SizeLimit(
    description="an annotation file, once decompressed",
    max_bytes=4_000 * MEGABYTE,
    remedy="Export fewer objects, or export them without measurements and indentation.",
)
MAX_NESTING_DEPTH = 100
# Indented GeoJSON compresses about 20-fold, and repeated text up to 1,000-fold.
MAX_COMPRESSION_RATIO = 200
EXPORT_REMEDY = "Export it as QuPath GeoJSON, or as ASAP, Aperio or HALO XML."
_XML_SUFFIXES = {".xml", ".annotations"}
_TEXT_SUFFIXES = _XML_SUFFIXES | {".geojson", ".json"}
_ARCHIVE_SUFFIXES = {".gz", ".zip"}
_CHUNK_BYTES = MEGABYTE
_SAMPLE_BYTES = 32 * MEGABYTE


@dataclass(frozen=True, slots=True, kw_only=True)
class FileContent:
    """The decompressed bytes of an annotation file."""

    chunks: Iterator[bytes]
    is_xml: bool


def is_annotation_file(path: PurePath) -> bool:
    """Whether `path` is named like an annotation file, plain or compressed."""
    suffix = path.suffix.lower()
    if suffix == ".gz":
        return path.with_suffix("").suffix.lower() in _TEXT_SUFFIXES
    return suffix == ".zip" or suffix in _TEXT_SUFFIXES


def get_annotation_stem(path: PurePath) -> str:
    """Return `path.stem`, without the second suffix of a name such as `a.geojson.gz`."""
    inner_path = PurePath(path.stem)
    if path.suffix.lower() in _ARCHIVE_SUFFIXES and inner_path.suffix.lower() in _TEXT_SUFFIXES:
        return inner_path.stem
    return path.stem


def check_nesting_depth(path: Path, depth: int) -> None:
    """Raise `UsageError` if `depth`, which the file `path` reaches, exceeds the limit."""
    if depth > MAX_NESTING_DEPTH:
        raise UsageError(
            f"{path}: the file is nested more than {MAX_NESTING_DEPTH} levels deep, the limit "
            f"for an annotation file. {EXPORT_REMEDY}"
        )


@contextmanager
def open_content(path: Path) -> Iterator[FileContent]:
    """Open a plain, gzip or ZIP file. One that exceeds a limit is refused before it is parsed."""
    SIZE_LIMIT.check_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            member = _find_member(path, archive)
            _check_expansion(path, member.file_size, member.compress_size)
            with archive.open(member) as member_stream:
                yield _build_content(path, member_stream, member.filename)
    elif suffix == ".gz":
        _check_gzip_expansion(path)
        with gzip.open(path) as gzip_stream:
            yield _build_content(path, gzip_stream, path.stem)
    else:
        with path.open("rb") as stream:
            yield _build_content(path, stream, path.name)


def _build_content(path: Path, stream: IO[bytes] | gzip.GzipFile, name: str) -> FileContent:
    def read_chunks() -> Iterator[bytes]:
        byte_count = 0
        while chunk := stream.read(_CHUNK_BYTES):
            byte_count += len(chunk)
            if path.suffix.lower() in _ARCHIVE_SUFFIXES:
                _check_expansion(path, byte_count, path.stat().st_size)
            SIZE_LIMIT.check_size(path, byte_count)
            yield chunk

    return FileContent(chunks=read_chunks(), is_xml=PurePath(name).suffix.lower() in _XML_SUFFIXES)


def _find_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Return the archive's only annotation file. Hidden files, which macOS adds, do not count."""
    members = []
    for member in archive.infolist():
        member_path = PurePosixPath(member.filename)
        if member_path.suffix.lower() in _TEXT_SUFFIXES and not member_path.name.startswith("."):
            members.append(member)
    if not members:
        raise UsageError(f"{path}: the archive holds no GeoJSON or XML file. {EXPORT_REMEDY}")
    if len(members) > 1:
        raise UsageError(
            f"{path}: the archive holds {len(members)} annotation files, such as "
            f"{members[0].filename!r} and {members[1].filename!r}. Extract the one for this image."
        )
    return members[0]


def _check_gzip_expansion(path: Path) -> None:
    """Extrapolate the size from the file's start, since gzip records it only modulo 4 GiB."""
    with path.open("rb") as compressed_stream, gzip.open(compressed_stream) as stream:
        sample_size = len(stream.read(_SAMPLE_BYTES))
        if sample_size == _SAMPLE_BYTES:
            compressed_size = path.stat().st_size
            estimated_size = sample_size * compressed_size // compressed_stream.tell()
            _check_expansion(path, estimated_size, compressed_size)


def _check_expansion(path: Path, expanded_size: int, compressed_size: int) -> None:
    SIZE_LIMIT.check_size(path, expanded_size)
    if expanded_size > max(_SAMPLE_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        raise UsageError(
            f"{path}: the file expands more than {MAX_COMPRESSION_RATIO}-fold, the limit for a "
            "compressed annotation file. If it does hold annotations, decompress it first."
        )
