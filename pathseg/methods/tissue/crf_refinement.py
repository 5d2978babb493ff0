"""From a network's prediction to a block's classes: the grid CRF, then the dense CRF.

Logits are relative: with K classes they have K - 1 channels, from which that of class 0 is
subtracted.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from pathseg.blocks.slide_plan import NO_CLASS, BlockPrediction, BlockWindow
from pathseg.fields.builders import build_window_field
from pathseg.fields.dense.softmax import compute_relative_softmax, select_best_class
from pathseg.fields.dense.window_crf import MAX_SIGMA, WindowField, window_crf
from pathseg.fields.field import conditional_costs
from pathseg.fields.inference import compute_position_ids, solve
from pathseg.inference.metadata import SIZE_MULTIPLE, ModelKind, ModelMetadata
from pathseg.inference.model import Prediction
from pathseg.inference.reliability import Calibration, ReliabilityMetadata
from pathseg.methods.tissue.dense_crf_stage import (
    COLOUR_CHANNEL_COUNT,
    DenseCrfStage,
    check_compatibility,
    check_sigma,
)
from pathseg.settings.loading import apply_overrides
from pathseg.settings.schema import DenseSettings, GridSettings, GridSolver, Settings
from pathseg.typing import Float32Array, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox

if TYPE_CHECKING:
    from pathseg.networks.cuda import Gpu


class CrfSolution(NamedTuple):
    """The result of the CRFs on one window."""

    class_indices: UInt8Array  # (H, W), of the write region
    unary_logits: Float32Array  # (K - 1, H, W), of the write region before the dense CRF
    patch_logits: Float32Array  # (h, w, K - 1), of the whole window after the grid CRF
    logits: Float32Array  # (K - 1, H, W), of the write region after all stages


@dataclass(frozen=True, slots=True)
class CrfRefinement:
    """The CRF stages that follow the network with `metadata`. A stage that is None is skipped."""

    metadata: ModelMetadata
    reliability: ReliabilityMetadata
    grid: GridSettings | None
    dense: DenseSettings | None
    solver: GridSolver = "mean-field"  # of the grid stage
    gpu: Gpu | None = None  # for the dense stage

    @classmethod
    def from_settings(
        cls, metadata: ModelMetadata, settings: Settings, reliability: ReliabilityMetadata
    ) -> CrfRefinement:
        """Override the tuned CRF settings in `metadata` with `settings`, and validate them."""
        grid = apply_overrides(metadata.grid, settings.grid)
        dense = apply_overrides(metadata.dense, settings.dense)
        has_grid = "grid" in settings.refine and grid.weight > 0
        has_dense = "dense" in settings.refine and dense.edge_weight + dense.smooth_weight > 0
        refinement = cls(
            metadata,
            reliability,
            grid=grid if has_grid else None,
            dense=dense if has_dense else None,
            solver=settings.solver or "mean-field",
        )._drop_unsupported_compatibilities(settings)
        refinement.validate()
        return refinement

    def _drop_unsupported_compatibilities(self, settings: Settings) -> CrfRefinement:
        """Use the Potts model where a stage's solver takes no matrix, unless `settings` set one."""
        grid, dense, dense_stage = self.grid, self.dense, self.dense_stage
        if grid and self.solver != "mean-field" and not settings.grid.compatibility:
            grid = grid.model_copy(update={"compatibility": None})
        if dense_stage and not dense_stage.uses_window and not settings.dense.compatibility:
            dense = dense_stage.settings.model_copy(update={"compatibility": None})
        return replace(self, grid=grid, dense=dense)

    def validate(self) -> None:
        """Raise `UsageError` if a stage's settings do not suit the model or the solver."""
        class_count = len(self.metadata.classes)
        if self.grid:
            check_compatibility(
                "grid.compatibility",
                self.grid.compatibility,
                class_count=class_count,
                is_supported=self.solver == "mean-field",
            )
            check_sigma(
                "grid.sigma_um",
                self.grid.sigma_um,
                site_size_um=self.metadata.label_pixel_size * self.metadata.stride,
                max_sites=MAX_SIGMA,
            )
        if self.dense_stage:
            self.dense_stage.validate(class_count)

    @property
    def stage_names(self) -> list[str]:
        """The active stages, as the setting `refine` names them."""
        stages = {"grid": self.grid, "dense": self.dense}
        return [name for name, stage_settings in stages.items() if stage_settings]

    @property
    def name(self) -> str:
        """The key of these stages in a bundle's calibrations, such as "grid,dense"."""
        return ",".join(self.stage_names) or "network"

    @property
    def calibration(self) -> Calibration:
        """The model's calibration for these stages, or the identity if it has none."""
        return self.reliability.calibrations.get(self.name) or Calibration()

    @property
    def dense_stage(self) -> DenseCrfStage | None:
        if self.dense is None:
            return None
        site_size = self.metadata.label_pixel_size * self.metadata.dense_stride
        return DenseCrfStage(self.dense, site_size, self.gpu)

    @property
    def dense_halo(self) -> int:
        """The context that the dense CRF needs, in label pixels."""
        return self.dense_stage.halo * self.metadata.dense_stride if self.dense_stage else 0

    def list_cumulative_stages(self) -> list[CrfRefinement]:
        """Return the network alone, and then one refinement for each further active stage."""
        candidates = [replace(self, grid=None, dense=None), replace(self, dense=None), self]
        return list({refinement.name: refinement for refinement in candidates}.values())

    def classify(self, prediction: Prediction, window: BlockWindow) -> BlockPrediction:
        """Refine the network's `prediction` for `window`, and add calibrated confidences."""
        step = window.uncertainty_step
        solution = self.solve(prediction, window, unary_step=step)
        # Mean-field marginals are overconfident, so use the logits from before the dense CRF.
        compute_confidence = partial(
            self.calibration.compute_confidence,
            solution.unary_logits,
            solution.class_indices[::step, ::step],
        )
        patch_probabilities = None
        if self.metadata.kind is ModelKind.PATCH_CLASSIFIER:
            scale = 1 / self.metadata.stride
            patch_box = window.write_region.scale_by(scale, scale)
            logits = np.moveaxis(solution.patch_logits[patch_box.slices], 2, 0)
            probabilities = self.calibration.compute_probabilities(logits)
            patch_probabilities = np.moveaxis(probabilities[self._is_result_class], 0, 2)
        return BlockPrediction(
            class_indices=self.convert_to_result_classes(solution.class_indices),
            compute_confidence=compute_confidence,
            patch_probabilities=patch_probabilities,
            compute_probabilities=partial(self._compute_marginals, solution.logits),
        )

    def _compute_marginals(self, logits: Float32Array) -> Float32Array:
        """Return the probabilities of the result's classes for (K - 1, H, W) relative `logits`."""
        return compute_relative_softmax(logits)[self._is_result_class]

    @property
    def _is_result_class(self) -> list[bool]:
        return [name != self.metadata.unlabelled_class for name in self.metadata.class_names]

    def convert_to_result_classes(self, class_indices: UInt8Array) -> UInt8Array:
        """Convert the network's `class_indices` to indices into `result_classes`, or `NO_CLASS`."""
        if self.metadata.unlabelled_class is None:
            return class_indices
        is_result_class = self._is_result_class
        result_indices = np.where(is_result_class, np.cumsum(is_result_class) - 1, NO_CLASS)
        return result_indices.astype(np.uint8).take(class_indices)

    def solve(
        self, prediction: Prediction, window: BlockWindow, *, unary_step: int = 1
    ) -> CrfSolution:
        """Run the active stages on the network's `prediction` for `window`.

        The solution's `unary_logits` hold every `unary_step`-th pixel along both axes.
        """
        scores = prediction.scores
        if self.grid:
            with window.timer.measure("grid"):
                scores = self.apply_grid_crf(self.grid, prediction, window.read_box)

        stage = self.dense_stage
        context = self.dense_halo + self.metadata.stride
        box = window.write_region.expand_by(context).align_to(SIZE_MULTIPLE)
        box &= PixelBox.from_shape(window.pixels.shape)
        with window.timer.measure("dense" if stage else "upsample"):
            patch_logits = _subtract_first_class(scores)
            site_stride = self.metadata.dense_stride if stage else 1
            if stage:
                field = self._build_dense_field(stage, prediction, window, box)
                self._fill_unary(field.unary, patch_logits, prediction.detail, box, site_stride)
                unary = field.unary
                logits = _upsample_planes(stage.solve(field), site_stride)
            else:
                unary = np.empty((patch_logits.shape[2], *box.shape), np.float32)
                self._fill_unary(unary, patch_logits, prediction.detail, box)
                logits = unary
            write_box = window.write_region.translate_by(-box.left, -box.top)
            return CrfSolution(
                class_indices=select_best_class(logits[:, *write_box.slices]),
                unary_logits=_sample_planes(unary, site_stride, write_box, unary_step),
                patch_logits=patch_logits,
                logits=logits[:, *write_box.slices],
            )

    def apply_grid_crf(
        self, grid: GridSettings, prediction: Prediction, read_box: PixelBox
    ) -> Float32Array:
        """Return the (h, w, K) scores of `prediction` after the CRF with the settings `grid`.

        `read_box` locates the prediction in label pixels, which seeds the stochastic solvers.
        """
        stride = self.metadata.stride
        kernel = {
            "weight": grid.weight,
            "sigma": grid.sigma_um / self.metadata.label_pixel_size / stride,
            "colour_sigma": grid.feature_sigma,
        }
        if self.solver == "mean-field":
            return window_crf(
                prediction.scores,
                prediction.features,
                iterations=grid.iterations,
                compatibility=grid.compatibility or None,
                **kernel,
            )
        field = build_window_field(-prediction.scores, prediction.features, **kernel)
        site_ids = compute_position_ids(
            field.shape, top=read_box.top // stride, left=read_box.left // stride
        )
        labels = solve(field, solver=self.solver, site_ids=site_ids, workers=1)
        # The dense CRF needs scores, so add the pairwise costs of these labels to the unary ones.
        return -conditional_costs(field, labels)

    def _build_dense_field(
        self, stage: DenseCrfStage, prediction: Prediction, window: BlockWindow, box: PixelBox
    ) -> WindowField:
        """Build the field of `box`, with the colours and any learned guide as its features."""
        guide = prediction.guide
        site_stride = self.metadata.dense_stride
        field = stage.build_field(
            _downsample_colours(window.pixels[box.slices], site_stride),
            class_count=len(self.metadata.classes),
            extra_channel_count=0 if guide is None else guide.shape[2],
        )
        if guide is not None:
            _upsample_into(
                field.features[COLOUR_CHANNEL_COUNT:],
                guide / np.float32(stage.settings.feature_sigma),
                box.scale_by(1 / site_stride, 1 / site_stride),
                self.metadata.guide_stride // site_stride,
            )
        return field

    def _fill_unary(
        self,
        unary: Float32Array,
        patch_logits: Float32Array,
        detail_scores: Float32Array | None,
        box: PixelBox,
        site_stride: int = 1,
    ) -> None:
        """Fill the (K - 1, H, W) `unary` of `box`: the patches' logits plus the detail head's.

        Its sites are `site_stride` pixels apart.
        """
        box = box.scale_by(1 / site_stride, 1 / site_stride)
        _upsample_into(unary, patch_logits, box, self.metadata.stride // site_stride)
        if detail_scores is not None:
            detail = np.empty_like(unary)
            detail_logits = _subtract_first_class(detail_scores)
            _upsample_into(detail, detail_logits, box, self.metadata.guide_stride // site_stride)
            unary += detail


def _subtract_first_class(scores: Float32Array) -> Float32Array:
    return scores[..., 1:] - scores[..., :1]


def _downsample_colours(rgb: RgbImage, factor: int) -> RgbImage:
    """Return the mean of each square of `factor` pixels, including those that `rgb` cuts."""
    if factor == 1:
        return rgb
    height, width = rgb.shape[:2]
    padded = cv2.copyMakeBorder(rgb, 0, -height % factor, 0, -width % factor, cv2.BORDER_REPLICATE)
    return cv2.resize(padded, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def _upsample_planes(planes: Float32Array, factor: int) -> Float32Array:
    """Upsample (C, H, W) `planes` bilinearly by `factor`."""
    if factor == 1:
        return planes
    channel_count, height, width = planes.shape
    upsampled = np.empty((channel_count, height * factor, width * factor), np.float32)
    for plane, target in zip(planes, upsampled, strict=True):
        cv2.resize(plane, target.shape[::-1], dst=target)
    return upsampled


def _sample_planes(planes: Float32Array, stride: int, box: PixelBox, step: int) -> Float32Array:
    """Return every `step`-th pixel of `box`, from (C, h, w) `planes` with a site per `stride`."""
    if step % stride:
        return _upsample_planes(planes, stride)[:, *box.slices][:, ::step, ::step]
    site_step = step // stride
    return planes[:, *box.scale_by(1 / stride, 1 / stride).slices][:, ::site_step, ::site_step]


def _upsample_into(planes: Float32Array, source: Float32Array, box: PixelBox, stride: int) -> None:
    """Fill (C, H, W) `planes` with `box` of the (h, w, C) `source`, upsampled bilinearly.

    `box` is in output pixels, and starts at a multiple of `stride`, the upsampling factor.
    """
    crop = source[box.scale_by(1 / stride, 1 / stride).slices]
    size = (crop.shape[1] * stride, crop.shape[0] * stride)
    for channel, plane in zip(cv2.split(crop), planes, strict=True):
        if size == (box.width, box.height):
            cv2.resize(channel, size, dst=plane)
        else:
            plane[:] = cv2.resize(channel, size)[: box.height, : box.width]
