"""Writing a DICOM object whose one long sequence would not fit in memory."""

from collections.abc import Iterable
from pathlib import Path

from pydicom import Dataset, FileDataset, dcmwrite, filewriter
from pydicom.filebase import DicomFileLike
from pydicom.tag import SequenceDelimiterTag, Tag

UTF8_CHARACTER_SET = "ISO_IR 192"
_UNDEFINED_LENGTH = 0xFFFFFFFF
MAX_VALUE_BYTES = _UNDEFINED_LENGTH - 1


def save_streamed(
    path: Path, dataset: Dataset, sequence_keyword: str, items: Iterable[Dataset]
) -> None:
    """Write `dataset` to `path`, with `items` as its sequence `sequence_keyword`.

    The value of an element may be an open file, which pydicom copies in chunks.
    """
    tag = Tag(sequence_keyword)
    with path.open("wb") as file:
        leading_elements = FileDataset(path, dataset[:tag], file_meta=dataset.file_meta)
        dcmwrite(file, leading_elements, enforce_file_format=True)
        stream = DicomFileLike(file)
        stream.is_little_endian = True
        stream.is_implicit_VR = False
        stream.write_tag(tag)
        stream.write(b"SQ\0\0")  # the value representation, and two reserved bytes
        stream.write_UL(_UNDEFINED_LENGTH)
        for item in items:
            item.is_undefined_length_sequence_item = True
            filewriter.write_sequence_item(stream, item, [UTF8_CHARACTER_SET])
        stream.write_tag(SequenceDelimiterTag)
        stream.write_UL(0)
        filewriter.write_dataset(stream, dataset[tag + 1 :], UTF8_CHARACTER_SET)
