"""Limits that keep a reader from decoding more than fits in memory."""

from pathseg.slides.errors import UnusableInputError
from pathseg.utils.geometry import PixelBox

MAX_UNTILED_PIXELS = 170_000_000
MAX_CHANNELS = 256


def check_channel_count(channel_count: int) -> None:
    """Raise `UnusableInputError` if `channel_count` exceeds `MAX_CHANNELS`."""
    if channel_count > MAX_CHANNELS:
        raise UnusableInputError(
            f"the image has {channel_count} channels, and the limit is {MAX_CHANNELS}. "
            "Export fewer."
        )


def build_untiled_size_error(box: PixelBox | None = None) -> UnusableInputError:
    """Build the error for an oversized image, of extent `box`, that can only be decoded whole."""
    size_clause = f"is {box.width:,} x {box.height:,} px and " if box else ""
    return UnusableInputError(
        f"the image {size_clause}has no tiles, and the limit for such an image is "
        f"{MAX_UNTILED_PIXELS // 10**6} Mpx. Save it as a tiled, pyramidal TIFF."
    )
