"""Borders and unscanned areas in an overview: uniform regions that are not part of the scan."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.typing import InstanceLabels, Mask, RgbImage
from pathseg.utils.morphology import label_components
from pathseg.utils.optical_density import WHITE

MIN_CHANNEL_RATIO = 0.68  # darkest over brightest channel; a more saturated colour is a stain
_COLOUR_TOLERANCES = (0, 3)  # grey levels: a constant fill, then one with noise or JPEG artefacts
_MAX_COLOUR_COUNT = 4
_MIN_PERIMETER_FRACTION = 0.04
_MAX_BLACK_LEVEL = 12
_GLASS_LEVELS = slice(225, 252)
_MIN_STEP = 5  # grey levels; JPEG's blocks differ by less in blank glass
_MIN_STRAIGHT_LENGTH = 7  # pixels
_MIN_STRAIGHT_FRACTION = 0.75
_MIN_REGION_AREA = 48  # pixels
# Grey levels by which a scan differs from its frame; the highest that works is above any ringing.
_FRAME_CONTRASTS = (32, 12, _MIN_STEP)
_MAX_FRAME_OUTLIER_FRACTION = 0.01
_MIN_FRAME_PERIMETER_FRACTION = 0.15
_MIN_FRAME_STEP_FRACTION = 0.8  # of the scan's outline; an ellipse fills about half of it
_MIN_FRAMED_SIDE = 32  # pixels; a smaller round object has straight sides too
_TRANSITION_WIDTH = 2  # pixels over which resampling and compression mix padding with the scan


def find_padding(rgb: RgbImage, *, max_nesting: int = 2) -> Mask:
    """Find the regions of one unsaturated colour whose outline runs along rows and columns.

    Glass is uniform too, but its outline follows the tissue. Up to `max_nesting` further
    borders are looked for inside the outermost one.
    """
    padding = np.zeros(rgb.shape[:2], np.bool_)
    if min(padding.shape) < _MIN_STRAIGHT_LENGTH:
        return padding
    fill_colours = _list_fill_colours(rgb)
    for colour in fill_colours:
        if (frame := _find_frame(rgb, colour)) is not None:
            padding |= frame
            break
    for colour in fill_colours:
        for tolerance in _COLOUR_TOLERANCES:
            regions = _find_rectilinear_regions(rgb, colour, tolerance, padding)
            if regions is not None:
                padding |= regions
    if max_nesting and padding.any():
        left, top, width, height = cv2.boundingRect((~add_transition(padding)).view(np.uint8))
        inside = np.s_[top : top + height, left : left + width]
        if width * height < padding.size:
            nested = np.zeros_like(padding)
            inner_rgb = np.ascontiguousarray(rgb[inside])
            nested[inside] = find_padding(inner_rgb, max_nesting=max_nesting - 1) & ~padding[inside]
            if nested.any():  # with the transition between the two borders
                padding |= nested | (add_transition(padding) & add_transition(nested))
    return padding


def find_black_surround(rgb: RgbImage) -> Mask:
    """Find black regions of any shape that contain a corner, as around a round field of view."""
    rows = [0, 0, -1, -1]
    columns = [0, -1, 0, -1]
    if rgb[rows, columns].max(axis=1).min() > _MAX_BLACK_LEVEL:
        return np.zeros(rgb.shape[:2], np.bool_)
    is_black = match_colour(rgb, np.zeros(3), np.full(3, _MAX_BLACK_LEVEL))
    return _select_seeded_regions(is_black, lambda regions: regions[rows, columns])


def get_neutral_edge_level(rgb: RgbImage) -> int | None:
    """Return the grey level that fills a quarter of the image's perimeter, if there is one.

    The levels of ordinary glass are ignored: a pale section would be taken for the scan in it.
    """
    perimeter = _get_perimeter(rgb)
    levels = perimeter[np.ptp(perimeter, axis=1) <= 1, 1]
    counts = np.bincount(levels, minlength=WHITE + 1)
    counts[_GLASS_LEVELS] = 0
    return int(counts.argmax()) if counts.max() >= len(perimeter) / 4 else None


def find_grey_surround(rgb: RgbImage, level: int) -> Mask:
    """Find the regions of any shape that have the grey `level` and touch the perimeter."""
    tolerance = max(_COLOUR_TOLERANCES)
    matches = match_colour(rgb, np.full(3, level - tolerance), np.full(3, level + tolerance))
    return _select_seeded_regions(matches, _get_perimeter)


def _select_seeded_regions(
    mask: Mask, get_seed_labels: Callable[[InstanceLabels], NDArray[np.int32]]
) -> Mask:
    """Keep the large components of `mask` that `get_seed_labels` picks from their label image."""
    regions, areas = label_components(mask, 4)
    is_seeded = np.zeros(len(areas), np.bool_)
    is_seeded[get_seed_labels(regions)] = True
    return (is_seeded & (areas >= _MIN_REGION_AREA))[regions] & mask


def add_transition(padding: Mask) -> Mask:
    """Grow `padding` by the pixels whose colour it may have changed."""
    return cv2.dilate(padding.view(np.uint8), None, iterations=_TRANSITION_WIDTH).view(np.bool_)


def match_colour(rgb: RgbImage, lower: NDArray[np.number], upper: NDArray[np.number]) -> Mask:
    """Find the pixels whose channels all lie between `lower` and `upper`, inclusive."""
    return cv2.inRange(rgb, lower.astype(np.float64), upper.astype(np.float64)) > 0


def _get_perimeter[Scalar: np.generic](image: NDArray[Scalar]) -> NDArray[Scalar]:
    """Concatenate the first and last rows and columns of `image`."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _find_frame(rgb: RgbImage, colour: NDArray[np.int16]) -> Mask | None:
    """Find a border of `colour` around a rectangular scan, on one to four sides.

    This takes whole rows and columns at a time, so JPEG's ringing does not disturb it.
    """
    edge_distances = np.abs(_get_perimeter(rgb) - colour).max(axis=1)
    if np.mean(edge_distances <= _MIN_STEP) < _MIN_FRAME_PERIMETER_FRACTION:
        return None
    for contrast in _FRAME_CONTRASTS:
        differs = ~match_colour(rgb, colour - contrast, colour + contrast)
        top, bottom = _find_filled_range(np.count_nonzero(differs, axis=1))
        left, right = _find_filled_range(np.count_nonzero(differs, axis=0))
        scan = differs[top:bottom, left:right]
        if scan.size == differs.size:
            return None
        if min(scan.shape) < _MIN_FRAMED_SIDE:
            continue
        sides = (scan[1], scan[-2], scan[:, 1], scan[:, -2])  # the outermost pixels are mixed
        step_fractions = [side.mean() for side in sides]
        if np.mean(step_fractions) < _MIN_FRAME_STEP_FRACTION:
            continue
        frame = np.ones(differs.shape, np.bool_)
        frame[top:bottom, left:right] = False
        beyond_transition = ~add_transition(~frame)
        outlier_count = np.count_nonzero(differs & beyond_transition)
        if outlier_count and contrast == max(_FRAME_CONTRASTS):
            return None  # fragments of tissue lie beyond a rectangular section
        if outlier_count < _MAX_FRAME_OUTLIER_FRACTION * np.count_nonzero(beyond_transition):
            return frame
    return None


def _find_filled_range(counts: NDArray[np.intp]) -> tuple[int, int]:
    """Return the half-open range of the `counts` that exceed half their maximum."""
    indices = np.flatnonzero(2 * counts > counts.max())
    return (int(indices[0]), int(indices[-1]) + 1) if len(indices) else (0, 0)


def _list_fill_colours(rgb: RgbImage) -> list[NDArray[np.int16]]:
    """List black, white and the frequent unsaturated colours of the image's perimeter."""
    perimeter = _get_perimeter(rgb).astype(np.int16)
    min_count = _MIN_PERIMETER_FRACTION * len(perimeter)
    colours = [np.zeros(3, np.int16), np.full(3, WHITE, np.int16)]
    perimeter = perimeter[(perimeter.max(axis=1) > 0) & (perimeter.min(axis=1) < WHITE)]
    for _ in range(_MAX_COLOUR_COUNT):
        if len(perimeter) < min_count:
            break
        _, indices, counts = np.unique(
            perimeter @ np.array([65536, 256, 1]), return_index=True, return_counts=True
        )
        colour = perimeter[indices[counts.argmax()]]
        is_similar = np.abs(perimeter - colour).max(axis=1) <= max(_COLOUR_TOLERANCES)
        is_unsaturated = colour.min() + _MAX_BLACK_LEVEL >= MIN_CHANNEL_RATIO * colour.max()
        if is_unsaturated and np.count_nonzero(is_similar) >= min_count:
            colours.append(colour)
        perimeter = perimeter[~is_similar]
    return colours


def _find_rectilinear_regions(
    rgb: RgbImage, colour: NDArray[np.int16], tolerance: int, known_padding: Mask
) -> Mask | None:
    """Find the regions within `tolerance` levels of `colour` whose outline is a rectilinear step.

    Returns None if there is none outside `known_padding`.
    """
    matches = match_colour(rgb, colour - tolerance, colour + tolerance) & ~known_padding
    if np.count_nonzero(matches) < _MIN_REGION_AREA:
        return None
    # The opening detaches scanned pixels that have the fill colour by chance.
    candidates = cv2.morphologyEx(matches.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    if cv2.countNonZero(candidates) < _MIN_REGION_AREA:
        return None
    regions, areas = label_components(candidates.view(np.bool_), 4)
    is_padding = areas >= _MIN_REGION_AREA
    is_padding[0] = False
    # Scanners fill missing tiles with black or white; enclosed in another colour, it is a lumen.
    if colour.max() > 0 and colour.min() < WHITE:
        perimeter = _get_perimeter(regions)
        is_padding &= np.bincount(perimeter, minlength=len(areas)) > 0
    if not is_padding.any():
        return None

    min_step = _MIN_STEP if colour.any() else 0  # a dark field's background is close to black
    differs = ~match_colour(rgb, colour - min_step, colour + min_step)
    is_near_step = cv2.dilate(differs.view(np.uint8), None).view(np.bool_)
    # An edge shared with known padding says nothing: glass inside a border has one too.
    is_scanned = ~add_transition(known_padding)
    outline_lengths = np.zeros(len(areas))
    straight_lengths = np.zeros(len(areas))
    for before, after, line_shape in (
        (np.s_[:-1, :], np.s_[1:, :], (1, _MIN_STRAIGHT_LENGTH)),
        (np.s_[:, :-1], np.s_[:, 1:], (_MIN_STRAIGHT_LENGTH, 1)),
    ):
        edges = (candidates[before] != candidates[after]) & is_scanned[before] & is_scanned[after]
        steps = edges & is_near_step[before] & is_near_step[after]
        line = np.ones(line_shape, np.uint8)
        straight = cv2.morphologyEx(steps.view(np.uint8), cv2.MORPH_OPEN, line)
        positions = np.divmod(np.flatnonzero(edges), edges.shape[1])
        owners = regions[before][positions] + regions[after][positions]
        outline_lengths += np.bincount(owners, minlength=len(areas))
        straight_lengths += np.bincount(owners, straight[positions], minlength=len(areas))
    is_padding &= straight_lengths > _MIN_STRAIGHT_FRACTION * outline_lengths
    return is_padding[regions] if is_padding.any() else None
