"""Plain images, such as PNG and JPEG, and RGB arrays, as slides of one level."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from pathseg.slides.errors import NotRgbError, UnusableInputError
from pathseg.slides.orientation import parse_orientation
from pathseg.slides.readers import colour_models
from pathseg.slides.readers.colour_models import GREY_WARNING, convert_to_rgb
from pathseg.slides.readers.formats import IMAGE_FORMATS, build_unknown_format_error
from pathseg.slides.readers.jpeg2000 import parse_jpeg2000_header
from pathseg.slides.readers.library_warnings import suppress_library_warnings
from pathseg.slides.readers.limits import MAX_UNTILED_PIXELS, build_untiled_size_error
from pathseg.slides.readers.units import convert_dpi_to_mpp
from pathseg.slides.slide import ChannelFormat, Level, Scene, Slide
from pathseg.typing import RgbImage
from pathseg.utils.geometry import PixelBox, Spacing

_TILE = PixelBox(right=512, bottom=512)
_GREY_MODES = {"1", "L", "LA"}
_COLOUR_MODES = {"RGB", "RGBA", "P", "PA", "CMYK", "YCbCr"}
_PNG_BIT_DEPTH_OFFSET = 24
_MAX_JPEG2000_HEADER_BYTES = 4_000_000  # an ICC profile precedes the codestream
_BRIGHTNESS_SAMPLE_COUNT = 1_000_000


def read_image_scenes(source: Path | NDArray[Any], *, any_channels: bool) -> list[Scene]:
    """List the only scene of a plain image, an array or, with `any_channels`, a Zarr store."""
    open_source = _open_any_channels if any_channels else _open_as_rgb
    return [Scene.from_sole_plane(partial(open_source, source))]


def _open_as_rgb(source: Path | NDArray[Any]) -> Slide:
    return _open_rgb_array(source) if isinstance(source, np.ndarray) else _open_rgb_image(source)


def _open_any_channels(source: Path | NDArray[Any]) -> Slide:
    """Open `source` as RGB if it is in colour, and otherwise with its stored channels."""
    from pathseg.slides.readers.array import open_stored_slide

    if isinstance(source, Path) and source.suffix.lower() == ".npy":
        slide = open_stored_slide(source)
        if slide.channels == ChannelFormat(3, "uint8"):
            return replace(slide, channels=None, is_plain_image=True)
        return slide
    if isinstance(source, np.ndarray) or not source.is_dir():
        with suppress(NotRgbError):
            slide = _open_as_rgb(source)
            if GREY_WARNING not in slide.warnings:
                return slide
            slide.close()
    return open_stored_slide(source)


def open_pillow_image(path: Path, formats: Sequence[str] = IMAGE_FORMATS) -> Image.Image:
    """Open a file in one of Pillow's `formats` without decoding it, unless it is too large."""
    try:
        with suppress_library_warnings("PIL"):  # it warns of sizes within our own limit
            image = Image.open(path, formats=list(formats))
    except Image.DecompressionBombError:
        raise build_untiled_size_error() from None
    box = PixelBox(right=image.width, bottom=image.height)
    if box.area > MAX_UNTILED_PIXELS:
        image.close()
        raise build_untiled_size_error(box)
    return image


def read_orientation(image: Image.Image) -> int:
    """Read the EXIF or XMP Orientation of `image`. PNG's own `getexif` would decode the pixels."""
    try:
        with suppress_library_warnings("PIL"):
            return parse_orientation(Image.Image.getexif(image).get(ExifTags.Base.Orientation))
    except Exception:  # the parser raises any type, and the pixels do not depend on the tag
        return 1


def decode_deep_samples(path: Path, image: Image.Image) -> tuple[NDArray[Any], int] | None:
    """Return the (H, W, 2 to 4) samples and bit depth of a file that Pillow would cut to 8 bits.

    `image` is `path` as Pillow opened it. Returns None for any other file.
    """
    if image.format not in {"PNG", "JPEG2000"} or len(image.getbands()) == 1:
        return None
    with path.open("rb") as file:
        if image.format == "PNG":
            bit_depth = file.read(_PNG_BIT_DEPTH_OFFSET + 1)[-1]
        else:
            bit_depth = parse_jpeg2000_header(file.read(_MAX_JPEG2000_HEADER_BYTES)).bit_depth
    if bit_depth <= 8:
        return None
    import imagecodecs

    decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
    return decode(path.read_bytes()), bit_depth


def _open_rgb_image(path: Path) -> Slide:
    """Open an image file as RGB. An 8-bit file is decoded only when it is first read."""
    with ExitStack() as on_failure:
        try:
            image = open_pillow_image(path)
        except UnidentifiedImageError:
            raise build_unknown_format_error(path.suffix) from None
        on_failure.callback(image.close)
        if image.mode not in _GREY_MODES | _COLOUR_MODES:
            raise NotRgbError("16-bit grey" if image.mode.startswith("I") else image.mode)
        if deep_samples := decode_deep_samples(path, image):
            slide = _open_rgb_array(_convert_deep_samples(*deep_samples))
        else:
            box = PixelBox(right=image.width, bottom=image.height)
            slide = Slide(
                format="",
                levels=[_build_level(box, _build_crop_reader(image))],
                is_plain_image=True,
            )
        has_rgb_profile = image.mode not in {*_GREY_MODES, "CMYK"}
        return replace(
            slide,
            format=str(image.format),
            stated_mpp=convert_dpi_to_mpp(image.info.get("dpi", (0, 0))),
            icc_profile=image.info.get("icc_profile") if has_rgb_profile else None,
            orientation=read_orientation(image),
            warnings=[GREY_WARNING] if image.mode in _GREY_MODES else [],
            close=on_failure.pop_all().close,
        )


def _convert_deep_samples(samples: NDArray[Any], declared_bits: int) -> NDArray[np.uint8]:
    """Scale `samples` to 8-bit RGB or RGBA. Raises `NotRgbError` unless they are brightfield."""
    if samples.shape[2] < 3:
        raise NotRgbError(f"{declared_bits}-bit grey")
    step = int(np.sqrt(samples[..., 0].size / _BRIGHTNESS_SAMPLE_COUNT)) + 1
    colour_bits = colour_models.estimate_colour_bit_depth(
        samples[::step, ::step, :3], declared_bits
    )
    alpha_bits = colour_models.infer_bit_depth(samples[..., 3:], declared_bits)
    pixels = np.empty(samples.shape, np.uint8)
    for row_index, row in enumerate(samples):  # by rows, to limit the floating-point copy
        pixels[row_index, :, :3] = colour_models.scale_to_uint8(row[:, :3], colour_bits)
        pixels[row_index, :, 3:] = colour_models.scale_to_uint8(row[:, 3:], alpha_bits)
    if not colour_models.is_brightfield(pixels[::step, ::step, :3]):
        raise NotRgbError(f"{declared_bits}-bit with a dark background")
    return pixels


def _build_crop_reader(image: Image.Image) -> Callable[[PixelBox], RgbImage]:
    """Build a thread-safe function that returns a box of `image` as RGB."""
    lock = threading.Lock()

    @cache
    def is_alpha_used() -> bool:
        """Whether to composite. Uniform alpha is ignored, unless the image is all zeros."""
        if image.mode not in {"RGBA", "LA"}:
            return image.has_transparency_data
        corner_alpha = image.crop((0, 0, 1, 1)).getchannel("A").getpixel((0, 0))
        if corner_alpha == 255:  # if that is uniform, compositing changes nothing
            return True
        min_alpha, max_alpha = image.getchannel("A").getextrema()
        return min_alpha != max_alpha or not image.getbbox(alpha_only=False)

    def read_crop(box: PixelBox) -> RgbImage:
        with lock:  # the first crop decodes the file
            try:
                tile = image.crop((box.left, box.top, box.right, box.bottom))
            except (OSError, SyntaxError) as error:
                raise UnusableInputError(
                    f"the file is damaged ({error}). Copy it again."
                ) from error
            mode = "RGBA" if is_alpha_used() else "RGB"
        if tile.mode == "CMYK":
            return colour_models.convert_cmyk_to_rgb(np.asarray(tile), tile.info.get("icc_profile"))
        return convert_to_rgb(np.asarray(tile.convert(mode)))

    return read_crop


def _open_rgb_array(pixels: NDArray[Any]) -> Slide:
    """Open uint8 grey, RGB or RGBA `pixels`. Uniform alpha is ignored, unless all values are 0."""
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in {(), (3,), (4,)} or pixels.ndim < 2:
        raise NotRgbError(f"{pixels.dtype} of shape {pixels.shape}")
    channels = np.atleast_3d(pixels)
    if channels.shape[2] == 4 and channels.any() and np.ptp(channels[..., 3]) == 0:
        channels = channels[..., :3]
    return Slide(
        format="array",
        is_plain_image=True,
        levels=[
            _build_level(
                PixelBox.from_shape(pixels.shape),
                lambda box: convert_to_rgb(channels[box.slices]),
            )
        ],
        warnings=[GREY_WARNING] if pixels.ndim == 2 else [],
    )


def _build_level(box: PixelBox, read_crop: Callable[[PixelBox], RgbImage]) -> Level:
    return Level(
        box=box,
        downsample=Spacing(1, 1),
        tile=_TILE,
        read_tile=lambda cell, _: read_crop(cell & box),
    )
