"""The meaning of a mask's stored values: indices, palette entries, colours or class channels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.data.class_mapping import DEFAULT_VALUE_NAMES, UNANNOTATED, ClassMapping
from pathseg.data.ground_truth import ClassIndices
from pathseg.errors import Parameter, SlideError, UsageError
from pathseg.slides.errors import translate_read_errors
from pathseg.slides.label_alignment import check_orientation
from pathseg.slides.readers.stored_image import StoredImage, read_stored_image
from pathseg.slides.slide import Slide
from pathseg.utils.geometry import PixelBox

NO_VALUE = -(2**31)  # of a pixel that is transparent, or set in no class channel
JPEG_SUFFIXES = {".jpg", ".jpeg"}
_MAX_COLOUR_COUNT = 64
_WHITE_16_BIT = 65535


@dataclass(frozen=True, slots=True, kw_only=True)
class MaskContents:
    """What a mask holds, without its pixels."""

    values: list[int]  # indices, or colours as 0xRRGGBB; never NO_VALUE
    is_colour: bool
    palette: dict[int, str]  # the colour of each index, if the file has a palette

    @property
    def colours(self) -> list[str]:
        """The `values` as "#rrggbb"; empty if they are indices."""
        return [f"#{value:06x}" for value in self.values] if self.is_colour else []


def read_mask_values(
    path: Path, box: PixelBox, class_mapping: ClassMapping, *, image: Slide | None = None
) -> tuple[NDArray[Any], MaskContents]:
    """Read the mask at `path` as one value per pixel of `box`, the extent of its image.

    Palette and grey masks hold indices, unless `class_mapping` uses colours. If the open `image`
    is passed, a mask that is not in the image's orientation raises `UsageError`. A 16-bit mask of
    only 0 and 65535 is read as 0 and 255.
    """
    try:
        stored = read_stored_image(path)
    except SlideError as error:
        raise UsageError(t"{error}") from error
    values, is_colour = _merge_channels(path, stored, class_mapping)
    if image is not None:
        with translate_read_errors(str(path)):
            check_orientation(image, values, stored.orientation)
    height, width = values.shape
    if (height, width) != box.shape:
        raise UsageError(
            f"{path}: the mask is {width} x {height} px, but its image is {box.width} x "
            f"{box.height}. Save the mask at the image's size."
        )
    if class_mapping.settings.instances:
        is_foreground = (values > 0).astype(np.uint8)
        values = _set_no_value(is_foreground, values == NO_VALUE)
        is_colour = False
    distinct_values = _list_distinct_values(values)
    if not is_colour and _is_16_bit_binary(distinct_values, class_mapping):
        values = np.minimum(values, 255)
        distinct_values = [min(value, 255) for value in distinct_values]
    if is_colour and len(distinct_values) > _MAX_COLOUR_COUNT:
        raise UsageError(
            f"{path}: the mask has {len(distinct_values):,} colours, so it is a photograph, "
            "smoothed or a JPEG. Save it as PNG, with one channel of class indices or one colour "
            "per class."
        )
    palette = {}
    if stored.palette is not None and not is_colour and not class_mapping.settings.instances:
        palette = {
            index: f"#{stored.palette[index].tobytes().hex()}"
            for index in distinct_values
            if index < len(stored.palette)
        }
    return values, MaskContents(values=distinct_values, is_colour=is_colour, palette=palette)


def _is_16_bit_binary(distinct_values: list[int], class_mapping: ClassMapping) -> bool:
    """Tell whether a mask is black and 16-bit white, where white has no name of its own."""
    is_white_unnamed = class_mapping.get_value_name(_WHITE_16_BIT) is None
    return is_white_unnamed and distinct_values in ([0, _WHITE_16_BIT], [_WHITE_16_BIT])


def _merge_channels(
    path: Path, stored: StoredImage, class_mapping: ClassMapping
) -> tuple[NDArray[Any], bool]:
    """Return (H, W) values of `stored`, and whether they are colours as 0xRRGGBB."""
    samples = _convert_to_integers(path, stored.values)
    is_rgb = stored.is_rgb
    if stored.palette is not None and class_mapping.uses_colours:
        samples = stored.palette.take(samples[..., 0], axis=0, mode="clip")
        is_rgb = True
    if is_rgb and stored.alpha is not None and stored.alpha.min() != stored.alpha.max():
        # tifffile and Pillow declare any array of four channels as RGBA.
        all_samples = np.dstack([samples, stored.alpha])
        if (np.count_nonzero(all_samples, axis=2) == 1).all():
            return _decode_class_channels(path, all_samples, class_mapping), False

    is_colour = is_rgb and class_mapping.uses_colours
    if not is_colour and (samples.shape[2] == 1 or (samples == samples[..., :1]).all()):
        values = np.ascontiguousarray(samples[..., 0])
    elif is_colour or (is_rgb and samples.max() > 1):
        if samples.max() > np.iinfo(np.uint8).max:
            samples = samples >> 8
        values = samples.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
        is_colour = True
    else:
        values = _decode_class_channels(path, samples, class_mapping)

    if stored.alpha is None or stored.alpha.min() == stored.alpha.max():
        return values, is_colour
    if values.min() == values.max() and not class_mapping.uses_colours:
        return _convert_to_integers(path, stored.alpha), False
    # Transparency adds nothing where it only hides a value of its own, such as the background's.
    is_transparent = stored.alpha == 0
    if np.isin(values[is_transparent], np.unique(values[~is_transparent])).any():
        values = _set_no_value(values, is_transparent)
    return values, is_colour


def _convert_to_integers(path: Path, samples: NDArray[Any]) -> NDArray[Any]:
    if samples.dtype == np.bool_:
        return samples.astype(np.uint8)
    if samples.dtype.kind in "iu":
        return samples
    if not (np.isfinite(samples) & (samples == np.rint(samples))).all():
        raise UsageError(f"{path}: the mask holds fractions. Save it with one integer per class.")
    return samples.astype(np.int64)


def _decode_class_channels(
    path: Path, samples: NDArray[Any], class_mapping: ClassMapping
) -> NDArray[Any]:
    """Turn (H, W, C) one-hot `samples` into indices. The first class may have no channel."""
    channel_count = samples.shape[2]
    set_counts = np.count_nonzero(samples, axis=2)
    if set_counts.max() > 1 or ((samples != 0) & (samples != samples.max())).any():
        raise UsageError(
            f"{path}: the mask's {channel_count} channels or pages overlap or are not binary, so "
            "they are not one per class. Save the mask as one channel of class indices."
        )
    indices = samples.argmax(axis=2).astype(np.int32)
    is_empty = set_counts == 0
    value_names = class_mapping.value_names
    if len(value_names) == channel_count + 1:
        return np.where(is_empty, 0, indices + 1)
    are_channels_named = len(value_names) == channel_count and value_names != DEFAULT_VALUE_NAMES
    if is_empty.any() and not are_channels_named:
        raise UsageError(
            t"{path}: some pixels are set in none of the mask's {channel_count} channels. Give "
            t"{Parameter('train.class_names')} {channel_count} names if they are unannotated, or "
            t"{channel_count + 1} if they are the first class."
        )
    return _set_no_value(indices, is_empty)


def _set_no_value(values: NDArray[Any], is_missing: NDArray[np.bool_]) -> NDArray[Any]:
    if not is_missing.any():
        return values
    return np.where(is_missing, NO_VALUE, values.astype(np.int64))


def _list_distinct_values(values: NDArray[Any]) -> list[int]:
    if values.dtype == np.uint8:
        return np.flatnonzero(cv2.calcHist([values], [0], None, [256], [0, 256])).tolist()
    return [value for value in np.unique(values).tolist() if value != NO_VALUE]


def map_values_to_classes(
    path: Path, contents: MaskContents, class_mapping: ClassMapping, *, is_binary: bool = False
) -> list[int]:
    """Return the class index of each value in `contents`, those of the mask at `path`.

    If `is_binary`, 255 stands for the value 1 in a mask that has no other value but 0. Raises
    `UsageError` for a value that has no class.
    """
    names = contents.colours
    if not contents.is_colour:
        values = contents.values
        if is_binary and set(values) <= {0, 255}:
            values = [min(value, 1) for value in values]
        names = [_require_value_name(path, value, class_mapping) for value in values]
    try:
        return [class_mapping.get_class_index(name) for name in names]
    except UsageError as error:
        raise UsageError(t"{path}: {error}") from error


def _require_value_name(path: Path, value: int, class_mapping: ClassMapping) -> str:
    name = class_mapping.get_value_name(value)
    if name is not None:
        return name
    if path.suffix.lower() in JPEG_SUFFIXES:
        raise UsageError(
            f"{path}: JPEG compression has altered the mask's values. Save the original as PNG."
        )
    raise UsageError(
        t"{path}: value {value} is none of the classes {', '.join(class_mapping.value_names)} "
        t"(counted from 0). Name every value with {Parameter('train.class_names')} or, if the "
        t"mask numbers objects, pass {Parameter('labels.instances', True)}."
    )


def read_class_mask(
    path: Path, box: PixelBox, class_mapping: ClassMapping, *, is_binary: bool = False
) -> ClassIndices:
    """Read the mask at `path` as one class index per pixel of `box`, the extent of its image.

    See `map_values_to_classes` for `is_binary`.
    """
    values, contents = read_mask_values(path, box, class_mapping)
    class_indices = map_values_to_classes(path, contents, class_mapping, is_binary=is_binary)
    if values.dtype == np.uint8:
        lookup_table = np.zeros(256, np.uint8)
        lookup_table[contents.values] = class_indices
        return cv2.LUT(values, lookup_table)
    value_indices = np.searchsorted([NO_VALUE, *contents.values], values)
    return np.array([UNANNOTATED, *class_indices], np.uint8)[value_indices]
