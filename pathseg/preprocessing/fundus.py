"""Fundus photographs: detection of the round field of view, and illumination correction."""

from dataclasses import dataclass

import cv2
import numpy as np

from pathseg.slides.errors import UnusableInputError
from pathseg.slides.slide import Slide
from pathseg.slides.view import SlideView
from pathseg.typing import Float32Array, Mask, RgbImage
from pathseg.utils.morphology import erode_mask, label_components

NEUTRAL_GREY = 150  # the corrected value of a pixel that is as bright as its surroundings
_MAX_PHOTOGRAPH_PIXELS = 100_000_000
_DETECTION_SIDE = 1024  # pixels
_ZOOM_TOLERANCE = 0.03  # a field this close to the target size is not resampled, which would blur

_MAX_SURROUND_LEVEL = 60
_THRESHOLD_CONTRAST_DIVISOR = 12
_THRESHOLD_MARGIN_BOUNDS = (4, 20)  # grey levels above the surround
_MIN_FILL_FRACTION = 0.5  # of the square on the field's diameter; a disc fills 0.785
_MAX_FILL_FRACTION = 0.85
_MAX_FIELD_FRACTION = 0.98  # of the photograph's area
_MIN_DIAMETER_FRACTION = 1 / 4  # of the photograph's longer side

_ILLUMINATION_RADIUS = 1 / 28  # of the diameter: wider than any vessel
_ILLUMINATION_DOWNSAMPLE = 4
_RIM_WIDTH = 1 / 50  # of the diameter
_MAX_RIM_FADING = 0.15  # a log ratio
_MARGIN_DIVISOR = 400  # the valid area is eroded by the diameter over this
_TARGET_CONTRAST = 10  # grey levels for the green channel's mean absolute deviation
_LOG_TABLE = np.log(np.arange(256, dtype=np.float32) + 10)


@dataclass(frozen=True, slots=True, kw_only=True)
class FundusImage:
    """A photograph, resized so that its field of view has a given diameter."""

    view: SlideView
    field_mask: Mask  # (H, W): the field of view
    pixels: RgbImage  # with uniform illumination and a standard contrast; grey outside the field

    @classmethod
    def from_slide(cls, slide: Slide, diameter: float) -> FundusImage:
        """Read `slide` with a field of `diameter` pixels. Raises `UnusableInputError` if none."""
        zoom = diameter / measure_field_diameter(slide)
        if abs(zoom - 1) < _ZOOM_TOLERANCE:
            zoom = 1.0
        view = SlideView(slide, slide.box.resize_by(zoom))
        rgb = _read_photograph(view)
        field_mask = _detect_field_of_view(rgb)
        pixels = _correct_illumination(rgb, field_mask, diameter)
        return cls(view=view, field_mask=field_mask, pixels=pixels)


def measure_field_diameter(slide: Slide) -> float:
    """Measure the field of view of `slide` in level-0 pixels. Two opposite sides may be cut off.

    Raises `UnusableInputError` if there is no round field in a dark surround.
    """
    if slide.box.area > _MAX_PHOTOGRAPH_PIXELS:
        raise _build_missing_field_error()
    zoom = min(1.0, _DETECTION_SIDE / max(slide.box.shape))
    view = SlideView(slide, slide.box.resize_by(zoom))
    field_mask = _detect_field_of_view(_read_photograph(view))
    _, _, width, height = cv2.boundingRect(field_mask.view(np.uint8))
    diameter = max(width, height)
    is_round = _MIN_FILL_FRACTION < np.count_nonzero(field_mask) / diameter**2 < _MAX_FILL_FRACTION
    has_surround = field_mask.mean() <= _MAX_FIELD_FRACTION
    is_large_enough = diameter >= max(field_mask.shape) * _MIN_DIAMETER_FRACTION
    if not (is_round and has_surround and is_large_enough):
        raise _build_missing_field_error()
    return float(diameter * view.downsample.mean)


def _build_missing_field_error() -> UnusableInputError:
    return UnusableInputError(
        "the image shows no round field of view in a dark surround, which this model takes its "
        "scale from. Give a whole fundus photograph, or choose another model."
    )


def _read_photograph(view: SlideView) -> RgbImage:
    region = view.read(view.box)
    if region.unreadable.any():
        raise UnusableInputError("some tiles are damaged. Copy the file again.")
    return region.values


def _detect_field_of_view(rgb: RgbImage) -> Mask:
    """Return the convex hull of the largest component that is brighter than the corners."""
    brightness = cv2.medianBlur(rgb.max(axis=2), 5)
    surround_level = np.median([brightness[[0, 0, -1, -1], [0, -1, 0, -1]]])
    field_level = np.percentile(brightness, 90)
    contrast = field_level - surround_level
    margin = np.clip(contrast / _THRESHOLD_CONTRAST_DIVISOR, *_THRESHOLD_MARGIN_BOUNDS)
    labels, areas = label_components(brightness > surround_level + margin, 4)
    if len(areas) < 2 or surround_level > min(_MAX_SURROUND_LEVEL, field_level / 2):
        raise _build_missing_field_error()
    largest_component = (labels == 1 + areas[1:].argmax()).view(np.uint8)
    hull = cv2.convexHull(cv2.findNonZero(largest_component))
    return cv2.fillConvexPoly(largest_component, hull, 1).view(np.bool_)


def _correct_illumination(rgb: RgbImage, field_mask: Mask, diameter: float) -> RgbImage:
    """Show each pixel's log ratio to the local illumination, around `NEUTRAL_GREY`.

    A faded rim would resemble a vessel. It is masked by its red, which vessels hardly absorb.
    """
    is_rim = ~erode_mask(field_mask, round(diameter * _RIM_WIDTH))
    red_ratios = _compute_log_ratios(rgb, field_mask, diameter)[..., 0]
    is_faded = is_rim & (red_ratios < -_MAX_RIM_FADING)
    margin = max(1, round(diameter / _MARGIN_DIVISOR))
    is_valid = erode_mask(field_mask & ~is_faded, margin)
    ratios = _compute_log_ratios(rgb, is_valid, diameter)
    green_deviation = np.abs(ratios[..., 1][is_valid]).mean() if is_valid.any() else 1
    gain = _TARGET_CONTRAST / (green_deviation + 1e-3)
    return np.rint(NEUTRAL_GREY + ratios * gain).clip(0, 255).astype(np.uint8)


def _compute_log_ratios(rgb: RgbImage, is_valid: Mask, diameter: float) -> Float32Array:
    """Compute the (H, W, 3) log ratio of `rgb` to its local illumination; 0 outside `is_valid`.

    The illumination is a median: a mean would ring the bright optic disc with a false vessel.
    """
    weights = is_valid[..., None].astype(np.float32)
    radius = diameter * _ILLUMINATION_RADIUS / _ILLUMINATION_DOWNSAMPLE
    zoom = 1 / _ILLUMINATION_DOWNSAMPLE
    weighted = np.dstack([rgb * weights, weights])
    weighted = cv2.resize(weighted, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    # Normalised convolution fills the invalid pixels from their valid neighbours.
    blurred = cv2.GaussianBlur(weighted, (0, 0), radius / 2)
    missing_weights = 1 - weighted[..., 3:]
    filled = weighted[..., :3] + missing_weights * blurred[..., :3] / (blurred[..., 3:] + 1e-6)
    median = cv2.medianBlur(cv2.convertScaleAbs(filled), 2 * max(1, round(radius)) + 1)
    log_illumination = cv2.GaussianBlur(cv2.LUT(median, _LOG_TABLE), (0, 0), radius / 5)
    height, width = rgb.shape[:2]
    return (cv2.LUT(rgb, _LOG_TABLE) - cv2.resize(log_illumination, (width, height))) * weights
