"""Tuning a cell model: its watershed, its radial boundary refinement and its graph CRF."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.blocks.colour_normalisation import create_cell_colour_normaliser
from pathseg.cells.outlines import rasterise_outlines, refine_nucleus_outlines
from pathseg.data.cell_dataset import CellDataset, CellSample
from pathseg.data.manifest import Sample
from pathseg.errors import PathsegError
from pathseg.evaluation.cell_comparison import compare_cells, list_scored_regions
from pathseg.inference.bundle import Bundle, write_metadata
from pathseg.inference.metadata import ModelMetadata
from pathseg.inference.model import Model
from pathseg.inference.reliability import ReliabilityMetadata
from pathseg.methods.nuclei.method import CellMethod
from pathseg.methods.nuclei.network import (
    NucleusMaps,
    extract_nuclei,
    measure_evidence,
    predict_nucleus_maps,
)
from pathseg.metrics.instances import compute_instance_scores, count_instances, list_matched_ids
from pathseg.metrics.overlap import divide_or_nan
from pathseg.progress import ProgressListener
from pathseg.settings.loading import apply_overrides
from pathseg.settings.schema import CellSettings, Settings
from pathseg.slides.opening import open_slide
from pathseg.slides.view import SlideView
from pathseg.training.cells.splits import select_validation_images, split_at_column
from pathseg.training.model_card import Table, format_stage_usage, write_validation_scores
from pathseg.training.tuning.calibration import fit_detection_calibration
from pathseg.training.tuning.cell_graph import tune_graph_crf
from pathseg.training.tuning.sample_selection import TuningSamples
from pathseg.training.tuning.tuner import Tuner
from pathseg.typing import Float32Array, Float64Array, InstanceLabels, Mask
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.sampling import sample_stratified
from pathseg.utils.threads import ThreadPool

_WATERSHED_CANDIDATES: dict[str, Sequence[float]] = {
    "split_depth": (0.03, 0.06, 0.1, 0.15, 0.22),
    "min_peak": (0.2, 0.3, 0.4, 0.5, 0.6),
    "threshold": (0.3, 0.4, 0.5, 0.6),
    "split_top": (0.6, 0.7, 0.85),
}
_WATERSHED_PASS_COUNT = 2
_WATERSHED_TIME_FRACTION = 0.7
_MIN_OBJECTIVE_GAIN = 0.001
_COUNT_ERROR_WEIGHT = 0.15
_MAX_IMAGE_COUNT = 80
_MIN_IMAGES_PER_DATASET = 24  # in a mixture, if it has as many
_MAX_REGION_SIZE = 1536  # in pixels of the image
_COLUMN_TITLES = {"dice": "Dice", "aji": "AJI", "pq": "PQ", "class_error_rate": "wrong classes"}


class CellTuningTask:
    """Implements `TuningTask` for the cell model `bundle`."""

    def __init__(
        self,
        dataset_path: Path,
        samples: list[Sample],
        validation_errors: list[PathsegError],
        settings: Settings,
        bundle: Bundle,
    ) -> None:
        self._bundle = bundle
        self._settings = settings
        self.dataset = CellDataset(
            dataset_path,
            samples,
            validation_errors,
            settings,
            model_classes=bundle.metadata.class_names,
        )

    def select_held_out_samples(self) -> list[Sample]:
        return select_validation_images(self.dataset)

    def create_tuner(
        self, selection: TuningSamples, listener: ProgressListener, *, seconds: float
    ) -> Tuner:
        items = self.dataset.select_items(selection.whole)
        for item in self.dataset.select_items(selection.partial):
            _, held_out_part = split_at_column(item, selection.partial[item.sample])
            items.append(held_out_part)
        tuners = create_cell_tuners(
            self._bundle, self.dataset, items, self._settings, precisions=["int8"]
        )
        return tuners["int8"]


def create_cell_tuners(
    bundle: Bundle,
    dataset: CellDataset,
    items: Sequence[CellSample],
    settings: Settings,
    *,
    precisions: Sequence[str],
) -> dict[str, Tuner]:
    """Read a sample of `items` once, and run the network of `bundle` in each of `precisions`."""
    items_by_dataset = defaultdict(list)
    for item in items:
        items_by_dataset[item.sample.dataset].append(item)
    image_count = max(_MAX_IMAGE_COUNT // len(items_by_dataset), _MIN_IMAGES_PER_DATASET)
    items = [
        item
        for group in items_by_dataset.values()
        for item in sample_stratified(group, image_count)
    ]
    complete_items = [item for item in items if item.is_complete]
    with ThreadPool(settings.workers) as pool:
        regions = list(
            pool.map(lambda item: _ValidationRegion(dataset, item, bundle.metadata), complete_items)
        )
    return {
        precision: CellTuner(
            Model.from_bundle(bundle, precision), dataset, items, regions, settings
        )
        for precision in precisions
    }


class _ValidationRegion:
    """A part of an image in which every nucleus is annotated, read at the model's resolution."""

    def __init__(self, dataset: CellDataset, item: CellSample, metadata: ModelMetadata) -> None:
        self._item = item
        self.dataset_name = item.sample.dataset
        self._model_mpp = metadata.label_pixel_size
        scored_box = list_scored_regions(item)[0]
        size_limit = PixelBox(right=_MAX_REGION_SIZE, bottom=_MAX_REGION_SIZE)
        image_box = scored_box & size_limit.translate_by(scored_box.left, scored_box.top)
        with open_slide(item.sample.image) as slide:
            slide_mpp = Spacing(item.mpp, item.mpp)
            view = SlideView.from_mpp(slide, slide_mpp=slide_mpp, mpp=self._model_mpp)
            view_box = image_box.scale_by(1 / view.downsample.x, 1 / view.downsample.y) & view.box
            self.pixels = view.read(view_box).values
            if metadata.normalises_colours:
                self.pixels = create_cell_colour_normaliser(view, mpp=self._model_mpp)(self.pixels)
            truth = dataset.load_instance_truth(item).read(SlideView(slide, slide.box), image_box)
        self._truth = truth.astype(np.int32)
        self._origin = (image_box.left, image_box.top)
        # The (x, y) transform from `pixels` to the ground truth, which has the image's resolution.
        self._scale = np.array([view.downsample.x, view.downsample.y])
        self._offset = self._scale * (view_box.left, view_box.top) - self._origin

    def count_matches(self, maps: NucleusMaps, settings: CellSettings) -> NDArray[Any]:
        """Extract the nuclei from `maps`, and return their `count_instances` against the truth."""
        _, predicted = self._predict_instances(maps, settings)
        return count_instances(predicted, self._truth)

    def match_detections(
        self, maps: NucleusMaps, settings: CellSettings
    ) -> tuple[Float32Array, Mask]:
        """Return the evidence for each nucleus in `maps`, and whether it matches a true one."""
        outlines, predicted = self._predict_instances(maps, settings)
        ids = np.arange(len(outlines)) + 1
        is_inside = np.isin(ids, predicted)
        is_match = np.isin(ids, list_matched_ids(predicted, self._truth))
        return measure_evidence(maps, outlines, self._model_mpp)[is_inside], is_match[is_inside]

    def _predict_instances(
        self, maps: NucleusMaps, settings: CellSettings
    ) -> tuple[Float64Array, InstanceLabels]:
        """Return the scored nuclei: as the watershed outlines them, and in the truth's pixels."""
        outlines = extract_nuclei(maps, settings, self._model_mpp).outlines
        refined = outlines
        if "radial" in settings.refine:
            refined = refine_nucleus_outlines(self.pixels, outlines, settings)
        refined = refined * self._scale + self._offset
        is_scored = ~self._item.is_ignored_at(refined.mean(axis=1) + self._origin)
        return outlines[is_scored], rasterise_outlines(refined[is_scored], self._truth.shape)


class CellTuner:
    """Implements `Tuner` for a cell `model`. What `settings.cells` sets explicitly is not tuned.

    The segmentation is tuned on the completely annotated `regions`, and the classification on the
    cells of `items`.
    """

    metric_name = "AJI"

    def __init__(
        self,
        model: Model,
        dataset: CellDataset,
        items: Sequence[CellSample],
        regions: Sequence[_ValidationRegion],
        settings: Settings,
    ) -> None:
        self._dataset = dataset
        self._items = items
        self._settings = settings
        self._fixed_names = settings.cells.model_fields_set
        self._initial_settings = apply_overrides(
            model.metadata.cells or CellSettings(), settings.cells
        )
        region_counts = Counter(region.dataset_name for region in regions)
        self._region_weights = np.array(
            [
                dataset.mixture[name].weight / region_counts[name] if name else 1
                for name in (region.dataset_name for region in regions)
            ]
        )
        self._predictions = self._map_in_parallel(
            lambda region: (region, predict_nucleus_maps(model, region.pixels)), regions
        )

    def score_network(self, bundle: Bundle) -> float | None:
        """Return the mean AJI with the initial settings; None without complete annotations."""
        if not self._predictions:
            return None
        return self._score_segmentation(self._initial_settings)["aji"]

    def tune(self, bundle: Bundle, *, seconds: float) -> Table:
        """Fit each stage, keep those that help, and write the card's scores and `model.toml`."""
        deadline = time.monotonic() + seconds * _WATERSHED_TIME_FRACTION
        settings = self._initial_settings.model_copy(update={"refine": []})
        table = [["stage", *_COLUMN_TITLES.values(), "used"]]
        useful_stages = []
        if self._predictions:
            settings = self._fit_watershed(settings, deadline)
            radial_settings = settings.model_copy(update={"refine": ["radial"]})
            watershed_scores = self._score_segmentation(settings)
            radial_scores = self._score_segmentation(radial_settings)
            min_objective = _compute_objective(watershed_scores) + _MIN_OBJECTIVE_GAIN
            is_radial_useful = _compute_objective(radial_scores) > min_objective
            table.append(_format_row("watershed", watershed_scores, is_used=True))
            table.append(_format_row("+radial", radial_scores, is_used=is_radial_useful))
            if is_radial_useful:
                useful_stages.append("radial")
                settings = radial_settings
            self._calibrate_detections(bundle, settings)
        if len(bundle.metadata.classes) > 1:
            settings, network_error, graph_error = self._fit_graph_crf(bundle, settings)
            is_graph_useful = graph_error < network_error
            table += [
                _format_row("classes", {"class_error_rate": network_error}, is_used=True),
                _format_row("+graph", {"class_error_rate": graph_error}, is_used=is_graph_useful),
            ]
            if is_graph_useful:
                useful_stages.append("graph")
        stages = self._initial_settings.refine if "refine" in self._fixed_names else useful_stages
        settings = settings.model_copy(update={"refine": stages})
        write_validation_scores(bundle.directory, table, "Scores are means over the images.")
        write_metadata(bundle.metadata.model_copy(update={"cells": settings}), bundle.directory)
        return table

    def _map_in_parallel[Item, Output](
        self, function: Callable[[Item], Output], items: Sequence[Item]
    ) -> list[Output]:
        with ThreadPool(self._settings.workers) as pool:
            return list(pool.map(function, items))

    def _score_segmentation(self, settings: CellSettings) -> dict[str, float]:
        """Return each instance score, averaged over the regions by their data sets' weights."""

        def count_matches(prediction: tuple[_ValidationRegion, NucleusMaps]) -> NDArray[Any]:
            region, maps = prediction
            return region.count_matches(maps, settings)

        counts = self._map_in_parallel(count_matches, self._predictions)
        scores = compute_instance_scores(np.vstack(counts))
        weights = self._region_weights
        return {
            name: float(divide_or_nan(np.nansum(values * weights), weights @ ~np.isnan(values)))
            for name, values in scores.items()
        }

    def _calibrate_detections(self, bundle: Bundle, settings: CellSettings) -> None:
        """Fit the detection confidence of the nuclei that `settings` give, and store it."""
        detections = self._map_in_parallel(
            lambda prediction: prediction[0].match_detections(prediction[1], settings),
            self._predictions,
        )
        evidence, is_match = map(np.concatenate, zip(*detections, strict=True))
        calibration = fit_detection_calibration(evidence, is_match)
        ReliabilityMetadata.update(bundle.directory, detection=calibration)

    def _fit_watershed(self, settings: CellSettings, deadline: float) -> CellSettings:
        """Try the candidates of one setting at a time until `deadline`, and keep improvements."""
        best_objective = _compute_objective(self._score_segmentation(settings))
        free_names = [name for name in _WATERSHED_CANDIDATES if name not in self._fixed_names]
        for name in free_names * _WATERSHED_PASS_COUNT:
            for value in _WATERSHED_CANDIDATES[name]:
                if value == getattr(settings, name) or time.monotonic() >= deadline:
                    continue
                trial = settings.model_copy(update={name: value})
                objective = _compute_objective(self._score_segmentation(trial))
                if objective > best_objective + _MIN_OBJECTIVE_GAIN:
                    settings = trial
                    best_objective = objective
        return settings

    def _fit_graph_crf(
        self, bundle: Bundle, settings: CellSettings
    ) -> tuple[CellSettings, float, float]:
        """Fit the graph CRF on the nuclei that `bundle` finds with `settings`."""
        graph_settings = settings.model_copy(update={"refine": [*settings.refine, "graph"]})
        metadata = bundle.metadata.model_copy(update={"cells": graph_settings})
        model = Model.from_bundle(replace(bundle, metadata=metadata), "int8")
        method = CellMethod(Settings(mpp=self._settings.mpp), model)
        items = [item for item in self._items if self._dataset.classes_by_sample[item.sample]]
        comparisons = self._map_in_parallel(
            lambda item: compare_cells(method, self._dataset, item), items
        )
        return tune_graph_crf(comparisons, settings, self._fixed_names)


def _compute_objective(scores: Mapping[str, float]) -> float:
    """Return the mean of the aggregated Jaccard index and the panoptic quality, less a penalty.

    Both change little if small nuclei are missed, although a study's counts do.
    """
    return (scores["aji"] + scores["pq"]) / 2 - _COUNT_ERROR_WEIGHT * scores["count_error"]


def _format_row(stage_title: str, scores: Mapping[str, float], *, is_used: bool) -> list[str]:
    values = [f"{scores[name]:.4f}" if name in scores else "" for name in _COLUMN_TITLES]
    return [stage_title, *values, format_stage_usage(is_used=is_used)]
