"""Live labels for the visible part of a slide, from network outputs that are computed once.

Outputs are cached for the same blocks that `segment` would read, so the labels are the same.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from pathseg.blocks.block_reader import BlockReader, LoadedBlock
from pathseg.blocks.slide_plan import BlockWindow, LabelPlan
from pathseg.inference.classes import LabelClass
from pathseg.inference.model import Prediction
from pathseg.methods.tissue.crf_refinement import CrfRefinement
from pathseg.settings.schema import GridSettings
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.threads import ThreadPool

MAX_PREVIEW_SIDE = 2048  # preview pixels
_MAX_CACHED_BLOCKS = 9


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelPreview:
    """Labels that are displayed but not stored."""

    labels: UInt8Array  # 0 where nothing was analysed, else `classes` counted from 1
    box: PixelBox  # the extent of `labels`, in their own pixels
    downsample: Spacing  # level-0 pixels along one of those
    classes: list[LabelClass]
    title: str


type PreviewOrHint = LabelPreview | str  # a string tells the user why there is no preview


class _GridSolution(NamedTuple):
    """The grid CRF's output for a part of a block, with its input and its settings."""

    source: Prediction
    settings: GridSettings
    refined: Prediction


class PreviewRenderer[Output]:
    """Renders previews on the analysis grid of `plan`.

    `run_network` is the expensive step. Its output for a block is cached, so that a change of the
    CRF settings or of a classifier's head does not repeat it.
    """

    def __init__(
        self, plan: LabelPlan, run_network: Callable[[BlockWindow], Output], pool: ThreadPool
    ) -> None:
        self.view = plan.grid.view
        self._plan = plan
        self._run_network = run_network
        self._pool = pool
        self.reader = BlockReader(plan.grid, None, pool.map_ordered)
        self._grid_solutions: dict[PixelBox, _GridSolution] = {}
        self.get_block_outputs = lru_cache(_MAX_CACHED_BLOCKS)(self._compute_block_outputs)

    def _compute_block_outputs(self, block: PixelBox) -> list[tuple[LoadedBlock, Output]]:
        """Read each part of `block` that has tissue, and run the network on it."""
        parts = self.reader.split_block(block, self._plan)
        loaded_parts = filter(None, (self.reader.load_block(part, self._plan) for part in parts))
        return [(loaded, self._run_network(loaded.window)) for loaded in loaded_parts]

    def list_blocks(self, box: PixelBox) -> list[PixelBox]:
        """Return the blocks that intersect `box`, all in label pixels."""
        block_size = self._plan.grid.block_size
        return [cell & self.view.box for cell in box.iterate_grid_cells(block_size, block_size)]

    def render(
        self,
        visible_box: PixelBox,
        refinement: CrfRefinement,
        predict: Callable[[Output], Prediction],
        title: str,
    ) -> PreviewOrHint:
        """Label `visible_box`, which is in level-0 pixels.

        `predict` converts a block's network output to the input of `refinement`.
        """
        downsample = self.view.downsample
        box = visible_box.scale_by(1 / downsample.x, 1 / downsample.y) & self.view.box
        if not box.area:
            return "The slide is out of view. Move to it."
        if max(box.shape) > MAX_PREVIEW_SIDE:
            return "The view is too wide for a live preview. Zoom in."
        blocks = self.list_blocks(box)
        self._grid_solutions = {
            part: solution
            for part, solution in self._grid_solutions.items()
            if any((part & block).area for block in blocks)
        }
        predict_block = partial(self._predict_block, predict, refinement)
        predictions = list(chain.from_iterable(self._pool.map(predict_block, blocks)))

        labels = np.zeros(box.shape, np.uint8)
        pixel_refinement = replace(refinement, grid=None)

        def label_strip(strip: PixelBox) -> None:
            for loaded, prediction in predictions:
                if (loaded.write_box & strip).area:
                    cropped = loaded.crop_to(strip)
                    class_indices = pixel_refinement.solve(prediction, cropped.window)[0]
                    class_indices = refinement.convert_to_result_classes(class_indices)
                    labels[cropped.write_box.get_slices_in(box)] = cropped.to_labels(class_indices)

        # A view may lie within one block, so threads take horizontal strips rather than blocks.
        list(self._pool.map(label_strip, _split_into_strips(box, self._pool.worker_count)))
        return LabelPreview(
            labels=labels,
            box=box,
            downsample=downsample,
            classes=refinement.metadata.result_classes,
            title=title,
        )

    def _predict_block(
        self, predict: Callable[[Output], Prediction], refinement: CrfRefinement, block: PixelBox
    ) -> list[tuple[LoadedBlock, Prediction]]:
        """Return each part of `block` with its prediction after the grid CRF."""
        return [
            (loaded, self._apply_grid_crf(refinement, loaded, predict(output)))
            for loaded, output in self.get_block_outputs(block)
        ]

    def _apply_grid_crf(
        self, refinement: CrfRefinement, loaded: LoadedBlock, prediction: Prediction
    ) -> Prediction:
        """Solve the grid CRF, unless its settings and its input are those of the last call."""
        settings = refinement.grid
        if settings is None:
            return prediction
        solution = self._grid_solutions.get(loaded.block)
        if solution is None or solution.source is not prediction or solution.settings != settings:
            scores = refinement.apply_grid_crf(settings, prediction, loaded.window.read_box)
            solution = _GridSolution(prediction, settings, replace(prediction, scores=scores))
            self._grid_solutions[loaded.block] = solution
        return solution.refined


def _split_into_strips(box: PixelBox, count: int) -> list[PixelBox]:
    """Split `box` into at most `count` strips of its full width."""
    strip_height = math.ceil(box.height / count)
    return [
        replace(box, top=top, bottom=min(top + strip_height, box.bottom))
        for top in range(box.top, box.bottom, strip_height)
    ]
