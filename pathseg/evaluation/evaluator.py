"""The evaluation driver: select the samples, score each image, bootstrap, and write the report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from pathseg.batch.runner import MAX_SMALL_INPUT_PIXELS
from pathseg.data.dataset import LabelledDataset
from pathseg.evaluation.html_report import CaseFigure
from pathseg.evaluation.sample_selection import select_evaluation_split
from pathseg.evaluation.score_files import prepare_output_directory, write_score_files
from pathseg.evaluation.task import (
    DatasetScores,
    EvaluationTask,
    ImageScores,
    JsonObject,
    serialise_bootstrap_scores,
)
from pathseg.metrics.bootstrap import MetricCounts, add_counts, bootstrap_counts
from pathseg.metrics.overlap import Scores
from pathseg.progress import ProgressListener
from pathseg.utils.threads import ThreadPool

_WORST_CASE_COUNT = 8


def evaluate_model(
    task: EvaluationTask[Any, Any],
    source: Path,
    listener: ProgressListener,
    *,
    split: str | None,
    output_directory: Path | None,
) -> JsonObject:
    """Score the model of `task` on `split` of the data set `source`, and return the report.

    The default `split` is "test" or, if there are no splits, "all". If `output_directory` is given,
    `scores.json` and `scores.html` are written there. `listener` receives the progress of the phase
    "scoring", and can cancel it before any image or, on a slide, any block.
    """
    selection = select_evaluation_split(
        source, split, task.model_directory, task.method.settings.datasets
    )
    if output_directory:
        prepare_output_directory(output_directory)
    dataset = task.load_dataset(source, selection.samples, selection.validation_errors)

    patient_counts_by_stage: dict[str, dict[str, MetricCounts]] = defaultdict(dict)
    predictions_by_label: MetricCounts = {}
    image_rows = []
    worst_figures: list[CaseFigure] = []
    for image in _score_images(task, dataset, listener, draw_figures=output_directory is not None):
        patient = image.sample.patient
        for stage, counts in image.counts_by_stage.items():
            patient_counts = patient_counts_by_stage[stage]
            patient_counts[patient] = add_counts(patient_counts.get(patient, {}), counts)
        predictions_by_label = add_counts(predictions_by_label, image.predictions_by_label)
        image_rows.append(image.row)
        if image.figure:
            worst_figures.append(image.figure)
            worst_figures.sort(key=lambda figure: figure.quality)
            del worst_figures[_WORST_CASE_COUNT:]
        listener.on_phase_progress("scoring", len(image_rows) / len(dataset.items))

    *_, last_patient_counts = patient_counts_by_stage.values()
    scores = DatasetScores(
        split_fields={
            "split": selection.name,
            "images": len(dataset.items),
            "training_images": selection.training_image_count,
            "patients": len(last_patient_counts),
        },
        stage_rows=_build_stage_rows(task, patient_counts_by_stage),
        image_rows=image_rows,
        total_counts=reduce(add_counts, last_patient_counts.values()),
        predictions_by_label=predictions_by_label,
    )
    report = task.build_report(scores)
    if output_directory:
        write_score_files(output_directory, report, worst_figures, task.legend_classes)
    return report


def _score_images(
    task: EvaluationTask[Any, Any],
    dataset: LabelledDataset[Any],
    listener: ProgressListener,
    *,
    draw_figures: bool,
) -> Iterator[ImageScores]:
    """Score the small images in parallel, then each large one with its blocks in parallel."""
    small_items = [item for item in dataset.items if item.box.area <= MAX_SMALL_INPUT_PIXELS]
    large_items = [item for item in dataset.items if item.box.area > MAX_SMALL_INPUT_PIXELS]
    with ThreadPool(task.method.settings.workers) as pool:

        def map_until_cancelled(
            function: Callable[[Any], Any], arguments: Iterable[Any]
        ) -> Iterator[Any]:
            def call_unless_cancelled(argument: Any) -> Any:
                listener.raise_if_cancelled()
                return function(argument)

            return pool.map_ordered(call_unless_cancelled, arguments)

        yield from map_until_cancelled(
            lambda item: task.score_image(dataset, item, map, draw_figure=draw_figures), small_items
        )
        for item in large_items:
            yield task.score_image(dataset, item, map_until_cancelled, draw_figure=draw_figures)


def _build_stage_rows(
    task: EvaluationTask[Any, Any], patient_counts_by_stage: dict[str, dict[str, MetricCounts]]
) -> list[JsonObject]:
    """Return each stage's scores and, from the second on, their change from the previous stage."""
    rows = []
    previous_scores: Scores | None = None
    for stage, patient_counts in patient_counts_by_stage.items():
        counts = bootstrap_counts(list(patient_counts.values()))
        scores = task.compute_overall_scores(counts)
        change = None
        if previous_scores:
            differences = {name: scores[name] - previous_scores[name] for name in scores}
            change = serialise_bootstrap_scores(differences)
        details = task.describe_stage(counts, change)
        rows.append({"stage": stage, **serialise_bootstrap_scores(scores), **details})
        previous_scores = scores
    return rows
