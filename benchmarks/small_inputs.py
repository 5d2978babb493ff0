"""Measure start-up time, and the time per small image through the command line and the API."""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from measure import PATHSEG, Row, measure_command, print_table, time_call
from problems import list_images

import pathseg

COMMAND_REPEAT_COUNT = 9
API_CALL_COUNT = 21
BATCH_IMAGE_COUNT = 200


def measure_median_seconds(*command: str | Path) -> float:
    return statistics.median(measure_command(*command).seconds for _ in range(COMMAND_REPEAT_COUNT))


def generate_rows(image_paths: Sequence[Path], scratch_directory: Path) -> Iterator[Row]:
    numpy_seconds = measure_median_seconds(sys.executable, "-c", "import numpy")

    def format_relative(seconds: float) -> str:
        return f"{seconds:.2f} s, {seconds / numpy_seconds:.1f}×"

    yield '`python -c "import numpy"`', f"{numpy_seconds:.3f} s", ""
    yield "`pathseg --help`", format_relative(measure_median_seconds(PATHSEG, "--help")), "under 4×"

    os.environ["NUMBA_CACHE_DIR"] = str(scratch_directory / "kernels")  # an empty kernel cache
    command = (PATHSEG, "segment", "-o", scratch_directory / "out", "--mpp", "1.4", "--overwrite")
    seconds = measure_command(*command, image_paths[0]).seconds
    yield "one image, first run, which compiles", format_relative(seconds), ""
    seconds = measure_median_seconds(*command, image_paths[0])
    yield "one image, later runs", format_relative(seconds), "under 25×"
    seconds = measure_command(*command, *image_paths).seconds
    yield f"{len(image_paths)} images in one command", f"{seconds:.1f} s", ""

    durations = []
    for path in image_paths[:API_CALL_COUNT]:
        _, seconds = time_call(partial(pathseg.segment, path, scratch_directory / "api", mpp=1.4))
        durations.append(seconds)
    yield "one `pathseg.segment` call", f"{statistics.median(durations):.3f} s", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains ebhi-seg/")
    image_paths = list_images(parser.parse_args().data / "ebhi-seg")[:BATCH_IMAGE_COUNT]
    with tempfile.TemporaryDirectory() as scratch_directory:
        print_table(generate_rows(image_paths, Path(scratch_directory)))


if __name__ == "__main__":
    main()
