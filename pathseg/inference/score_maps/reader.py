"""Opening another tool's map, and reading it as log-probabilities whatever its encoding."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.inference.score_maps.class_matching import LabelToClass
from pathseg.inference.score_maps.encoding import MapEncoding, pack_label_values
from pathseg.slides.errors import (
    DamagedTileError,
    UnusableInputError,
    translate_open_errors,
    translate_read_errors,
)
from pathseg.slides.label_alignment import check_single_scene
from pathseg.slides.opening import SlideSource
from pathseg.slides.readers.array import StoredArray, open_stored_array
from pathseg.slides.slide import ChannelFormat, Slide
from pathseg.typing import Float32Array
from pathseg.utils.decode_watchdog import track_decode
from pathseg.utils.geometry import PixelBox

# The log-probability of an impossible class. A pixel where all classes have it has no prediction.
MIN_LOG_PROBABILITY = -12.0
_ASPECT_TOLERANCE = 0.02
_SCAN_TILE_SIDE = 1024
_OPEN_TIMEOUT_FACTOR = 5  # an image file is decoded whole when it is opened
_MAX_LOGIT = 1e30  # replaces infinite logits, whose differences would be NaN
_MIN_PROBABILITY_SUM = 1e-30


def open_map(source: SlideSource, image_box: PixelBox, name: str) -> Slide:
    """Open a score map as a one-level slide of its stored values.

    Parameters
    ----------
    source : path or array
    image_box : PixelBox
        The extent of the image that the map covers, whose aspect ratio identifies the map's axes.
    name : str
        Names the map in error messages.

    Raises
    ------
    SlideError
        If the map cannot be read, or does not have the proportions of the image.
    """
    with translate_open_errors(name), track_decode(name, _OPEN_TIMEOUT_FACTOR):
        array = open_stored_array(source)
    with ExitStack() as on_failure, translate_read_errors(name):
        on_failure.callback(array.close)
        raster = _align_with_image(array, image_box, name)
        check_single_scene(raster)
        raster = _drop_redundant_channels(raster)
        on_failure.pop_all()
    absolute_source = source.absolute() if isinstance(source, Path) else source
    return replace(raster, name=name, reopen=partial(open_map, absolute_source, image_box, name))


def _align_with_image(array: StoredArray, image_box: PixelBox, name: str) -> Slide:
    """Return the finest level of `array`, in the axis layout that has the image's proportions."""
    shape = array.levels[0].shape
    layouts = array.list_axis_layouts()  # each is (row axis, column axis, channel axis or None)
    matching_layouts = [
        layout
        for layout in layouts
        if _has_same_aspect(shape[layout[0]], shape[layout[1]], image_box)
    ]
    if not matching_layouts:
        is_transposed = any(
            _has_same_aspect(shape[column_axis], shape[row_axis], image_box)
            for row_axis, column_axis, _ in layouts
        )
        remedy = "Swap its rows and columns." if is_transposed else "Give a map of the whole image."
        raise UnusableInputError(
            f"the map's shape {shape} does not have the proportions of the image, which is "
            f"{image_box.height} high and {image_box.width} wide. {remedy}"
        )
    is_cube = len(shape) > 2 and len({side for side in shape if side > 1}) == 1
    has_channel_axis = matching_layouts[0][2] is not None
    if is_cube and has_channel_axis and len(matching_layouts) > 1:
        raise UnusableInputError(
            f"the map's shape {shape} does not tell which axis holds the classes. "
            "Save it as OME-TIFF."
        )
    raster = array.to_slide(matching_layouts[0])
    finest_level = raster.levels[0]
    read_tile = track_decode(name)(finest_level.read_tile)
    return replace(raster, levels=[replace(finest_level, read_tile=read_tile)])


def _has_same_aspect(height: int, width: int, image_box: PixelBox) -> bool:
    """Return whether one scale factor takes the image to this size, with rounding either way."""
    height_slack = max(1, height * _ASPECT_TOLERANCE / 2)
    width_slack = max(1, width * _ASPECT_TOLERANCE / 2)
    min_scale = max(
        (height - height_slack) / image_box.height, (width - width_slack) / image_box.width
    )
    max_scale = min(
        (height + height_slack) / image_box.height, (width + width_slack) / image_box.width
    )
    return min_scale < max_scale


def _drop_redundant_channels(raster: Slide) -> Slide:
    """Drop the opaque alpha channel of an 8-bit image, and reduce grey RGB to one channel.

    The values decide rather than the file's tags, since tifffile declares any four channels RGBA.
    """
    channels = raster.channels
    if not channels or channels.dtype != "uint8" or not 2 <= channels.count <= 4:
        return raster
    (level,) = raster.levels
    has_alpha = channels.count != 3
    is_grey = channels.count > 2
    colour_count = channels.count - 1 if has_alpha else channels.count
    has_colour_values = False
    for box in raster.box.split(_SCAN_TILE_SIDE):
        try:
            values: Any = level.read_tile(box, 1)
        except DamagedTileError:
            return raster  # `detect_map_encoding` reports it
        if has_alpha and values[..., -1].min() < np.iinfo(np.uint8).max:
            return raster
        colours = values[..., :colour_count]
        is_grey = is_grey and (colours == colours[..., :1]).all()
        has_colour_values = has_colour_values or colours.any()
        if not has_alpha and not is_grey:
            return raster
    if not has_colour_values:  # the last channel may be a class that is certain everywhere
        return raster
    kept_count = 1 if is_grey else colour_count

    def read_tile(box: PixelBox, downsample: int) -> NDArray[Any]:
        return np.asarray(level.read_tile(box, downsample))[..., :kept_count]

    return replace(
        raster,
        levels=[replace(level, read_tile=read_tile)],
        channels=ChannelFormat(kept_count, channels.dtype),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class ScoreMap:
    """A `raster` from `open_map`, with the `encoding` of its values."""

    raster: Slide
    encoding: MapEncoding

    def to_log_probabilities(
        self, label_to_class: LabelToClass, class_count: int, confidence: float
    ) -> Slide:
        """Return a lazy slide with `class_count` float32 channels of log-probabilities.

        For label and one-hot maps, `confidence` is the probability of the labelled class against
        any one other. A label that is not in `label_to_class` predicts nothing.
        """
        (level,) = self.raster.levels
        kind = self.encoding.kind
        label_scores = _build_label_scores(class_count, confidence)

        def read_tile(box: PixelBox, downsample: int) -> Float32Array:
            values: Any = level.read_tile(box, downsample)
            if kind == "labels":
                return label_scores[_lookup_classes(values, label_to_class, default=class_count)]
            if kind == "one-hot":
                class_indices = np.where(values.any(axis=2), values.argmax(axis=2), class_count)
                return label_scores[class_indices]
            if kind == "logits":
                return _convert_logits(values)
            return _convert_probabilities(values, self.encoding.probability_scale)

        return replace(
            self.raster,
            levels=[replace(level, read_tile=read_tile)],
            channels=ChannelFormat(class_count, "float32"),
            reopen=partial(self.to_log_probabilities, label_to_class, class_count, confidence),
        )


def _build_label_scores(class_count: int, confidence: float) -> Float32Array:
    """Return (K + 1, K) log-probabilities: a row for each class, then one for no prediction."""
    log_odds = np.float32(np.log(confidence / (1 - confidence)))
    class_rows = _compute_log_softmax(log_odds * np.eye(class_count, dtype=np.float32))
    return np.vstack([class_rows, np.full(class_count, np.float32(MIN_LOG_PROBABILITY))])


def _lookup_classes(
    values: NDArray[Any], label_to_class: LabelToClass, *, default: int
) -> NDArray[np.int64]:
    """Return the (H, W) class indices of (H, W, C) label `values`; `default` if not listed."""
    known_labels, class_indices = np.array(sorted(label_to_class.items())).T
    labels = pack_label_values(values)
    positions = np.searchsorted(known_labels[:-1], labels)
    return np.where(known_labels[positions] == labels, class_indices[positions], default)


def _convert_logits(values: NDArray[Any]) -> Float32Array:
    """Convert (H, W, C) logits to log-probabilities. One channel is the second of two classes."""
    logits = values.astype(np.float32)
    if logits.shape[2] == 1:
        logits = np.dstack([np.zeros_like(logits), logits])
    return _compute_log_softmax(logits.clip(-_MAX_LOGIT, _MAX_LOGIT))


def _convert_probabilities(values: NDArray[Any], scale: float) -> Float32Array:
    """Convert (H, W, C) probabilities, from 0 to `scale`, to log-probabilities.

    One channel is the second of two classes.
    """
    probabilities = values.astype(np.float32)
    if probabilities.shape[2] == 1:
        probabilities = np.dstack([scale - probabilities, probabilities])
    probabilities /= np.maximum(_sum_channels(probabilities), np.float32(_MIN_PROBABILITY_SUM))
    np.maximum(probabilities, np.float32(np.exp(MIN_LOG_PROBABILITY)), out=probabilities)
    return np.log(probabilities, out=probabilities)


def _compute_log_softmax(logits: Float32Array) -> Float32Array:
    """Return the log-softmax along the last axis, clipped at `MIN_LOG_PROBABILITY`."""
    shifted = logits - reduce(np.maximum, np.moveaxis(logits, -1, 0))[..., None]
    log_probabilities = shifted - np.log(_sum_channels(np.exp(shifted)))
    return np.maximum(log_probabilities, np.float32(MIN_LOG_PROBABILITY))


def _sum_channels(values: NDArray[Any]) -> NDArray[Any]:
    """Sum the last axis, keeping it. A matrix product is much faster than `sum` on a short axis."""
    return values @ np.ones((values.shape[-1], 1), values.dtype)
