"""Tissue labels in memory: running a label plan on all blocks, and assembling their arrays."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from pathseg.blocks.adaptive_plan import AdaptiveLabelPlan
from pathseg.blocks.block_reader import MAX_UNCERTAINTY, BlockReader, LabelledBlock, LoadedBlock
from pathseg.blocks.block_record import BlockRecord
from pathseg.blocks.slide_plan import BlockPrediction, LabelPlan
from pathseg.blocks.stage_timer import StageTimer
from pathseg.jobs.run_summary import summarise_labels
from pathseg.measurement.regions import trace_polygons
from pathseg.prediction.prediction import Prediction, spread_confidence
from pathseg.results.components import ResultComponents
from pathseg.results.rendering.legends import ColourKey
from pathseg.results.rendering.overlays import list_key_entries, overlay_labels, resize_labels
from pathseg.results.result import Region
from pathseg.results.summary import Provenance, Summary
from pathseg.typing import Float32Array, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction


def predict_tissue(
    plan: LabelPlan,
    reader: BlockReader,
    describe_run: Callable[[], Provenance],
    parallel_map: MapFunction,
) -> Prediction:
    """Classify all blocks of `reader` by `plan`. `describe_run` is called for the summary."""
    if isinstance(plan, AdaptiveLabelPlan) and plan.adapt:
        plan.adapt(reader, parallel_map)

    def classify_block(block: PixelBox) -> _ClassifiedBlock | None:
        loaded = reader.load_block(block, plan)
        return _ClassifiedBlock(loaded, plan.classify(loaded.window)) if loaded else None

    parts = reader.list_parts(reader.blocks, plan, parallel_map)
    blocks = [block for block in parallel_map(classify_block, parts) if block]
    return _TissuePrediction(plan, reader, describe_run, blocks)


class _ClassifiedBlock(NamedTuple):
    loaded: LoadedBlock
    prediction: BlockPrediction


class _TissuePrediction(Prediction):
    def __init__(
        self,
        plan: LabelPlan,
        reader: BlockReader,
        describe_run: Callable[[], Provenance],
        blocks: list[_ClassifiedBlock],
    ) -> None:
        super().__init__(plan)
        self._plan = plan
        self._reader = reader
        self._describe_run = describe_run
        self._blocks = blocks
        self._grid_labels = np.zeros(reader.view.box.shape, np.uint8)
        for loaded, prediction in blocks:
            labels = loaded.add_unreadable(prediction.unreadable).to_labels(
                prediction.class_indices
            )
            self._grid_labels[loaded.write_box.slices] = labels

    @cached_property
    def summary(self) -> Summary:
        records = [
            BlockRecord.from_labelled_block(
                labelled, block, self._reader.view, len(self.class_names)
            )
            for block, labelled in self._assessed_blocks.items()
        ]
        timer = StageTimer()
        summary = summarise_labels(self._describe_run(), self._reader, self._plan, records, timer)
        return ResultComponents(labels=summary).record_seconds("labels", timer).merge()

    @cached_property
    def _assessed_blocks(self) -> dict[PixelBox, LabelledBlock]:
        return {
            loaded.block: loaded.assess_prediction(prediction, self._plan)
            for loaded, prediction in self._blocks
        }

    @cached_property
    def labels(self) -> UInt8Array:
        return resize_labels(self._grid_labels, self._box)

    @cached_property
    def probabilities(self) -> Float32Array:
        class_count = len(self._plan.classes)
        planes = np.zeros((class_count, *self._grid_labels.shape), np.float32)
        for loaded, prediction in self._blocks:
            planes[:, *loaded.write_box.slices] = _compute_block_probabilities(
                prediction, class_count
            )
        probabilities = np.dstack([self._resize(plane) for plane in planes])
        is_labelled = self.labels > 0
        totals = probabilities.sum(axis=2)
        is_uniform = ~is_labelled | (totals == 0)
        probabilities[is_uniform] = 1
        totals[is_uniform] = class_count
        probabilities /= totals[..., None]
        _rank_labels_first(probabilities, self.labels)
        return probabilities

    @cached_property
    def uncertainty(self) -> Float32Array:
        scale = 1 / self._plan.grid.uncertainty_step
        uncertainty = np.zeros(self._reader.view.box.scale_by(scale, scale).shape, np.float32)
        for block, labelled in self._assessed_blocks.items():
            uncertainty[block.scale_by(scale, scale).slices] = labelled.uncertainty
        return self._resize(uncertainty / np.float32(MAX_UNCERTAINTY)) * (self.labels > 0)

    @cached_property
    def regions(self) -> list[Region]:
        downsample = self._reader.view.downsample
        pixel_size = (downsample.x, downsample.y)
        polygons, labels = trace_polygons(self._grid_labels, origin=(0, 0), pixel_size=pixel_size)
        return [
            Region(label=label, name=self.class_names[label - 1], geometry=polygon)
            for polygon, label in zip(polygons, labels.tolist(), strict=True)
        ]

    def _resize(self, plane: Float32Array) -> Float32Array:
        is_reduced = plane.shape[1] > self._box.width
        interpolation = cv2.INTER_AREA if is_reduced else cv2.INTER_LINEAR
        return cv2.resize(plane, self._box.shape[::-1], interpolation=interpolation)

    def _draw_overlay(self, rgb: RgbImage) -> tuple[RgbImage, ColourKey]:
        labels = resize_labels(self._grid_labels, PixelBox.from_shape(rgb.shape))
        return overlay_labels(rgb, labels, self._plan.classes), list_key_entries(self._plan.classes)


def _compute_block_probabilities(prediction: BlockPrediction, class_count: int) -> Float32Array:
    """Return the method's (K, H, W) probabilities or, if it has none, spread its confidence."""
    if prediction.compute_probabilities:
        return prediction.compute_probabilities()
    confidence = cv2.resize(prediction.compute_confidence(), prediction.class_indices.shape[::-1])
    return spread_confidence(prediction.class_indices, confidence, class_count)


def _rank_labels_first(probabilities: Float32Array, labels: UInt8Array) -> None:
    """Give each labelled pixel's class the highest of its (H, W, K) `probabilities`, in place.

    Labels and probabilities are interpolated separately, and a hidden MRF labels pixels jointly, so
    along a boundary another class may lead. Its probability is exchanged with the label's.
    """
    best_classes = probabilities.argmax(axis=2)
    rows, columns = np.nonzero((labels > 0) & (best_classes + 1 != labels))
    best = (rows, columns, best_classes[rows, columns])
    labelled = (rows, columns, labels[rows, columns] - 1)
    highest = np.nextafter(probabilities[best], np.float32(1))  # breaks a tie
    probabilities[best] = probabilities[labelled]
    probabilities[labelled] = highest
