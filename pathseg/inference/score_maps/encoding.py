"""Detecting whether a map holds probabilities, logits or labels, from all of its values."""

import hashlib
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pathseg.errors import Parameter
from pathseg.settings.schema import MapKind
from pathseg.slides.errors import DamagedTileError, UnusableInputError
from pathseg.slides.readers.formats import IMAGE_FORMATS
from pathseg.slides.slide import Slide
from pathseg.utils.geometry import PixelBox
from pathseg.utils.limits import MAX_CLASSES
from pathseg.utils.threads import MapFunction

_MAX_OBVIOUS_LABEL_COUNT = 8  # so few distinct integers are labels, however large they are
_IGNORE_LABELS = {-1, 255}
_PROBABILITY_SCALES = (1, 100, 255, 65535)  # the usual stored values of probability 1
_SUM_TOLERANCE = 0.03  # relative, for the sum of a pixel's probabilities
_MAX_OVERSHOOT = 0.25  # how far cubic interpolation can take a probability outside 0 to 1
_VALUES_PER_TILE = 1 << 21


@dataclass(frozen=True, slots=True, kw_only=True)
class MapEncoding:
    """How to interpret the values of a score map."""

    kind: Literal["probabilities", "logits", "labels", "one-hot"]
    digest: bytes  # a SHA-256 of all values
    class_count: int = 0  # 0 for labels
    label_values: list[int] = field(default_factory=list)  # those that occur, except "ignore"
    has_colour_labels: bool = False  # if so, `label_values` are 0xRRGGBB
    probability_scale: float = 1  # the stored value of probability 1


@dataclass(frozen=True, slots=True, kw_only=True)
class _ValueStatistics:
    """A summary of one tile of a map, or of several."""

    digest: bytes
    min_value: float
    max_value: float
    min_sum: float  # over the channels of a pixel; sums of 0 are left out
    max_sum: float
    is_one_hot: bool  # no pixel has two non-zero channels
    label_values: set[int] | None  # None if the values are too many, or not integers
    smoothness: int  # the number of steps of 1 between successive pixels, minus all larger steps

    def merge(self, other: _ValueStatistics) -> _ValueStatistics:
        """Return the statistics of both. The digest depends on the order."""
        label_values = None
        if self.label_values and other.label_values:
            label_values = self.label_values | other.label_values
            if len(label_values) > MAX_CLASSES:
                label_values = None
        return _ValueStatistics(
            digest=hashlib.sha256(self.digest + other.digest).digest(),
            min_value=min(self.min_value, other.min_value),
            max_value=max(self.max_value, other.max_value),
            min_sum=min(self.min_sum, other.min_sum),
            max_sum=max(self.max_sum, other.max_sum),
            is_one_hot=self.is_one_hot and other.is_one_hot,
            label_values=label_values,
            smoothness=self.smoothness + other.smoothness,
        )


def pack_label_values(values: NDArray[Any]) -> NDArray[np.int64]:
    """Convert (H, W, 1) labels, or (H, W, 3) colours as 0xRRGGBB, to (H, W) integers."""
    if values.shape[2] == 1:
        return values[..., 0].astype(np.int64)
    return values.astype(np.int64) @ np.array([1 << 16, 1 << 8, 1])


def detect_map_encoding(raster: Slide, kind: MapKind, parallel_map: MapFunction) -> MapEncoding:
    """Read all of `raster`, an opened map, and return how to interpret its values.

    Raises `UnusableInputError` if they are not of `kind` or, for "auto", are ambiguous.
    """
    assert raster.channels
    channel_count = raster.channels.count
    dtype = raster.channels.dtype
    if channel_count > MAX_CLASSES:
        raise UnusableInputError(
            f"the map has {channel_count} classes, and the limit is {MAX_CLASSES}. Merge some."
        )
    tiles = raster.box.split(int(np.sqrt(_VALUES_PER_TILE / channel_count)))
    tile_statistics = parallel_map(partial(_compute_statistics, raster), tiles)
    statistics = reduce(_ValueStatistics.merge, tile_statistics)
    if kind == "auto" and channel_count == 1:
        kind = _infer_single_channel_kind(statistics, dtype)
    elif kind == "auto":
        kind = _infer_multichannel_kind(statistics, is_image_file=raster.format in IMAGE_FORMATS)

    digest = statistics.digest
    class_count = max(2, channel_count)
    if kind == "logits":
        return MapEncoding(kind="logits", digest=digest, class_count=class_count)
    if kind == "labels" and statistics.label_values:
        return MapEncoding(
            kind="labels",
            digest=digest,
            label_values=_drop_ignore_labels(statistics.label_values),
            has_colour_labels=channel_count > 1,
        )
    if channel_count > 1 and statistics.is_one_hot and statistics.min_value >= 0:
        return MapEncoding(kind="one-hot", digest=digest, class_count=class_count)
    if kind == "labels":
        raise UnusableInputError(
            f"the map holds fractions, or over {MAX_CLASSES} values. Save labels without loss, as "
            "in PNG; if they number objects, save `labels > 0`."
        )
    return MapEncoding(
        kind="probabilities",
        digest=digest,
        class_count=class_count,
        probability_scale=_infer_probability_scale(statistics, channel_count, dtype),
    )


def _infer_single_channel_kind(statistics: _ValueStatistics, dtype: str) -> MapKind:
    if statistics.label_values:
        labels = _drop_ignore_labels(statistics.label_values)
        # Low probabilities in bytes are small integers too, but they change in steps of 1.
        are_class_indices = labels[-1] < MAX_CLASSES and statistics.smoothness < 0
        if len(labels) <= _MAX_OBVIOUS_LABEL_COUNT or are_class_indices:
            return "labels"
    # Integers in the lower half of their range could be percentages, or instance numbers.
    if dtype in {"uint8", "uint16"} and statistics.max_value > np.iinfo(dtype).max / 2:
        return "probabilities"
    if statistics.min_value >= -_MAX_OVERSHOOT and statistics.max_value <= 1 + _MAX_OVERSHOOT:
        return "probabilities"
    if statistics.min_value < 0 and statistics.max_value > 1 + _MAX_OVERSHOOT:
        return "logits"
    raise _build_ambiguity_error(statistics)


def _infer_multichannel_kind(statistics: _ValueStatistics, *, is_image_file: bool) -> MapKind:
    if is_image_file and statistics.label_values:
        return "labels"
    for scale in _PROBABILITY_SCALES:
        sums_to_scale = all(
            abs(total / scale - 1) <= _SUM_TOLERANCE
            for total in (statistics.min_sum, statistics.max_sum)
        )
        if sums_to_scale and statistics.min_value >= -_MAX_OVERSHOOT * scale:
            return "probabilities"
    if statistics.label_values:
        return "labels"
    if statistics.min_value < -_MAX_OVERSHOOT:
        return "logits"
    sums = f", and sum to between {statistics.min_sum:.3g} and {statistics.max_sum:.3g}"
    raise _build_ambiguity_error(statistics, sums)


def _build_ambiguity_error(statistics: _ValueStatistics, detail: str = "") -> UnusableInputError:
    return UnusableInputError(
        t"the map's values run from {statistics.min_value:.3g} to {statistics.max_value:.3g}"
        t"{detail}, so their kind is ambiguous. Set {Parameter('maps.kind')} to probabilities, "
        t"logits or labels."
    )


def _drop_ignore_labels(label_values: set[int]) -> list[int]:
    """Return `label_values` in order, without a -1 or 255 that accompanies class indices."""
    indices = label_values - _IGNORE_LABELS
    are_class_indices = all(
        0 <= value < len(indices) + _MAX_OBVIOUS_LABEL_COUNT for value in indices
    )
    has_foreground = bool(indices - {0})
    if has_foreground and are_class_indices and label_values != {-1, 1}:
        return sorted(indices)
    return sorted(label_values)


def _infer_probability_scale(statistics: _ValueStatistics, channel_count: int, dtype: str) -> float:
    """Return the stored value of probability 1. Raises if the values exceed that range."""
    scale: float
    if channel_count > 1:
        scale = statistics.max_value  # only for the range check: channels are normalised to sum 1
    elif dtype == "uint16" or (dtype == "uint8" and statistics.max_value > 100):
        scale = np.iinfo(dtype).max
    else:
        scale = 1
    lower_limit = -_MAX_OVERSHOOT * scale
    upper_limit = (1 + _MAX_OVERSHOOT) * scale
    if lower_limit <= statistics.min_value and statistics.max_value <= upper_limit < np.inf:
        return scale
    raise UnusableInputError(
        t"the map's values run from {statistics.min_value:g} to {statistics.max_value:g}, so the "
        t"value of probability 1 is unknown. Save probabilities as floats from 0 to 1, or pass "
        t"{Parameter('maps.kind', 'logits')}."
    )


def _compute_statistics(raster: Slide, box: PixelBox) -> _ValueStatistics:
    try:
        values: NDArray[Any] = np.ascontiguousarray(raster.levels[0].read_tile(box, 1))
    except DamagedTileError:
        raise UnusableInputError("the map is damaged. Copy it again.") from None
    min_value = float(values.min())
    max_value = float(values.max())
    if np.isnan(min_value):
        raise UnusableInputError("the map holds NaN. Replace those values, as with np.nan_to_num.")

    channel_count = values.shape[2]
    sums: NDArray[Any] = np.ones(1)
    is_one_hot = False
    if channel_count > 1 and np.isfinite([min_value, max_value]).all():
        sums = values.astype(np.float32, copy=False) @ np.ones(channel_count, np.float32)
        is_one_hot = bool(np.count_nonzero(values) == np.count_nonzero(sums))

    label_values: set[int] = set()
    smoothness = 0
    has_label_layout = channel_count == 1 or (channel_count == 3 and values.dtype == np.uint8)
    if has_label_layout and max(-min_value, max_value) < 2**31:
        integers = pack_label_values(values).ravel()
        if values.dtype.kind != "f" or (integers == values.ravel()).all():
            run_values = integers[np.diff(integers, prepend=integers[0] - 1) != 0]
            label_values = set(np.unique(run_values)[: MAX_CLASSES + 1].tolist())
            smoothness = int(np.where(np.abs(np.diff(run_values)) == 1, 1, -1).sum())

    return _ValueStatistics(
        digest=hashlib.sha256(values.data).digest(),
        min_value=min_value,
        max_value=max_value,
        min_sum=sums.min(initial=np.inf, where=sums != 0),
        max_sum=sums.max(),
        is_one_hot=is_one_hot,
        label_values=label_values if len(label_values) <= MAX_CLASSES else None,
        smoothness=smoothness,
    )
