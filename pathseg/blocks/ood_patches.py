"""The patches of tissue on which an out-of-distribution detector is fitted and run."""

from collections.abc import Callable

import numpy as np

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.slide_plan import BlockWindow
from pathseg.inference.ood import PATCH_SIZE, has_texture
from pathseg.slides.view import SlideView
from pathseg.typing import Mask, RgbImage
from pathseg.utils.geometry import PixelBox
from pathseg.utils.sampling import sample_stratified

type Point = tuple[float, float]  # x, y

_MIN_PATCH_COUNT = 6  # they overlap if the tissue is small
_SLIDE_PATCH_COUNT = 64  # the blocks share these, since only their mean is reported
_WINDOW_LIMIT_RANGE = (2, 24)  # of the maximum number of patches in one window
_MASK_SAMPLING_STEP = 8


def sample_block_patches(
    window: BlockWindow, mask: Mask, grid: AnalysisGrid, *, zoom: float = 1
) -> list[RgbImage]:
    """Return patches that are spread evenly over `mask`, which covers `window.write_region`.

    `zoom` is the number of a patch's pixels along one pixel of `grid`. Blank patches are left out.
    """
    rows, columns = np.nonzero(mask[::_MASK_SAMPLING_STEP, ::_MASK_SAMPLING_STEP])
    area = len(rows) * (_MASK_SAMPLING_STEP * zoom / PATCH_SIZE) ** 2  # in patches
    region = window.write_region
    max_count = np.clip(_SLIDE_PATCH_COUNT / window.slide_block_count, *_WINDOW_LIMIT_RANGE)
    min_count = min(_MIN_PATCH_COUNT, 1 + 2 * area, max_count)
    count = int(np.clip(area, min_count, max_count))
    patches: list[RgbImage | None] = []
    for index in sample_stratified(range(len(rows)), count):
        x = region.left + columns[index] * _MASK_SAMPLING_STEP
        y = region.top + rows[index] * _MASK_SAMPLING_STEP
        if zoom == 1:
            patches.append(_crop_patch(window.pixels, (x, y)))
        else:
            centre = (window.read_box.left + x, window.read_box.top + y)
            patches.append(read_patch(grid, centre, window.normalise_colours, zoom=zoom))
    return [patch for patch in patches if patch is not None and has_texture(patch)]


def read_patch(
    grid: AnalysisGrid,
    centre: Point,
    normalise_colours: Callable[[RgbImage], RgbImage],
    *,
    zoom: float,
) -> RgbImage | None:
    """Read the patch nearest to `centre`, in pixels of `grid`; None if a tile of it is corrupt.

    The patch is magnified by `zoom`, unless the image is a fundus photograph.
    """
    if grid.fundus:
        return _crop_patch(grid.fundus.pixels, centre)
    view = SlideView(grid.view.slide, grid.view.box.scale_by(zoom, zoom))
    region = view.read(_compute_patch_box((centre[0] * zoom, centre[1] * zoom), view.box))
    if region.unreadable.any():
        return None
    return _pad_patch(normalise_colours(region.values))


def _crop_patch(rgb: RgbImage, centre: Point) -> RgbImage:
    return _pad_patch(rgb[_compute_patch_box(centre, PixelBox.from_shape(rgb.shape)).slices])


def _compute_patch_box(centre: Point, bounds: PixelBox) -> PixelBox:
    """Return the box of a patch at `centre`, moved into `bounds`, which start at (0, 0)."""
    left, top = (
        max(0, min(int(position) - PATCH_SIZE // 2, side - PATCH_SIZE))
        for position, side in zip(centre, (bounds.width, bounds.height), strict=True)
    )
    return PixelBox(right=PATCH_SIZE, bottom=PATCH_SIZE).translate_by(left, top) & bounds


def _pad_patch(rgb: RgbImage) -> RgbImage:
    """Mirror an image that is smaller than a patch."""
    padding = [(0, PATCH_SIZE - side) for side in rgb.shape[:2]]
    return np.pad(rgb, [*padding, (0, 0)], mode="symmetric")
