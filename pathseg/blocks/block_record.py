"""The statistics of a completed block, from which a run's summary is computed."""

from dataclasses import dataclass, field, replace

import numpy as np

from pathseg.blocks.block_reader import LabelledBlock
from pathseg.blocks.quality_checks import QualityMetrics
from pathseg.blocks.stage_timer import StageTimer
from pathseg.slides.view import SlideView
from pathseg.typing import Mask
from pathseg.utils.geometry import PixelBox
from pathseg.utils.morphology import find_bounding_box


@dataclass(frozen=True, kw_only=True)
class BlockRecord:
    """One entry of a workspace's journal, in which the field names are stored.

    Attributes
    ----------
    pixels
        The number of pixels of each class.
    unreadable_pixels, unreadable_box
        The number of pixels on damaged tiles, and their bounding box: X, Y, W, H at level 0.
    doubts
        The block's quality metrics.
    seconds
        The time of each stage.
    roi_pixels
        For cells: the number of tissue pixels in each ROI, by its number.
    """

    pixels: list[int]
    unreadable_pixels: int = 0
    unreadable_box: list[int] | None = None
    doubts: QualityMetrics = field(default_factory=dict)
    seconds: StageTimer = field(default_factory=StageTimer)
    roi_pixels: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_labelled_block(
        cls, labelled: LabelledBlock | None, block: PixelBox, view: SlideView, class_count: int
    ) -> BlockRecord:
        """Count the pixels of `labelled`, which covers `block` of `view`, or is None for glass."""
        if labelled is None:
            return cls(pixels=[0] * class_count)
        pixel_counts = [
            int(np.count_nonzero(labelled.labels == label)) for label in range(1, class_count + 1)
        ]
        record = cls(pixels=pixel_counts, doubts=labelled.quality_metrics, seconds=labelled.timer)
        return record.add_unreadable_pixels(labelled.unreadable, block, view)

    def add_unreadable_pixels(
        self, unreadable: Mask, box: PixelBox, view: SlideView
    ) -> BlockRecord:
        """Return a copy that records the (H, W) mask `unreadable`, which covers `box` of `view`."""
        pixel_count = int(np.count_nonzero(unreadable))
        if not pixel_count:
            return self
        view_box = find_bounding_box(unreadable).translate_by(box.left, box.top)
        slide_box = view_box.scale_by(view.downsample.x, view.downsample.y) & view.slide.box
        extent = [slide_box.left, slide_box.top, slide_box.width, slide_box.height]
        return replace(self, unreadable_pixels=pixel_count, unreadable_box=extent)
