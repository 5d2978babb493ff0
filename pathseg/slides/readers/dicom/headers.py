"""Parsing DICOM headers with pydicom, whose warnings quote values that can name a patient."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, BinaryIO

from pathseg.slides.readers.library_warnings import suppress_library_warnings

if TYPE_CHECKING:
    from pydicom import Dataset, FileDataset

_PER_FRAME_FUNCTIONAL_GROUPS_TAG = 0x5200_9230


def suppress_pydicom_warnings() -> AbstractContextManager[None]:
    """Drop pydicom's warnings and log records, in the calling thread only.

    pydicom converts a value on first access, so accesses belong inside the block too.
    """
    return suppress_library_warnings("pydicom")


def read_header(file: BinaryIO) -> FileDataset:
    """Parse `file` up to the per-frame functional groups, and leave its position there."""
    from pydicom.filereader import read_partial

    return read_partial(
        file, stop_when=lambda tag, _vr, _length: tag >= _PER_FRAME_FUNCTIONAL_GROUPS_TAG
    )


def get_first_item(dataset: Dataset, *sequence_keywords: str) -> Dataset:
    """Descend through the first items of nested sequences. A missing one gives an empty dataset."""
    from pydicom import Dataset

    for keyword in sequence_keywords:
        dataset = (dataset.get(keyword) or [Dataset()])[0]
    return dataset


def get_shared_group(header: Dataset, sequence_keyword: str) -> Dataset:
    """Return a functional group that holds for all frames."""
    return get_first_item(header, "SharedFunctionalGroupsSequence", sequence_keyword)


def get_numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    """Return an attribute's values; none if it is missing, empty or not numeric."""
    try:
        element = dataset[keyword]
        return tuple(map(float, element.value if element.VM > 1 else [element.value]))
    except KeyError, TypeError, ValueError:
        return ()


def get_number(dataset: Dataset, keyword: str, default: float = 0) -> float:
    """Return an attribute's first value, or `default`."""
    return next(iter(get_numbers(dataset, keyword)), default)
