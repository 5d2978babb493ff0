"""Tissue segmentation with a trained network, followed by its CRFs."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.slide_plan import BlockPrediction, BlockWindow, LabelPlan
from pathseg.errors import UsageError
from pathseg.inference.metadata import (
    SIZE_MULTIPLE,
    FieldOfViewResolution,
    ModelKind,
    ModelMetadata,
)
from pathseg.inference.model import Model, Prediction
from pathseg.inference.patch_classifier import PatchScoreCache
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.base import SelfPlanningMethod, describe_model
from pathseg.methods.tissue.crf_refinement import CrfRefinement
from pathseg.settings.schema import DEFAULT_BLOCK_SIZE, Settings
from pathseg.slides.slide import Slide
from pathseg.typing import Mask

if TYPE_CHECKING:
    from pathseg.networks.cuda import Gpu

# Returns the network's prediction for a window and, if the network reads pixels of its own, the
# mask of those in the window's write region that were unreadable.
type WindowScorer = Callable[[BlockWindow], tuple[Prediction, Mask | None]]

_MAX_MPP_RATIO = 1.5  # of the slide's pixel size to the network's, without a warning
_MIN_BLOCK_SIZE = 256
_HALO_GROWTH_EXPONENT = 0.4
_GLASS_HALO = 16


class NetworkMethod(SelfPlanningMethod):
    """Labels tissue with `model` and the CRF stages in `settings`.

    The dense CRF runs on `gpu` if there is one. Raises `UsageError` for a cell model.
    """

    accepts_any_channels = False
    accepted_settings = frozenset({"model", "precision", "refine", "solver", "grid", "dense"})

    def __init__(self, model: Model, settings: Settings, gpu: Gpu | None = None) -> None:
        if model.metadata.kind is ModelKind.CELL_DETECTOR:
            raise UsageError(
                f"Model {model.name!r} detects cells, not tissue. Run `pathseg cells` with it.",
                parameter="model",
            )
        self.settings = settings
        self.model = model
        refinement = CrfRefinement.from_settings(model.metadata, settings, model.reliability)
        self.refinement = replace(refinement, gpu=gpu)
        gpu_stages = ["network"] if model.is_on_gpu else []
        dense_stage = self.refinement.dense_stage
        if dense_stage and dense_stage.is_on_gpu:
            gpu_stages.append("dense CRF")
        self.gpu_stages = gpu_stages

    @property
    def display_name(self) -> str:
        return f"model {self.model.name!r}"

    @property
    def description(self) -> str:
        return describe_model(self.model.name, self.model.metadata.domain)

    def plan(self, slide: Slide, slide_input: SlideInput) -> LabelPlan:
        """Return the plan for `slide`, on the grid of the model's labels."""
        model = self.model
        metadata = model.metadata
        grid = build_model_grid(metadata, slide, slide_input, self.settings)
        detector = model.ood_detector
        if grid.tissue_settings.detect and detector and not detector.accepts_dark_field:
            grid = replace(grid, requires_brightfield=True)
        return LabelPlan(
            grid=grid,
            model_info={"name": model.name, "domain": metadata.domain, "sha256": model.digest},
            classes=metadata.result_classes,
            recorded_settings=self._build_recorded_settings(),
            uses_gpu=bool(self.gpu_stages),
            halo=self._compute_halo(grid.block_size),
            glass_halo=_GLASS_HALO if metadata.kind is ModelKind.SEGMENTER else None,
            classify=partial(self._classify_window, self.create_scorer(grid)),
            alignment=metadata.size_multiple,
            patch_stride=metadata.stride if metadata.kind is ModelKind.PATCH_CLASSIFIER else None,
            is_calibrated=self.refinement.name in model.reliability.calibrations,
            ood_detector=detector,
            is_trained=True,
            warnings=_list_resolution_warnings(metadata, grid),
        )

    def create_scorer(self, grid: AnalysisGrid) -> WindowScorer:
        """Return the function that runs the network, without CRFs, on a window of `grid`."""
        if self.model.metadata.kind is not ModelKind.PATCH_CLASSIFIER:
            return lambda window: (self.model.predict(window.pixels), None)
        patch_scores = PatchScoreCache(self.model, grid.view)
        stride = self.model.metadata.stride

        def score_patches(window: BlockWindow) -> tuple[Prediction, Mask]:
            prediction, unreadable_patches = patch_scores.predict(
                window.pixels, window.read_box, window.get_tissue_mask, window.normalise_colours
            )
            unreadable = unreadable_patches.repeat(stride, axis=0).repeat(stride, axis=1)
            return prediction, unreadable[window.write_region.slices]

        return score_patches

    def _classify_window(self, score_window: WindowScorer, window: BlockWindow) -> BlockPrediction:
        with window.timer.measure("network"):
            prediction, unreadable = score_window(window)
        return replace(self.refinement.classify(prediction, window), unreadable=unreadable)

    def _compute_halo(self, block_size: int) -> int:
        """Return the halo in label pixels.

        The model's own halo allows for its own CRFs and for the default block size. Smaller blocks
        have more seams, so each seam must have fewer errors.
        """
        metadata = self.model.metadata
        halo: float = max(metadata.halo, metadata.halo // 2 + self.refinement.dense_halo)
        if metadata.kind is not ModelKind.PATCH_CLASSIFIER:
            halo *= max(1, DEFAULT_BLOCK_SIZE / block_size) ** _HALO_GROWTH_EXPONENT
        return math.ceil(halo)

    def _build_recorded_settings(self) -> dict[str, Any]:
        """Return the settings that the labels depend on, for the summary."""
        refinement = self.refinement
        recorded: dict[str, Any] = {
            "refine": refinement.stage_names,
            "solver": refinement.solver if refinement.grid else None,
            "grid": refinement.grid.model_dump(exclude_none=True) if refinement.grid else None,
            "dense": refinement.dense.model_dump(exclude_none=True) if refinement.dense else None,
            "precision": self.model.precision,
        }
        # Stored results of format-1 bundles lack this key, and a rerun must still match them.
        if self.model.metadata.format_version > 1:
            recorded["calibration"] = refinement.calibration.model_dump()
        return recorded


def build_model_grid(
    metadata: ModelMetadata, slide: Slide, slide_input: SlideInput, settings: Settings
) -> AnalysisGrid:
    """Return the grid on which the model with `metadata` labels `slide`."""
    resolution = metadata.resolution
    if isinstance(resolution, FieldOfViewResolution):
        return AnalysisGrid.from_fundus(slide, slide_input, resolution.diameter, settings)
    pixel_size = slide_input.require_pixel_size(slide, settings.mpp)
    grid = AnalysisGrid.from_resolution(
        slide, slide_input.name, pixel_size, metadata.label_pixel_size, settings
    )
    grid = replace(grid, stain_density=metadata.stain_density)
    if not metadata.normalises_colours:
        grid = replace(grid, corrects_white_balance=False)
    if metadata.patch_size and "block_size" not in settings.model_fields_set:
        # Large patches are slow, and a small slide must still have enough blocks for all cores.
        block_size = DEFAULT_BLOCK_SIZE * metadata.stride // metadata.patch_size
        block_size -= block_size % SIZE_MULTIPLE
        grid = replace(grid, block_size=min(max(block_size, _MIN_BLOCK_SIZE), DEFAULT_BLOCK_SIZE))
    return grid


def _list_resolution_warnings(metadata: ModelMetadata, grid: AnalysisGrid) -> list[str]:
    if metadata.is_fundus or grid.scale is None:
        return []
    slide_mpp = grid.scale.mpp.mean
    if slide_mpp <= _MAX_MPP_RATIO * metadata.network_mpp:
        return []
    return [
        f"At {slide_mpp:.3g} µm/px the image is much coarser than the model's "
        f"{metadata.network_mpp:.3g}, so the classes are unreliable."
    ]
