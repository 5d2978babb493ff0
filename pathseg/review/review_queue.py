"""The review queue: the regions where a result's labels are least certain."""

from typing import NamedTuple

import cv2
import numpy as np

from pathseg.errors import ResultError
from pathseg.review.session import ReviewSession
from pathseg.utils.geometry import PixelBox

_REGION_SIDE = 256  # label pixels
_MIN_REGIONS_ACROSS = 3  # a small image gets smaller regions
_MAX_SEARCHED_PIXELS = 4_000_000
_MAX_REGION_COUNT = 50


class UncertainRegion(NamedTuple):
    box: PixelBox  # in level-0 pixels
    error_fraction: float  # the expected fraction of wrong labels in `box`


def find_uncertain_regions(session: ReviewSession) -> list[UncertainRegion]:
    """Return non-overlapping squares, most uncertain first, leaving out those with a stroke."""
    labels = session.require_labels()
    if not session.uncertainty_levels:
        raise ResultError(f"{session.name}: the result has no uncertainty map. Segment it again.")
    uncertainty = np.asarray(
        next(level for level in session.uncertainty_levels if level.size <= _MAX_SEARCHED_PIXELS)
    )
    map_box = PixelBox.from_shape(uncertainty.shape)
    zoom = map_box.width / labels.box.width  # map pixels per label pixel
    region_side = min(_REGION_SIDE, max(labels.box.shape) / _MIN_REGIONS_ACROSS)
    radius = max(1, round(region_side * zoom / 2))
    window = (2 * radius + 1, 2 * radius + 1)
    window_means = cv2.blur(uncertainty.astype(np.float32), window, borderType=cv2.BORDER_CONSTANT)

    def exclude_overlapping(box: PixelBox) -> None:
        window_means[(box.expand_by(radius) & map_box).slices] = 0

    for stroke in labels.strokes:
        exclude_overlapping(stroke.box.scale_by(zoom, zoom))
    regions: list[UncertainRegion] = []
    while len(regions) < _MAX_REGION_COUNT:
        _, max_mean, _, (x, y) = cv2.minMaxLoc(window_means)
        if max_mean < 1:  # of 255
            break
        square = PixelBox(left=x, top=y, right=x + 1, bottom=y + 1).expand_by(radius)
        exclude_overlapping(square)
        level_0_square = (square & map_box).scale_by(
            session.box.width / map_box.width, session.box.height / map_box.height
        )
        regions.append(UncertainRegion(level_0_square & session.box, max_mean / 255))
    return regions
