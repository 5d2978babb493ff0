"""The conversion of a TIFF image's samples to RGB, as its tags declare them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from pathseg.slides.errors import DamagedTileError, NotRgbError, UnusableInputError
from pathseg.slides.readers import colour_models
from pathseg.slides.readers.colour_models import convert_to_rgb
from pathseg.slides.readers.tiff.images import TiffImage
from pathseg.slides.readers.tiff.segments import ChannelReader, reopen_header
from pathseg.typing import RgbImage

_COLOUR_SAMPLE_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.CIELAB: 3, PHOTOMETRIC.ICCLAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}  # fmt: skip
_GREY = {PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE}
_LAB = {PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB}
_SAMPLED_TILE_COUNT = 37  # a prime, so that the tiles do not share a column
_SAMPLED_PIXELS_PER_TILE = 65_536


def read_palette(header: Any) -> NDArray[np.uint8] | None:
    """Read the (N, 3) colour map of a page. As in libtiff, one with no value over 255 is 8-bit."""
    if header.photometric != PHOTOMETRIC.PALETTE or header.colormap is None:
        return None
    colours = np.asarray(header.colormap).reshape(3, -1).T
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)


def find_alpha_index(header: Any) -> int | None:
    """Return the index of a page's alpha sample. One undeclared sample after RGB is alpha."""
    if header.photometric == PHOTOMETRIC.RGB and not header.extrasamples:
        return 3 if header.samplesperpixel == 4 else None
    first_index = header.samplesperpixel - len(header.extrasamples)
    for index, meaning in enumerate(header.extrasamples, first_index):
        if meaning != EXTRASAMPLE.UNSPECIFIED and index > 0:
            return index
    return None


class RgbConverter:
    """Converts the tiles of one level to RGB. Raises `NotRgbError` for other channels.

    What the tags leave open is inferred once from `coarsest`, the image's coarsest level.
    """

    def __init__(self, image: TiffImage, coarsest: ChannelReader) -> None:
        with reopen_header(image.header) as header:
            self._photometric = header.photometric
            self._palette = read_palette(header)
            profile = header.iccprofile
            declared_maximum = np.max(header.tags.valueof("MaxSampleValue", 0))
        self._icc_profile = profile if isinstance(profile, bytes) else None
        if self._photometric not in _COLOUR_SAMPLE_COUNTS:
            name = getattr(self._photometric, "name", self._photometric)
            raise UnusableInputError(
                f"the photometric interpretation ({name}) is not supported. Export it as RGB."
            )
        self._alpha_index = find_alpha_index(header)
        self._is_premultiplied = EXTRASAMPLE.ASSOCALPHA in header.extrasamples
        self._colour_count = _COLOUR_SAMPLE_COUNTS[self._photometric]
        self._channel_order: list[int] | None = None
        self._stored_bits = header.bitspersample
        if isinstance(header.bitspersample, tuple):  # tifffile scales RGB 5-6-5 to 8 bits
            self._stored_bits = 8
        self._colour_bit_depth: float = self._stored_bits
        self._alpha_bit_depth = self._stored_bits  # unless alpha exceeds it
        is_deep = self._stored_bits > 8 and self._palette is None
        has_channels = coarsest.sample_count > header.samplesperpixel or (
            self._photometric in _GREY and header.samplesperpixel > 1 and self._alpha_index is None
        )
        description = f"{self._stored_bits}-bit"
        if has_channels:
            description = f"a stack of {coarsest.sample_count} channels"
            self._channel_order = _find_channel_order(image, coarsest)
            if self._channel_order is None:
                raise NotRgbError(description)
            self._photometric = PHOTOMETRIC.RGB
            self._colour_count = 3
        if coarsest.sample_count < self._colour_count or coarsest.dtype.kind not in "biuf":
            raise NotRgbError(f"{coarsest.sample_count}-channel {coarsest.dtype}")
        if is_deep and self._colour_count == 1:
            raise NotRgbError(f"{description} grey")
        if is_deep or has_channels:
            samples = _sample_pixels(coarsest)
            if is_deep and self._photometric == PHOTOMETRIC.RGB:
                declared_bits = (
                    image.metadata.significant_bits or int(declared_maximum).bit_length()
                )
                self._estimate_bit_depths(samples[..., :3], declared_bits or self._stored_bits)
            if not colour_models.is_brightfield(self._convert_colours(samples)):
                raise NotRgbError(f"{description} with a dark background")
        self._uniform_alpha = None
        if self._alpha_index is not None:
            self._uniform_alpha = self._find_uniform_alpha(coarsest)

    def _estimate_bit_depths(self, rgb: NDArray[Any], declared_bits: int) -> None:
        """Set the depths of colour and of alpha from `rgb`, a (1, N, 3) sample of deep pixels."""
        self._colour_bit_depth = colour_models.estimate_colour_bit_depth(rgb, declared_bits)
        self._alpha_bit_depth = colour_models.infer_bit_depth(rgb, declared_bits)

    @property
    def is_grey(self) -> bool:
        return self._photometric in _GREY

    @property
    def rgb_profile(self) -> bytes | None:
        """The ICC profile that remains to be applied to the converted pixels."""
        is_applied = self._photometric in {*_GREY, *_LAB, PHOTOMETRIC.SEPARATED}
        return None if is_applied else self._icc_profile

    def convert_tile(self, samples: NDArray[Any]) -> RgbImage:
        """Convert (h, w, samples) stored `samples` to RGB, compositing any alpha on white."""
        colours = self._convert_colours(samples)
        if self._alpha_index is None:
            return colours
        if self._uniform_alpha is not None:
            if self._is_premultiplied and self._uniform_alpha > 0:
                return colour_models.undo_premultiplication(colours, self._uniform_alpha)
            return colours
        alpha = self._convert_alpha(samples)
        if self._is_premultiplied:
            return colour_models.composite_premultiplied(colours, alpha)
        return convert_to_rgb(np.dstack([colours, alpha]))

    def _convert_alpha(self, samples: NDArray[Any]) -> NDArray[np.uint8]:
        """Return the (h, w, 1) alpha of `samples`, whose range is the colours' or the dtype's."""
        alpha = samples[..., self._alpha_index, None]
        fits_colour_range = self._palette is None and int(alpha.max()) >> self._alpha_bit_depth == 0
        alpha_bits = self._stored_bits
        if fits_colour_range or alpha.dtype.kind == "f":
            alpha_bits = self._alpha_bit_depth
        return colour_models.scale_to_uint8(alpha, alpha_bits)

    def _find_uniform_alpha(self, reader: ChannelReader) -> int | None:
        """Return the 8-bit alpha that all pixels share, if it is not opaque and there is content.

        Such alpha says nothing about the tissue. Returns None for alpha that is to be composited.
        """
        uniform_alpha = None
        has_content = False
        for samples in _read_tiles(reader):
            alpha = self._convert_alpha(samples)
            if uniform_alpha is None:
                uniform_alpha = int(alpha.flat[0])
            if uniform_alpha == 255 or (alpha != uniform_alpha).any():
                return None
            has_content = has_content or bool(samples.any())
        return uniform_alpha if has_content else None

    def _convert_colours(self, samples: NDArray[Any]) -> RgbImage:
        if self._palette is not None:
            return self._palette.take(samples[..., 0], axis=0, mode="clip")
        if self._channel_order:
            samples = samples[..., self._channel_order]
        colours = colour_models.scale_to_uint8(
            samples[..., : self._colour_count], self._colour_bit_depth
        )
        if self._photometric == PHOTOMETRIC.MINISWHITE:
            return convert_to_rgb(255 - colours)
        if self._photometric == PHOTOMETRIC.SEPARATED:
            return colour_models.convert_cmyk_to_rgb(colours, self._icc_profile)
        if self._photometric in _LAB:
            is_signed = self._photometric == PHOTOMETRIC.CIELAB
            return colour_models.convert_lab_to_rgb(colours, is_signed=is_signed)
        return convert_to_rgb(colours)


def _find_channel_order(image: TiffImage, reader: ChannelReader) -> list[int] | None:
    """Return the indices of red, green and blue among separate channels; None if not in colour."""
    metadata = image.metadata
    if metadata.is_fluorescence or image.header.photometric != PHOTOMETRIC.MINISBLACK:
        return None
    if metadata.rgb_channels and max(metadata.rgb_channels) < reader.sample_count <= 4:
        return list(metadata.rgb_channels)
    is_channel_axis = bool({"C", "S", "Q"} & set(image.series.axes))  # Q is an unnamed axis
    if is_channel_axis and reader.sample_count == 3 and reader.dtype == np.uint8:
        return [0, 1, 2]
    return None


def _read_tiles(reader: ChannelReader, max_count: int | None = None) -> Iterator[NDArray[Any]]:
    """Yield the readable tiles, without padding; at most `max_count`, spread over the image."""
    positions = np.argwhere(reader.first.has_data)
    if max_count and len(positions) > max_count:
        positions = positions[np.linspace(0, len(positions) - 1, max_count).astype(int)]
    for row, column in positions.tolist():
        cell = reader.tile.translate_by(column * reader.tile.width, row * reader.tile.height)
        with suppress(DamagedTileError):
            if (samples := reader.read_tile(cell)) is not None:
                yield samples[(cell & reader.box).get_slices_in(cell)]


def _sample_pixels(reader: ChannelReader) -> NDArray[Any]:
    """Sample pixels from all over the image, as (1, N, samples)."""
    parts = [np.zeros((1, reader.sample_count), reader.dtype)]
    for samples in _read_tiles(reader, _SAMPLED_TILE_COUNT):
        pixels = samples.reshape(-1, reader.sample_count)
        parts.append(pixels[:: -(-len(pixels) // _SAMPLED_PIXELS_PER_TILE)].copy())
    return np.concatenate(parts)[None]
