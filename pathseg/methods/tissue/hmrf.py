"""Tissue segmentation with a hidden Markov random field (HMRF), which needs no training."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import shapely

from pathseg.blocks.adaptive_plan import AdaptiveLabelPlan
from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.slide_plan import BlockWindow, LabelPlan
from pathseg.errors import Parameter, SlideError, UsageError
from pathseg.inference.bundle import METADATA_FILE, find_bundle
from pathseg.inference.classes import build_numbered_classes
from pathseg.inference.mixture_bundle import FITTING_SETTINGS, MixtureMetadata
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.base import Method, Planner
from pathseg.methods.devices import reject_cuda_device
from pathseg.methods.tissue.hmrf_fitting import BatchFit, HmrfFitter, SavedFit, get_input_signature
from pathseg.methods.tissue.hmrf_labelling import HmrfLabeller
from pathseg.settings.error_messages import validate_values
from pathseg.settings.loading import apply_overrides
from pathseg.settings.schema import HMRF, GridSolver, HmrfSettings, Settings
from pathseg.slides.slide import Slide
from pathseg.utils.threads import MapFunction

_MAX_SINGLE_BLOCK_PIXELS = 1_000_000  # graph cut labels this many as one block in a few seconds
_MIN_CLASS_COUNT = 2


class HmrfMethod(Method):
    """Labels with a saved fit, with one fit for the whole batch, or with one for each input.

    `settings.model` is "hmrf", or the directory of a saved fit.
    """

    accepts_any_channels = True

    def __init__(self, settings: Settings) -> None:
        reject_cuda_device(settings, "A hidden MRF")
        self.settings = settings
        self._fit: SavedFit | None = None  # the user's, or that of the first batch
        class_count = settings.classes
        if settings.model != HMRF:
            self._fit = _load_saved_fit(settings.model)
            self.settings = _merge_saved_settings(settings, self._fit)
            class_count = len(self._fit.metadata.classes)
        class_weights = self.settings.hmrf.class_weights
        if class_weights and len(class_weights) != class_count:
            raise UsageError(
                t"{Parameter('hmrf.class_weights')} must have one number for each class; got "
                t"{len(class_weights)}. {Parameter('classes')} sets the number of classes."
            )

    @property
    def accepted_settings(self) -> Set[str]:
        accepted = {"model", "analysis_mpp", "classes", "solver"}
        accepted |= {f"hmrf.{name}" for name in HmrfSettings.model_fields}
        if not self.settings.refine:
            accepted.add("refine")  # only as "none", since no stage follows
        if self.settings.model != HMRF:
            accepted -= {"classes", "hmrf.fit"}
        if self._has_own_solver:
            accepted -= {"solver", "hmrf.contrast"}
        if self.settings.hmrf.mixture == "fuzzy":
            accepted.remove("hmrf.field")
        return accepted

    @property
    def _has_own_solver(self) -> bool:
        return self.settings.hmrf.mixture == "fuzzy" or self.settings.hmrf.field == "hidden"

    @property
    def display_name(self) -> str:
        name = "a hidden MRF" if self.settings.model == HMRF else "a saved fit of a hidden MRF"
        return f"{name} with a solver of its own" if self._has_own_solver else name

    @property
    def description(self) -> str:
        if self._fit is None:
            return (
                "A hidden MRF, fitted to the inputs. Its classes are colours, from dark to light."
            )
        return f"Model {self._fit.directory.name}, for {self._fit.metadata.domain}."

    def prepare(
        self,
        inputs: Sequence[SlideInput],
        output_directory: Path | None,
        roi: shapely.Geometry | None,
        parallel_map: MapFunction,
    ) -> Planner:
        """Fit on a sample of `inputs`, unless there is a fit already or each input gets its own.

        The fit is kept, so slides that arrive later in a watched directory get the same classes.
        """
        fitter = HmrfFitter(self.settings, output_directory, roi, parallel_map)
        if self._fit is not None or self.settings.hmrf.fit == "each":
            return _HmrfPlanner(self.settings, fitter, BatchFit(fit=self._fit))
        batch_fit = fitter.fit_batch(inputs)
        self._fit = batch_fit.fit
        return _HmrfPlanner(self.settings, fitter, batch_fit)


def _load_saved_fit(model_path: str) -> SavedFit:
    directory, values = find_bundle(model_path)
    metadata = validate_values(MixtureMetadata, values, str(directory / METADATA_FILE))
    return SavedFit(directory, metadata)


def _merge_saved_settings(settings: Settings, fit: SavedFit) -> Settings:
    """Fill what `settings` leaves unset from `fit`. Raise `UsageError` if they conflict."""
    metadata = fit.metadata
    hmrf_settings = apply_overrides(metadata.hmrf, settings.hmrf)
    for name in sorted(FITTING_SETTINGS):
        if getattr(hmrf_settings, name) != getattr(metadata.hmrf, name):
            raise UsageError(
                t"{fit.directory}: the model was fitted with another {Parameter(f'hmrf.{name}')}. "
                t"Remove that setting, or fit again with {Parameter('model', HMRF)}."
            )
    return settings.model_copy(
        update={
            "analysis_mpp": settings.analysis_mpp or metadata.analysis_mpp,
            "solver": settings.solver or metadata.solver,
            "hmrf": hmrf_settings,
        }
    )


@dataclass(frozen=True, slots=True)
class _HmrfPlanner(Planner):
    settings: Settings
    fitter: HmrfFitter
    batch_fit: BatchFit

    @property
    def notices(self) -> Sequence[str]:
        return self.batch_fit.notices

    @property
    def _fits_per_input(self) -> bool:
        return self.settings.model == HMRF and self.settings.hmrf.fit == "each"

    def plan(self, slide: Slide, slide_input: SlideInput) -> LabelPlan:
        grid = AnalysisGrid.from_any_stain(slide, slide_input, self.settings)
        fit = self._get_fit(slide, slide_input)
        if fit is None:
            return self._plan_without_tissue(grid, slide_input)
        metadata = fit.metadata
        if slide.pixel_format != metadata.pixels:
            raise SlideError(
                t"{slide_input.name}: the image is {slide.pixel_format}, but the fit is for "
                t"{metadata.pixels}. Segment each pixel format separately, or pass "
                t"{Parameter('model', HMRF)} with {Parameter('hmrf.fit', 'each')}."
            )

        box = grid.view.box
        labeller = self._create_labeller(metadata, grid)
        grid = grid.limit_block_memory(labeller.bytes_per_pixel, self.settings)
        is_single_block = labeller.solver == "graph-cut" and box.area <= _MAX_SINGLE_BLOCK_PIXELS
        if is_single_block:
            # A cut may depend on pixels beyond any halo, so solve a small image as one block.
            grid = replace(grid, block_size=max(box.shape))
            labeller = replace(labeller, workers=self.settings.workers)

        match_stain = None
        if metadata.stain and not self._fits_per_input:
            profile = self.batch_fit.stain_profiles.get(get_input_signature(slide_input))
            match_stain = partial(labeller.match_stain, metadata.stain, profile)

        recorded_settings: dict[str, Any] = {
            "classes": len(metadata.classes),
            "solver": labeller.solver,
            "hmrf": labeller.settings.model_dump(exclude={"fit"}),
        }
        if labeller.smooths_initial_labels:
            recorded_settings["initial_labels"] = "smoothed"
        return AdaptiveLabelPlan(
            grid=grid,
            model_info={
                "name": fit.directory.name,
                "domain": metadata.domain,
                "sha256": metadata.digest,
            },
            classes=metadata.classes,
            recorded_settings=recorded_settings,
            halo=labeller.halo,
            splits_blocks=not is_single_block,
            classify=labeller.classify_window,
            adapt=match_stain,
            warnings=list(self.batch_fit.warnings),
        )

    def _get_fit(self, slide: Slide, slide_input: SlideInput) -> SavedFit | None:
        """Return the batch's fit, or fit on `slide` alone; None if there was no tissue."""
        batch_error = self.batch_fit.error
        if batch_error:
            raise SlideError(t"{slide_input.name}: {batch_error}") from batch_error
        if not self._fits_per_input:
            return self.batch_fit.fit
        try:
            return self.fitter.fit_slide(slide, slide_input)
        except SlideError as error:
            raise SlideError(t"{slide_input.name}: {error}") from error

    def _create_labeller(self, metadata: MixtureMetadata, grid: AnalysisGrid) -> HmrfLabeller:
        hmrf_settings = self.settings.hmrf
        if self.settings.model == HMRF:  # fitting has decided these two
            fitted_values = metadata.hmrf.model_dump(include={"colour_space", "coupling"})
            hmrf_settings = hmrf_settings.model_copy(update=fitted_values)
        solver = self.settings.solver
        smooths_initial_labels = False
        if solver is None:
            solver = _choose_default_solver(metadata, hmrf_settings, grid.view.box.area)
            is_grid_field = hmrf_settings.field == "grid" and hmrf_settings.mixture != "fuzzy"
            smooths_initial_labels = is_grid_field and metadata.default_solver == "smoothed-icm"
        return HmrfLabeller(
            mixture=metadata.build_mixture(hmrf_settings),
            settings=hmrf_settings,
            solver=solver,
            mpp=grid.mpp,
            smooths_initial_labels=smooths_initial_labels,
        )

    def _plan_without_tissue(self, grid: AnalysisGrid, slide_input: SlideInput) -> LabelPlan:
        """Return a plan that gives an empty result, and fails if a block has tissue after all."""

        def raise_missing_fit(window: BlockWindow) -> NoReturn:
            raise SlideError(
                f"{slide_input.name}: none of the slide's tissue could be read for the fit. "
                "Copy the file again."
            )

        return LabelPlan(
            grid=grid,
            model_info={"name": HMRF, "domain": "no tissue", "sha256": None},
            classes=build_numbered_classes(self.settings.classes or _MIN_CLASS_COUNT),
            recorded_settings={},
            halo=0,
            classify=raise_missing_fit,
        )


def _choose_default_solver(
    metadata: MixtureMetadata, settings: HmrfSettings, pixel_count: int
) -> GridSolver:
    """Choose the solver for an image of `pixel_count` label pixels, by the fit's own rule."""
    if metadata.default_solver == "by-size":
        return "graph-cut" if pixel_count <= _MAX_SINGLE_BLOCK_PIXELS else "icm"
    # Superpixels are few enough for graph cut at any image size.
    return "graph-cut" if settings.field == "superpixels" else "icm"
