"""Covering sparse tissue with a few tight boxes, so that a method reads little glass."""

import numpy as np

from pathseg.typing import Mask
from pathseg.utils.geometry import PixelBox
from pathseg.utils.morphology import find_bounding_box


def cover_mask(mask: Mask, *, margin: int, overhead: float) -> list[PixelBox]:
    """Return disjoint boxes that cover the set pixels of the (H, W) `mask` at a low total cost.

    A box costs `overhead` plus its area with `margin` pixels on each side. Boxes are cut in two for
    as long as that lowers the cost.

    >>> mask = np.zeros((9, 9), bool)
    >>> mask[:2, :2] = mask[6:, 5:] = True
    >>> [box.shape for box in cover_mask(mask, margin=1, overhead=0)]
    [(2, 2), (3, 4)]
    >>> [box.shape for box in cover_mask(mask, margin=20, overhead=0)]
    [(9, 9)]
    """
    if not mask.any():
        return []
    box = find_bounding_box(mask)
    mask = mask[box.slices]
    row_cost, row = _find_best_cut(mask, margin)
    column_cost, column = _find_best_cut(mask.T, margin)
    if min(row_cost, column_cost) + overhead >= box.expand_by(margin).area:
        return [box]
    height, width = mask.shape
    if row_cost <= column_cost:
        halves = PixelBox(right=width, bottom=row), PixelBox(top=row, right=width, bottom=height)
    else:
        halves = (
            PixelBox(right=column, bottom=height),
            PixelBox(left=column, right=width, bottom=height),
        )
    return [
        part.translate_by(box.left + half.left, box.top + half.top)
        for half in halves
        for part in cover_mask(mask[half.slices], margin=margin, overhead=overhead)
    ]


def _find_best_cut(mask: Mask, margin: int) -> tuple[float, int]:
    """Return the lowest sum of the padded areas above and below a cut, and the row below it."""
    if len(mask) < 2:
        return np.inf, 0
    upper_areas = _compute_prefix_areas(mask, margin)
    lower_areas = _compute_prefix_areas(mask[::-1], margin)[::-1]
    costs = upper_areas[:-1] + lower_areas[1:]
    return float(costs.min()), int(costs.argmin()) + 1


def _compute_prefix_areas(mask: Mask, margin: int) -> np.ndarray:
    """Return, for each row of `mask`, the padded area of the bounding box of the rows up to it.

    The first row must have a set pixel.
    """
    row_numbers = np.arange(1, len(mask) + 1)
    heights = np.maximum.accumulate(row_numbers * mask.any(axis=1))
    is_covered = np.logical_or.accumulate(mask, axis=0)
    widths = mask.shape[1] - is_covered.argmax(axis=1) - is_covered[:, ::-1].argmax(axis=1)
    return (heights + 2 * margin) * (widths + 2 * margin)
