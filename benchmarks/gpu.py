"""Measure the label agreement and the speed of `--device cuda` against the CPU.

It needs an NVIDIA GPU. Both devices use all cores of the script: use `taskset` to try fewer.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from agreement import compute_differing_fraction
from measure import CommandRun, format_options, measure_command, print_header, print_row
from problems import read_index

import pathseg

API_FUNCTIONS: dict[str, Callable[..., pathseg.Result]] = {
    "segment": pathseg.segment,
    "cells": pathseg.find_cells,
}
# The command and the options for each data set.
TEST_DATASETS: dict[str, tuple[str, dict[str, Any]]] = {
    "ebhi-seg": ("segment", {"model": "epithelium", "mpp": 1.4}),
    "wsss4luad": ("segment", {"model": "lung-tumour", "mpp": 1.0}),
    "chase_db1": ("segment", {"model": "vessels"}),
    "monuseg": ("cells", {"model": "nuclei", "mpp": 0.25}),
}
DEVICES = ("cpu", "cuda")
GPU_MEMORY_LIMIT_BYTES = 300e6


def list_test_images(dataset_directory: Path) -> list[Path]:
    return [row["image"] for row in read_index(dataset_directory, "test")]


def describe_agreement(
    results: Sequence[pathseg.Result], other_results: Sequence[pathseg.Result]
) -> str:
    """Return the percentage of equal labels or, for cell results, the two cell counts."""
    if "cells" in results[0].summary:
        cell_count = sum(len(result.cells) for result in results)
        other_cell_count = sum(len(result.cells) for result in other_results)
        return f"{cell_count:,} cells against {other_cell_count:,}"
    return f"{1 - compute_differing_fraction(results, other_results):.3%}"


class DeviceBenchmark:
    """Runs commands on each device, every time into a new directory in `scratch_directory`."""

    def __init__(self, scratch_directory: Path) -> None:
        self._output_directories = (
            scratch_directory / f"out{index}" for index in itertools.count()
        )

    def run_api(self, command: str, source: Path, **options: Any) -> tuple[pathseg.Result, float]:
        """Return the result and the seconds of an API call. Exit if it used another device."""
        start = time.perf_counter()
        result = API_FUNCTIONS[command](source, next(self._output_directories), **options)
        if result.summary["device"] != options["device"]:
            sys.exit(f"{source} did not run on {options['device']}")
        return result, time.perf_counter() - start

    def run_cli(self, command: str, source: Path, **options: Any) -> CommandRun:
        arguments = [source, "-o", next(self._output_directories), *format_options(options)]
        return measure_command(sys.executable, "-m", "pathseg", command, *arguments)

    def compare_labels(self, command: str, sources: Sequence[Path], **options: Any) -> list[str]:
        """Compare a GPU run with the CPU in float32, the CPU in int8, and a second GPU run."""

        def run_sources(device: str, precision: str) -> list[pathseg.Result]:
            return [
                self.run_api(command, source, device=device, precision=precision, **options)[0]
                for source in sources
            ]

        gpu_results = run_sources("cuda", "int8")
        other_runs = [
            run_sources("cpu", "float32"),
            run_sources("cpu", "int8"),
            run_sources("cuda", "int8"),
        ]
        return [describe_agreement(gpu_results, results) for results in other_runs]

    def compare_times(self, command: str, source: Path, **options: Any) -> list[str]:
        """Return each device's CLI seconds, API seconds and peak memory, and their agreement."""
        cli_runs = [self.run_cli(command, source, device=device, **options) for device in DEVICES]
        cpu_result, cpu_seconds = self.run_api(command, source, device="cpu", **options)
        gpu_result, gpu_seconds = self.run_api(command, source, device="cuda", **options)
        return [
            *(f"{run.seconds:.1f}" for run in cli_runs),
            f"{cpu_seconds:.2f}",
            f"{gpu_seconds:.2f}",
            *(f"{run.peak_gb:.1f}" for run in cli_runs),
            describe_agreement([gpu_result], [cpu_result]),
        ]

    def compare_memory_limit(self, slide_path: Path) -> str:
        """Compare a run with all GPU memory to one with `GPU_MEMORY_LIMIT_BYTES`."""
        torch.cuda.reset_peak_memory_stats()
        result, seconds = self.run_api("segment", slide_path, device="cuda")
        peak_bytes = torch.cuda.max_memory_allocated()
        torch.cuda.empty_cache()
        _, total_bytes = torch.cuda.mem_get_info()
        torch.cuda.set_per_process_memory_fraction(GPU_MEMORY_LIMIT_BYTES / total_bytes)
        limited_result, limited_seconds = self.run_api("segment", slide_path, device="cuda")
        torch.cuda.set_per_process_memory_fraction(1.0)
        return (
            f"{slide_path.name} takes {seconds:.1f} s in {peak_bytes / 1e9:.1f} GB of the GPU, "
            f"and {limited_seconds:.1f} s in {GPU_MEMORY_LIMIT_BYTES / 1e9} GB; "
            f"{describe_agreement([result], [limited_result])} of the labels are equal."
        )


def print_agreement(benchmark: DeviceBenchmark, data_directory: Path, slide_path: Path) -> None:
    print_header("equal labels", "float32", "int8", "a second run")
    for dataset, (command, options) in TEST_DATASETS.items():
        image_paths = list_test_images(data_directory / dataset)
        cells = benchmark.compare_labels(command, image_paths, **options)
        print_row(f"`{options['model']}`, {len(image_paths)} test images of `{dataset}`", *cells)
    cells = benchmark.compare_labels("segment", [slide_path])
    print_row(f"`tissue`, {slide_path.name}", *cells)
    print(f"\n{benchmark.compare_memory_limit(slide_path)}\n")


def print_times(benchmark: DeviceBenchmark, data_directory: Path, slide_paths: list[Path]) -> None:
    field_path = list_test_images(data_directory / "glas")[0]
    for command, device in itertools.product(API_FUNCTIONS, DEVICES):  # warm-up
        benchmark.run_api(command, field_path, mpp=0.62, device=device)
    print_header("seconds", "CLI: CPU", "GPU", "API: CPU", "GPU", "GB: CPU", "GPU", "equal")
    print_row("`tissue`, a field", *benchmark.compare_times("segment", field_path, mpp=0.62))
    for path in slide_paths:
        print_row(f"`tissue`, {path.name}", *benchmark.compare_times("segment", path))
    print_row(f"`cells`, {slide_paths[0].name}", *benchmark.compare_times("cells", slide_paths[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=["labels", "times"])
    parser.add_argument("data", type=Path, help="directory with one subdirectory per data set")
    parser.add_argument("slides", type=Path, nargs="+", help="the smallest first")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        benchmark = DeviceBenchmark(Path(scratch_directory))
        if arguments.section == "labels":
            print_agreement(benchmark, arguments.data, arguments.slides[0])
        else:
            print_times(benchmark, arguments.data, arguments.slides)


if __name__ == "__main__":
    main()
