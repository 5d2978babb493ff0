"""The choice of a focal plane: the one with the most fine detail, whatever the format."""

from collections.abc import Sequence

import cv2
import numpy as np

from pathseg.slides.slide import PlaneOpener, Slide
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import PixelBox

_WINDOW_SIDE = 256
_MAX_CANDIDATES_PER_AXIS = 24
_WINDOW_COUNT = 16
_OVERVIEW_ZOOM = 1 / 16
_NOISE_SIGMA = 1.0  # px; without smoothing, sensor noise counts as detail


def find_sharpest_plane(planes: Sequence[PlaneOpener]) -> int:
    """Return the index of the plane with the most gradient energy in the same level-0 windows."""
    middle_index = len(planes) // 2
    with planes[middle_index]() as slide:
        windows = _select_windows(slide)
    energies = []
    for open_plane in planes:
        with open_plane() as slide:
            view = SlideView(slide, slide.box)
            energies.append(sum(_measure_gradient_energy(view, window) for window in windows))
    return max(range(len(planes)), key=lambda index: (energies[index], -abs(index - middle_index)))


def _select_windows(slide: Slide) -> list[PixelBox]:
    """Select the windows of a regular grid that have the most contrast on a coarse level."""
    rows, columns = (
        np.linspace(0, (length - 1) // _WINDOW_SIDE, _MAX_CANDIDATES_PER_AXIS).round().astype(int)
        for length in slide.box.shape
    )
    first_window = PixelBox(right=_WINDOW_SIDE, bottom=_WINDOW_SIDE)
    candidates = [
        first_window.translate_by(column * _WINDOW_SIDE, row * _WINDOW_SIDE) & slide.box
        for row in np.unique(rows).tolist()
        for column in np.unique(columns).tolist()
    ]
    if len(candidates) <= _WINDOW_COUNT:
        return candidates
    overview = SlideView(slide, slide.box.resize_by(_OVERVIEW_ZOOM))
    overview.enable_tile_cache()

    def measure_contrast(window: PixelBox) -> float:
        box = window.scale_by(1 / overview.downsample.x, 1 / overview.downsample.y) & overview.box
        return float(overview.read(box).values.std(axis=(0, 1)).sum())

    return sorted(candidates, key=measure_contrast)[-_WINDOW_COUNT:]


def _measure_gradient_energy(view: SlideView, window: PixelBox) -> float:
    """Sum the squared differences of adjacent pixels in `window`; 0 if it has a damaged tile."""
    pixels = view.read(window & view.box)
    if pixels.unreadable.any():
        return 0.0
    grey = cv2.GaussianBlur(pixels.values.mean(axis=2, dtype=np.float32), (0, 0), _NOISE_SIGMA)
    return sum(float(np.square(np.diff(grey, axis=axis)).sum(dtype=np.float64)) for axis in (0, 1))
