"""Decoding of JPEG tiles, as TIFF and DICOM store them."""

import simplejpeg

from pathseg.slides.errors import DamagedTileError
from pathseg.typing import RgbImage
from pathseg.utils.geometry import PixelBox

_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def list_jpeg_shrink_factors(tile: PixelBox) -> tuple[int, ...]:
    """List the factors by which the decoder can shrink a `tile`; that is faster than full size."""
    return tuple(
        factor for factor in (1, 2, 4, 8) if tile.width % factor == tile.height % factor == 0
    )


def decode_jpeg(data: bytes, *, shrink: int, tables: bytes | None, stored_as_rgb: bool) -> RgbImage:
    """Decode one tile, `shrink` times smaller. Raises `DamagedTileError`.

    `tables` are the shared JPEG tables of a TIFF page. `stored_as_rgb` disables the conversion
    from YCbCr. Decoding is strict, since a lenient decoder silently fills a damaged tile with grey.
    """
    marker = _ADOBE_RGB_MARKER if stored_as_rgb else b""
    stream = b"".join([data[:2], marker, (tables or b"")[2:-2], data[2:]])
    try:
        if shrink == 1:
            return simplejpeg.decode_jpeg(stream, strict=True)
        height, width, *_ = simplejpeg.decode_jpeg_header(stream)
        return simplejpeg.decode_jpeg(
            stream, min_height=-(-height // shrink), min_width=-(-width // shrink), strict=True
        )
    except ValueError as error:
        raise DamagedTileError from error
