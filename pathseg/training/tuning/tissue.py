"""Tuning a tissue model: its CRFs and its probability calibration."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pathseg.data.manifest import Sample
from pathseg.data.splits import select_validation_samples
from pathseg.data.tissue_dataset import TissueDataset, TissueSample
from pathseg.errors import PathsegError, UsageError
from pathseg.evaluation.stage_titles import format_stage_title
from pathseg.evaluation.validation_blocks import ValidationBlock, collect_validation_blocks
from pathseg.inference.bundle import Bundle, write_metadata
from pathseg.inference.metadata import FORMAT_VERSION, ModelMetadata
from pathseg.inference.reliability import ReliabilityMetadata
from pathseg.methods.registry import create_network_method
from pathseg.methods.tissue.crf_refinement import CrfRefinement
from pathseg.methods.tissue.network import NetworkMethod
from pathseg.progress import ProgressListener
from pathseg.settings.loading import apply_overrides
from pathseg.settings.schema import Settings
from pathseg.training.model_card import Table, format_stage_usage, write_validation_scores
from pathseg.training.tuning.calibration import fit_calibrations
from pathseg.training.tuning.crf_search import (
    CrfSearch,
    ValidationScores,
    build_network_stage,
    score_refinement,
)
from pathseg.training.tuning.sample_selection import TuningSamples
from pathseg.training.tuning.tuner import Tuner
from pathseg.utils.threads import ThreadPool

_PIXELS_PER_TUNING_SECOND = 250_000
_PIXEL_COUNT_RANGE = (1_500_000, 24_000_000)
_SEARCH_TIME_FRACTION = 0.75  # the rest is for the calibration


class TissueTuningTask:
    """Implements `TuningTask` for the tissue model `settings.model`."""

    def __init__(
        self,
        dataset_path: Path,
        samples: list[Sample],
        validation_errors: list[PathsegError],
        settings: Settings,
    ) -> None:
        self._samples = samples
        self._settings = settings
        self._method = create_network_method(settings)
        self.dataset = TissueDataset.from_model(
            dataset_path, samples, validation_errors, self._method
        )

    def select_held_out_samples(self) -> list[Sample]:
        return select_validation_samples(self._samples, self.dataset.classes_by_sample)

    def create_tuner(
        self, selection: TuningSamples, listener: ProgressListener, *, seconds: float
    ) -> Tuner:
        items = self.dataset.select_items(selection.whole)
        partial_items = self.dataset.select_items(selection.partial)
        items += [replace(item, part="fifth") for item in partial_items]
        listener.on_phase_progress(f"running the network on {len(items)} images", 0)
        blocks = predict_validation_blocks(self._method, self.dataset, items, seconds=seconds)
        return TissueTuner(blocks, self._settings)


def predict_validation_blocks(
    method: NetworkMethod, dataset: TissueDataset, items: Sequence[TissueSample], *, seconds: float
) -> list[ValidationBlock]:
    """Run the network of `method` on as many blocks of `items` as `seconds` of tuning can use."""
    metadata = method.model.metadata
    max_pixel_count = float(np.clip(seconds * _PIXELS_PER_TUNING_SECOND, *_PIXEL_COUNT_RANGE))
    # A patch classifier reads several pixels for each label pixel, and is slower by that factor.
    max_pixel_count *= (metadata.network_mpp / metadata.label_pixel_size) ** 2
    blocks = collect_validation_blocks(method, dataset, items, max_pixel_count=max_pixel_count)
    if not blocks:
        raise UsageError(
            f"{dataset.source}: the validation images have no labels on tissue. Add some."
        )
    return blocks


class TissueTuner:
    """Implements `Tuner` on predicted `blocks`."""

    metric_name = "Dice"

    def __init__(self, blocks: Sequence[ValidationBlock], settings: Settings) -> None:
        self._blocks = blocks
        self._settings = settings

    def score_network(self, bundle: Bundle) -> float:
        """Return the mean Dice of the network without CRFs."""
        network_stage = build_network_stage(bundle.metadata)
        with ThreadPool(self._settings.workers) as pool:
            return score_refinement(network_stage, self._blocks, pool.map).dice

    def tune(self, bundle: Bundle, *, seconds: float) -> Table:
        """Fit the CRFs and the calibration, and write `trust.json`, the card and `model.toml`."""
        deadline = time.monotonic() + seconds * _SEARCH_TIME_FRACTION
        initial_crfs = {
            "grid": apply_overrides(bundle.metadata.grid, self._settings.grid),
            "dense": apply_overrides(bundle.metadata.dense, self._settings.dense),
        }
        with ThreadPool(self._settings.workers) as pool:
            search = CrfSearch(
                bundle.metadata.model_copy(update=initial_crfs), self._blocks, pool.map
            )
            metadata = search.fit_stages(self._settings.refine, deadline=deadline)
            calibrations = fit_calibrations(metadata, self._blocks, pool.map)
        ReliabilityMetadata.update(bundle.directory, calibrations=calibrations)
        table = _build_score_table(metadata, search.scores_by_stage)
        caption = "Dice and boundary F are means over the classes, at the model's resolution."
        write_validation_scores(bundle.directory, table, caption)
        metadata = metadata.model_copy(update={"format_version": FORMAT_VERSION})
        write_metadata(metadata, bundle.directory)
        return table


def _build_score_table(
    metadata: ModelMetadata, scores_by_stage: dict[str, ValidationScores]
) -> Table:
    """Return a row for each stage that was tried, which says whether `metadata` uses it."""
    refinement = CrfRefinement.from_settings(metadata, Settings(), ReliabilityMetadata())
    used_stage_names = {stage.name for stage in refinement.list_cumulative_stages()}
    table = [["stage", "Dice", "boundary F", "wrong pixels", "used"]]
    for stage_name, scores in scores_by_stage.items():
        row = [
            format_stage_title(stage_name),
            f"{scores.dice:.4f}",
            "-" if np.isnan(scores.boundary_f) else f"{scores.boundary_f:.4f}",
            f"{scores.error_rate:.2%}",
            format_stage_usage(is_used=stage_name in used_stage_names),
        ]
        table.append(row)
    return table
