"""Parsing of the sample format in the header of a JPEG 2000 codestream."""

from dataclasses import dataclass

_START_OF_CODESTREAM = b"\xff\x4f\xff\x51"  # the SOC and SIZ markers
_CODING_STYLE_MARKER = b"\xff\x52"
_SIZ_COMPONENTS_OFFSET = 42  # from SOC; each component has 3 bytes: depth, x step and y step
_COD_TRANSFORM_OFFSET = 8  # from the marker
_SYCC_COLOUR_BOX = b"colr\x01\x00\x00\x00\x00\x00\x12"


@dataclass(frozen=True, slots=True, kw_only=True)
class Jpeg2000Header:
    bit_depth: int
    has_colour_transform: bool  # the MCT flag: the decoder inverts the encoder's transform
    is_ycbcr: bool  # declared as sYCC or with subsampled chroma: OpenJPEG converts it to RGB


def parse_jpeg2000_header(data: bytes) -> Jpeg2000Header:
    """Parse a codestream or a JP2 file. Raises `ValueError` if the header is incomplete."""
    start = data.index(_START_OF_CODESTREAM)
    siz_length = int.from_bytes(data[start + 4 : start + 6])
    components = data[start + _SIZ_COMPONENTS_OFFSET : start + 4 + siz_length]
    offset = start + 2
    while data[offset : offset + 2] not in {_CODING_STYLE_MARKER, b""}:
        offset += 2 + int.from_bytes(data[offset + 2 : offset + 4])
    if not components or offset + _COD_TRANSFORM_OFFSET >= len(data):
        raise ValueError("the JPEG 2000 header is incomplete")
    is_subsampled = {*components[1::3], *components[2::3]} != {1}
    return Jpeg2000Header(
        bit_depth=(components[0] & 0x7F) + 1,
        has_colour_transform=bool(data[offset + _COD_TRANSFORM_OFFSET]),
        is_ycbcr=is_subsampled or _SYCC_COLOUR_BOX in data[:start],
    )
