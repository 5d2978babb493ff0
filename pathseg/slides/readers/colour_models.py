"""Conversions of stored samples to 8-bit RGB, shared by all readers."""

import io
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from pathseg.typing import RgbImage
from pathseg.utils.optical_density import WHITE

GREY_WARNING = "The image is grey; it was converted to RGB."
BT601_COEFFICIENTS = (0.299, 0.587, 0.114)
FULL_RANGE_REFERENCE = (0, 255, 128, 255, 128, 255)
_CAMERA_BIT_DEPTHS = (8, 10, 12, 14, 16, 32)
_MAX_NORMALISED_VALUE = 1.5  # floating-point white is 1, and filters overshoot it
_HOT_PIXEL_FRACTION = 1e-4
# Of a camera's range. Dense tissue without glass reaches about 0.65, and 15 of 16 bits reach 0.5.
_MIN_WHITE_FRACTION = 0.55
_MIN_BRIGHTFIELD_MEDIAN = 90  # of 255; one saturated fluorescence channel of three gives 85


def convert_to_rgb(
    pixels: NDArray[np.uint8], background: int | tuple[int, ...] = WHITE
) -> RgbImage:
    """Convert (H, W, 1 to 4) grey or RGB `pixels` to RGB, compositing any alpha on `background`."""
    if pixels.shape[2] in (2, 4):
        alpha = pixels[..., -1:]
        pixels = pixels[..., :-1]
        if alpha.min() < 255:
            opacity = alpha.astype(np.uint16)
            weighted_background = np.asarray(background, np.uint16) * (255 - opacity)
            pixels = ((pixels * opacity + weighted_background + 127) // 255).astype(np.uint8)
    return pixels if pixels.shape[2] == 3 else np.repeat(pixels, 3, axis=2)


def convert_ycbcr_to_rgb(
    samples: NDArray[np.uint8],
    coefficients: Sequence[float] = BT601_COEFFICIENTS,
    reference: Sequence[float] = FULL_RANGE_REFERENCE,
) -> RgbImage:
    """Convert (H, W, 3) `samples` by TIFF 6.0, section 21; the defaults are those of JPEG.

    `coefficients` are the weights of red, green and blue in luma. `reference` holds the codes of
    black and white for each of Y, Cb and Cr.
    """
    red, green, blue = coefficients
    black = np.array(reference[0::2], np.float32)
    scale = np.array([255, 127, 127]) / (np.array(reference[1::2]) - black)
    to_rgb = np.array(
        [
            [1, 1, 1],
            [0, -(2 - 2 * blue) * blue / green, 2 - 2 * blue],
            [2 - 2 * red, -(2 - 2 * red) * red / green, 0],
        ]
    )
    rgb = (samples - black) @ (scale[:, None] * to_rgb).astype(np.float32)
    return (rgb + 0.5).clip(0, 255).astype(np.uint8)


def convert_cmyk_to_rgb(samples: NDArray[np.uint8], icc_profile: bytes | None) -> RgbImage:
    """Convert (H, W, 4) ink amounts through `icc_profile`, or as ideal inks if it is unusable."""
    image = Image.frombytes("CMYK", samples.shape[1::-1], samples.tobytes())
    transform = build_srgb_transform(icc_profile, "CMYK") if icc_profile else None
    return np.asarray(transform.apply(image) if transform else image.convert("RGB"))


def convert_lab_to_rgb(samples: NDArray[np.uint8], *, is_signed: bool) -> RgbImage:
    """Convert (H, W, 3) CIE L*a*b*, whose a* and b* are signed bytes or are offset by 128."""
    if not is_signed:
        samples = samples ^ np.array([0, 128, 128], np.uint8)
    image = Image.frombytes("LAB", samples.shape[1::-1], samples.tobytes())
    return np.asarray(build_srgb_transform(None, "LAB").apply(image))


@lru_cache(8)
def build_srgb_transform(icc_profile: bytes | None, mode: str = "RGB") -> Any:
    """Build the transform from Pillow's `mode` to sRGB; None if `icc_profile` is unusable.

    Without a profile, the source is CIE L*a*b*.
    """
    try:
        source = (
            ImageCms.createProfile("LAB")
            if icc_profile is None
            else ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        )
        return ImageCms.buildTransform(
            source,
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # its one-pixel cache is not safe between threads
        )
    except OSError, ImageCms.PyCMSError:
        return None


def infer_bit_depth(samples: NDArray[Any], declared_bits: int | None = None) -> int:
    """Infer the significant bits of `samples`, or 0 for floating-point values from 0 to 1.

    Cameras store 10, 12 or 14 bits in 16-bit samples and seldom declare it. `declared_bits` counts
    if it is less than the samples' size and no value exceeds it.
    """
    maximum = float(np.max(samples, initial=0, where=np.isfinite(samples)))
    if samples.dtype.kind == "f" and maximum <= _MAX_NORMALISED_VALUE:
        return 0
    needed_bits = int(maximum).bit_length()
    if declared_bits and needed_bits <= declared_bits < 8 * samples.dtype.itemsize:
        return declared_bits
    return next((bits for bits in _CAMERA_BIT_DEPTHS if bits >= needed_bits), needed_bits)


def estimate_colour_bit_depth(samples: NDArray[Any], declared_bits: int | None = None) -> float:
    """Estimate log2 of the value of white in (..., 3) RGB `samples`, ignoring hot pixels.

    It is `infer_bit_depth` of the other pixels if that is declared, is at most 8, or is a range
    that they fill to over half. Otherwise it is the fractional depth that scales white to 255.
    """
    brightness = np.nan_to_num(samples, nan=0, posinf=0).max(axis=-1).ravel()
    if not brightness.size:
        return infer_bit_depth(samples, declared_bits)
    white_rank = max(0, brightness.size - 1 - math.ceil(_HOT_PIXEL_FRACTION * brightness.size))
    white = np.partition(brightness, white_rank)[white_rank]
    bit_depth = infer_bit_depth(np.asarray(white), declared_bits)
    is_declared = bit_depth == declared_bits and bit_depth < 8 * samples.dtype.itemsize
    if is_declared or bit_depth <= 8 or float(white) >= _MIN_WHITE_FRACTION * 2**bit_depth:
        return bit_depth
    return 8 + math.log2(float(white) / 255.5)


def scale_to_uint8(samples: NDArray[Any], bit_depth: float) -> NDArray[np.uint8]:
    """Scale `samples` from `bit_depth` significant bits to 8. A depth of 0 means 0.0 to 1.0."""
    if bit_depth == 8 and samples.dtype == np.uint8:
        return samples
    if bit_depth < 8:
        scaled = samples * np.float32(255 / max(1, 2**bit_depth - 1)) + 0.5
    else:
        scaled = samples * np.float32(2.0 ** (8 - bit_depth))
    return np.nan_to_num(scaled, nan=255, copy=False).clip(0, 255).astype(np.uint8)


def is_brightfield(pixels: RgbImage) -> bool:
    """Whether (..., 3) `pixels` are as bright as transmitted light. Black padding is left out."""
    brightness = pixels.mean(axis=-1, dtype=np.float32)
    scanned = brightness[brightness > 0]
    return bool(scanned.size and np.median(scanned) >= _MIN_BRIGHTFIELD_MEDIAN)


def composite_premultiplied(colours: RgbImage, alpha: NDArray[np.uint8]) -> RgbImage:
    """Composite (H, W, 3) `colours`, already multiplied by (H, W, 1) `alpha`, on white."""
    return np.minimum(colours, alpha) + (255 - alpha)


def undo_premultiplication(colours: RgbImage, alpha: int) -> RgbImage:
    """Return the opaque form of `colours`, which were multiplied by `alpha`, from 1 to 255."""
    return (colours * np.float32(255 / alpha) + 0.5).clip(0, 255).astype(np.uint8)
