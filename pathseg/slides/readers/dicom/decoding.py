"""Decoding one DICOM frame: every still-image transfer syntax and photometric interpretation."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import FileDataset, uid

from pathseg.slides.errors import DamagedTileError, UnusableInputError
from pathseg.slides.readers.colour_models import convert_ycbcr_to_rgb, scale_to_uint8
from pathseg.slides.readers.dicom.headers import get_number
from pathseg.slides.readers.jpeg import decode_jpeg, list_jpeg_shrink_factors
from pathseg.slides.readers.jpeg2000 import parse_jpeg2000_header
from pathseg.utils.geometry import PixelBox

_CODECS = {
    "1.2.840.10008.1.2.1.98": "native",  # Encapsulated Uncompressed
    "1.2.840.10008.1.2.8.1": "deflate",  # Deflated Image Frame Compression
    uid.RLELossless: "rle",
    **dict.fromkeys([uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit], "jpeg"),
    "1.2.840.10008.1.2.4.55": "jpeg",  # Full Progression, retired
    **dict.fromkeys([uid.JPEGLossless, uid.JPEGLosslessSV1], "jpeg-lossless"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpeg-ls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg-2000"),
    **{f"1.2.840.10008.1.2.4.{number}": "jpeg-xl" for number in (110, 111, 112)},
}
_SAMPLE_COUNTS = {
    **dict.fromkeys(["MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"], 1),
    **dict.fromkeys(["RGB", "XYB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"], 3),
    **dict.fromkeys(["YBR_PARTIAL_420", "YBR_PARTIAL_422"], 3),
}
_PARTIAL_RANGE_REFERENCE = (16, 235, 128, 240, 128, 240)
_CONVERT_REMEDY = "Export the slide from its scanner's software as JPEG or JPEG 2000 DICOM."


class FrameDecoder:
    """Decodes the frames of one instance: colour as 8-bit RGB, grey as its stored values."""

    def __init__(self, header: FileDataset, *, is_encapsulated: bool, byte_order: str) -> None:
        self.tile = PixelBox(right=header.Columns, bottom=header.Rows)
        self._codec = _choose_codec(header) if is_encapsulated else "native"
        self._photometric = str(header.get("PhotometricInterpretation") or "").strip().upper()
        self._sample_count = int(get_number(header, "SamplesPerPixel", 1))
        if _SAMPLE_COUNTS.get(self._photometric) != self._sample_count:
            raise UnusableInputError(
                f"the Photometric Interpretation {self._photometric[:16]!r} with "
                f"{self._sample_count} samples per pixel is not supported. {_CONVERT_REMEDY}"
            )
        bits_allocated = int(get_number(header, "BitsAllocated", 8))
        if bits_allocated not in {8, 16, 32}:
            raise UnusableInputError(
                f"the Bits Allocated of {bits_allocated} is not supported. {_CONVERT_REMEDY}"
            )
        kind = "i" if header.get("PixelRepresentation") else "u"
        self.dtype = np.dtype(f"{byte_order}{kind}{bits_allocated // 8}")
        self._bits_stored = int(get_number(header, "BitsStored")) or bits_allocated
        self.colour_bit_depth: float = self._bits_stored  # the reader may replace it by an estimate
        self._high_bit = int(get_number(header, "HighBit", self._bits_stored - 1))
        self._is_planar = bool(header.get("PlanarConfiguration"))
        self._palette = _read_palette(header) if self._photometric == "PALETTE COLOR" else None
        self.is_grey = self._photometric.startswith("MONOCHROME")
        self.allows_fragments = self._codec.startswith("jpeg")
        self._is_plain_jpeg = self._codec == "jpeg" and self._bits_stored == 8
        self._is_plain_jpeg &= self._sample_count == 3 and "PARTIAL" not in self._photometric
        self.shrink_factors = list_jpeg_shrink_factors(self.tile) if self._is_plain_jpeg else (1,)

    @property
    def has_undeclared_depth(self) -> bool:
        """Whether the frames are RGB whose Bits Stored only repeats a Bits Allocated over 8."""
        is_rgb = self._photometric in {"RGB", "YBR_RCT", "YBR_ICT"}
        return is_rgb and 8 < self._bits_stored == 8 * self.dtype.itemsize

    @property
    def native_frame_bytes(self) -> int:
        """The size of an uncompressed frame."""
        samples_per_pixel = 2 if self._photometric.endswith("_422") else self._sample_count
        return self.tile.area * samples_per_pixel * self.dtype.itemsize

    def decode(self, data: bytes, shrink: int) -> NDArray[Any]:
        """Decode a frame to (H, W, 1 or 3), smaller by `shrink`, one of `shrink_factors`."""
        if self._is_plain_jpeg:
            is_rgb = self._photometric == "RGB"
            return decode_jpeg(data, shrink=shrink, tables=None, stored_as_rgb=is_rgb)
        samples, is_ycbcr = self.decode_samples(data)
        return self._convert_samples(samples, is_ycbcr=is_ycbcr)

    def decode_samples(self, data: bytes) -> tuple[NDArray[Any], bool]:
        """Decode a frame to its unscaled (H, W, 1 or 3) samples, and whether they are YCbCr."""
        try:
            samples, is_ycbcr = self._decompress(data)
            samples = samples.reshape(*self.tile.shape, self._sample_count)
        except NotImplementedError as error:
            raise UnusableInputError(
                f"the {self._codec} frames are of an unsupported kind ({error}). {_CONVERT_REMEDY}"
            ) from error
        except (RuntimeError, ValueError, zlib.error) as error:
            raise DamagedTileError from error
        return samples, is_ycbcr

    def _decompress(self, data: bytes) -> tuple[NDArray[Any], bool]:
        """Return a frame's samples, and whether they are still YCbCr."""
        is_ycbcr = self._photometric.startswith("YBR") and self._photometric != "YBR_RCT"
        if self._codec == "native":
            return self._unpack_native(data), is_ycbcr
        if self._codec == "deflate":
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            return self._unpack_native(inflater.decompress(data, self.native_frame_bytes)), is_ycbcr

        import imagecodecs

        match self._codec:
            case "rle":  # planar, whatever Planar Configuration says
                planes = np.frombuffer(imagecodecs.dicomrle_decode(data, self.dtype), self.dtype)
                return planes.reshape(self._sample_count, -1)[:, : self.tile.area].T, is_ycbcr
            case "jpeg-ls":
                return imagecodecs.jpegls_decode(data), is_ycbcr
            case "jpeg-xl":
                return imagecodecs.jpegxl_decode(data), False
            case "jpeg-2000":
                # The decoder undoes the colour transform only if the codestream declares it.
                is_ycbcr = is_ycbcr and not parse_jpeg2000_header(data).has_colour_transform
                return imagecodecs.jpeg2k_decode(data, keepcolorspace=is_ycbcr), is_ycbcr
            case _:  # equal colour spaces keep libjpeg from converting
                space = "RGB" if self._sample_count == 3 else "GRAYSCALE"
                samples = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
                return samples, is_ycbcr

    def _unpack_native(self, data: bytes) -> NDArray[Any]:
        """Unpack an uncompressed frame to interleaved samples, without the unused bits."""
        sample_count = self.native_frame_bytes // self.dtype.itemsize
        samples: NDArray[Any] = np.frombuffer(data, self.dtype, sample_count)
        if self._photometric.endswith("_422"):  # Y, Y, Cb, Cr for each two pixels
            samples = samples.reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]]
        elif self._is_planar:
            samples = samples.reshape(self._sample_count, -1).T
        bits_allocated = 8 * self.dtype.itemsize
        if self._bits_stored < bits_allocated:  # the other bits may hold anything
            samples = samples << max(0, bits_allocated - 1 - self._high_bit)
            samples >>= bits_allocated - self._bits_stored
        return samples

    def _convert_samples(self, samples: NDArray[Any], *, is_ycbcr: bool) -> NDArray[Any]:
        """Apply the palette, the inversion of MONOCHROME1, or the conversion to 8-bit RGB."""
        if self._palette is not None:
            return self._palette.take(samples[..., 0], axis=0, mode="clip")
        if self.is_grey:
            samples = samples.astype(self.dtype.newbyteorder("="), copy=False)
            if self._photometric == "MONOCHROME1":  # 0 is white
                return ~samples if self.dtype.kind == "i" else 2**self._bits_stored - 1 - samples
            return samples
        if self._bits_stored != 8 or samples.dtype != np.uint8:
            samples = scale_to_uint8(samples, self.colour_bit_depth)
        if not is_ycbcr:
            return samples
        if "PARTIAL" in self._photometric:
            return convert_ycbcr_to_rgb(samples, reference=_PARTIAL_RANGE_REFERENCE)
        return convert_ycbcr_to_rgb(samples)


def _choose_codec(header: FileDataset) -> str:
    syntax = uid.UID(header.file_meta.get("TransferSyntaxUID") or "")
    if syntax not in _CODECS:
        raise UnusableInputError(
            f"the transfer syntax, {syntax.name}, is not supported: neither pydicom nor "
            f"imagecodecs has a decoder for it. {_CONVERT_REMEDY}"
        )
    return _CODECS[syntax]


def _read_palette(header: FileDataset) -> NDArray[np.uint8]:
    """Read the RGB colour of each stored value."""
    from pydicom.pixels.processing import apply_color_lut

    values = np.arange(2 ** min(16, header.BitsAllocated), dtype=np.uint16)
    try:
        colours = apply_color_lut(values, header)[:, :3]
    except (ValueError, AttributeError) as error:
        raise UnusableInputError(
            f"the palette is not usable ({error}). {_CONVERT_REMEDY}"
        ) from error
    return scale_to_uint8(colours, header.RedPaletteColorLookupTableDescriptor[2])
