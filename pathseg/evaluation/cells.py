"""The evaluation task of a nucleus model: scores of exactly the outlines that `cells` writes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pathseg.data.cell_dataset import CellDataset, CellSample
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.manifest import Sample
from pathseg.errors import Parameter, PathsegError, UsageError
from pathseg.evaluation.cell_comparison import CellComparison, PointMatches, compare_cells
from pathseg.evaluation.html_report import CaseFigure, draw_cell_panels
from pathseg.evaluation.task import (
    DatasetScores,
    ImageScores,
    JsonObject,
    serialise_bootstrap_scores,
    serialise_score,
)
from pathseg.inference.classes import LabelClass
from pathseg.methods.nuclei.method import CellMethod
from pathseg.metrics.bootstrap import MetricCounts
from pathseg.metrics.instances import INSTANCE_SCORE_NAMES, compute_instance_scores
from pathseg.metrics.overlap import Counts, Scores, compute_nan_mean, divide_or_nan
from pathseg.typing import Float64Array, UInt8Array
from pathseg.utils.threads import MapFunction

_CLASS_SCORE_NAMES = ("wrong_class_share", "mean_class_f1")


class CellEvaluation:
    """The `EvaluationTask` of `method`. Instance scores are means over the images."""

    legend_classes: Sequence[LabelClass] = ()  # the figures colour instances, not classes

    def __init__(self, method: CellMethod) -> None:
        self.method = method
        self.model_directory = method.model.directory if method.model else None
        self._class_names = [cell_class.name for cell_class in method.classes]
        self._stages = method.cell_settings.refine
        self._watershed_method = method.replace_stages([]) if "radial" in self._stages else None

    def load_dataset(
        self, source: Path, samples: Sequence[Sample], validation_errors: Sequence[PathsegError]
    ) -> CellDataset:
        """Validate the labels of `samples` against the model's classes."""
        settings = self.method.settings
        dataset = CellDataset(
            source, samples, validation_errors, settings, model_classes=self._class_names
        )
        dataset.log_notices()
        has_classes = any(dataset.classes_by_sample.values())
        if not has_classes and not any(item.is_exhaustive for item in dataset.items):
            raise UsageError(
                t"{source}: the data set has nothing to score. Points and sparse outlines score "
                t"only a model's classes. If every nucleus is marked, pass "
                t"{Parameter('labels.outside', 'background')}."
            )
        return dataset

    def score_image(
        self,
        dataset: CellDataset,
        item: CellSample,
        parallel_map: MapFunction,
        *,
        draw_figure: bool,
    ) -> ImageScores:
        """Count the errors of each stage on `item`. Its row and figure are of the last stage."""
        comparison = compare_cells(
            self.method, dataset, item, parallel_map, keep_preview=draw_figure
        )
        counts_by_stage = {}
        if self._watershed_method:
            unrefined = compare_cells(self._watershed_method, dataset, item, parallel_map)
            counts_by_stage["watershed"] = _count_errors(unrefined, parallel_map)
            counts_by_stage["radial"] = _count_errors(comparison, parallel_map)
        else:
            counts_by_stage["watershed"] = _count_errors(comparison, parallel_map)
        if "graph" in self._stages:
            counts_by_stage["graph"] = _count_errors(comparison, parallel_map, use_graph_crf=True)

        *_, last_counts = counts_by_stage.values()
        scores = {
            name: serialise_score(score)
            for name, score in self.compute_overall_scores(last_counts).items()
        }
        image_name = item.sample.image.name
        aji = scores["aji"]
        figure = None
        if comparison.preview and aji is not None:
            panels = draw_cell_panels(*comparison.preview)
            figure = CaseFigure(title=f"{image_name}: AJI {aji:.3f}", quality=aji, panels=panels)
        return ImageScores(
            sample=item.sample,
            counts_by_stage=counts_by_stage,
            row={"image": image_name, "cells": len(comparison.cell_index), **scores},
            figure=figure,
        )

    def compute_overall_scores(self, counts: MetricCounts) -> Scores:
        """Return the mean instance scores, and the fraction of cells with a wrong class."""
        means = divide_or_nan(counts["score_sums"], counts["image_counts"])
        confusion = counts["confusion"]
        correct_count = np.trace(confusion, axis1=-2, axis2=-1)
        accuracy = divide_or_nan(correct_count, confusion.sum(axis=(-2, -1)))
        scores = dict(zip(INSTANCE_SCORE_NAMES, np.moveaxis(means, -1, 0), strict=True))
        return scores | {
            "wrong_class_share": 1 - accuracy,
            "mean_class_f1": compute_nan_mean(_compute_class_detection_f1(counts)),
        }

    def describe_stage(self, counts: MetricCounts, change: JsonObject | None) -> JsonObject:
        """Return the detections in images with no nucleus, `change`, and each class's F1 score.

        `change` is this stage's overall scores minus the previous stage's, or None for the first
        stage. Row 0 of each array in `counts` is the unresampled data; the others are bootstrap
        resamples.
        """
        confusion = counts["confusion"]  # (resamples, true class, predicted class)
        correct_counts = np.diagonal(confusion, axis1=1, axis2=2)
        predicted_counts = confusion.sum(axis=1)
        true_counts = confusion.sum(axis=2)
        f1 = divide_or_nan(2 * correct_counts, predicted_counts + true_counts)
        f1[true_counts == 0] = np.nan
        detection_f1 = _compute_class_detection_f1(counts)
        class_rows = [
            {
                "name": class_name,
                "cells": int(true_counts[0, index]),
                "false_positive_cells": int(predicted_counts[0, index] - correct_counts[0, index]),
                **serialise_bootstrap_scores(
                    {"f1": f1[:, index], "detection_f1": detection_f1[:, index]}
                ),
            }
            for index, class_name in enumerate(self._class_names)
        ]
        return {
            "cells_in_empty_images": int(counts["cells_in_empty_images"][0]),
            "change": change,
            "classes": class_rows if len(class_rows) > 1 else [],
        }

    def build_report(self, scores: DatasetScores) -> JsonObject:
        """Return the report. Its top-level scores are those of the last stage."""
        last_stage = scores.stage_rows[-1]
        return {
            "kind": "cells",
            "model": self.method.name,
            "refine": self._stages,
            **scores.split_fields,
            **{name: last_stage[name] for name in (*INSTANCE_SCORE_NAMES, *_CLASS_SCORE_NAMES)},
            "stages": scores.stage_rows,
            "by_image": scores.image_rows,
        }


def _count_errors(
    comparison: CellComparison, parallel_map: MapFunction, *, use_graph_crf: bool = False
) -> MetricCounts:
    """Return one image's instance scores and class confusion matrix, in a form that can be summed.

    An image has instance scores only if all its nuclei are marked, and there is at least one.
    """
    scores = np.full(len(INSTANCE_SCORE_NAMES), np.nan)
    false_positive_count = 0
    if comparison.counts is not None:
        *_, predicted_count, true_count = comparison.counts
        if true_count:
            scores = np.array(list(compute_instance_scores(comparison.counts).values()))
        else:
            false_positive_count = predicted_count

    cell_index = comparison.cell_index
    class_count = cell_index.class_count
    predicted_classes = cell_index.classify_cells(parallel_map, use_graph_crf=use_graph_crf)[0]
    has_true_class = comparison.true_classes != UNANNOTATED
    true_classes = comparison.true_classes[has_true_class].astype(int)
    pair_codes = true_classes * class_count + predicted_classes[has_true_class]
    confusion = np.bincount(pair_codes, minlength=class_count**2).reshape(class_count, class_count)
    return {
        "cells_in_empty_images": np.array(false_positive_count),
        "score_sums": np.nan_to_num(scores),
        "image_counts": (~np.isnan(scores)).astype(float),
        "confusion": confusion,
        "class_matches": _count_class_matches(
            comparison.point_matches, predicted_classes, class_count
        ),
    }


def _count_class_matches(
    matches: PointMatches | None, predicted_classes: UInt8Array, class_count: int
) -> Counts:
    """Return (3, K) counts of each class: of correct matches, of detected cells, and of points."""
    if matches is None or (matches.point_classes == UNANNOTATED).all():
        return np.zeros((3, class_count), np.int64)
    classes = predicted_classes[matches.cell_rows]
    # The index -1, of a cell without a match, selects the appended value.
    matched_classes = np.append(matches.point_classes, class_count)[matches.true_indices]
    groups = [
        classes[classes == matched_classes],
        classes[matched_classes != UNANNOTATED],
        matches.point_classes[matches.point_classes != UNANNOTATED],
    ]
    return np.array([np.bincount(group, minlength=class_count) for group in groups])


def _compute_class_detection_f1(counts: MetricCounts) -> Float64Array:
    """Return the (..., K) F1 of finding and classifying each class; NaN if it has no point."""
    correct_counts, predicted_counts, true_counts = np.moveaxis(counts["class_matches"], -2, 0)
    f1 = divide_or_nan(2 * correct_counts, predicted_counts + true_counts)
    return np.where(true_counts > 0, f1, np.nan)
