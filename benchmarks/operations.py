"""Measure operational behaviour: crash recovery, large batches, offline use, Dask and exports."""

import argparse
import contextlib
import json
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from measure import PATHSEG, Row, format_run, measure_command, print_table
from problems import list_images
from transcode import write_dicom

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.jobs import (
    read_result_contents,
    read_statuses,
    start_dask_cluster,
    start_pathseg,
    wait_for_exit,
)

KILL_COUNT = 50
SIGTERM_PERIOD = 5  # the other kills use SIGKILL
CORRUPT_FILE_PERIOD = 20
SLIDE_EXPORTS = ("ome-tiff", "asap-xml", "dicom-seg", "dicom-ann")
STAT_BLOCK_BYTES = 512


def measure_kills(arguments: argparse.Namespace, scratch_directory: Path) -> Iterator[Row]:
    """Kill jobs after a random fraction of a clean run's time, and check the results they leave."""
    image_lines = [f"{path},1.4" for path in list_images(arguments.data / "ebhi-seg")[:6]]
    list_path = scratch_directory / "list.csv"
    list_path.write_text("\n".join(["path,mpp", f"{arguments.small},", *image_lines]))
    command = ("segment", list_path, "--export", "ome-tiff,asap-xml,png", "-o")
    clean_directory = scratch_directory / "clean"
    clean_seconds = measure_command(PATHSEG, *command, clean_directory).seconds
    expected_contents = {
        path.parent.name: read_result_contents(path.parent)
        for path in clean_directory.glob("*/summary.json")
    }

    rng = random.Random(0)
    kill_count = 0
    finished_count = 0
    output_directory = scratch_directory / "killed"
    while kill_count < KILL_COUNT or output_directory.exists():
        process = start_pathseg(*command, output_directory)
        timeout = rng.uniform(0.2, 1.0) * clean_seconds if kill_count < KILL_COUNT else None
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout)
        process.send_signal(signal.SIGTERM if kill_count % SIGTERM_PERIOD == 0 else signal.SIGKILL)
        exit_status, _ = wait_for_exit(process)
        was_killed = exit_status != 0
        for summary_path in output_directory.glob("*/summary.json"):
            files, summary = read_result_contents(summary_path.parent)
            if was_killed:
                files = {
                    path: data for path, data in files.items() if path.parts[0] != "unfinished"
                }
            assert (files, summary) == expected_contents[summary_path.parent.name]
        if was_killed:
            kill_count += 1
        else:
            assert read_statuses(output_directory) == read_statuses(clean_directory)
            finished_count += 1
            shutil.rmtree(output_directory)
    yield (
        f"{kill_count} kills at random moments",
        f"no false result; all {finished_count} reruns equal a clean run",
        "the same",
    )


def copy_with_corruption(image_paths: Iterable[Path], directory: Path) -> None:
    """Copy images into a new `directory`. Every twentieth is empty, not an image, or truncated."""
    directory.mkdir()
    for index, path in enumerate(image_paths):
        content = path.read_bytes()
        if index % CORRUPT_FILE_PERIOD == 0:
            corruptions = [b"", b"no image", content[: len(content) // 2]]
            content = corruptions[index % len(corruptions)]
        (directory / path.name).write_bytes(content)


def measure_batch(arguments: argparse.Namespace, scratch_directory: Path) -> Iterator[Row]:
    """Segment 100 and 1,000 small images."""
    image_paths = list_images(arguments.data / "ebhi-seg")[:1000]
    runs = {}
    for count in (100, 1000):
        input_directory = scratch_directory / f"in-{count}"
        copy_with_corruption(image_paths[:count], input_directory)
        options = ["-o", scratch_directory / f"out-{count}", "--mpp", "1.4"]
        runs[count] = measure_command(
            PATHSEG, "segment", input_directory, *options, expected_status=1
        )
    output_directory = scratch_directory / "out-1000"
    status_counts = Counter(read_statuses(output_directory).values())
    count_list = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    yield "1,000 images, 50 broken", count_list, "each accounted for"
    image_milliseconds = runs[1000].seconds  # seconds per 1,000 images are milliseconds per image
    yield "for each, its pixels included", f"{image_milliseconds:.0f} ms", "50 ms beyond its pixels"
    yield "memory", f"{runs[1000].peak_gb:.2f} GB, against {runs[100].peak_gb:.2f} for 100", "flat"


def measure_offline(arguments: argparse.Namespace, scratch_directory: Path) -> Iterator[Row]:
    """Count the connection attempts of `segment` and `cells` in an empty network namespace."""
    series_directory = scratch_directory / "case"
    write_dicom(arguments.small, series_directory, 0.25)
    trace_path = scratch_directory / "calls"
    unshare = ["unshare", "--map-root-user", "--net"]
    strace = ["strace", "-f", "-A", "-o", trace_path, "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    options = ["-o", scratch_directory / "out", "--export", ",".join(SLIDE_EXPORTS)]
    for command in ("segment", "cells"):
        measure_command(*unshare, *strace, PATHSEG, command, series_directory, *options)
    trace_lines = trace_path.read_text().splitlines()
    attempt_count = sum("connect(" in line or "AF_INET" in line for line in trace_lines)
    yield (
        "`segment` and `cells` with no network, under strace",
        f"succeed; {attempt_count} attempts to connect",
        "none",
    )


def measure_cluster(arguments: argparse.Namespace, scratch_directory: Path) -> Iterator[Row]:
    """Compare two Dask workers with local threads, then kill one worker during a run."""

    def time_segment(name: str, *options: str) -> float:
        command = (PATHSEG, "segment", arguments.slide, "-o", scratch_directory / name)
        return measure_command(*command, *options).seconds

    local_seconds = np.median([time_segment(f"local{index}") for index in range(3)])
    with start_dask_cluster(scratch_directory) as (address, workers):
        cold_seconds, *warm_durations = (
            time_segment(f"remote{index}", "--scheduler", address) for index in range(4)
        )
        process = start_pathseg(
            "segment", arguments.slide, "-o", scratch_directory / "killed", "--scheduler", address
        )
        time.sleep(min(warm_durations) / 2)
        workers[0].kill()
        exit_status, _ = wait_for_exit(process)
        assert exit_status == 0

    def format_slowdown(seconds: float) -> str:
        return f"{seconds:.1f} s ({seconds / local_seconds - 1:+.0%})"

    warm_seconds = float(np.median(warm_durations))
    yield (
        "two Dask workers",
        f"{format_slowdown(warm_seconds)}; {format_slowdown(cold_seconds)} while they are new",
        f"at most 15% over {local_seconds:.1f} s",
    )
    expected = read_result_contents(scratch_directory / "local0" / arguments.slide.stem)
    actual = read_result_contents(scratch_directory / "killed" / arguments.slide.stem)
    comparison = "the same files" if actual == expected else "DIFFERENT"
    yield "one of them killed midway", comparison, "the same labels"


def measure_exports(arguments: argparse.Namespace, scratch_directory: Path) -> Iterator[Row]:
    """Measure a run on the large slide as DICOM, its dry-run estimate, and each export."""
    series_directory = scratch_directory / "case"
    write_dicom(arguments.large, series_directory, 0.25)
    for model in ("epithelium", "hmrf"):
        output_directory = scratch_directory / model
        command = (PATHSEG, "segment", series_directory, "-o", output_directory, "--model", model)
        dry_run = measure_command(*command, "--dry-run", "--log-format", "json")
        run = measure_command(*command)
        estimate = json.loads(dry_run.output)
        result_directory = output_directory / series_directory.name
        block_count = sum(path.stat().st_blocks for path in result_directory.rglob("*"))
        disk_mb = block_count * STAT_BLOCK_BYTES / 1e6
        yield (
            f"the large slide as DICOM, with `{model}`",
            f"{run.seconds:.0f} s, {run.peak_gb:.2f} GB; {disk_mb:.0f} MB on disk",
            "",
        )
        yield (
            "its dry run",
            f"{dry_run.seconds:.0f} s; foresaw {estimate['seconds']:.0f} s and "
            f"{estimate['bytes'] / 1e6:.0f} MB",
            "",
        )
        for export_format in SLIDE_EXPORTS:
            previous_paths = set(result_directory.iterdir())
            run = measure_command(PATHSEG, "export", result_directory, "--export", export_format)
            new_paths = set(result_directory.iterdir()) - previous_paths
            size_mb = sum(path.stat().st_size for path in new_paths) / 1e6
            yield (
                f"`{export_format}`",
                f"{format_run(run)}; {size_mb:.0f} MB",
                "quicker than that; under 2 GB",
            )


SECTIONS = {
    "kills": measure_kills,
    "batch": measure_batch,
    "offline": measure_offline,
    "cluster": measure_cluster,
    "exports": measure_exports,
}
SLIDE_SIZES = {
    "small": "under 170 Mpx",
    "slide": "80,000 x 60,000 px",
    "large": "100,000 x 200,000 px",
}


def generate_rows(arguments: argparse.Namespace) -> Iterator[Row]:
    for section in arguments.only:
        with tempfile.TemporaryDirectory() as scratch_directory:
            yield from SECTIONS[section](arguments, Path(scratch_directory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains ebhi-seg/")
    for name, size in SLIDE_SIZES.items():
        parser.add_argument(
            name, type=lambda text: Path(text).resolve(), help=f"an SVS of {size} at 0.25 µm"
        )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    print_table(generate_rows(parser.parse_args()))


if __name__ == "__main__":
    main()
