"""The evaluation task of a tissue model: scores of exactly the labels that `segment` writes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.manifest import Sample
from pathseg.data.tissue_dataset import TissueDataset, TissueSample
from pathseg.errors import PathsegError, UsageError
from pathseg.evaluation.html_report import CaseFigure, draw_tissue_panels
from pathseg.evaluation.task import (
    DatasetScores,
    ImageScores,
    JsonObject,
    serialise_bootstrap_scores,
    serialise_score,
)
from pathseg.evaluation.tissue_comparison import StagePrediction, TissueComparison, compare_tissue
from pathseg.methods.tissue.network import NetworkMethod
from pathseg.metrics import segmentation
from pathseg.metrics.bootstrap import MetricCounts
from pathseg.metrics.objects import compute_froc_curve
from pathseg.metrics.overlap import Scores
from pathseg.metrics.patches import count_patches
from pathseg.utils.threads import MapFunction


class TissueEvaluation:
    """The `EvaluationTask` of `method`. Counts are pooled over all labelled pixels."""

    def __init__(self, method: NetworkMethod) -> None:
        self.method = method
        self.model_directory = method.model.directory
        self.legend_classes = method.model.metadata.classes
        self._class_names = method.model.metadata.class_names

    def load_dataset(
        self, source: Path, samples: Sequence[Sample], validation_errors: Sequence[PathsegError]
    ) -> TissueDataset:
        """Validate the labels of `samples` against the model's classes."""
        dataset = TissueDataset.from_model(source, samples, validation_errors, self.method)
        dataset.log_notices()
        if all(
            sample.mask and not classes for sample, classes in dataset.classes_by_sample.items()
        ):
            raise UsageError(
                f"{source}: the data set has no labels of the model's classes. Add some."
            )
        return dataset

    def score_image(
        self,
        dataset: TissueDataset,
        item: TissueSample,
        parallel_map: MapFunction,
        *,
        draw_figure: bool,
    ) -> ImageScores:
        """Count the errors of each stage on `item`. Its row and figure are of the last stage."""
        sample = item.sample
        comparison = compare_tissue(self.method, dataset, item, parallel_map)
        predictions = list(comparison.stages.values())
        stage_counts = list(
            parallel_map(lambda prediction: self._count_errors(prediction, comparison), predictions)
        )
        predicted = predictions[-1].class_indices
        scores = self.compute_overall_scores(stage_counts[-1])
        error_rate = serialise_score(scores["wrong_share"])

        figure = None
        if draw_figure and error_rate is not None:
            figure = CaseFigure(
                title=f"{sample.image.name}: {error_rate:.1%} wrong",
                quality=-error_rate,
                panels=draw_tissue_panels(
                    comparison.thumbnail, predictions[-1].truth, predicted, self.legend_classes
                ),
            )
        predictions_by_label = {}
        if sample.mask is None:
            pixel_counts = np.bincount(predicted.ravel(), minlength=UNANNOTATED + 1)
            predictions_by_label[sample.label.casefold()] = pixel_counts
        return ImageScores(
            sample=sample,
            counts_by_stage=dict(zip(comparison.stages, stage_counts, strict=True)),
            row={
                "image": sample.image.name,
                "wrong_share": error_rate,
                "mean_dice": serialise_score(scores["mean_dice"]),
            },
            figure=figure,
            predictions_by_label=predictions_by_label,
        )

    def _count_errors(
        self, prediction: StagePrediction, comparison: TissueComparison
    ) -> MetricCounts:
        class_count = len(self._class_names)
        counts = segmentation.count_segmentation(
            prediction.class_indices,
            prediction.truth,
            prediction.confidence,
            class_count=class_count,
            pixel_size=comparison.pixel_size,
            has_physical_scale=not self.method.model.metadata.is_fundus,
        )
        if comparison.patch_shape:
            counts["patches"] = count_patches(
                prediction.class_indices, prediction.truth, comparison.patch_shape, class_count
            )
        return counts

    def compute_overall_scores(self, counts: MetricCounts) -> Scores:
        """Return the means over the classes, the error rate and the calibration error."""
        return segmentation.compute_overall_scores(counts)

    def describe_stage(self, counts: MetricCounts, change: JsonObject | None) -> JsonObject:
        """Return `change`, each class's scores, and the bins of the reliability diagram."""
        class_scores = segmentation.compute_class_scores(counts)
        froc_curves = compute_froc_curve(counts["detections"][0])
        class_rows = []
        for index, class_name in enumerate(self._class_names):
            true_positive_count, predicted_count, true_count, _ = counts["pixels"][0, index]
            scores = {name: values[:, index] for name, values in class_scores.items()}
            class_rows.append(
                {
                    "name": class_name,
                    "true_pixels": int(true_count),
                    "false_positive_pixels": int(predicted_count - true_positive_count),
                    **serialise_bootstrap_scores(scores),
                    "froc_curve": [serialise_score(point) for point in froc_curves[index]],
                }
            )
        reliability_bins = [
            {
                "confidence": confidence_sum / pixel_count,
                "accuracy": correct_count / pixel_count,
                "pixels": int(pixel_count),
            }
            for pixel_count, confidence_sum, correct_count in counts["confidence"][0].T
            if pixel_count
        ]
        return {"change": change, "classes": class_rows, "reliability": reliability_bins}

    def build_report(self, scores: DatasetScores) -> JsonObject:
        """Return the report. Its top-level scores are those of the last stage."""
        model = self.method.model
        last_stage = scores.stage_rows[-1]
        *_, scored_pixel_count = scores.total_counts["pixels"][0]
        class_fractions_by_label = {}
        for label, pixel_counts in sorted(scores.predictions_by_label.items()):
            fractions = (pixel_counts / pixel_counts.sum())[: len(self._class_names)].tolist()
            class_fractions_by_label[label] = dict(zip(self._class_names, fractions, strict=True))
        return {
            "model": model.name,
            "refine": self.method.refinement.stage_names,
            **scores.split_fields,
            "scored_pixels": int(scored_pixel_count),
            "distance_unit": model.metadata.resolution.length_unit,
            "wrong_share": last_stage["wrong_share"],
            "classes": last_stage["classes"],
            "stages": scores.stage_rows,
            "labels": class_fractions_by_label,
            "by_image": scores.image_rows,
        }
