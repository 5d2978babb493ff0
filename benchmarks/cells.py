"""Measure the accuracy, speed and memory of `pathseg cells` against `cell_script.py`.

By default this prints every table of accuracy; `--only` selects some. `--train` scores newly
trained models instead, and `--slides` measures time and memory.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cell_script
import cv2
import numpy as np
from accuracy import TRANSFORMATIONS
from measure import (
    PATHSEG,
    CommandRun,
    Row,
    format_run,
    format_stage_seconds,
    measure_command,
    print_header,
    print_row,
    print_table,
    time_warm_calls,
)
from problems import load_labelled_images, read_index, read_rgb

import pathseg
from pathseg.metrics.instances import INSTANCE_SCORE_NAMES, compute_instance_scores, count_instances
from pathseg.settings.loading import load_settings
from pathseg.typing import InstanceLabels, Mask

NUCLEUS_DATASET_MPP = {
    "monuseg": 0.25,
    "nuinsseg": 0.4,
    "puma": 0.402,
    "consep": 0.25,
    "tnbc": 0.333,
    "dsb2018": 0.5,
}
ROBUSTNESS_DATASET_MPP = {"monuseg": 0.25, "consep": 0.25, "puma": 0.402, "brca-m2c": 0.5}
TYPED_DATASETS = ("brca-m2c", "puma", "consep")
PANNUKE_VALUES_BY_CLASS = {"epithelial": (1, 5), "immune": (2,), "stromal": (3,)}
CONSEP_CLASS_NAMES = "background,other,inflammatory,healthy,malignant,fibroblast,muscle,endothelial"
CONSEP_RENAMES = (
    "healthy=epithelial,malignant=epithelial,fibroblast=spindle,muscle=spindle,endothelial=spindle"
)
# The data set, and its `train` and `labels` settings.
TRAINING_RUNS: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
    ("monuseg", {"mpp": 0.35}, {"cells": True}),
    ("consep", {"class_names": CONSEP_CLASS_NAMES}, {"rename": CONSEP_RENAMES, "cells": True}),
]
# For each data set and structure: its label in pathseg's result, and its value in the true mask.
SMEAR_LABELS = {
    "wbc": {"nucleus": (3, 2), "cytoplasm": (2, 1)},
    "herlev": {"nucleus": (3, 1)},
}
MAX_DARK_FIELD_MEDIAN = 80  # darker images are inverted for the baseline


def run_baseline(image_path: Path, mpp: float) -> InstanceLabels:
    """Return the nuclei that `cell_script` finds, at the image's full size."""
    rgb = read_rgb(image_path)
    zoom = mpp / cell_script.MPP
    resized = cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    if np.median(rgb) <= MAX_DARK_FIELD_MEDIAN:
        resized = 255 - resized
    instances, _ = cell_script.find_nuclei(resized)
    return cv2.resize(instances, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def print_scores(dataset: str, method: str, scores: Mapping[str, Any]) -> None:
    print_row(dataset, method, *(f"{scores[name]:.3f}" for name in INSTANCE_SCORE_NAMES))


def print_nucleus_accuracy(data_directory: Path, split: str, model: str) -> None:
    print_header("set", "method", "Dice", "AJI", "PQ", "detection F1", "count error")
    for dataset, mpp in NUCLEUS_DATASET_MPP.items():
        evaluation = pathseg.evaluate(
            data_directory / dataset / "index.csv",
            model=model,
            split=split,
            mpp=mpp,
            train={"class_names": "nucleus"},
            refine="radial",
        )
        for stage in evaluation["stages"]:
            print_scores(dataset, f"`{model}`, {stage['stage']}", stage)


def print_untrained_accuracy(data_directory: Path, split: str) -> None:
    print_header("set", "method", "Dice", "AJI", "PQ", "detection F1", "count error")
    for dataset in ("monuseg", "consep", "dsb2018"):
        mpp = NUCLEUS_DATASET_MPP[dataset]
        counts = [
            count_instances(run_baseline(path, mpp), true_instances.astype(np.int32))
            for path, true_instances in load_labelled_images(data_directory / dataset, split)
        ]
        image_scores = compute_instance_scores(np.array(counts))
        mean_scores = {name: np.nanmean(values) for name, values in image_scores.items()}
        print_scores(dataset, "the script", mean_scores)
        evaluation = pathseg.evaluate(
            data_directory / dataset / "index.csv",
            model="hmrf",
            split=split,
            mpp=mpp,
            labels={"cells": True},
        )
        for stage in evaluation["stages"]:
            print_scores(dataset, f"`hmrf`, {stage['stage']}", stage)


def evaluate_cell_classes(
    data_directory: Path, dataset: str, split: str, model: str
) -> dict[str, Any]:
    """Evaluate `model` on `dataset`, with its classes merged as for `cell-types`."""
    recipe = load_settings("cell-types")
    return pathseg.evaluate(
        data_directory,
        model=model,
        split=split,
        labels={"outside": "background"},
        datasets={dataset: recipe.datasets[dataset].model_dump(exclude_unset=True)},
    )


def print_class_accuracy(data_directory: Path, split: str, model: str) -> None:
    """Print the class errors of each stage on the typed sets, and pooled over their cells."""
    print_header("set", "cells", "wrong classes", "with the CRF", "change", "F1", "mean class F1")
    totals = np.zeros(3)

    def print_errors(title: str, counts: np.ndarray, *scores: float | None) -> None:
        cell_count, network_errors, crf_errors = counts
        print_row(
            title,
            f"{cell_count:,.0f}",
            f"{network_errors / cell_count:.1%}",
            f"{crf_errors / cell_count:.1%}",
            f"{crf_errors / network_errors - 1:+.1%}",
            *("" if score is None else f"{score:.3f}" for score in scores),
        )

    for dataset in TYPED_DATASETS:
        evaluation = evaluate_cell_classes(data_directory, dataset, split, model)
        first_stage = evaluation["stages"][0]
        last_stage = evaluation["stages"][-1]
        error_rates = [stage["wrong_class_share"] for stage in (first_stage, last_stage)]
        counts = np.array([1, *error_rates]) * sum(row["cells"] for row in last_stage["classes"])
        totals += counts
        print_errors(dataset, counts, evaluation["detection_f1"], evaluation["mean_class_f1"])
    print_errors("all", totals, None, None)


def print_pannuke_recall(data_directory: Path, model: str, scratch_directory: Path) -> None:
    """Print the recall of each class, among the detected centres that lie in a true nucleus."""
    print_header("pannuke", *PANNUKE_VALUES_BY_CLASS, "mean")
    paths, true_masks = zip(*load_labelled_images(data_directory / "pannuke", "test"), strict=True)
    for title, options in {"network": {"refine": "none"}, "with the CRF": {}}.items():
        predicted_names = []
        true_values = []
        for path, true_mask in zip(paths, true_masks, strict=True):
            cells = pathseg.find_cells(
                path, scratch_directory, model=model, mpp=0.25, overwrite=True, **options
            ).cells
            rows, columns = (cells[axis].to_numpy().astype(int) for axis in "yx")
            true_values += true_mask[rows, columns].tolist()
            predicted_names += cells["class"].to_pylist()
        recalls = [
            np.mean(np.array(predicted_names)[np.isin(true_values, values)] == name)
            for name, values in PANNUKE_VALUES_BY_CLASS.items()
        ]
        print_row(title, *(f"{recall:.3f}" for recall in [*recalls, np.mean(recalls)]))


def print_count_changes(
    data_directory: Path, split: str, models: Sequence[str], scratch_directory: Path
) -> None:
    """Print the change in each set's cell count and, in brackets, the largest of any image."""

    def count_cells(rgb: np.ndarray, model: str, mpp: float) -> int:
        result = pathseg.find_cells(rgb, scratch_directory, model=model, mpp=mpp, overwrite=True)
        return int(result.summary["cells"]["count"])

    print_header("set", "model", *TRANSFORMATIONS)
    for dataset, mpp in ROBUSTNESS_DATASET_MPP.items():
        images = [read_rgb(row["image"]) for row in read_index(data_directory / dataset, split)]
        for model in models:
            control = np.array([count_cells(rgb, model, mpp) for rgb in images])
            changes = []
            for transform in TRANSFORMATIONS.values():
                counts = np.array([count_cells(transform(rgb), model, mpp) for rgb in images])
                largest_change = max(counts / np.maximum(control, 1) - 1, key=abs)
                changes.append(f"{counts.sum() / control.sum() - 1:+.1%} ({largest_change:+.1%})")
            print_row(dataset, f"`{model}`", *changes)


def format_dice(mask_pairs: Sequence[tuple[Mask, Mask]]) -> str:
    """Return the mean and the pooled Dice of (predicted, true) masks as text."""
    overlaps = np.array([2 * np.sum(predicted & true) for predicted, true in mask_pairs])
    totals = np.array([predicted.sum() + true.sum() for predicted, true in mask_pairs])
    return f"{np.mean(overlaps / totals):.3f} by image, {overlaps.sum() / totals.sum():.3f} pooled"


def generate_smear_rows(data_directory: Path, split: str, scratch_directory: Path) -> Iterator[Row]:
    for dataset, structures in SMEAR_LABELS.items():
        paths, true_masks = zip(*load_labelled_images(data_directory / dataset, split), strict=True)
        outcomes = pathseg.segment_batch(paths, scratch_directory / dataset, config="cytology")
        predictions = [pathseg.open_result(outcome.folder).labels[:] for outcome in outcomes]
        for structure, (predicted_label, true_label) in structures.items():
            mask_pairs = [
                (np.equal(predicted, predicted_label), np.equal(true, true_label))
                for predicted, true in zip(predictions, true_masks, strict=True)
            ]
            target = "0.93" if structure == "nucleus" else ""
            yield f"`{dataset}`, {structure} Dice", format_dice(mask_pairs), target


def generate_stain_check_rows(data_directory: Path, scratch_directory: Path) -> Iterator[Row]:
    for dataset in ("monuseg", "consep"):
        paths = list((data_directory / dataset).glob("images/*"))
        refused_count = sum(is_refused_as_ihc(path, scratch_directory / dataset) for path in paths)
        yield f"`{dataset}` refused with `--stain ihc`", f"{refused_count} of {len(paths)}", "all"


def is_refused_as_ihc(image_path: Path, output_directory: Path) -> bool:
    try:
        pathseg.find_cells(image_path, output_directory, mpp=0.25, stain="ihc")
    except pathseg.SlideError:
        return True
    return False


def print_trained_accuracy(data_directory: Path, scratch_directory: Path, minutes: float) -> None:
    for dataset, train_settings, label_settings in TRAINING_RUNS:
        index_path = data_directory / dataset / "index.csv"
        model = pathseg.train(
            index_path,
            scratch_directory / dataset,
            train=train_settings | {"minutes": minutes},
            mpp=0.25,
            labels=label_settings,
        )
        evaluation = pathseg.evaluate(
            index_path, model=model, train=train_settings, mpp=0.25, labels=label_settings
        )
        for stage in evaluation["stages"]:
            class_errors = f"{stage['wrong_class_share']:.1%} wrong classes"
            print_scores(dataset, f"trained, {stage['stage']}; {class_errors}", stage)


def describe_cell_run(run: CommandRun, cell_count: int) -> str:
    microseconds_per_cell = run.seconds / cell_count * 1e6
    return f"{format_run(run)}; {cell_count:,} cells, {microseconds_per_cell:.0f} µs each"


def generate_slide_rows(
    slide_paths: Sequence[Path], models: Sequence[str], roi: str | None, scratch_directory: Path
) -> Iterator[Row]:
    """Time `models`, `hmrf` and the baseline on the first slide, and `nuclei` on the others."""
    output_directory = scratch_directory / "out"

    def run_cells(slide_path: Path, *options: str) -> tuple[CommandRun, Any]:
        run = measure_command(
            PATHSEG, "cells", slide_path, "-o", output_directory, "--overwrite", *options
        )
        return run, pathseg.open_result(output_directory / slide_path.stem).summary["cells"]

    first_path = slide_paths[0]
    with tempfile.TemporaryDirectory() as warmup_directory:
        thumbnail = np.asarray(cell_script.open_cached_slide(first_path).get_thumbnail((500, 500)))
        for model in ("hmrf", *models):  # compiles the kernels
            pathseg.find_cells(thumbnail, warmup_directory, model=model, mpp=0.5, overwrite=True)
    baseline_run = measure_command(
        sys.executable, cell_script.__file__, first_path, scratch_directory / "script.csv"
    )
    yield "the script", format_run(baseline_run), ""
    for model in (*models, "hmrf"):
        run, summary = run_cells(first_path, "--model", model)
        speedup = baseline_run.seconds / run.seconds
        measured = f"{describe_cell_run(run, summary['count'])}; {speedup:.1f}×"
        yield (
            f"`{model}`, {summary['area_mm2']:.0f} mm²",
            measured,
            "3×" if model == "nuclei" else "",
        )
        yield "seconds by stage", format_stage_seconds(summary["seconds"]), ""
    for slide_path in slide_paths[1:]:
        options = ["--roi", roi] if roi and slide_path == slide_paths[-1] else []
        run, summary = run_cells(slide_path, *options)
        measured = describe_cell_run(run, summary["count"])
        yield f"`nuclei`, {summary['area_mm2']:.0f} mm²", measured, "under 2 GB; linear"


def generate_field_rows(data_directory: Path, scratch_directory: Path) -> Iterator[Row]:
    path = read_index(data_directory / "monuseg", "test")[0]["image"]
    _, seconds = time_warm_calls(
        partial(pathseg.find_cells, path, scratch_directory, mpp=0.25, overwrite=True)
    )
    yield "one field, `find_cells`", f"{seconds:.2f} s", ""
    command = (PATHSEG, "cells", path, "-o", scratch_directory, "--mpp", "0.25", "--overwrite")
    _, seconds = time_warm_calls(partial(measure_command, *command), repeats=3)
    yield "one field, the command", f"{seconds:.2f} s", ""


def print_accuracy_tables(arguments: argparse.Namespace, scratch_directory: Path) -> None:
    data, split = arguments.data, arguments.split
    models = [arguments.nuclei, arguments.cell_types]
    printers: dict[str, Callable[[], None]] = {
        "nuclei": partial(print_nucleus_accuracy, data, split, arguments.nuclei),
        "counts": partial(print_count_changes, data, split, models, scratch_directory),
        "untrained": partial(print_untrained_accuracy, data, split),
        "smears": lambda: print_table(generate_smear_rows(data, split, scratch_directory)),
        "ihc": lambda: print_table(generate_stain_check_rows(data, scratch_directory)),
        "classes": partial(print_class_accuracy, data, split, arguments.cell_types),
        "pannuke": partial(print_pannuke_recall, data, arguments.cell_types, scratch_directory),
    }
    for name in arguments.only or printers:
        printers[name]()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with one subdirectory per data set")
    parser.add_argument("--split", default="test")
    parser.add_argument("--only", nargs="+", metavar="TABLE", help="print only these tables")
    parser.add_argument("--nuclei", default="nuclei", metavar="MODEL")
    parser.add_argument("--cell-types", default="cell-types", metavar="MODEL")
    parser.add_argument("--train", type=float, metavar="MINUTES", help="only train, on each set")
    parser.add_argument(
        "--slides", type=Path, nargs="+", help="only time these; the baseline runs on the first"
    )
    parser.add_argument("--roi", help="region of interest of the last slide")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        scratch_directory = Path(directory)
        if arguments.train:
            print_trained_accuracy(arguments.data, scratch_directory, arguments.train)
        elif arguments.slides:
            rows = list(generate_field_rows(arguments.data, scratch_directory))
            models = [arguments.nuclei, arguments.cell_types]
            rows += generate_slide_rows(arguments.slides, models, arguments.roi, scratch_directory)
            print_table(rows)
        else:
            print_accuracy_tables(arguments, scratch_directory)


if __name__ == "__main__":
    main()
