"""The model "cytology" of `segment`: background, cytoplasm and nucleus in a smear."""

import heapq
from functools import partial
from operator import itemgetter

import cv2
import numpy as np

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.slide_plan import BlockPrediction, BlockWindow, LabelPlan
from pathseg.cells.cytology import CLASS_NAMES, SmearModel, compute_darkness, measure_peak_darkness
from pathseg.inference.classes import build_classes
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.base import SelfPlanningMethod, describe_model
from pathseg.methods.devices import reject_cuda_device
from pathseg.settings.loading import apply_overrides
from pathseg.settings.schema import CYTOLOGY, Settings, TissueSettings
from pathseg.slides.slide import Slide
from pathseg.typing import Float32Array, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.sampling import sample_stratified
from pathseg.utils.threads import MapFunction

SMEAR_DOMAIN = "blood and Pap smears"
SMEAR_HALO = 192  # pixels
_DEFAULT_MPP = 0.25
_SAMPLE_BLOCK_SIZE = 1024
_CANDIDATE_BLOCK_COUNT = 48
_FITTED_BLOCK_COUNT = 6
_AGREEMENT_WINDOW = (5, 5)


class CytologyMethod(SelfPlanningMethod):
    """Fits a `SmearModel` to each slide, and labels the slide with it."""

    accepts_any_channels = False
    accepted_settings = frozenset({"model", "analysis_mpp", "precision"})
    display_name = f"model {CYTOLOGY!r}"
    description = f"{describe_model(CYTOLOGY, SMEAR_DOMAIN)} It is fitted on each input."

    def __init__(self, settings: Settings) -> None:
        reject_cuda_device(settings, self.display_name)
        self.settings = settings

    def plan(self, slide: Slide, slide_input: SlideInput) -> LabelPlan:
        """Fit on a sample of `slide`, and return the plan that applies the fit."""
        grid = build_smear_grid(slide, slide_input, self.settings)
        model = fit_smear_model(BlockReader(grid, None, map), map)
        return LabelPlan(
            grid=grid,
            model_info={"name": CYTOLOGY, "domain": SMEAR_DOMAIN, "sha256": CYTOLOGY},
            classes=build_classes(CLASS_NAMES),
            recorded_settings={},
            halo=SMEAR_HALO,
            classify=partial(_classify_window, model),
            warnings=[] if model else ["Nothing is as dark as a nucleus, so all is background."],
        )


def build_smear_grid(slide: Slide, slide_input: SlideInput, settings: Settings) -> AnalysisGrid:
    """Return the grid on which a smear is analysed.

    Tissue detection is off by default: the cells lie apart, and are too small for an overview.
    """
    tissue_settings = apply_overrides(TissueSettings(detect=False), settings.tissue)
    overrides: dict[str, object] = {"tissue": tissue_settings}
    pixel_size = slide_input.resolve_pixel_size(slide, settings.mpp)
    if pixel_size:
        overrides["analysis_mpp"] = settings.analysis_mpp or _DEFAULT_MPP
    return AnalysisGrid.from_any_stain(slide, slide_input, settings.model_copy(update=overrides))


def fit_smear_model(reader: BlockReader, parallel_map: MapFunction) -> SmearModel | None:
    """Fit on the sampled blocks with the darkest spots; return None if they have no nucleus."""

    def read_block(block: PixelBox) -> tuple[float, RgbImage]:
        pixels = reader.read_pixels(block).values
        return measure_peak_darkness(compute_darkness(pixels)), pixels

    all_blocks = reader.list_tissue_blocks(_SAMPLE_BLOCK_SIZE)
    candidates = parallel_map(read_block, sample_stratified(all_blocks, _CANDIDATE_BLOCK_COUNT))
    darkest = heapq.nlargest(_FITTED_BLOCK_COUNT, candidates, key=itemgetter(0))
    return SmearModel.fit([pixels for _, pixels in darkest]) if darkest else None


def _classify_window(model: SmearModel | None, window: BlockWindow) -> BlockPrediction:
    class_indices = np.zeros(window.write_region.shape, np.uint8)
    if model:
        with window.timer.measure("field"):
            class_indices = model.classify_pixels(window.pixels)[window.write_region.slices]
    compute_confidence = partial(_compute_label_agreement, class_indices, window.uncertainty_step)
    return BlockPrediction(class_indices=class_indices, compute_confidence=compute_confidence)


def _compute_label_agreement(class_indices: UInt8Array, step: int) -> Float32Array:
    """Return, for every `step`-th pixel, the fraction of nearby pixels that have its class.

    This serves as the confidence, because the model gives no probabilities.
    """
    if not class_indices.any():
        return np.ones(class_indices[::step, ::step].shape, np.float32)
    class_fractions = [
        cv2.blur((class_indices == index).astype(np.float32), _AGREEMENT_WINDOW)
        for index in range(len(CLASS_NAMES))
    ]
    agreement: Float32Array = np.choose(class_indices, class_fractions)
    return agreement[::step, ::step].clip(0, 1)
