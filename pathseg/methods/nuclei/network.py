"""Nucleus detection with a trained network, whose maps a watershed splits into instances."""

import math
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.slide_plan import BlockWindow
from pathseg.cells.detection_evidence import list_inner_points, measure_detection_evidence
from pathseg.cells.outlines import trace_outlines
from pathseg.cells.splitting import split_by_watershed
from pathseg.errors import UsageError
from pathseg.inference.metadata import ModelKind
from pathseg.inference.model import Model, pad_symmetric
from pathseg.inference.reliability import DetectionCalibration
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.nuclei.detector import NucleusDetector, build_section_grid, check_resolution
from pathseg.methods.nuclei.plan import DetectedNuclei, DetectFunction
from pathseg.settings.schema import NUCLEI, CellSettings, Settings
from pathseg.slides.slide import Slide
from pathseg.typing import Float32Array, Float64Array, RgbImage
from pathseg.utils.threads import MapFunction

type NucleusMaps = dict[str, Float32Array]  # see `predict_nucleus_maps`

_MIN_INPUT_SIDE = 96
_HEIGHT_MAP_SIGMA = 0.7  # pixels; evens out the four values of each packed 2 x 2 square
_SCORE_STRIDE = 4  # of the network's output "scores", in pixels
_REGION_STRIDE = 8  # of its output "region"


class NetworkDetector(NucleusDetector):
    """Runs `model` at its own resolution. Raises `UsageError` if that is a tissue model."""

    model: Model
    accepted_settings = frozenset[str]()

    def __init__(self, model: Model) -> None:
        if model.metadata.kind is not ModelKind.CELL_DETECTOR:
            raise UsageError(
                f"Model {model.name!r} labels tissue, and detects no cells. Run `pathseg segment` "
                f"with it, and `pathseg cells` with {NUCLEI!r}.",
                parameter="model",
            )
        self.model = model
        self.name = model.name
        self.domain = model.metadata.domain
        self.classes = model.metadata.classes
        self.default_settings = model.metadata.cells or CellSettings()

    def build_grid(self, slide: Slide, slide_input: SlideInput, settings: Settings) -> AnalysisGrid:
        pixel_size = slide_input.require_pixel_size(slide, settings.mpp)
        check_resolution(pixel_size, slide_input.name)
        return build_section_grid(
            slide,
            slide_input.name,
            pixel_size,
            settings,
            mpp=self.model.metadata.label_pixel_size,
            normalises_colours=self.model.metadata.normalises_colours,
        )

    def compute_halo(self, mpp: float) -> int:
        return self.model.metadata.halo

    def prepare(
        self,
        settings: CellSettings,
        mpp: float,
        reader: BlockReader,
        white: Float64Array,
        parallel_map: MapFunction,
    ) -> DetectFunction:
        return partial(_detect_nuclei, self.model, settings)


def _detect_nuclei(model: Model, settings: CellSettings, window: BlockWindow) -> DetectedNuclei:
    with window.timer.measure("network"):
        maps = predict_nucleus_maps(model, window.pixels)
    with window.timer.measure("watershed"):
        mpp = model.metadata.label_pixel_size
        nuclei = extract_nuclei(maps, settings, mpp)
        calibration = model.reliability.detection or DetectionCalibration()
        confidence = calibration.compute_confidence(measure_evidence(maps, nuclei.outlines, mpp))
        return replace(nuclei, confidence=confidence)


def predict_nucleus_maps(model: Model, rgb: RgbImage) -> NucleusMaps:
    """Run the cell `model` on (H, W, 3) `rgb`, which has the model's resolution.

    Returns
    -------
    maps : dict
        "nucleus": (H, W) logits of the foreground. "height_map": (H, W) values from 0 to 1 that
        peak at the centres of nuclei. With several classes, also "scores" and "region": class
        logits of the cells and of the tissue, at strides of 4 and 8 pixels.
    """
    padded = pad_symmetric(rgb, multiple=model.metadata.size_multiple, min_side=_MIN_INPUT_SIDE)
    maps = {name: batch[0] for name, batch in model.run_network(padded[None]).items()}
    # "shapes" packs each 2 x 2 square of two full-resolution maps into eight channels.
    planes = np.empty((2, *padded.shape[:2]), np.float32)
    for channel, values in enumerate(cv2.split(maps.pop("shapes"))):
        plane, row, column = np.unravel_index(channel, (2, 2, 2))
        planes[plane, row::2, column::2] = values
    nucleus_logits, height_logits = planes[:, : rgb.shape[0], : rgb.shape[1]]
    heights = cv2.divide(1.0, cv2.exp(-height_logits) + 1)
    height_map = cv2.GaussianBlur(heights, (5, 5), _HEIGHT_MAP_SIGMA)
    return maps | {"nucleus": nucleus_logits, "height_map": height_map}


def extract_nuclei(maps: NucleusMaps, settings: CellSettings, mpp: float) -> DetectedNuclei:
    """Split and outline the nuclei in `maps`, whose pixels are `mpp` µm wide."""
    threshold_logit = math.log(settings.threshold / (1 - settings.threshold))
    level_set = maps["nucleus"] - np.float32(threshold_logit)
    labels = split_by_watershed(
        maps["height_map"],
        level_set > 0,
        min_prominence=settings.split_depth,
        max_height=settings.split_top,
        min_peak_height=min(settings.min_peak, settings.split_top),
        min_area=settings.min_area_um2 / mpp**2,
    )
    outlines = trace_outlines(labels, level_set)
    if "scores" not in maps:
        return DetectedNuclei(outlines=outlines)
    inner_points = list_inner_points(outlines)
    centres = inner_points[:, :1]
    return DetectedNuclei(
        outlines=outlines,
        scores=_sample_mean(maps["scores"], inner_points / _SCORE_STRIDE),
        region_scores=_sample_mean(maps["region"], centres / _REGION_STRIDE),
    )


def measure_evidence(maps: NucleusMaps, outlines: Float64Array, mpp: float) -> Float32Array:
    """Return the input of a `DetectionCalibration` for the `outlines` that `maps` gave."""
    return measure_detection_evidence(outlines, maps["nucleus"], maps["height_map"], mpp=mpp)


def _sample_mean(values: Float32Array, points: Float64Array) -> Float32Array:
    """Average (h, w, K) `values` over each of N groups of `points`, an (N, P, 2) array of x, y."""
    return values[points[..., 1].astype(int), points[..., 0].astype(int)].mean(axis=1)
