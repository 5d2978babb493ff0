"""Nucleus detection in blood and Pap smears, with the area of each cell's cytoplasm."""

from collections import defaultdict
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.slide_plan import BlockWindow
from pathseg.cells.cytology import BACKGROUND, CYTOPLASM, NUCLEUS, SmearModel
from pathseg.cells.outlines import trace_outlines
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.nuclei.detector import NucleusDetector, find_pixel_size
from pathseg.methods.nuclei.plan import DetectedNuclei, DetectFunction, detect_no_nuclei
from pathseg.methods.tissue.cytology import (
    SMEAR_DOMAIN,
    SMEAR_HALO,
    build_smear_grid,
    fit_smear_model,
)
from pathseg.settings.schema import CYTOLOGY, CellSettings, Settings
from pathseg.slides.slide import Slide
from pathseg.typing import Float64Array, InstanceLabels, Mask
from pathseg.utils.morphology import dilate_mask, label_components
from pathseg.utils.threads import MapFunction

_CYTOPLASM_AREA = "cytoplasm_area"
_LOBE_DILATION = 0.6  # nuclear radii; lobes that touch after this dilation are one nucleus
_BRIDGE_WIDTH = 3  # pixels
_MIN_AREA_PIXELS = 4
_VERTEX_COUNT = 96  # enough for a lobed nucleus


class CytologyDetector(NucleusDetector):
    """Fits a `SmearModel` to each slide, and joins the lobes of each nucleus."""

    name = CYTOLOGY
    domain = SMEAR_DOMAIN
    default_settings = CellSettings(refine=[], min_area_um2=0, expansion_um=0)
    extra_area_names = (_CYTOPLASM_AREA,)

    def build_grid(self, slide: Slide, slide_input: SlideInput, settings: Settings) -> AnalysisGrid:
        find_pixel_size(slide, slide_input, settings)  # to reject a coarse slide
        return build_smear_grid(slide, slide_input, settings)

    def compute_halo(self, mpp: float) -> int:
        return SMEAR_HALO

    def prepare(
        self,
        settings: CellSettings,
        mpp: float,
        reader: BlockReader,
        white: Float64Array,
        parallel_map: MapFunction,
    ) -> DetectFunction:
        model = fit_smear_model(reader, parallel_map)
        if model is None:
            return detect_no_nuclei
        min_area = max(settings.min_area_um2 / mpp**2, _MIN_AREA_PIXELS)
        return partial(_detect_nuclei, model, min_area)


def _detect_nuclei(model: SmearModel, min_area: float, window: BlockWindow) -> DetectedNuclei:
    """Detect nuclei of at least `min_area` pixels. Nearby lobes in one cytoplasm are joined."""
    with window.timer.measure("field"):
        class_indices = model.classify_pixels(window.pixels)
    lobes = class_indices == NUCLEUS
    dilated_lobes = dilate_mask(lobes, model.convert_radii_to_pixels(_LOBE_DILATION))
    groups, _ = label_components(dilated_lobes & (class_indices != BACKGROUND), 4)
    components, areas = label_components(_bridge_lobes(lobes, groups * lobes), 4)
    is_kept = areas >= min_area
    is_kept[0] = False  # the background
    labels = (np.cumsum(is_kept) * is_kept).astype(np.int32)[components]
    cytoplasm_areas = _measure_cytoplasm_areas(labels, lobes, class_indices == CYTOPLASM)
    return DetectedNuclei(
        outlines=trace_outlines(labels, vertex_count=_VERTEX_COUNT),
        extra_areas={_CYTOPLASM_AREA: cytoplasm_areas},
    )


def _measure_cytoplasm_areas(labels: InstanceLabels, lobes: Mask, cytoplasm: Mask) -> Float64Array:
    """Count, for each nucleus in `labels`, the `cytoplasm` pixels whose nearest lobe is its own."""
    _, nearest_lobes = cv2.distanceTransformWithLabels((~lobes).view(np.uint8), cv2.DIST_L2, 3)
    lobe_to_label = np.zeros(nearest_lobes.max() + 1, np.int32)
    lobe_to_label[nearest_lobes[lobes]] = labels[lobes]
    areas = np.bincount(lobe_to_label[nearest_lobes[cytoplasm]], minlength=labels.max() + 1)
    return areas[1:].astype(float)


def _bridge_lobes(lobes: Mask, groups: InstanceLabels) -> Mask:
    """Add a line from each of `lobes` to the nearest larger lobe with its label in `groups`."""
    lobe_count, lobe_labels, statistics, centroids = cv2.connectedComponentsWithStats(
        lobes.view(np.uint8), connectivity=4
    )
    lobe_to_group = np.zeros(lobe_count, np.int32)
    lobe_to_group[lobe_labels] = groups
    bridged = lobes.astype(np.uint8)
    points_by_group = defaultdict[int, list[NDArray[np.intp]]](list)
    for lobe in np.argsort(-statistics[1:, cv2.CC_STAT_AREA], kind="stable") + 1:
        left, top, width, height, _ = statistics[lobe]
        is_lobe = lobe_labels[top : top + height, left : left + width] == lobe
        points = np.argwhere(is_lobe)[:, ::-1] + (left, top)
        larger_lobes = points_by_group[lobe_to_group[lobe]]
        if larger_lobes:
            end = _find_nearest_point(np.concatenate(larger_lobes), centroids[lobe])
            start = _find_nearest_point(points, end)
            cv2.line(bridged, start.tolist(), end.tolist(), color=1, thickness=_BRIDGE_WIDTH)
        larger_lobes.append(points)
    return bridged.view(np.bool_)


def _find_nearest_point(points: NDArray[np.intp], target: NDArray[np.number]) -> NDArray[np.intp]:
    nearest: NDArray[np.intp] = points[np.hypot(*(points - target).T).argmin()]
    return nearest
