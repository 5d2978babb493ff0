"""Segmenting one labelled image as `segment` does, keeping the labels of every stage."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pathseg.blocks.analysis_grid import MAX_FIELD_PIXELS
from pathseg.blocks.block_reader import BlockReader, LabelledBlock
from pathseg.blocks.slide_plan import LabelPlan
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.ground_truth import ClassIndices, GroundTruth
from pathseg.data.manifest import Sample
from pathseg.data.tissue_dataset import TissueDataset, TissueSample
from pathseg.evaluation.validation_blocks import predict_intact_block
from pathseg.inference.metadata import PATCH_STRIDE, ModelKind
from pathseg.methods.tissue.network import NetworkMethod
from pathseg.results.rendering.overlays import resize_labels
from pathseg.slides.view import SlideView
from pathseg.typing import RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction

_STRIDES = (1, 2, 4, 8, 16, 32)  # those that divide every block size
_REGION_SEARCH_SIZE = 1024
_TRUTH_READ_SIZE = 2048


@dataclass(frozen=True, slots=True, kw_only=True)
class StagePrediction:
    """The (H, W) output of one stage, on the pixels of the ground truth."""

    class_indices: ClassIndices  # UNANNOTATED where there is no class
    confidence: UInt8Array  # 0 to 255
    truth: ClassIndices  # with each partial label resolved against `class_indices`


@dataclass(frozen=True, slots=True, kw_only=True)
class TissueComparison:
    """Each stage's prediction for one image, by the stage's name."""

    stages: dict[str, StagePrediction]
    pixel_size: float  # in µm; 1 for a fundus model, which has no physical scale
    patch_shape: tuple[float, float] | None  # of a patch classifier, in pixels of the ground truth
    thumbnail: RgbImage  # of the region that the ground truth covers


class _StridedCanvas:
    """An array that holds every `stride`-th pixel, on both axes, of `region` of a view."""

    def __init__(self, region: PixelBox, stride: int) -> None:
        self._region = region
        self._stride = stride
        self.values = np.zeros(self._downsample_box(region).shape, np.uint8)

    def paste_block(self, block: PixelBox, block_values: UInt8Array) -> None:
        """Copy the part of `block_values`, the pixels of `block`, that lies in the region."""
        overlap = block & self._region
        if overlap.area:
            canvas_box = self._downsample_box(self._region)
            target = self._downsample_box(overlap).get_slices_in(canvas_box)
            source = block_values[overlap.get_slices_in(block)]
            self.values[target] = source[:: self._stride, :: self._stride]

    def _downsample_box(self, box: PixelBox) -> PixelBox:
        return box.scale_by(1 / self._stride, 1 / self._stride)


def compare_tissue(
    method: NetworkMethod, dataset: TissueDataset, item: TissueSample, parallel_map: MapFunction
) -> TissueComparison:
    """Run `method` on `item` of `dataset`, mapping over its blocks with `parallel_map`.

    An image is compared at level 0. A slide that is too large for that, and has no mask of that
    size, is compared at the model's resolution: only its annotated region, and with a stride if
    that is still too large. Raises `SlideError` if any tile is corrupt.
    """
    is_slide = item.box.area > MAX_FIELD_PIXELS and not item.mask
    with dataset.open_item(item) as (slide, truth):
        plan = method.plan(slide, item.sample.slide_input)
        reader = BlockReader(plan.grid, None, parallel_map)
        view = reader.view
        blocks = reader.blocks
        region = view.box
        if is_slide and item.sample.mask:
            blocks = [block for block in blocks if truth.find_candidate_classes(view, block)]
            region = _find_annotated_region(truth, view)
        stride = _choose_stride(region) if is_slide else 1
        stage_outputs = _label_stages(
            method, plan, reader, item.sample, blocks, region, stride, parallel_map
        )
        if is_slide:
            true_classes = _read_strided_truth(truth, view, region, stride)
            downsample = view.downsample.mean * stride
        else:
            true_classes = truth.read(SlideView(slide, slide.box), slide.box)
            downsample = 1.0

    metadata = method.model.metadata
    background_class = UNANNOTATED
    if background_name := metadata.unlabelled_class or metadata.glass_class:
        background_class = metadata.class_names.index(background_name)
    result_indices = [metadata.classes.index(entry) for entry in metadata.result_classes]
    class_by_label = np.array([background_class, *result_indices], np.uint8)
    truth_box = PixelBox.from_shape(true_classes.shape)
    final_labels = resize_labels([*stage_outputs.values()][-1][0].values, truth_box)
    is_implied = (final_labels == 0) & (true_classes == dataset.get_implied_class(item))
    true_classes[is_implied] = UNANNOTATED
    stages = {}
    for stage_name, (label_canvas, uncertainty_canvas) in stage_outputs.items():
        labels = resize_labels(label_canvas.values, truth_box)
        uncertainty = cv2.resize(
            uncertainty_canvas.values, truth_box.shape[::-1], interpolation=cv2.INTER_NEAREST
        )
        predicted = class_by_label[labels]
        stages[stage_name] = StagePrediction(
            class_indices=predicted,
            confidence=~uncertainty,
            truth=dataset.label_sets.resolve(true_classes, predicted),
        )

    thumbnail = reader.overview.thumbnail
    zoom_y, zoom_x = np.divide(thumbnail.shape[:2], view.box.shape)
    patch_height, patch_width = np.divide(truth_box.shape, region.shape) * PATCH_STRIDE
    is_patch_classifier = metadata.kind is ModelKind.PATCH_CLASSIFIER
    return TissueComparison(
        stages=stages,
        pixel_size=1.0 if metadata.is_fundus else item.scale * downsample,
        patch_shape=(patch_height, patch_width) if is_patch_classifier else None,
        thumbnail=thumbnail[region.scale_by(zoom_x, zoom_y).slices],
    )


def _label_stages(
    method: NetworkMethod,
    plan: LabelPlan,
    reader: BlockReader,
    sample: Sample,
    blocks: Sequence[PixelBox],
    region: PixelBox,
    stride: int,
    parallel_map: MapFunction,
) -> dict[str, tuple[_StridedCanvas, _StridedCanvas]]:
    """Return each stage's labels and uncertainty in `region`. The network runs once per block."""
    stages = method.refinement.list_cumulative_stages()
    scorer = method.create_scorer(plan.grid)
    blocks = reader.list_parts(blocks, plan)

    def label_block(block: PixelBox) -> dict[str, LabelledBlock]:
        loaded_block = reader.load_block(block, plan)
        if loaded_block is None:
            return {}
        prediction = predict_intact_block(scorer, loaded_block, sample)
        window = loaded_block.window
        return {
            stage.name: loaded_block.apply_prediction(stage.classify(prediction, window))
            for stage in stages
        }

    canvases = {
        stage.name: (_StridedCanvas(region, stride), _StridedCanvas(region, stride))
        for stage in stages
    }
    step = plan.grid.uncertainty_step
    for block, stage_blocks in zip(blocks, parallel_map(label_block, blocks), strict=True):
        for stage_name, labelled_block in stage_blocks.items():
            label_canvas, uncertainty_canvas = canvases[stage_name]
            label_canvas.paste_block(block, labelled_block.labels)
            uncertainty = labelled_block.uncertainty.repeat(step, axis=0).repeat(step, axis=1)
            uncertainty_canvas.paste_block(block, uncertainty)
    return canvases


def _choose_stride(region: PixelBox) -> int:
    """Return the smallest stride at which `region` has at most `MAX_FIELD_PIXELS`."""
    for stride in _STRIDES:
        if region.area <= MAX_FIELD_PIXELS * stride**2:
            return stride
    return _STRIDES[-1]


def _find_annotated_region(truth: GroundTruth, view: SlideView) -> PixelBox:
    """Return a box of `view` that contains all labels of `truth`; one pixel if there are none."""
    squares = view.box.split(_REGION_SEARCH_SIZE)
    boxes = [square for square in squares if truth.find_candidate_classes(view, square)]
    if not boxes:
        return PixelBox(right=1, bottom=1)
    return PixelBox(
        left=min(box.left for box in boxes),
        top=min(box.top for box in boxes),
        right=max(box.right for box in boxes),
        bottom=max(box.bottom for box in boxes),
    )


def _read_strided_truth(
    truth: GroundTruth, view: SlideView, region: PixelBox, stride: int
) -> ClassIndices:
    canvas = _StridedCanvas(region, stride)
    for box in region.split(_TRUTH_READ_SIZE):
        canvas.paste_block(box, truth.read(view, box))
    return canvas.values
