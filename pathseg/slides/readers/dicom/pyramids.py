"""Grouping the VOLUME instances of a DICOM series into one pyramid per scanned region."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from pathseg.slides.readers.dicom.series import Instance
from pathseg.slides.readers.downsamples import infer_downsample
from pathseg.utils.geometry import Spacing

_SPACING_TOLERANCE = 0.005  # relative; PixelSpacing is often written with three digits
_ORIGIN_ROUNDING_UM = 1.0
_MAX_LEVEL_SHIFT = 0.1  # of a region's extent; a larger shift makes another region


@dataclass(slots=True)
class Pyramid:
    """The instances of one region: those of each level, by the level's downsample."""

    finest: Instance
    levels: dict[Spacing, list[Instance]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Span:
    """An instance's extent along one axis of a finer one, in the pixels of that one.

    Either may be padded to whole tiles.
    """

    start: float
    length: float
    max_padding: float
    finest_length: float
    finest_max_padding: float

    @property
    def overlaps_finest(self) -> bool:
        return -self.length < self.start < self.finest_length

    @property
    def covers_finest(self) -> bool:
        return self.length > self.finest_length - self.finest_max_padding

    @property
    def is_within_finest(self) -> bool:
        margin = _MAX_LEVEL_SHIFT * self.finest_length + self.finest_max_padding / 2
        padding = self.max_padding if abs(self.start) <= margin else 0
        end = self.start + self.length - padding
        return self.overlaps_finest and self.start >= -margin and end <= self.finest_length + margin


def group_pyramids(instances: Sequence[Instance]) -> list[Pyramid]:
    """Group `instances` by region, in the order of the regions' origins."""
    has_spacing = all(instance.mpp for instance in instances)

    def get_resolution_key(instance: Instance) -> tuple[float, int]:
        mpp = instance.mpp.mean if has_spacing and instance.mpp else 0
        return round(mpp, 3), -instance.box.area

    pyramids: list[Pyramid] = []
    for instance in sorted(instances, key=get_resolution_key):
        # A pyramid that the instance names, or else the nearest, is tried first.
        candidates = sorted(
            pyramids,
            key=lambda pyramid: (
                pyramid.finest.pyramid_uid != instance.pyramid_uid,
                math.hypot(*_measure_shift_um(pyramid.finest, instance)),
            ),
        )
        if not any(_try_add_instance(pyramid, instance) for pyramid in candidates):
            pyramids.append(Pyramid(instance, {Spacing(1, 1): [instance]}))
    return sorted(
        pyramids,
        key=lambda pyramid: (pyramid.finest.origin_mm or (0, 0), pyramid.finest.pyramid_uid),
    )


def _try_add_instance(pyramid: Pyramid, instance: Instance) -> bool:
    """Return whether `instance` shows `pyramid`'s region, and add it if it is usable as a level.

    A coarser copy that is shifted, rotated or cropped is left out: the finer level has its pixels.
    """
    finest = pyramid.finest
    downsample = _compute_level_downsample(finest, instance)
    shift_x_um, shift_y_um = _measure_shift_um(finest, instance)
    finest_mpp = finest.mpp or Spacing(1, 1)
    # An origin is the centre of the first pixel, which differs between levels.
    tolerance_um = finest_mpp.mean * downsample.mean + _ORIGIN_ROUNDING_UM
    is_aligned = max(abs(shift_x_um), abs(shift_y_um)) <= tolerance_um and all(
        math.isclose(first, second, abs_tol=1e-3)
        for first, second in zip(finest.orientation, instance.orientation, strict=True)
    )
    is_other_pyramid = _has_different_pyramid_uids(finest, instance)

    if downsample == Spacing(1, 1):  # another focal plane, optical path or concatenation part
        is_rescan = (
            is_other_pyramid
            and instance.z_um == finest.z_um
            and instance.optical_paths == finest.optical_paths
        )
        if is_rescan or not is_aligned or instance.box != finest.box:
            return False
        pyramid.levels[downsample].append(instance)
        return True

    horizontal = _Span(
        start=shift_x_um / finest_mpp.x,
        length=instance.box.width * downsample.x,
        max_padding=instance.tile.width * downsample.x,
        finest_length=finest.box.width,
        finest_max_padding=finest.tile.width + downsample.x,
    )
    vertical = _Span(
        start=shift_y_um / finest_mpp.y,
        length=instance.box.height * downsample.y,
        max_padding=instance.tile.height * downsample.y,
        finest_length=finest.box.height,
        finest_max_padding=finest.tile.height + downsample.y,
    )
    if finest.pyramid_uid and finest.pyramid_uid == instance.pyramid_uid:
        shows_region = horizontal.overlaps_finest and vertical.overlaps_finest
    else:
        shows_region = horizontal.is_within_finest and vertical.is_within_finest
    if shows_region and is_aligned and horizontal.covers_finest and vertical.covers_finest:
        pyramid.levels.setdefault(downsample, []).append(instance)
        return True
    return shows_region and not is_other_pyramid


def _measure_shift_um(finest: Instance, instance: Instance) -> tuple[float, float]:
    """Measure the origin of `instance` from that of `finest`, along its rows and its columns."""
    if finest.origin_mm is None or instance.origin_mm is None:
        return 0, 0
    x_um = (instance.origin_mm[0] - finest.origin_mm[0]) * 1000
    y_um = (instance.origin_mm[1] - finest.origin_mm[1]) * 1000
    row_x, row_y, _, column_x, column_y, _ = finest.orientation
    return x_um * row_x + y_um * row_y, x_um * column_x + y_um * column_y


def _compute_level_downsample(finest: Instance, instance: Instance) -> Spacing:
    """Compute a level's downsample from PixelSpacing, because its size may include padding."""
    by_size = infer_downsample(finest.box, instance.box)
    if finest.mpp is None or instance.mpp is None:
        return by_size
    by_spacing = Spacing(
        _round_if_close(instance.mpp.x / finest.mpp.x),
        _round_if_close(instance.mpp.y / finest.mpp.y),
    )
    if by_spacing == Spacing(1, 1):
        # Some converters copy the finest level's PixelSpacing to all levels.
        is_stale = instance.origin_mm == finest.origin_mm and (
            (instance.is_resampled and not finest.is_resampled)
            or (_is_integer(by_size) and not _has_different_pyramid_uids(finest, instance))
        )
        return by_size if is_stale else by_spacing
    is_unpadded = (
        abs(finest.box.width / by_spacing.x - instance.box.width) < 1
        and abs(finest.box.height / by_spacing.y - instance.box.height) < 1
    )
    return by_size if is_unpadded and not _is_integer(by_spacing) else by_spacing


def _is_integer(downsample: Spacing) -> bool:
    return downsample.x == downsample.y == round(downsample.x)


def _has_different_pyramid_uids(first: Instance, second: Instance) -> bool:
    return len({first.pyramid_uid, second.pyramid_uid} - {""}) == 2


def _round_if_close(ratio: float) -> float:
    return round(ratio) if math.isclose(ratio, round(ratio), rel_tol=_SPACING_TOLERANCE) else ratio
