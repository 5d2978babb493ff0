"""The stored values of an image file, with no colour conversion: what a label mask needs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from pathseg.slides.errors import DamagedTileError, UnusableInputError, translate_open_errors
from pathseg.slides.readers.formats import MASK_IMAGE_FORMATS, TIFF_SIGNATURES, read_signature
from pathseg.slides.readers.image import decode_deep_samples, open_pillow_image, read_orientation
from pathseg.slides.readers.library_warnings import suppress_library_warnings
from pathseg.slides.readers.limits import MAX_UNTILED_PIXELS, check_channel_count
from pathseg.slides.readers.units import convert_dpi_to_mpp
from pathseg.utils.geometry import Spacing


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredImage:
    """Decoded samples in stored order. No inversion, palette, profile or orientation is applied."""

    values: NDArray[Any]  # (H, W, C) of the stored dtype, without alpha; pages count as channels
    is_rgb: bool = False  # whether the file declares its three channels as red, green and blue
    alpha: NDArray[Any] | None = None  # (H, W); 0 is transparent
    palette: NDArray[np.uint8] | None = None  # (N, 3): the colour of each index in `values`
    orientation: int = 1  # the declared TIFF or EXIF Orientation, 1 to 8
    format: str = "TIFF"
    stated_mpp: Spacing | None = None


def read_stored_image(path: Path) -> StoredImage:
    """Decode the finest level of `path`. Raises `SlideError` if that is not possible."""
    with translate_open_errors(str(path)):
        is_tiff = read_signature(path) in TIFF_SIGNATURES
        try:
            return _read_stored_tiff(path) if is_tiff else read_stored_pillow_image(path)
        except DamagedTileError:
            raise UnusableInputError("some tiles are damaged. Copy the file again.") from None
        except UnidentifiedImageError:
            raise UnusableInputError(
                "the file is not an image in a known format. Save it as PNG."
            ) from None


def read_stored_pillow_image(path: Path) -> StoredImage:
    """Decode a file other than TIFF. Raises Pillow's errors."""
    with open_pillow_image(path, MASK_IMAGE_FORMATS) as image:
        deep_samples = decode_deep_samples(path, image)
        values = deep_samples[0] if deep_samples else np.atleast_3d(np.asarray(image))
        palette = image.getpalette() if image.mode in {"P", "PA"} else None
        alpha = None
        if values.shape[2] in {2, 4} and image.mode != "CMYK":
            alpha = values[..., -1]
            values = values[..., :-1]
        elif image.has_transparency_data:
            alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        return StoredImage(
            values=values,
            is_rgb=values.shape[2] == 3,
            alpha=alpha,
            palette=np.array(palette, np.uint8).reshape(-1, 3) if palette else None,
            orientation=read_orientation(image),
            format=str(image.format),
            stated_mpp=convert_dpi_to_mpp(image.info.get("dpi", (0, 0))),
        )


@suppress_library_warnings("tifffile")
def _read_stored_tiff(path: Path) -> StoredImage:
    """Every page of the largest image's size is a channel, whatever axis the file gives it."""
    from tifffile import PHOTOMETRIC

    from pathseg.slides.readers.array import open_stored_slide
    from pathseg.slides.readers.tiff.colours import find_alpha_index, read_palette
    from pathseg.slides.readers.tiff.images import list_tiff_images, open_tiff_file
    from pathseg.slides.readers.tiff.segments import ChannelReader, OpenFiles, reopen_header

    with open_tiff_file(path) as tiff, OpenFiles() as files:
        images = list_tiff_images(tiff)
        largest = max(images, key=lambda image: image.box.area)
        if largest.box.area > MAX_UNTILED_PIXELS:
            raise UnusableInputError(
                f"the image is {largest.box.width:,} x {largest.box.height:,} px, and the limit "
                f"for a mask is {MAX_UNTILED_PIXELS // 10**6} Mpx. Give annotations instead."
            )
        pages = [
            page
            for image in images
            if image.box == largest.box
            for plane in image.levels[0]
            for page in plane
        ]
        if largest.is_unnamed_array:
            with open_stored_slide(path) as slide:
                values: Any = slide.levels[0].read_tile(slide.box, 1)
        else:
            check_channel_count(len(pages))
            values = ChannelReader(pages, files).read_box(largest.box)
        with reopen_header(largest.header) as header:
            stored = StoredImage(
                values=values,
                palette=read_palette(header),
                orientation=largest.orientation,
                stated_mpp=largest.mpp,
            )
    if len(pages) > 1:
        return stored
    is_colour = header.photometric in {PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR}
    if (alpha_index := find_alpha_index(header)) is not None:
        stored = replace(stored, alpha=values[..., alpha_index])
        values = np.delete(values, alpha_index, axis=2)
    if is_colour and (values[..., 3:] == values[:1, :1, 3:]).all():  # constant samples are padding
        return replace(stored, values=values[..., :3], is_rgb=True)
    return replace(stored, values=values)
