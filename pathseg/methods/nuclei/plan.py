"""The plan of `pathseg cells` for one slide, and the nuclei that a detector returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import shapely

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.slide_plan import BlockWindow, SlidePlan
from pathseg.cells.outlines import DEFAULT_VERTEX_COUNT
from pathseg.cells.taught_classifier import TaughtClassifier
from pathseg.settings.schema import CellSettings, IhcSettings
from pathseg.slides.roi import compute_roi_digest, merge_rois
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.threads import MapFunction


@dataclass(frozen=True, slots=True, kw_only=True)
class DetectedNuclei:
    """All N nuclei in a window, including those in its halo."""

    outlines: Float64Array  # (N, vertices, 2) x and y, in pixels of the window
    confidence: Float32Array | None = None  # (N,) probabilities of being a nucleus, from a network
    scores: Float32Array | None = None  # (N, K) class logits, if there are several classes
    region_scores: Float32Array | None = None  # (N, K) class logits of the surrounding tissue
    tissue_probabilities: Float32Array | None = None  # (N, T) of `CellPlan.tissue_class_names`
    # (N,) areas in pixels of other parts of the cells, by `CellPlan.extra_area_names`
    extra_areas: Mapping[str, Float64Array] = field(default_factory=dict)


type DetectFunction = Callable[[BlockWindow], DetectedNuclei]


def detect_no_nuclei(window: BlockWindow) -> DetectedNuclei:
    """Return no nuclei: the `DetectFunction` of a slide whose sample contains none."""
    return DetectedNuclei(outlines=np.empty((0, DEFAULT_VERTEX_COUNT, 2)))


@dataclass(frozen=True, slots=True, kw_only=True)
class CellPlan(SlidePlan):
    """How to detect, classify and score the cells of one slide."""

    cell_settings: CellSettings
    stain: str  # "he" or "ihc"
    ihc: IhcSettings
    rois: Mapping[str, shapely.Geometry]  # by name, in level-0 pixels
    # `NucleusDetector.prepare`, which still needs the reader, the white point and `parallel_map`
    prepare_detector: Callable[[BlockReader, Float64Array, MapFunction], DetectFunction]
    classifier: TaughtClassifier | None = None  # replaces the detector's own classes
    extra_area_names: Sequence[str] = ()
    tissue_class_names: Sequence[str] = ()  # of the tissue model that the graph CRF reads, if any

    @property
    def roi_digest(self) -> str | None:
        """The digest of the union of `rois`, as a summary records it."""
        return compute_roi_digest(merge_rois(self.rois)) if self.rois else None

    @property
    def length_unit(self) -> Literal["um", "px"]:
        """The unit of lengths in the outputs: "um", or "px" if the pixel size is unknown."""
        return "um" if self.grid.scale else "px"

    @property
    def level_0_pixel_size(self) -> Float64Array:
        """The width and height of a level-0 pixel, in `length_unit`."""
        scale = self.grid.scale
        return np.array([scale.mpp.x, scale.mpp.y] if scale else [1.0, 1.0])
