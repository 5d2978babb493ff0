"""`scores.html`: one self-contained page with the score tables and the worst images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.ground_truth import ClassIndices
from pathseg.evaluation.tables import build_reliability_table, build_score_tables, format_headline
from pathseg.inference.classes import LabelClass, build_numbered_classes
from pathseg.jobs.run_summary import RESEARCH_USE_NOTICE
from pathseg.results.rendering.html_templates import render_template
from pathseg.results.rendering.overlays import overlay_labels
from pathseg.typing import InstanceLabels, Mask, RgbImage

type Panels = dict[str, bytes]  # JPEG files by caption

SCORE_PAGE_FILE = "scores.html"
_PANEL_SIZE = 480  # the longer side of a tissue panel, in pixels
_INSTANCE_COLOUR_COUNT = 23
_ERROR_COLOUR = (230, 0, 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseFigure:
    """One image beside its ground truth, its prediction and their differences."""

    title: str
    quality: float  # the page shows the figures for which this is lowest
    panels: Panels


def render_score_page(
    report: dict[str, Any], figures: Sequence[CaseFigure], legend_classes: Sequence[LabelClass]
) -> str:
    """Return the HTML of `report`, which `evaluate` returns, with `figures` and their legend."""
    tables = build_score_tables(report, brief=False)
    if report.get("kind") == "cells":
        ranking = "AJI"
    else:
        ranking = "share of wrong pixels"
        tables.append(build_reliability_table(report))
    return render_template(
        "pathseg.evaluation",
        SCORE_PAGE_FILE,
        model_name=report["model"],
        headline=format_headline(report),
        notice=RESEARCH_USE_NOTICE,
        tables=tables,
        ranking=ranking,
        legend_classes=legend_classes,
        figures=figures,
    )


def draw_tissue_panels(
    rgb: RgbImage, truth: ClassIndices, predicted: ClassIndices, classes: Sequence[LabelClass]
) -> Panels:
    """Draw (H, W) `truth` and `predicted` over `rgb`, the same region at any resolution."""
    zoom = _PANEL_SIZE / max(truth.shape)
    size = [max(1, round(side * zoom)) for side in truth.shape[::-1]]
    rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    truth = cv2.resize(truth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    predicted = cv2.resize(predicted, size, interpolation=cv2.INTER_NEAREST_EXACT)

    def overlay_classes(class_indices: ClassIndices) -> RgbImage:
        labels = class_indices + np.uint8(1)  # UNANNOTATED wraps to 0
        return overlay_labels(rgb, labels, classes, tint_all=True)

    is_error = (truth != predicted) & (truth != UNANNOTATED)
    return _encode_panels(rgb, overlay_classes(truth), overlay_classes(predicted), is_error)


def draw_cell_panels(
    rgb: RgbImage, true_ids: InstanceLabels, predicted_ids: InstanceLabels
) -> Panels:
    """Draw two (H, W) instance maps over `rgb`, of the same size, with a colour per nucleus."""
    palette = build_numbered_classes(_INSTANCE_COLOUR_COUNT)

    def overlay_instances(instance_ids: InstanceLabels) -> RgbImage:
        labels = np.where(instance_ids, instance_ids % _INSTANCE_COLOUR_COUNT + 1, 0)
        return overlay_labels(rgb, labels.astype(np.uint8), palette)

    is_error = (true_ids > 0) != (predicted_ids > 0)
    return _encode_panels(
        rgb, overlay_instances(true_ids), overlay_instances(predicted_ids), is_error
    )


def _encode_panels(
    rgb: RgbImage, truth_overlay: RgbImage, prediction_overlay: RgbImage, is_error: Mask
) -> Panels:
    errors = cv2.merge([cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)] * 3)
    errors[is_error] = _ERROR_COLOUR
    images = {"image": rgb, "truth": truth_overlay, "model": prediction_overlay, "errors": errors}
    return {
        caption: cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()
        for caption, image in images.items()
    }
