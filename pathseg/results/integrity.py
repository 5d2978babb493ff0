"""Detection of result files that are missing, empty or truncated, as after a power cut.

A summary records the size of each file. A file of that size is intact unless it ends in zeros. Any
other file is checked against its format, so that a file which a user has edited counts as intact.
"""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pathseg.errors import ResultError
from pathseg.results.components import COMPONENTS, find_file_owner
from pathseg.results.file_names import EXPORT_FILES, OUTPUT_FILES
from pathseg.results.label_store import STORE_SUFFIX, LabelStore, list_store_files
from pathseg.results.summary import FileSize, Summary
from pathseg.slides.readers.library_warnings import suppress_library_warnings
from pathseg.utils.geometry import PixelBox

_TAIL_BYTES = 256
_ZERO_FILL_BYTES = 8  # a file that ends in this many zeros may have lost its last writes
_MAX_PARSED_JSON_BYTES = 32_000_000
_GEOJSON_END = b"\n]}\n"
_DICOM_SEQUENCE_END = b"\xfe\xff\xdd\xe0\0\0\0\0"
_END_MARKERS = {
    ".png": b"IEND\xaeB`\x82",
    ".jpg": b"\xff\xd9",
    ".js": b"]});\n",
    ".parquet": b"PAR1",
    ".xml": b"</ASAP_Annotations>",
}


def measure_file(path: Path) -> FileSize:
    """Measure the file or the Zarr store at `path`."""
    paths = list_store_files(path).zarr_files if path.is_dir() else [path]
    return FileSize(bytes=sum(member.stat().st_size for member in paths), file_count=len(paths))


def find_damaged_files(
    directory: Path, summary: Summary, names: Collection[str] = OUTPUT_FILES
) -> list[str]:
    """Return those of `names` that `summary` lists, and are missing or damaged in `directory`."""
    sizes = summary.get("file_sizes", {})
    return [
        name
        for name in summary["files"]
        if name in names and not is_intact(directory / name, sizes.get(name))
    ]


def check_files(directory: Path, summary: Summary, names: Collection[str]) -> None:
    """Raise `ResultError` if one of the files `names` of the result in `directory` is damaged."""
    if damaged_names := find_damaged_files(directory, summary, names):
        raise ResultError(f"{directory}: {describe_damage(summary, damaged_names[0])}")


def get_producing_command(summary: Summary, name: str) -> str:
    """Return the subcommand that writes the file `name` of the result with `summary`."""
    if name in EXPORT_FILES:
        return "export"
    return COMPONENTS[find_file_owner(name, summary.keys()) or "labels"].command


def describe_damage(summary: Summary, name: str) -> str:
    """Return the cause and the remedy for the damaged file `name` of the result with `summary`."""
    command = get_producing_command(summary, name)
    return f"{name} is missing, empty or truncated. Run `pathseg {command}` again to repair it."


def is_intact(path: Path, recorded_size: FileSize | None = None) -> bool:
    """Return whether a file or store is complete. `recorded_size` is from its publication."""
    try:
        if path.suffix == STORE_SUFFIX:
            return _is_store_intact(path, recorded_size)
        return _is_file_intact(path, recorded_size)
    except FileNotFoundError, IsADirectoryError, NotADirectoryError:
        return False


def try_open_store(path: Path) -> LabelStore | None:
    """Open the store at `path`, or return None if it is missing or its metadata is damaged."""
    try:
        return LabelStore.open(path)
    except FileNotFoundError, ValueError, LookupError, TypeError:
        return None


def is_chunk_readable(store: LabelStore, box: PixelBox, level: int = 0) -> bool:
    """Return whether the chunks of `store` in `box` of the pyramid level `level` can be decoded."""
    try:
        store.read(box, level)
    except RuntimeError, ValueError:
        return False
    return True


def _is_store_intact(path: Path, recorded_size: FileSize | None) -> bool:
    if recorded_size:
        actual_size = measure_file(path)
        if actual_size["file_count"] < recorded_size["file_count"]:
            return False
        # Each chunk ends in a checksum, and each metadata file in a brace.
        tails = map(_read_tail, list_store_files(path).zarr_files)
        if actual_size == recorded_size and not any(map(_is_zero_filled, tails)):
            return True
    store = try_open_store(path)
    return store is not None and all(
        is_chunk_readable(store, box, level)
        for level in range(len(store.levels))
        for box in store.list_written_chunks(level)
    )


def _is_file_intact(path: Path, recorded_size: FileSize | None) -> bool:
    byte_count = path.stat().st_size
    tail = _read_tail(path)
    if recorded_size and byte_count >= recorded_size["bytes"] and not _is_zero_filled(tail):
        return True
    if path.suffix == ".geojson":
        return tail.endswith(_GEOJSON_END) or _is_valid_json(path)
    if path.suffix == ".dcm":
        return tail.endswith(_DICOM_SEQUENCE_END) or _is_dicom_complete(path)
    if path.suffix == ".tiff":
        return _is_tiff_complete(path)
    if path.suffix == ".csv":
        return tail.endswith(b"\n")
    return _END_MARKERS[path.suffix] in tail


def _read_tail(path: Path) -> bytes:
    with path.open("rb") as file:
        byte_count = file.seek(0, os.SEEK_END)
        file.seek(max(0, byte_count - _TAIL_BYTES))
        return file.read()


def _is_zero_filled(tail: bytes) -> bool:
    """Return whether the file that ends in `tail` is empty, or ends in a run of zeros."""
    return not any(tail[-_ZERO_FILL_BYTES:])


def _is_valid_json(path: Path) -> bool:
    if path.stat().st_size > _MAX_PARSED_JSON_BYTES:
        return _read_tail(path).rstrip().endswith(b"\n}")
    try:
        json.loads(path.read_bytes())
    except ValueError, RecursionError:
        return False
    return True


def _is_tiff_complete(path: Path) -> bool:
    import tifffile

    try:
        with suppress_library_warnings("tifffile"), tifffile.TiffFile(path) as tiff:
            base_page = tiff.pages.first
            sub_pages = list(base_page.pages or ())
            end_offset = max(
                offset + byte_count
                for page in (base_page, *sub_pages)
                for offset, byte_count in zip(page.dataoffsets, page.databytecounts, strict=True)
            )
            has_all_levels = len(sub_pages) == len(base_page.subifds or ())
    except Exception:  # the parser raises many types on a truncated file
        return False
    return has_all_levels and end_offset <= path.stat().st_size


def _is_dicom_complete(path: Path) -> bool:
    import pydicom

    try:
        dataset = pydicom.dcmread(path, defer_size=_TAIL_BYTES)
        last_element: Any = dataset.get_item(max(dataset.keys()), keep_deferred=True)
        end_offset = last_element.value_tell + last_element.length
    except Exception:  # the parser raises many types on a truncated file
        return False
    has_segmentation = "PixelData" in dataset
    has_annotations = "AnnotationGroupSequence" in dataset and "ContentLabel" in dataset
    return (has_segmentation or has_annotations) and end_offset == path.stat().st_size
