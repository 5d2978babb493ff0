"""The interface between the evaluation driver and a kind of model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pathseg.data.dataset import LabelledDataset, ValidatedSample
from pathseg.data.manifest import Sample
from pathseg.errors import PathsegError
from pathseg.evaluation.html_report import CaseFigure
from pathseg.inference.classes import LabelClass
from pathseg.methods.base import Method
from pathseg.metrics.bootstrap import MetricCounts, compute_confidence_interval
from pathseg.metrics.overlap import Scores
from pathseg.utils.threads import MapFunction

type JsonObject = dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageScores:
    """The result of scoring one image."""

    sample: Sample
    counts_by_stage: dict[str, MetricCounts]  # in the order in which the stages run
    row: JsonObject  # the image's entry in "by_image"
    figure: CaseFigure | None
    # For an image with a single label: that label, and the pixel count of each predicted class.
    predictions_by_label: MetricCounts = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetScores:
    """The scores of all images, from which a task builds its report."""

    split_fields: JsonObject  # "split", "images", "training_images" and "patients"
    stage_rows: list[JsonObject]
    image_rows: list[JsonObject]
    total_counts: MetricCounts  # of the last stage
    predictions_by_label: MetricCounts


class EvaluationTask[Dataset: LabelledDataset[Any], Item: ValidatedSample](Protocol):
    """How `evaluate_model` reads the ground truth, runs a model, and reports its scores."""

    @property
    def method(self) -> Method:
        """The method that is scored."""

    @property
    def model_directory(self) -> Path | None:
        """The model's bundle, which may record its training images; None if it has no bundle."""

    @property
    def legend_classes(self) -> Sequence[LabelClass]:
        """The classes whose colours the figures use."""

    def load_dataset(
        self, source: Path, samples: Sequence[Sample], validation_errors: Sequence[PathsegError]
    ) -> Dataset:
        """Validate the labels of `samples`, and check that there is something to score."""

    def score_image(
        self, dataset: Dataset, item: Item, parallel_map: MapFunction, *, draw_figure: bool
    ) -> ImageScores:
        """Run the model on `item`, mapping over its blocks with `parallel_map`."""

    def compute_overall_scores(self, counts: MetricCounts) -> Scores:
        """Return the scores over all classes, of `counts` with any leading axes."""

    def describe_stage(self, counts: MetricCounts, change: JsonObject | None) -> JsonObject:
        """Return the fields that follow the overall scores in a stage's row, including `change`.

        `counts` are those of `bootstrap_counts`.
        """

    def build_report(self, scores: DatasetScores) -> JsonObject:
        """Return the contents of `scores.json`."""


def serialise_score(score: Any) -> float | None:
    """Convert the NumPy scalar `score` for JSON, in which an undefined score is null."""
    return None if np.isnan(score) else float(score)


def serialise_bootstrap_scores(scores: Scores) -> JsonObject:
    """Convert `scores` of `bootstrap_counts` to their estimates by name, and their "intervals"."""
    estimates = {name: serialise_score(values[0]) for name, values in scores.items()}
    intervals = {name: compute_confidence_interval(values) for name, values in scores.items()}
    return {**estimates, "intervals": intervals}
