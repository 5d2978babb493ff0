"""Measure the time of each feature through the API, the CLI and napari, on a field and a slide.

It needs a display: use `xvfb-run`. The API and napari are timed after a warm-up.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from measure import PATHSEG, format_options, measure_command, print_header, print_row, time_call
from PIL import Image
from problems import list_images
from transcode import write_dicom, write_jpeg2000

import pathseg
from pathseg.napari.launch import open_window

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.viewer_driver import ViewerDriver

PRESETS = (
    "gmm-hmrf",
    "mrf-clustering",
    "fuzzy-mrf",
    "hidden-fields",
    "superpixel-mrf",
    "multispectral",
)
SOLVERS = ("icm", "mean-field", "bp", "graph-cut", "mpm", "annealing")
API_FUNCTIONS: dict[str, Callable[..., object]] = {
    "segment": pathseg.segment,
    "cells": pathseg.find_cells,
    "refine": pathseg.refine,
    "tune": pathseg.tune,
    "evaluate": pathseg.evaluate,
}
NAPARI_OPTIONS = {"model", "mpp"}  # runs with other options are not timed in napari
TIME_COLUMNS = [
    f"{size}: {interface}" for size in ("field", "slide") for interface in ("API", "CLI", "napari")
]
TRAINED_CLASS_COUNT = 20


def print_times(title: str, time_cells: Sequence[str], peak_gb: float | None) -> None:
    """Print a row whose `time_cells` fill `TIME_COLUMNS` from the left."""
    padding = [""] * (len(TIME_COLUMNS) - len(time_cells))
    print_row(title, *time_cells, *padding, f"{peak_gb:.2f}" if peak_gb else "")


class InterfaceBenchmark:
    """Times commands through each interface, every time into a new output directory."""

    def __init__(self, scratch_directory: Path) -> None:
        self.output_directories = (scratch_directory / f"out{index}" for index in itertools.count())
        dock = open_window()
        self.driver = ViewerDriver(dock.controller.viewer, dock)

    def warm_up(self, command: str, inputs: Sequence[Path], options: dict[str, Any]) -> None:
        """Run the API once, on a corner only if the input is a field with a given pixel size."""
        if "mpp" in options:
            options = options | {"roi": "0,0,200,200"}
        API_FUNCTIONS[command](*inputs, next(self.output_directories), **options)

    def time_interfaces(
        self, command: str, inputs: Sequence[Path], options: dict[str, Any]
    ) -> tuple[list[str], float]:
        """Return the seconds of the API, the CLI and napari as text, and the CLI's peak GB."""
        _, api_seconds = time_call(
            partial(API_FUNCTIONS[command], *inputs, next(self.output_directories), **options)
        )
        run = measure_command(
            PATHSEG, command, *inputs, "-o", next(self.output_directories), *format_options(options)
        )
        napari_cell = ""
        is_shipped_model = isinstance(options.get("model", ""), str)
        if command == "segment" and is_shipped_model and set(options) <= NAPARI_OPTIONS:
            napari_cell = f"{self.time_napari(inputs[0], options):.1f}"
        return [f"{api_seconds:.2f}", f"{run.seconds:.1f}", napari_cell], run.peak_gb

    def time_napari(self, source: Path, options: dict[str, Any]) -> float:
        """Return the seconds from the click until the result's layers are open."""
        panel = self.driver.dock.segment
        self.driver.open(source, mpp=options.get("mpp"))
        panel.model_selector.setCurrentText(options.get("model", "tissue"))
        panel.output_directory_edit.setText(str(next(self.output_directories)))
        _, seconds = time_call(partial(self.driver.click, panel, "Run on slide"))
        assert self.driver.controller.session.result, self.driver.message
        return seconds

    def measure_feature(
        self,
        title: str,
        command: str,
        *,
        field_inputs: Sequence[Path] = (),
        slide_inputs: Sequence[Path] = (),
        field_mpp: float | None = None,
        **options: Any,
    ) -> None:
        """Print one row: `command` with `options`, on the inputs of a field and of a slide."""
        field_cells = ["", "", ""]
        if field_inputs:
            field_options = options | {"mpp": field_mpp} if field_mpp else options
            self.warm_up(command, field_inputs, field_options)
            field_cells, _ = self.time_interfaces(command, field_inputs, field_options)
        slide_cells = []
        peak_gb = None
        if slide_inputs:
            slide_cells, peak_gb = self.time_interfaces(command, slide_inputs, options)
        print_times(title, field_cells + slide_cells, peak_gb)


def write_many_class_dataset(data_directory: Path, scratch_directory: Path) -> Path:
    """Write 12 GlaS fields whose masks are the hidden MRF's labels; return the index's path."""
    image_paths = list_images(data_directory / "glas")[:12]
    outcomes = pathseg.segment_batch(
        image_paths, scratch_directory / "hmrf-labels", model="hmrf", classes=TRAINED_CLASS_COUNT
    )
    splits = itertools.cycle(["train", "train", "val", "test"])
    lines = ["image,mask,patient,split"]
    for index, (image_path, outcome) in enumerate(zip(image_paths, outcomes, strict=True)):
        labels = np.asarray(pathseg.open_result(outcome.folder).labels[:])
        Image.fromarray(labels - 1).save(scratch_directory / f"{index}.png")
        lines.append(f"{image_path},{index}.png,{index},{next(splits)}")
    index_path = scratch_directory / "index.csv"
    index_path.write_text("\n".join(lines))
    return index_path


def measure_training(data_directory: Path, scratch_directory: Path) -> Path:
    """Train a model and return its directory. The time budget makes one interface sufficient."""
    index_path = write_many_class_dataset(data_directory, scratch_directory)
    model_directory = scratch_directory / "model"
    class_names = ",".join(f"class {index}" for index in range(TRAINED_CLASS_COUNT))
    options = ["--minutes=1", "--from=epithelium", "--mpp=0.62", "--model-mpp=1.4"]
    run = measure_command(
        PATHSEG,
        "train",
        index_path,
        "-o",
        model_directory,
        *options,
        f"--class-names={class_names}",
    )
    print_times(
        "`train --minutes 1`, 20 classes, 9 fields", ["", f"{run.seconds:.0f}"], run.peak_gb
    )
    return model_directory


def measure_tuning_and_evaluation(data_directory: Path, scratch_directory: Path) -> None:
    index_path = data_directory / "chase_db1" / "index.csv"
    tuned_directory = scratch_directory / "tuned"
    for command, options in [
        ("tune", {"out": tuned_directory, "model": "vessels"}),
        ("evaluate", {"model": "vessels"}),
    ]:
        _, api_seconds = time_call(partial(API_FUNCTIONS[command], index_path, **options))
        shutil.rmtree(tuned_directory, ignore_errors=True)
        run = measure_command(PATHSEG, command, index_path, *format_options(options))
        time_cells = [f"{api_seconds:.1f}", f"{run.seconds:.1f}"]
        print_times(f"`{command}` on `chase_db1`", time_cells, run.peak_gb)


def measure_methods(
    benchmark: InterfaceBenchmark, data_directory: Path, slide_path: Path, scratch_directory: Path
) -> None:
    field_path = list_images(data_directory / "consep")[0]
    measure_both = partial(
        benchmark.measure_feature,
        field_inputs=[field_path],
        slide_inputs=[slide_path],
        field_mpp=0.25,
    )

    def write_score_map(source: Path, **options: Any) -> Path:
        output_directory = next(benchmark.output_directories)
        labels = pathseg.segment(source, output_directory, refine="none", **options).labels[:]
        map_path = scratch_directory / f"{source.stem}.npy"
        np.save(map_path, cv2.blur(np.equal(labels, 2).astype(np.float32), (9, 9)))
        return map_path

    for model in ("tissue", "epithelium", "lung-tumour", "hmrf"):
        measure_both(f"`{model}`", "segment", model=model)
    for model, dataset in (("cytology", "wbc"), ("vessels", "drive")):
        inputs = list_images(data_directory / dataset)[:1]
        benchmark.measure_feature(f"`{model}`", "segment", field_inputs=inputs, model=model)
    model_directory = measure_training(data_directory, scratch_directory)
    measure_tuning_and_evaluation(data_directory, scratch_directory)
    measure_both("a network of 20 classes", "segment", model=model_directory)
    for classes in (2, 20):
        measure_both(f"`hmrf`, {classes} classes", "segment", model="hmrf", classes=classes)
    for preset in PRESETS:
        measure_both(f"`{preset}`, 4 classes", "segment", config=preset, classes=4)
    for solver in SOLVERS:
        title = f"`hmrf`, 4 classes, `{solver}`"
        measure_both(title, "segment", model="hmrf", classes=4, solver=solver)
    measure_both("`inpainting`", "segment", config="inpainting")
    measure_both(
        "`refine`",
        "refine",
        field_inputs=[field_path, write_score_map(field_path, mpp=0.25)],
        slide_inputs=[slide_path, write_score_map(slide_path)],
    )
    for model in ("nuclei", "hmrf"):
        measure_both(f"`cells`, `{model}`", "cells", model=model)


def measure_exports(benchmark: InterfaceBenchmark, small_path: Path, slide_path: Path) -> None:
    small_result = pathseg.segment(small_path, next(benchmark.output_directories))
    slide_result = pathseg.segment(slide_path, next(benchmark.output_directories))
    for export_format in ("png", "ome-tiff", "asap-xml", "dicom-seg", "dicom-ann"):
        results = [small_result] if export_format == "png" else [small_result, slide_result]
        time_cells = []
        for result in results:
            export_result = partial(pathseg.export, result, export_format, overwrite=True)
            export_result()  # warm-up
            _, api_seconds = time_call(export_result)
            run = measure_command(
                PATHSEG, "export", result.folder, "--overwrite", "--export", export_format
            )
            time_cells += [f"{api_seconds:.2f}", f"{run.seconds:.1f}", ""]
        print_times(f"`export {export_format}`", time_cells, run.peak_gb)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with one subdirectory per data set")
    parser.add_argument("slide", type=Path, help="a JPEG SVS at 0.25 µm/px")
    parser.add_argument("small", type=Path, help="the same, of under 170 Mpx, for the exports")
    parser.add_argument("others", type=Path, nargs="*", help="flat, sparse, solid or real slides")
    arguments = parser.parse_args()
    print_header("seconds", *TIME_COLUMNS, "GB")
    with tempfile.TemporaryDirectory() as directory:
        scratch_directory = Path(directory)
        benchmark = InterfaceBenchmark(scratch_directory)
        measure_methods(benchmark, arguments.data, arguments.slide, scratch_directory)

        jpeg2000_path = scratch_directory / "JPEG 2000.svs"
        dicom_directory = scratch_directory / "DICOM"
        small_dicom_directory = scratch_directory / "small"
        write_jpeg2000(arguments.slide, jpeg2000_path)
        write_dicom(arguments.slide, dicom_directory, 0.25)
        write_dicom(arguments.small, small_dicom_directory, 0.25)
        for path in (jpeg2000_path, dicom_directory, *arguments.others):
            benchmark.measure_feature(
                f"`epithelium`, {path.stem}", "segment", slide_inputs=[path], model="epithelium"
            )
        measure_exports(benchmark, small_dicom_directory, dicom_directory)
        benchmark.driver.viewer.close()


if __name__ == "__main__":
    main()
