"""Measure the test accuracy that a few minutes of training reach, for each training method."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from measure import PATHSEG, measure_command, print_header, print_row
from training_sets import (
    write_drive_index,
    write_scribble_index,
    write_small_index,
    write_small_scribble_index,
)

DATASET_OPTIONS = {
    "ebhi-seg": ["--mpp", "1.4", "--class-names", "other,epithelium"],
    "wsss4luad": ["--mpp", "1", "--class-names", "ignore,tumour,stroma,normal"],
    "drive": [],
}
NO_CRF_LAYERS = "[train]\ncrf_layers = []\n"
NO_CRF_LOSS = f"{NO_CRF_LAYERS}detail_stride = 2\n"  # otherwise equal to the `scribbles` preset

type IndexWriter = Callable[[Path, Path], Path]
type Scores = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    dataset: str
    config: str = ""  # a preset's name, or lines of TOML
    write_index: IndexWriter | None = None  # by default, training uses the data set's index
    minutes: float = 2.5
    options: tuple[str, ...] = ()


EXPERIMENTS = {
    "no-layers": Experiment("ebhi-seg", NO_CRF_LAYERS),
    "default": Experiment("ebhi-seg"),
    **{
        preset: Experiment("ebhi-seg", preset)
        for preset in ("crf-as-layer", "learned-crf", "hcrf", "multi-scale")
    },
    "20-images": Experiment("ebhi-seg", write_index=write_small_index, minutes=3),
    "scribbles-no-crf-loss": Experiment("ebhi-seg", NO_CRF_LOSS, write_scribble_index),
    "scribbles": Experiment("ebhi-seg", "scribbles", write_scribble_index),
    "20-scribbled-no-crf-loss": Experiment(
        "ebhi-seg", NO_CRF_LOSS, write_small_scribble_index, minutes=2
    ),
    "20-scribbled": Experiment("ebhi-seg", "scribbles", write_small_scribble_index, minutes=2),
    "drive": Experiment("drive", "fundus", write_drive_index, minutes=12),
    **{
        f"{preset}-wsss4luad{suffix}": Experiment("wsss4luad", preset, minutes=2, options=options)
        for suffix, options in (("", ()), ("-16um", ("--model-mpp", "0.5")))
        for preset in ("patch-classifier", "ncrf")
    },
}


@cache
def write_index_once(write_index: IndexWriter, data_directory: Path, work_directory: Path) -> Path:
    return write_index(data_directory, work_directory)


def train_model(name: str, data_directory: Path, work_directory: Path) -> float:
    """Train the model of experiment `name` into `work_directory / name`; return the seconds."""
    experiment = EXPERIMENTS[name]
    index_path = data_directory / experiment.dataset / "index.csv"
    if experiment.write_index:
        index_path = write_index_once(experiment.write_index, data_directory, work_directory)
    options = [*DATASET_OPTIONS[experiment.dataset], "--minutes", str(experiment.minutes)]
    if "\n" in experiment.config:
        config_path = work_directory / f"{name}.toml"
        config_path.write_text(experiment.config)
        options += ["--config", str(config_path)]
    elif experiment.config:
        options += ["--config", experiment.config]
    options += experiment.options
    run = measure_command(PATHSEG, "train", index_path, "-o", work_directory / name, *options)
    return run.seconds


def run_experiment(
    name: str, data_directory: Path, work_directory: Path, split: str
) -> tuple[list[Scores], str]:
    """Return the scores of each stage and the training seconds. Stored outputs are reused."""
    model_directory = work_directory / name
    seconds_path = model_directory / "seconds.txt"
    if not seconds_path.exists():
        seconds = train_model(name, data_directory, work_directory)
        seconds_path.write_text(f"{seconds:.0f}")
    scores_path = model_directory / split / "scores.json"
    if not scores_path.exists():
        dataset = EXPERIMENTS[name].dataset
        index_path = data_directory / dataset / "index.csv"
        options = ["--model", model_directory, "--split", split, "-o", scores_path.parent]
        measure_command(PATHSEG, "evaluate", index_path, *DATASET_OPTIONS[dataset], *options)
    return json.loads(scores_path.read_text())["stages"], seconds_path.read_text()


def format_change(stages: Sequence[Scores], metric: str, format_spec: str) -> str:
    """Return `metric` of each stage, joined by arrows, or "" if the stages lack it."""
    if metric not in stages[0]:
        return ""
    return " → ".join(format(stage[metric], format_spec) for stage in stages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with one subdirectory per data set")
    parser.add_argument("work", type=Path, help="directory for the models")
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS), help="default: all")
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)

    print_header(
        "run", "seconds", "CRFs kept", "Dice", "boundary F", "wrong pixels", "wrong patches"
    )
    for name in arguments.names:
        stages, seconds = run_experiment(name, arguments.data, arguments.work, arguments.split)
        first_stage = stages[0]
        last_stage = stages[-1]
        grid_stage = next((stage for stage in stages if stage["stage"] == "grid"), first_stage)
        foreground_index = 0 if EXPERIMENTS[name].dataset == "wsss4luad" else 1
        class_scores = [stage["classes"][foreground_index] for stage in (first_stage, last_stage)]
        print_row(
            name,
            seconds,
            last_stage["stage"].replace("network", "none"),
            format_change(class_scores, "dice", ".4f"),
            format_change(class_scores, "boundary_f", ".3f"),
            format_change([first_stage, last_stage], "wrong_share", ".2%"),
            format_change([first_stage, grid_stage], "wrong_patch_share", ".2%"),
        )


if __name__ == "__main__":
    main()
