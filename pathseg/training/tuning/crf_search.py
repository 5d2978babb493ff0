"""Coordinate descent on the CRF settings, to maximise the scores on validation blocks."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pathseg.errors import UsageError
from pathseg.evaluation.validation_blocks import ValidationBlock
from pathseg.inference.metadata import ModelKind, ModelMetadata, build_default_crf_settings
from pathseg.inference.reliability import ReliabilityMetadata
from pathseg.methods.tissue.crf_refinement import CrfRefinement
from pathseg.metrics import overlap
from pathseg.metrics.bootstrap import MetricCounts, bootstrap_counts
from pathseg.metrics.patches import count_patches
from pathseg.settings.schema import Section
from pathseg.typing import Float64Array, Mask
from pathseg.utils.threads import MapFunction

_GRID_SETTING_NAMES = ("weight", "feature_sigma", "sigma_um")
_DENSE_SETTING_NAMES = ("edge_weight", "colour_sigma", "edge_sigma_um")
_GUIDED_DENSE_SETTING_NAMES = (*_DENSE_SETTING_NAMES, "feature_sigma")
_MAX_VALUE = 500
_MAX_LENGTH_UM = 50_000
_STEP_FACTORS = (2.0, 1.4)
_GRID_TIME_FRACTION = 0.35
_GRID_SIGMAS_PER_HALO = 2
_PATCH_GRID_SIGMAS_PER_HALO = 4
_BOUNDARY_COST_WEIGHT = 0.1
_MIN_BOOTSTRAP_AGREEMENT = 0.9  # a few images would reward any setting by chance
_MIN_RELATIVE_STEP_GAIN = 0.0025  # smaller gains are noise
_MIN_STAGE_GAIN = 0.0004  # the cost reduction that justifies the run time of a stage


@dataclass(frozen=True, slots=True, kw_only=True)
class ValidationScores:
    """The scores of one refinement. Dice and boundary F are means over the classes."""

    dice: float
    boundary_f: float  # NaN if the labels are too sparse to show a boundary
    error_rate: float
    costs: Float64Array  # to be minimised: of all blocks, then of each bootstrap resample

    @property
    def cost(self) -> float:
        return float(self.costs[0])

    def is_reliably_better_than(self, other: ValidationScores) -> bool:
        """Return whether the cost is lower in most resamples, and the boundaries are no worse."""
        is_consistent = bool(np.mean(self.costs < other.costs) >= _MIN_BOOTSTRAP_AGREEMENT)
        has_lower_cost = self.cost < other.cost * (1 - _MIN_RELATIVE_STEP_GAIN)
        has_worse_boundaries = self.boundary_f < other.boundary_f
        return is_consistent and has_lower_cost and not has_worse_boundaries

    def is_worth_a_stage_after(self, other: ValidationScores) -> bool:
        """Return whether the cost falls enough to add a stage, and neither score is worse."""
        has_worse_score = self.dice < other.dice or self.boundary_f < other.boundary_f
        return self.cost < other.cost - _MIN_STAGE_GAIN and not has_worse_score


def build_network_stage(metadata: ModelMetadata) -> CrfRefinement:
    """Return the refinement that applies no CRF and no calibration."""
    return CrfRefinement(metadata, ReliabilityMetadata(), None, None)


def score_refinement(
    refinement: CrfRefinement,
    blocks: Sequence[ValidationBlock],
    parallel_map: MapFunction,
    *,
    by_patch: bool = False,
) -> ValidationScores:
    """Apply `refinement` to `blocks` and score the labels, per pixel or per patch.

    The cost combines Dice and boundary F. With `by_patch`, it is the error rate of the patches.
    """
    class_count = len(refinement.metadata.classes)
    patch_shape = (refinement.metadata.stride, refinement.metadata.stride)

    def count_block(block: ValidationBlock) -> MetricCounts:
        predicted = refinement.solve(block.prediction, block.window)[0]
        truth = block.resolve_truth(predicted)
        if by_patch:
            patch_counts = count_patches(predicted, truth, patch_shape, class_count)
            return {"pixels": patch_counts, "edges": np.zeros((class_count, 4))}
        boundaries = overlap.find_boundaries(predicted, truth, class_count)
        return {
            "pixels": overlap.count_overlap(predicted, truth, class_count),
            "edges": overlap.count_boundary_matches(boundaries),
        }

    counts = bootstrap_counts(list(parallel_map(count_block, blocks)))
    is_scored = _select_scored_classes(blocks, class_count)
    class_dice = overlap.compute_overlap_scores(counts["pixels"])["dice"]
    class_boundary_f = overlap.compute_boundary_f(counts["edges"])
    dice = overlap.compute_nan_mean(class_dice[:, is_scored])
    boundary_f = overlap.compute_nan_mean(class_boundary_f[:, is_scored])
    error_rate = overlap.compute_error_rate(counts["pixels"])
    pixel_costs = 1 - dice + _BOUNDARY_COST_WEIGHT * np.nan_to_num(1 - boundary_f)
    return ValidationScores(
        dice=dice[0],
        boundary_f=boundary_f[0],
        error_rate=error_rate[0],
        costs=error_rate if by_patch else pixel_costs,
    )


def _select_scored_classes(blocks: Sequence[ValidationBlock], class_count: int) -> Mask:
    """Return which classes some pixel is labelled as outright; all, if that is true of under two.

    A class that only partial labels allow has no true extent, so its Dice is arbitrary.
    """
    label_counts = sum(np.bincount(block.truth.ravel(), minlength=256) for block in blocks)
    is_labelled = np.asarray(label_counts)[:class_count] > 0
    return is_labelled if is_labelled.sum() >= 2 else np.ones(class_count, np.bool_)


class CrfSearch:
    """Fits the grid CRF and then the dense CRF of `metadata`, starting from its settings.

    Attributes
    ----------
    scores_by_stage : dict
        The scores of the network alone and of each stage that was tried, by refinement name.
    """

    def __init__(
        self, metadata: ModelMetadata, blocks: Sequence[ValidationBlock], parallel_map: MapFunction
    ) -> None:
        self._metadata = metadata
        self._blocks = blocks
        self._parallel_map = parallel_map
        self._network_stage = build_network_stage(metadata)
        self.scores_by_stage = {self._network_stage.name: self._score(self._network_stage)}

    def fit_stages(self, stage_names: Collection[str], *, deadline: float) -> ModelMetadata:
        """Search until `deadline`, a value of `time.monotonic`, and return the fitted metadata.

        A stage that is not in `stage_names`, or that does not improve the scores, gets weight 0.
        """
        network_stage = self._network_stage
        if np.isnan(self.scores_by_stage[network_stage.name].boundary_f):
            deadline = 0  # without labelled boundaries, more smoothing would always score better
        defaults = build_default_crf_settings(self._metadata)
        best = network_stage
        grid = self._metadata.grid
        if "grid" in stage_names:
            now = time.monotonic()
            grid = _run_coordinate_descent(
                grid if grid.weight else defaults["grid"],
                _GRID_SETTING_NAMES,
                lambda trial: self._score_trial(replace(network_stage, grid=trial)),
                deadline=now + (deadline - now) * _GRID_TIME_FRACTION,
            )
            best = self._choose_stage(replace(network_stage, grid=grid), network_stage)
        dense = self._metadata.dense
        if "dense" in stage_names:
            has_guide = self._blocks[0].prediction.guide is not None
            dense = _run_coordinate_descent(
                dense if dense.edge_weight else defaults["dense"],
                _GUIDED_DENSE_SETTING_NAMES if has_guide else _DENSE_SETTING_NAMES,
                lambda trial: self._score_trial(replace(best, dense=trial)),
                deadline=deadline,
            )
            best = self._choose_stage(replace(best, dense=dense), best)
        disabled_grid = grid.model_copy(update={"weight": 0.0})
        disabled_dense = dense.model_copy(update={"edge_weight": 0.0, "smooth_weight": 0.0})
        return self._metadata.model_copy(
            update={"grid": best.grid or disabled_grid, "dense": best.dense or disabled_dense}
        )

    def _score(self, refinement: CrfRefinement, *, by_patch: bool = False) -> ValidationScores:
        return score_refinement(refinement, self._blocks, self._parallel_map, by_patch=by_patch)

    def _is_scored_by_patch(self, refinement: CrfRefinement) -> bool:
        """A patch classifier's grid CRF is scored on the patches, which its heat map shows."""
        return self._metadata.kind is ModelKind.PATCH_CLASSIFIER and not refinement.dense

    def _score_trial(self, refinement: CrfRefinement) -> ValidationScores | None:
        """Score `refinement` for the search; None if it lies outside the search space."""
        if not _is_in_search_space(refinement):
            return None
        return self._score(refinement, by_patch=self._is_scored_by_patch(refinement))

    def _choose_stage(self, candidate: CrfRefinement, baseline: CrfRefinement) -> CrfRefinement:
        """Record the scores of `candidate`, and return it if it improves on `baseline`."""
        candidate_scores = self._score(candidate)
        self.scores_by_stage[candidate.name] = candidate_scores
        baseline_scores = self.scores_by_stage[baseline.name]
        if self._is_scored_by_patch(candidate):
            candidate_scores = self._score(candidate, by_patch=True)
            baseline_scores = self._score(baseline, by_patch=True)
        return candidate if candidate_scores.is_worth_a_stage_after(baseline_scores) else baseline


def _is_in_search_space(refinement: CrfRefinement) -> bool:
    """Return whether the grid CRF stays inside the halo, and the dense CRF is windowed."""
    try:
        refinement.validate()
    except UsageError:
        return False
    metadata = refinement.metadata
    if refinement.grid:
        is_patch_classifier = metadata.kind is ModelKind.PATCH_CLASSIFIER
        sigma_count = _PATCH_GRID_SIGMAS_PER_HALO if is_patch_classifier else _GRID_SIGMAS_PER_HALO
        if sigma_count * refinement.grid.sigma_um / metadata.label_pixel_size > metadata.halo:
            return False
    return not refinement.dense_stage or refinement.dense_stage.uses_window


def _run_coordinate_descent[StageSettings: Section](
    settings: StageSettings,
    names: Sequence[str],
    score_trial: Callable[[StageSettings], ValidationScores | None],
    *,
    deadline: float,
) -> StageSettings:
    """Multiply or divide one of the `names` of `settings` at a time, while that clearly helps."""
    best_scores = score_trial(settings) if time.monotonic() < deadline else None

    def search_line(name: str, factor: float) -> bool:
        """Scale one setting by `factor` repeatedly, and return whether any step was accepted."""
        nonlocal settings, best_scores
        max_value = _MAX_LENGTH_UM if name.endswith("_um") else _MAX_VALUE
        has_improved = False
        while time.monotonic() < deadline:
            value = float(f"{getattr(settings, name) * factor:.2g}")
            if value > max_value:
                break
            trial = settings.model_copy(update={name: value})
            scores = score_trial(trial)
            if not scores or (best_scores and not scores.is_reliably_better_than(best_scores)):
                break
            settings = trial
            best_scores = scores
            has_improved = True
        return has_improved

    for step_factor in _STEP_FACTORS:
        for name in names:
            if not search_line(name, step_factor):
                search_line(name, 1 / step_factor)
    return settings
