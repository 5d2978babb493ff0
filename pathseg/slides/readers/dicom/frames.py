"""Locating the frames of one DICOM file, and reading their bytes."""

import io
import os
import struct
import threading
from collections import defaultdict
from itertools import pairwise
from typing import Any, BinaryIO, cast

from pydicom import encaps
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

from pathseg.slides.errors import DamagedTileError, UnusableInputError
from pathseg.slides.readers.dicom.decoding import FrameDecoder
from pathseg.slides.readers.dicom.headers import get_number, read_header
from pathseg.slides.readers.dicom.series import Instance

COLUMN_POSITION_TAG = 0x0048_021E
ROW_POSITION_TAG = 0x0048_021F
Z_OFFSET_TAG = 0x0040_074A
OPTICAL_PATH_IDENTIFIER_TAG = 0x0048_0106
_EXTENDED_OFFSET_TABLE_TAG = 0x7FE0_0001
_PIXEL_DATA_TAG = 0x7FE0_0010
_COLLECTED_TAGS = {
    COLUMN_POSITION_TAG,
    ROW_POSITION_TAG,
    Z_OFFSET_TAG,
    OPTICAL_PATH_IDENTIFIER_TAG,
    _EXTENDED_OFFSET_TABLE_TAG,
}
# Per-Frame Functional Groups, Plane Position (Slide), Optical Path Identification, and an item
_ENTERED_TAGS = {0x5200_9230, 0x0048_021A, 0x0048_0207, 0xFFFE_E000}
_ITEM_GROUP = 0xFFFE
_UNDEFINED_LENGTH = 0xFFFF_FFFF
_ITEM_HEADER_BYTES = 8
_SIGNATURE_BYTES = 3  # with which all frames of a JPEG family's codec begin
_LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_SHORT_VRS = {vr.encode() for vr in STANDARD_VR} - _LONG_VRS


class FrameFile:
    """A parsed instance. Create it inside `suppress_pydicom_warnings`; any thread may then read.

    `raw_values` holds, for each collected tag, its undecoded values in the order of the frames.
    """

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.raw_values: dict[int, list[bytes]] = defaultdict(list)
        self._lock = threading.Lock()
        self._frame_offsets: list[int] | None = None
        with instance.path.open("rb") as file:
            self.header = read_header(file)
            is_implicit_vr, is_little_endian = self.header.original_encoding
            self._is_implicit_vr: bool = bool(is_implicit_vr)
            self.byte_order = "<" if is_little_endian else ">"
            inflated = cast(Any, self.header.buffer)  # set only if the whole dataset is deflated
            self._inflated_content: bytes | None = inflated.getvalue() if inflated else None
            stream = inflated or file
            try:
                pixel_vr, pixel_length = self._scan_to_pixel_data(stream)
            except struct.error:
                raise UnusableInputError(
                    "a file of the series has no Pixel Data of 8 to 32-bit integers. If the file "
                    "is incomplete, copy it again; otherwise convert the original slide again."
                ) from None
            self._pixel_offset: int = stream.tell()
        self.frame_count = int(get_number(self.header, "NumberOfFrames")) or 1
        self._is_encapsulated = pixel_length == _UNDEFINED_LENGTH
        self.decoder = FrameDecoder(
            self.header, is_encapsulated=self._is_encapsulated, byte_order=self.byte_order
        )
        self._has_swapped_bytes = (
            not is_little_endian and pixel_vr == b"OW" and self.decoder.dtype.itemsize == 1
        )

    def open(self) -> BinaryIO:
        """Open the stream that `read_frame` takes."""
        if self._inflated_content is not None:
            return io.BytesIO(self._inflated_content)
        return self.instance.path.open("rb")

    def _scan_to_pixel_data(self, file: BinaryIO) -> tuple[bytes, int]:
        """Fill `raw_values`, and return the VR and the length of Pixel Data.

        pydicom would build several datasets per frame, and a sparse level has 100,000 frames.
        """
        element_header = struct.Struct(f"{self.byte_order}HHI")
        short_length = struct.Struct(f"{self.byte_order}H")
        long_length = struct.Struct(f"{self.byte_order}I")
        while True:
            data = file.read(element_header.size)
            group, element, length = element_header.unpack(data)
            tag = group << 16 | element
            vr = b"" if self._is_implicit_vr or group == _ITEM_GROUP else data[4:6]
            if vr in _SHORT_VRS:
                (length,) = short_length.unpack(data[6:])
            elif vr in _LONG_VRS:
                (length,) = long_length.unpack(file.read(long_length.size))
            if tag == _PIXEL_DATA_TAG:
                return vr, length
            if tag in _COLLECTED_TAGS:
                self.raw_values[tag].append(file.read(length))
            elif tag not in _ENTERED_TAGS and length != _UNDEFINED_LENGTH:
                file.seek(length, os.SEEK_CUR)

    def read_frame(self, file: BinaryIO, frame_index: int) -> bytes:
        """Read a frame's encoded bytes. Raises `DamagedTileError` if the file lacks them."""
        try:
            with self._lock:
                if self._is_encapsulated:
                    return self._read_fragments(file, frame_index)
                return self._read_native_frame(file, frame_index)
        except (ValueError, IndexError, struct.error) as error:
            raise DamagedTileError from error

    def _read_native_frame(self, file: BinaryIO, frame_index: int) -> bytes:
        byte_count = self.decoder.native_frame_bytes
        start = frame_index * byte_count
        if not self._has_swapped_bytes:
            file.seek(self._pixel_offset + start)
            return file.read(byte_count)
        skipped = start % 2  # a frame of odd length shares a word with its neighbour
        file.seek(self._pixel_offset + start - skipped)
        words = bytearray(file.read((skipped + byte_count + 1) // 2 * 2))
        words[::2], words[1::2] = words[1::2], words[::2]
        return bytes(words[skipped : skipped + byte_count])

    def _read_fragments(self, file: BinaryIO, frame_index: int) -> bytes:
        if self._frame_offsets is None:
            self._frame_offsets = self._find_frame_offsets(file)
        start, *following = self._frame_offsets[frame_index : frame_index + 2]
        file.seek(start)
        items = file.read(following[0] - start) if following else file
        return b"".join(encaps.generate_fragments(items))

    def _find_frame_offsets(self, file: BinaryIO) -> list[int]:
        """Find the file offset of each frame's first fragment."""
        file.seek(self._pixel_offset)
        offsets = encaps.parse_basic_offsets(file)
        for table in self.raw_values[_EXTENDED_OFFSET_TABLE_TAG]:
            offsets = [offset for (offset,) in struct.iter_unpack("<Q", table)]
        is_ascending = all(first < second for first, second in pairwise(offsets))
        if len(offsets) == self.frame_count and is_ascending:  # 32-bit offsets wrap at 4 GB
            first_offset = file.tell()
            return [first_offset + offset for offset in offsets]

        offsets = encaps.parse_fragments(file)[1]
        if len(offsets) == self.frame_count or not self.decoder.allows_fragments:
            return offsets
        signatures = [_read_signature(file, offset) for offset in offsets]
        first_offsets = [
            offset
            for offset, signature in zip(offsets, signatures, strict=True)
            if signature == signatures[0]
        ]
        is_truncated = len(offsets) < self.frame_count
        if len(first_offsets) != self.frame_count and not is_truncated:
            raise UnusableInputError(
                f"the file declares {self.frame_count} frames, but {len(first_offsets)} were found "
                "and it has no offset table. Copy it again, or convert the original slide again."
            )
        return first_offsets


def _read_signature(file: BinaryIO, fragment_offset: int) -> bytes:
    file.seek(fragment_offset + _ITEM_HEADER_BYTES)
    return file.read(_SIGNATURE_BYTES)
