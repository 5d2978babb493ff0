"""Finding the blocks of a slide that hold tissue, and reading each with its halo."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_parts import cover_mask
from pathseg.blocks.quality_checks import QualityMetrics, average_metrics, compute_quality_metrics
from pathseg.blocks.slide_overview import build_overview
from pathseg.blocks.slide_plan import BlockPrediction, BlockWindow, LabelPlan, SlidePlan
from pathseg.blocks.stage_timer import StageTimer
from pathseg.errors import Parameter, SlideError
from pathseg.inference.metadata import PATCH_STRIDE, SIZE_MULTIPLE
from pathseg.preprocessing.quality_mask import UserMask
from pathseg.preprocessing.stain_density import build_density_table, sample_tissue_pixels
from pathseg.slides.view import PixelRegion
from pathseg.typing import Float32Array, Float64Array, Mask, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.morphology import (
    dilate_mask,
    downsample_mask,
    find_bounding_box,
    upsample_image,
    upsample_mask,
)
from pathseg.utils.rasterisation import convert_box_to_polygon, rasterise_geometry
from pathseg.utils.threads import MapFunction

type BlockSelector = Callable[[list[PixelBox]], list[PixelBox]]

MAX_UNCERTAINTY = 255
_PART_OVERHEAD = 60_000  # the fixed cost of labelling a box, in pixels that take as long


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelledBlock:
    """The output for one whole block, whose shape is (H, W).

    Attributes
    ----------
    labels : (H, W) array
        0 where nothing was analysed, and otherwise the class, counted from 1.
    uncertainty
        From 0 to 255, at the grid's `uncertainty_step`.
    patch_probabilities : (h, w, K) array, optional
        Those of a patch classifier.
    unreadable : (H, W) array
        The pixels on damaged tiles.
    """

    labels: UInt8Array
    uncertainty: UInt8Array
    patch_probabilities: Float32Array | None
    unreadable: Mask
    quality_metrics: QualityMetrics
    timer: StageTimer


class BlockReader:
    """Reads the blocks of a slide, in any order and from any thread.

    The constructor detects tissue on a low-resolution overview. All boxes are in pixels of `grid`.

    Parameters
    ----------
    grid
        The slide at the analysis resolution.
    roi
        The region to analyse, in level-0 pixels; None for the whole slide.
    parallel_map
        Reads the overview.
    select_blocks
        Picks the blocks to process from those that may hold tissue. By default, all are.
    user_mask
        Replaces the detected quality mask.
    measures_focus
        Whether to map out-of-focus tissue even if the settings do not drop it.

    Attributes
    ----------
    blocks
        The boxes of the blocks to process.

    Raises
    ------
    SlideError
        If the slide is a fluorescence image and `grid` requires brightfield.
    """

    def __init__(
        self,
        grid: AnalysisGrid,
        roi: shapely.Geometry | None,
        parallel_map: MapFunction,
        *,
        select_blocks: BlockSelector | None = None,
        user_mask: UserMask | None = None,
        measures_focus: bool = False,
    ) -> None:
        cv2.setNumThreads(1)  # blocks already use all cores; the API restores the host's value
        self._grid = grid
        self.view = grid.view
        self.roi = roi
        self.overview = build_overview(
            grid, roi, parallel_map, user_mask=user_mask, measures_focus=measures_focus
        )
        if grid.requires_brightfield and self.is_dark_field:
            raise SlideError(
                t"{self.view.slide.name}: the file is a fluorescence (dark-field) image, and this "
                t"model was trained on brightfield. Count its nuclei with `pathseg cells`, or "
                t"`segment` it with {Parameter('model', 'hmrf')}. If it is brightfield, set "
                t"{Parameter('tissue.detect', False)}."
            )
        self._padding_mask: Mask | None = None  # at the overview's resolution
        background = self.overview.background
        if background is not None and grid.tissue_settings.detect and grid.corrects_white_balance:
            # The overview's next pixel mixes padding with the scan.
            self._padding_mask = dilate_mask(background.padding, 1)
        self._density_table = self._fit_density_table(parallel_map)
        self.blocks = self.list_tissue_blocks(grid.block_size)
        self._tissue_block_count = max(1, len(self.blocks))
        if select_blocks is not None:
            self.blocks = select_blocks(self.blocks)

    @property
    def is_dark_field(self) -> bool:
        """Whether the slide's background is dark, as in fluorescence."""
        background = self.overview.background
        return background is not None and background.is_dark_field

    @property
    def white_balance_gains(self) -> Float64Array:
        """The factors by which `normalise_colours` multiplies red, green and blue."""
        background = self.overview.background
        if background is None or not self._grid.corrects_white_balance:
            return np.ones(3)
        return background.gains

    def normalise_colours(self, rgb: RgbImage) -> RgbImage:
        """Convert (H, W, 3) pixels of this slide, at any resolution, to what the method sees."""
        background = self.overview.background
        if background is None:
            return rgb
        if self._grid.isolates_nuclear_channel:
            rgb = background.isolate_nuclear_channel(rgb)
        if self._grid.corrects_white_balance:
            rgb = background.correct_white_balance(rgb)
        return rgb if self._density_table is None else cv2.LUT(rgb, self._density_table)

    def _fit_density_table(self, parallel_map: MapFunction) -> UInt8Array | None:
        """Return the lookup table for the grid's `stain_density`, or None if it has none."""
        target_density = self._grid.stain_density
        background = self.overview.background
        if background is None or background.is_dark_field:
            return None
        if not (target_density and self._grid.corrects_white_balance):
            return None
        pixels = sample_tissue_pixels(self.view, self.overview, parallel_map)
        if not pixels.size:
            return None
        balanced_pixels = background.correct_white_balance(pixels)
        return build_density_table(balanced_pixels, background.balanced_level, target_density)

    def list_tissue_blocks(self, block_size: int) -> list[PixelBox]:
        """Split the grid into blocks of `block_size` pixels, and return those near tissue."""
        return [block for block in self.view.box.split(block_size) if self._is_near_tissue(block)]

    def _is_near_tissue(self, block: PixelBox) -> bool:
        """Return whether `block` touches the ROI and is within one overview pixel of tissue."""
        view = self.view
        roi = self.roi
        if roi is not None and not roi.intersects(convert_box_to_polygon(block, view.downsample)):
            return False
        tissue = self.overview.tissue
        height, width = tissue.shape
        overview_box = block.scale_by(width / view.box.width, height / view.box.height)
        overview_box = overview_box.expand_by(1) & PixelBox.from_shape(tissue.shape)
        return bool(tissue[overview_box.slices].any())

    def get_tissue_mask(self, box: PixelBox) -> Mask:
        """Return the (H, W) mask of the pixels of `box` that are tissue."""
        return upsample_mask(self.overview.tissue, self.view.box, box)

    def get_analysis_mask(self, box: PixelBox) -> Mask:
        """Return the (H, W) mask of the pixels of `box` that are tissue and inside the ROI."""
        mask = self.get_tissue_mask(box)
        if self.roi is not None:
            mask &= rasterise_geometry(self.roi, box, self.view.downsample)
        return mask

    def read_pixels(self, box: PixelBox) -> PixelRegion:
        """Read `box` with normalised colours, and with pen ink inpainted if that is enabled."""
        if fundus := self._grid.fundus:
            return PixelRegion(fundus.pixels[box.slices], np.zeros(box.shape, np.bool_))
        region = self.view.read(box)
        if inpainted := self.overview.inpainted:
            is_ink = upsample_mask(inpainted.mask, self.view.box, box)
            if is_ink.any():
                region.values[is_ink] = upsample_image(inpainted.rgb, self.view.box, box)[is_ink]
        self._mirror_into_padding(region.values, box)
        return replace(region, values=self.normalise_colours(region.values))

    def _mirror_into_padding(self, rgb: RgbImage, box: PixelBox) -> None:
        """Replace padding in `rgb` by the scan's reflection, as at the edge of an image."""
        background = self.overview.background
        if background is None or self._padding_mask is None:
            return
        padding = upsample_mask(self._padding_mask, self.view.box, box)
        if not padding.any():
            return
        # The fill remains where the outline is not a rectangle. Indexing by a mask is slower.
        fill = cv2.repeat(np.tile(background.fill_colour, (1, box.width, 1)), box.height, 1)
        cv2.copyTo(fill, padding.view(np.uint8), rgb)
        scanned = find_bounding_box(~padding)
        if 0 < scanned.area < box.area:
            margins = (
                scanned.top,
                box.height - scanned.bottom,
                scanned.left,
                box.width - scanned.right,
            )
            rgb[:] = cv2.copyMakeBorder(rgb[scanned.slices].copy(), *margins, cv2.BORDER_REFLECT)

    def split_block(self, block: PixelBox, plan: SlidePlan) -> list[PixelBox]:
        """Return the parts of `block` to process one by one, so that little glass is processed.

        They are disjoint and cover its tissue. A block of solid tissue has a single part.
        """
        if not plan.splits_blocks:
            return [block]
        coarse_mask = downsample_mask(self.get_analysis_mask(block), SIZE_MULTIPLE)
        margin = math.ceil(plan.halo / SIZE_MULTIPLE)
        parts = cover_mask(coarse_mask, margin=margin, overhead=_PART_OVERHEAD / SIZE_MULTIPLE**2)
        return [
            part.scale_by(SIZE_MULTIPLE, SIZE_MULTIPLE).translate_by(block.left, block.top) & block
            for part in parts
        ]

    def list_parts(
        self, blocks: Iterable[PixelBox], plan: SlidePlan, parallel_map: MapFunction = map
    ) -> list[PixelBox]:
        """Return `split_block` of each of `blocks`, in one list."""
        parts_by_block = parallel_map(partial(self.split_block, plan=plan), blocks)
        return [part for parts in parts_by_block for part in parts]

    def load_block(self, block: PixelBox, plan: SlidePlan) -> LoadedBlock | None:
        """Read the tissue of `block` with the halo of `plan`. Return None if there is none."""
        analysis_mask = self.get_analysis_mask(block)
        if not analysis_mask.any():
            return None
        uncertainty_step = plan.grid.uncertainty_step
        write_box = find_bounding_box(analysis_mask).translate_by(block.left, block.top)
        write_box = write_box.align_to(plan.patch_stride or uncertainty_step) & block
        read_box = self._choose_read_box(write_box, plan)
        timer = StageTimer()
        with timer.measure("read"):
            region = self.read_pixels(read_box)
        window = BlockWindow(
            pixels=region.values,
            read_box=read_box,
            write_region=write_box.translate_by(-read_box.left, -read_box.top),
            uncertainty_step=uncertainty_step,
            get_tissue_mask=self.get_tissue_mask,
            timer=timer,
            normalise_colours=self.normalise_colours,
            slide_block_count=self._tissue_block_count,
        )
        return LoadedBlock(
            block=block,
            write_box=write_box,
            window=window,
            analysis_mask=analysis_mask[write_box.get_slices_in(block)],
            unreadable=region.unreadable[window.write_region.slices],
        )

    def _choose_read_box(self, write_box: PixelBox, plan: SlidePlan) -> PixelBox:
        """Return `write_box` with the halo of `plan`, less any sides of it that are only glass."""
        box = write_box.expand_by(plan.halo) & self.view.box
        if plan.glass_halo is not None:
            tissue_box = find_bounding_box(self.get_tissue_mask(box))
            box &= tissue_box.translate_by(box.left, box.top).expand_by(plan.glass_halo)
        # A pixel gets the same score in all blocks only if their patch or superpixel grids agree.
        return box.align_to(plan.alignment) & self.view.box

    def label_block(self, block: PixelBox, plan: LabelPlan) -> LabelledBlock | None:
        """Read and classify `block`, and measure its quality. Return None if it has no tissue."""
        labelled_parts = []
        for part in self.split_block(block, plan):
            if loaded := self.load_block(part, plan):
                prediction = plan.classify(loaded.window)
                loaded_in_block = replace(loaded, block=block)
                labelled_parts.append(loaded_in_block.assess_prediction(prediction, plan))
        return _merge_parts(labelled_parts) if labelled_parts else None


def _merge_parts(parts: Sequence[LabelledBlock]) -> LabelledBlock:
    """Combine `parts` that cover one block, and of which each is zero outside its own pixels."""
    if len(parts) == 1:
        return parts[0]
    timer = StageTimer()
    for part in parts:
        timer.add(part.timer)
    patch_probabilities = [
        part.patch_probabilities for part in parts if part.patch_probabilities is not None
    ]
    return LabelledBlock(
        labels=reduce(np.maximum, (part.labels for part in parts)),
        uncertainty=reduce(np.maximum, (part.uncertainty for part in parts)),
        patch_probabilities=reduce(np.add, patch_probabilities) if patch_probabilities else None,
        unreadable=reduce(np.logical_or, (part.unreadable for part in parts)),
        quality_metrics=average_metrics(
            [(int(np.count_nonzero(part.labels)), part.quality_metrics) for part in parts]
        ),
        timer=timer,
    )


@dataclass(frozen=True, slots=True)
class LoadedBlock:
    """A block that has been read, and is ready for a method's prediction.

    `write_box` is the part of `block` that holds tissue, in pixels of the analysis grid. The masks
    `analysis_mask` (tissue inside the ROI) and `unreadable` (damaged tiles) cover `write_box`.
    """

    block: PixelBox
    write_box: PixelBox
    window: BlockWindow
    analysis_mask: Mask
    unreadable: Mask

    def crop_to(self, box: PixelBox) -> LoadedBlock:
        """Return this block with the same pixels, but with `write_box` limited to `box`."""
        write_box = self.write_box & box
        slices = write_box.get_slices_in(self.write_box)
        read_box = self.window.read_box
        write_region = write_box.translate_by(-read_box.left, -read_box.top)
        return replace(
            self,
            write_box=write_box,
            window=replace(self.window, write_region=write_region),
            analysis_mask=self.analysis_mask[slices],
            unreadable=self.unreadable[slices],
        )

    def to_labels(self, class_indices: UInt8Array) -> UInt8Array:
        """Convert the `class_indices` of `write_box` to labels: 0 except on readable tissue."""
        is_valid = self.analysis_mask & ~self.unreadable
        return (class_indices + 1) * is_valid  # NO_CLASS wraps round to 0

    def assess_prediction(self, prediction: BlockPrediction, plan: LabelPlan) -> LabelledBlock:
        """Return `apply_prediction(prediction)`, with the quality metrics of `plan` added."""
        with self.window.timer.measure("doubts"):  # a stored key of the summary's `seconds`
            labelled = self.apply_prediction(prediction)
            is_labelled = labelled.labels[self.write_box.get_slices_in(self.block)] > 0
            metrics = compute_quality_metrics(self.window, is_labelled, plan)
        return replace(labelled, quality_metrics=labelled.quality_metrics | metrics)

    def add_unreadable(self, unreadable: Mask | None) -> LoadedBlock:
        """Return this block with any further `unreadable` pixels, which cover `write_box`."""
        return (
            self if unreadable is None else replace(self, unreadable=self.unreadable | unreadable)
        )

    def apply_prediction(self, prediction: BlockPrediction) -> LabelledBlock:
        """Mask `prediction` to the readable tissue, and pad it to the whole block."""
        step = self.window.uncertainty_step
        checked = self.add_unreadable(prediction.unreadable)
        labels = checked.to_labels(prediction.class_indices)
        is_labelled = labels[::step, ::step] > 0
        error_probabilities = 1 - prediction.compute_confidence()
        uncertainty = np.rint(error_probabilities * MAX_UNCERTAINTY).astype(np.uint8) * is_labelled
        mean_uncertainty = uncertainty.sum() / MAX_UNCERTAINTY / max(1, int(is_labelled.sum()))
        patch_probabilities = None
        if prediction.patch_probabilities is not None:
            has_labels = downsample_mask(labels > 0, PATCH_STRIDE)
            patch_probabilities = prediction.patch_probabilities * has_labels[..., None]
            patch_probabilities = self._pad_to_block(patch_probabilities, PATCH_STRIDE)
        return LabelledBlock(
            labels=self._pad_to_block(labels),
            uncertainty=self._pad_to_block(uncertainty, step),
            patch_probabilities=patch_probabilities,
            unreadable=self._pad_to_block(checked.unreadable),
            quality_metrics={"uncertainty": float(mean_uncertainty)},
            timer=self.window.timer,
        )

    def _pad_to_block(self, values: NDArray[Any], step: int = 1) -> NDArray[Any]:
        """Pad `values`, which cover `write_box` at a stride of `step`, with zeros to the block."""
        block = self.block.scale_by(1 / step, 1 / step)
        write_box = self.write_box.scale_by(1 / step, 1 / step)
        if block == write_box:
            return values
        padded = np.zeros(block.shape + values.shape[2:], values.dtype)
        padded[write_box.get_slices_in(block)] = values
        return padded
