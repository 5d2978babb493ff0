"""The method of `pathseg cells`: selects a nucleus detector, and plans each slide with it."""

import hashlib
from collections.abc import Mapping, Set
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import shapely

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.cells.markers import MARKER_PROFILES
from pathseg.cells.taught_classifier import TaughtClassifier
from pathseg.errors import Parameter, SlideError, UsageError
from pathseg.inference.bundle import list_shipped_bundles
from pathseg.inference.classes import build_taught_cell_classes
from pathseg.inference.model import Model
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.base import CELL_SETTINGS, SelfPlanningMethod, describe_model
from pathseg.methods.devices import load_model, reject_cuda_device, select_gpu
from pathseg.methods.nuclei.cytology import CytologyDetector
from pathseg.methods.nuclei.detector import NucleusDetector
from pathseg.methods.nuclei.hmrf import HmrfDetector
from pathseg.methods.nuclei.network import NetworkDetector
from pathseg.methods.nuclei.plan import CellPlan
from pathseg.methods.nuclei.tissue_context import add_tissue_context, load_tissue_model
from pathseg.results.run_identity import CLASSIFIER_KEY
from pathseg.settings.loading import apply_overrides
from pathseg.settings.schema import CYTOLOGY, HMRF, NUCLEI, IhcSettings, Settings
from pathseg.slides.roi import read_named_rois
from pathseg.slides.slide import Slide

# The values of `Settings.model` that name an algorithm. Any other value names a bundle.
UNTRAINED_DETECTORS: dict[str, type[NucleusDetector]] = {
    HMRF: HmrfDetector,
    CYTOLOGY: CytologyDetector,
}
_MAX_RELIABLE_MPP = 0.75
_DIGEST_LENGTH = 16


class CellMethod(SelfPlanningMethod):
    """Detects cells with `model` if there is one, or else with the detector that `settings` names.

    Attributes
    ----------
    name, model, classes
        Those of the detector. `model` is None for one without a network.
    cell_settings : CellSettings
        The detector's defaults, with the overrides in `settings.cells`.
    """

    accepts_any_channels = False

    def __init__(self, settings: Settings, model: Model | None = None) -> None:
        if settings.ihc.marker and "stain" not in settings.model_fields_set:
            settings = settings.model_copy(update={"stain": "ihc"})
        if settings.stain != "ihc" and settings.ihc != IhcSettings():
            raise UsageError(
                t"The IHC settings need {Parameter('stain', 'ihc')}. Pass that, or remove "
                t"{Parameter('ihc.marker')}, {Parameter('ihc.thresholds')} and the others.",
                parameter="ihc",
            )
        self.settings = settings
        self._detector = _create_detector(settings, model)
        self.name = self._detector.name
        self.model = self._detector.model
        self._ihc_settings = _resolve_ihc_settings(settings.ihc, self.model)
        self.classes = self._detector.classes
        self.gpu_stages = ["network"] if self.model and self.model.is_on_gpu else []
        defaults = self._detector.default_settings
        min_area = max(defaults.min_area_um2, MARKER_PROFILES[settings.ihc.marker].min_area_um2)
        defaults = defaults.model_copy(update={"min_area_um2": min_area})
        cell_settings = apply_overrides(defaults, settings.cells)
        stages = list(cell_settings.refine)
        self._classifier = _read_classifier(settings)
        if self._classifier:
            self.classes = build_taught_cell_classes(self._classifier.class_names)
        if self._classifier or len(self.classes) == 1:  # the graph CRF has nothing to decide
            stages = [stage for stage in stages if stage != "graph"]
        self.cell_settings = cell_settings.model_copy(update={"refine": stages})
        self._tissue_model = None
        if "graph" in stages and cell_settings.tissue_model:
            self._tissue_model = load_tissue_model(cell_settings.tissue_model, settings)

    @property
    def accepted_settings(self) -> Set[str]:
        return {"model", "precision", *CELL_SETTINGS, *self._detector.accepted_settings}

    @property
    def display_name(self) -> str:
        return f"cell detection with model {self.name!r}"

    @property
    def description(self) -> str:
        return describe_model(self.name, self._detector.domain)

    def replace_stages(self, stages: list[str]) -> CellMethod:
        """Return a copy whose `cell_settings.refine` is `stages`."""
        method = copy(self)
        method.cell_settings = self.cell_settings.model_copy(update={"refine": stages})
        return method

    def plan(self, slide: Slide, slide_input: SlideInput) -> CellPlan:
        """Return the plan for `slide`. Raise `SlideError` if the slide is too coarse for nuclei."""
        settings = self.settings
        detector = self._detector
        grid = detector.build_grid(slide, slide_input, settings)
        if self._classifier and (self._classifier.length_unit == "um") != bool(grid.scale):
            raise SlideError(
                t"{slide_input.name}: {Parameter('cells.classifier')} was taught on slides "
                t"{'without' if grid.scale else 'with'} a pixel size. Teach and run it with "
                t"{Parameter('mpp')}."
            )
        roi_source = settings.roi if slide_input.roi is None else slide_input.roi
        with slide_input.locate_roi_errors():
            rois = read_named_rois(roi_source, slide) if roi_source else {}
        digest = self.model.digest if self.model else self.name
        prepare_detector = partial(detector.prepare, self.cell_settings, grid.mpp)
        tissue_model = self._tissue_model
        if tissue_model:
            prepare_detector = partial(add_tissue_context, prepare_detector, tissue_model, grid.mpp)
        return CellPlan(
            grid=grid,
            model_info={"name": self.name, "domain": detector.domain, "sha256": digest},
            classes=self.classes,
            recorded_settings=self._build_recorded_settings(rois),
            halo=detector.compute_halo(grid.mpp),
            uses_gpu=bool(self.gpu_stages),
            is_trained=self.model is not None,
            is_calibrated=bool(self.model and self.model.reliability.detection),
            ood_detector=self.model.ood_detector if self.model else None,
            warnings=_list_resolution_warnings(grid),
            cell_settings=self.cell_settings,
            stain=settings.stain,
            ihc=self._ihc_settings,
            rois=rois,
            prepare_detector=prepare_detector,
            classifier=self._classifier,
            tissue_class_names=tissue_model.metadata.class_names if tissue_model else (),
            extra_area_names=detector.extra_area_names,
        )

    def _build_recorded_settings(self, rois: Mapping[str, shapely.Geometry]) -> dict[str, Any]:
        """Return the settings that the cells depend on, for the summary."""
        settings = self.settings
        recorded = {
            "stain": settings.stain,
            "cells": self.cell_settings.model_dump(exclude={"classifier"}, exclude_none=True),
            "ihc": self._ihc_settings.model_dump() if settings.stain == "ihc" else None,
            "roi_parts": _compute_named_roi_digest(rois),
        }
        if self.model:
            recorded["precision"] = self.model.precision
        if self._classifier:
            recorded[CLASSIFIER_KEY] = self._classifier.compute_digest()
        if self._tissue_model:
            recorded["tissue_model_sha256"] = self._tissue_model.digest
        return recorded


def _resolve_ihc_settings(settings: IhcSettings, model: Model | None) -> IhcSettings:
    """Fill in the defaults that depend on the marker and on `model`, so that they are recorded."""
    profile = MARKER_PROFILES[settings.marker]
    defaults: dict[str, Any] = {}
    if settings.thresholds is None and not profile.scales_thresholds:
        defaults["thresholds"] = list(profile.thresholds)
    if settings.restain is None:  # a user's own model has learned the user's colours
        defaults["restain"] = bool(model and model.directory in list_shipped_bundles().values())
    return settings.model_copy(update=defaults)


def _read_classifier(settings: Settings) -> TaughtClassifier | None:
    """Read `cells.classifier`, if it is set. Raises `UsageError` if it is for another stain."""
    path = settings.cells.classifier
    classifier = TaughtClassifier.read(Path(path)) if path else None
    if classifier and classifier.stain != settings.stain:
        raise UsageError(
            t"{path}: the classifier was taught on another stain. Pass "
            t"{Parameter('stain', classifier.stain)}, or teach one on this stain."
        )
    return classifier


def _create_detector(settings: Settings, model: Model | None) -> NucleusDetector:
    if model:
        return NetworkDetector(model)
    name = settings.model if "model" in settings.model_fields_set else NUCLEI
    if name in UNTRAINED_DETECTORS:
        reject_cuda_device(settings, f"Model {name!r}")
        return UNTRAINED_DETECTORS[name]()
    return NetworkDetector(load_model(name, settings, select_gpu(settings)))


def _list_resolution_warnings(grid: AnalysisGrid) -> list[str]:
    if grid.scale is None or grid.scale.mpp.mean <= _MAX_RELIABLE_MPP:
        return []
    return [
        f"At {grid.scale.mpp.mean:.3g} µm/px, small and touching nuclei are missed or joined, so "
        "counts are low. Scan at 20x or 40x."
    ]


def _compute_named_roi_digest(rois: Mapping[str, shapely.Geometry]) -> str | None:
    """Hash the name and shape of every ROI, since counts are reported for each; None if none."""
    if not rois:
        return None
    named_shapes = [(name, geometry.wkb) for name, geometry in rois.items()]
    return hashlib.sha256(repr(named_shapes).encode()).hexdigest()[:_DIGEST_LENGTH]
