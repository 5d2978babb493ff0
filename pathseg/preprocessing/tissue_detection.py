"""From a slide's overview to its quality classes: the network's input, and the spaces in tissue."""

from collections.abc import Callable

import cv2
import numpy as np

from pathseg.preprocessing.background import Background
from pathseg.preprocessing.colour_evidence import select_foreign_colours
from pathseg.preprocessing.dark_field import find_signal
from pathseg.preprocessing.padding import add_transition
from pathseg.preprocessing.quality_mask import QualityClass
from pathseg.settings.schema import TissueSettings
from pathseg.typing import Mask, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.morphology import (
    dilate_mask,
    erode_mask,
    label_components,
)

# From a white-balanced (H, W, 3) overview, its glass level and its µm per pixel to (H, W) classes.
type OverviewClassifier = Callable[[RgbImage, float, float], UInt8Array]

_CLOSING_RADIUS_UM = 16
_MAX_CLOSING_RADIUS_PIXELS = 32
_MIN_NETWORK_MPP = 2.0  # in finer pixels, a nucleus resembles a drop of ink
# A shorter mark that touches tissue, or is in view of cells, is as likely to be dense stain.
_MIN_ARTEFACT_LENGTH_UM = 200
_MAX_SPECK_UM2 = 2000
_MIN_INK_FRACTION = 0.2
_MIN_DUST_MPP = 4.0
_MAX_SMALL_MARK_PIXELS = 32
_MIN_FIELD_SIDE = 64  # pixels of the network
_NUCLEUS_WINDOW = 9
_MIN_NUCLEUS_CONTRAST = 25  # grey levels
_MIN_FIELD_TISSUE_FRACTION = 0.1  # from which a small field without blank glass is all tissue

# A border space is a lumen or gap that the edge of the scan cuts.
_MAX_BORDER_SPACE_UM2 = 150_000
_MAX_BORDER_SPACE_FRACTION = 1 / 3  # of the scan's edge
_FAT_CELL_UM2 = 15_000
_NARROW_SPACE_RADIUS_UM = 40
_MIN_CUT_LENGTH = 64  # pixels
_CUT_INSET = 2  # pixels; the outline of the mask is that rough
_MIN_CUT_TISSUE_FRACTION = 0.4  # of a side; a rounded outline touches less of it


def detect_tissue(
    rgb: RgbImage,
    background: Background,
    *,
    mpp: float,
    settings: TissueSettings,
    classify: OverviewClassifier,
) -> UInt8Array:
    """Return the (H, W) `QualityClass` of the overview `rgb`, whose pixels are `mpp` µm wide.

    Tissue includes the spaces inside it, and the artefacts that `settings` does not drop.
    """
    if not settings.detect:
        return np.full(rgb.shape[:2], QualityClass.TISSUE, np.uint8)
    padding = background.padding
    radius = int(np.clip(round(_CLOSING_RADIUS_UM / mpp), 1, _MAX_CLOSING_RADIUS_PIXELS))
    if background.is_dark_field:
        # Only nuclei may be stained, so the tissue extends beyond the signal.
        labels = dilate_mask(find_signal(rgb, ~add_transition(padding)), radius).astype(np.uint8)
    else:
        labels = _classify_brightfield(rgb, background, mpp, settings, classify)
    labels[padding] = QualityClass.GLASS
    tissue = labels == int(QualityClass.TISSUE)
    if not tissue.any():
        return labels

    is_artefact = labels > int(QualityClass.TISSUE)
    closed = erode_mask(dilate_mask(np.pad(tissue, radius), radius), radius)
    tissue |= closed[radius:-radius, radius:-radius] | (labels == int(QualityClass.FOLD))
    outside = padding | _find_area_beyond_straight_cuts(tissue)
    with_spaces = _add_spaces(tissue, is_artefact, outside, mpp, settings.max_hole_um2)
    labels[with_spaces & (tissue | ~outside) & ~is_artefact & ~padding] = QualityClass.TISSUE
    return labels


def _classify_brightfield(
    rgb: RgbImage,
    background: Background,
    mpp: float,
    settings: TissueSettings,
    classify: OverviewClassifier,
) -> UInt8Array:
    """Run `classify` on `rgb`, at `_MIN_NETWORK_MPP` or coarser."""
    box = PixelBox.from_shape(rgb.shape)
    network_mpp = max(mpp, _MIN_NETWORK_MPP)
    size = box.resize_by(mpp / network_mpp).shape[::-1]
    normalised = _normalise_overview(rgb, background, settings.min_contrast)
    glass_level = background.balanced_level
    pixels = cv2.resize(normalised, size, interpolation=cv2.INTER_AREA)
    labels = classify(pixels, glass_level, network_mpp)
    _keep_small_marks_as_tissue(labels, select_foreign_colours(pixels, glass_level), network_mpp)
    if not settings.drop_ink:
        labels[labels == int(QualityClass.PEN)] = QualityClass.TISSUE
    if not settings.drop_artefacts:
        labels[labels > int(QualityClass.PEN)] = QualityClass.TISSUE
    if mpp <= _MIN_NETWORK_MPP and not background.has_glass and _is_tissue_field(labels, pixels):
        labels[labels == int(QualityClass.GLASS)] = QualityClass.TISSUE  # unstained stroma
    return cv2.resize(labels, box.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def _is_tissue_field(labels: UInt8Array, rgb: RgbImage) -> bool:
    """Whether a field without blank glass shows tissue or nuclei, or is too small to judge."""
    green = cv2.extractChannel(rgb, 1)
    window = np.ones((_NUCLEUS_WINDOW, _NUCLEUS_WINDOW), np.uint8)
    is_nucleus = cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, window) > _MIN_NUCLEUS_CONTRAST
    fraction = np.mean(is_nucleus | (labels == int(QualityClass.TISSUE)))
    return max(labels.shape) < _MIN_FIELD_SIDE or bool(fraction > _MIN_FIELD_TISSUE_FRACTION)


def _normalise_overview(rgb: RgbImage, background: Background, min_contrast: float) -> RgbImage:
    """Balance the white of `rgb`, blank its padding, and rescale densities near `min_contrast`."""
    rgb = background.correct_white_balance(rgb)
    white = background.white * background.gains
    if background.padding.any():
        rgb = np.where(background.padding[..., None], np.rint(white).astype(np.uint8), rgb)
    default_contrast = TissueSettings().min_contrast
    if min_contrast == default_contrast:
        return rgb
    densities = np.log(white / np.arange(1, 257)[:, None])
    densities += densities.clip(0, 3 * max(min_contrast, default_contrast)) * (
        default_contrast / min_contrast - 1
    )
    table = np.rint(white * np.exp(-densities) - 1).clip(0, 255).astype(np.uint8)
    return cv2.LUT(rgb, table[:, None])


def _keep_small_marks_as_tissue(labels: UInt8Array, is_ink: Mask, mpp: float) -> None:
    """Relabel, in place, the artefacts that are too short to be told from dense stain.

    Those that are largely in `is_ink`, by their colour, remain.
    """
    is_artefact = labels > int(QualityClass.TISSUE)
    if not is_artefact.any():
        return
    _, spots, statistics, _ = cv2.connectedComponentsWithStats(is_artefact.view(np.uint8))
    lengths = np.hypot(statistics[:, cv2.CC_STAT_WIDTH], statistics[:, cv2.CC_STAT_HEIGHT])
    is_small = lengths * mpp < _MIN_ARTEFACT_LENGTH_UM
    ink_areas = np.bincount(spots[is_ink], minlength=len(lengths))
    is_small &= ink_areas < _MIN_INK_FRACTION * statistics[:, cv2.CC_STAT_AREA]
    is_tissue = labels == int(QualityClass.TISSUE)
    if np.count_nonzero(is_tissue) * mpp**2 < _MAX_SPECK_UM2 and not is_small[1:].all():
        labels[is_tissue] = QualityClass.GLASS  # specks of a larger artefact on bare glass
        return
    if mpp >= _MIN_DUST_MPP:
        is_small &= lengths < _MAX_SMALL_MARK_PIXELS  # a nominal pixel size may be too small
        is_near_tissue = dilate_mask(is_tissue, 1)
        is_small &= np.bincount(spots[is_near_tissue], minlength=len(lengths)) > 0
    labels[is_artefact & is_small[spots]] = QualityClass.TISSUE


def _find_area_beyond_straight_cuts(tissue: Mask) -> Mask:
    """Find what lies beyond each side of the bounding box along which `tissue` is cut straight.

    A field that was pasted on a canvas of glass then has the spaces that it has on its own.
    """
    left, top, width, height = cv2.boundingRect(tissue.view(np.uint8))
    beyond = np.zeros_like(tissue)
    if min(width, height) < _MIN_CUT_LENGTH:
        return beyond
    box = tissue[top : top + height, left : left + width]
    for side, outside in (
        (box[_CUT_INSET], np.s_[:top]),
        (box[-1 - _CUT_INSET], np.s_[top + height :]),
        (box[:, _CUT_INSET], np.s_[:, :left]),
        (box[:, -1 - _CUT_INSET], np.s_[:, left + width :]),
    ):
        if side.mean() >= _MIN_CUT_TISSUE_FRACTION:
            beyond[outside] = True
    return beyond


def _add_spaces(
    tissue: Mask, artefacts: Mask, padding: Mask, mpp: float, max_hole_um2: float
) -> Mask:
    """Add lumens and fat: spaces that tissue encloses, or small ones that the scan's edge cuts."""
    space_labels, areas = label_components(~tissue & ~padding, 4)
    areas_um2 = areas * mpp**2
    interior = cv2.erode(
        (~padding).view(np.uint8), None, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)
    )
    edge_labels = space_labels[~padding & ~interior.view(np.bool_)]
    edge_fractions = np.bincount(edge_labels, minlength=len(areas)) / len(edge_labels)
    is_border_space = edge_fractions < _MAX_BORDER_SPACE_FRACTION
    is_border_space &= areas_um2 < _MAX_BORDER_SPACE_UM2
    is_border_space |= areas_um2 < _FAT_CELL_UM2
    is_near_tissue = dilate_mask(tissue, max(1, round(_NARROW_SPACE_RADIUS_UM / mpp)))
    is_wide = np.zeros(len(areas), np.bool_)
    is_wide[space_labels[~is_near_tissue]] = True
    is_border_space |= ~is_wide  # loose stroma between scattered nuclei
    is_border_space[space_labels[artefacts]] = False
    is_included = (areas_um2 <= max_hole_um2) & ((edge_fractions == 0) | is_border_space)
    is_included &= np.bincount(space_labels[is_near_tissue], minlength=len(areas)) > 0
    is_included[0] = True  # the label of tissue and padding
    return is_included[space_labels]
