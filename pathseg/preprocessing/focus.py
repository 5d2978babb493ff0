"""Mapping out-of-focus tissue from small patches, which are read at the resolution of cells."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.slides.slide import Slide
from pathseg.slides.view import SlideView
from pathseg.typing import Float32Array, Mask, RgbImage
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.threads import MapFunction

PATCH_SIZE = 64  # pixels
MIN_SHARPNESS = 0.48  # sharp scans have 0.6 to 1; a blur of sigma 2 µm leaves about this
_BAND_SIGMAS = (0.8, 1.6, 3.2, 6.4)  # pixels
_FOCUS_MPP = 1.0  # in finer pixels, even a sharp scan is smooth
_MAX_FOCUS_MPP = 4.0  # in coarser pixels, even a blurred scan is sharp
_MIN_PATCH_DEVIATION = 3  # grey levels; in a flatter patch, noise would be measured
_MAX_CELL_UM = 250
_CELL_COUNT_BOUNDS = (64, 2000)  # on the tissue


@dataclass(frozen=True, slots=True, kw_only=True)
class FocusMap:
    """The focus of a slide's tissue.

    Attributes
    ----------
    is_blurred : (H, W) mask
        The tissue that is out of focus.
    blurred_fraction
        The fraction of the tissue that `is_blurred` covers.
    sharpness
        The median of `measure_sharpness` over an even sample of the tissue.
    """

    is_blurred: Mask
    blurred_fraction: float
    sharpness: float


def measure_sharpness(patch: RgbImage) -> float:
    """Compute the ratio of the texture of an (H, W, 3) `patch` to that one octave coarser.

    The ratio does not depend on the strength of the stain, and blur lowers it towards a quarter.
    Noise fills the finest octave of a very blurred patch, so the lesser of two ratios is taken.
    """
    green = patch[..., 1].astype(np.float32)
    scales = [cv2.GaussianBlur(green, (0, 0), sigma)[4:-4, 4:-4] for sigma in _BAND_SIGMAS]
    bands = np.array([cv2.norm(fine, coarse) for fine, coarse in pairwise(scales)]) + 1e-3
    return float((bands[:-1] / bands[1:]).min())


def map_focus(
    slide: Slide, tissue: Mask, *, slide_mpp: Spacing, parallel_map: MapFunction
) -> FocusMap | None:
    """Measure focus on a grid of cells over `tissue`, a mask that spans `slide`.

    One cell in four is read first, and the others only where a neighbour is blurred. Returns None
    if the pixels, of `slide_mpp` µm, are too coarse, or if no patch has any contrast.
    """
    mpp = max(_FOCUS_MPP, slide_mpp.mean)
    view = SlideView.from_mpp(slide, slide_mpp=slide_mpp, mpp=mpp)
    if mpp > _MAX_FOCUS_MPP or min(view.box.shape) < PATCH_SIZE or not tissue.any():
        return None
    view.enable_tile_cache()
    grid = _FocusGrid(view, tissue, mpp, parallel_map)
    grid.measure_cells(grid.select_sparse_cells())
    if np.isnan(grid.sharpness).all():
        return None
    median_sharpness = float(np.nanmedian(grid.sharpness))
    is_blurred = np.zeros_like(tissue)
    if (grid.sharpness < MIN_SHARPNESS).any():
        is_suspect = cv2.dilate((grid.sharpness < MIN_SHARPNESS).view(np.uint8), None)
        grid.measure_cells(is_suspect.view(np.bool_))
        is_blurred = tissue & (_interpolate_cells(grid.sharpness, tissue.shape) < MIN_SHARPNESS)
    return FocusMap(
        is_blurred=is_blurred,
        blurred_fraction=float(np.count_nonzero(is_blurred) / np.count_nonzero(tissue)),
        sharpness=median_sharpness,
    )


class _FocusGrid:
    """Cells that tile `view`, and the `sharpness` of one patch in each: NaN until it is known."""

    def __init__(
        self, view: SlideView, tissue: Mask, mpp: float, parallel_map: MapFunction
    ) -> None:
        tissue_area = np.count_nonzero(tissue) / tissue.size * view.box.area
        cell_count = np.clip(tissue_area * (mpp / _MAX_CELL_UM) ** 2, *_CELL_COUNT_BOUNDS)
        cell_size = max(PATCH_SIZE, np.sqrt(tissue_area / cell_count))
        row_count, column_count = (
            max(1, min(int(side / cell_size), mask_side))
            for side, mask_side in zip(view.box.shape, tissue.shape, strict=True)
        )
        self._view = view
        self._tissue = tissue
        self._parallel_map = parallel_map
        coverage = cv2.resize(
            tissue * np.uint8(255), (column_count, row_count), interpolation=cv2.INTER_AREA
        )
        self._is_pending = coverage > 255 // 4
        self.sharpness = np.full(coverage.shape, np.nan, np.float32)

    def select_sparse_cells(self) -> Mask:
        """Select the first cell with tissue in each square of two by two."""
        rows, columns = np.nonzero(self._is_pending)
        _, indices = np.unique(np.c_[rows, columns] // 2, axis=0, return_index=True)
        is_selected = np.zeros_like(self._is_pending)
        is_selected[rows[indices], columns[indices]] = True
        return is_selected

    def measure_cells(self, is_selected: Mask) -> None:
        """Measure those selected cells that are still pending."""
        cells = np.argwhere(is_selected & self._is_pending)
        self._is_pending &= ~is_selected
        for cell, patch in zip(cells, self._parallel_map(self._read_patch, cells), strict=True):
            if patch is not None:
                self.sharpness[*cell] = measure_sharpness(patch)

    def _read_patch(self, cell: NDArray[np.intp]) -> RgbImage | None:
        """Read the patch at the median of the tissue in `cell`; None if it is flat or damaged."""
        mask_shape = np.array(self._tissue.shape)
        start = cell * mask_shape // self.sharpness.shape
        stop = -(-(cell + 1) * mask_shape // self.sharpness.shape)
        positions = np.argwhere(self._tissue[start[0] : stop[0], start[1] : stop[1]])
        distances = np.abs(positions - np.median(positions, axis=0)).sum(axis=1)
        view_shape = np.array(self._view.box.shape)
        centre = (start + positions[distances.argmin()] + 0.5) * view_shape / mask_shape
        corner = np.clip(centre - PATCH_SIZE / 2, 0, view_shape - PATCH_SIZE)
        top, left = corner.astype(int).tolist()
        region = self._view.read(
            PixelBox(right=PATCH_SIZE, bottom=PATCH_SIZE).translate_by(left, top)
        )
        is_flat = cv2.meanStdDev(region.values)[1].max() < _MIN_PATCH_DEVIATION
        return None if is_flat or region.unreadable.any() else region.values


def _interpolate_cells(values: Float32Array, shape: tuple[int, ...]) -> Float32Array:
    """Resize the `values` of cells to `shape`. A NaN takes the nearest value; outliers are lost."""
    is_unknown = np.isnan(values)
    _, nearest = cv2.distanceTransformWithLabels(
        is_unknown.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    filled = values[~is_unknown][nearest - 1]
    return cv2.resize(cv2.medianBlur(filled, 3), shape[::-1])
