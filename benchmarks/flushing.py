"""Measure the cost of flushing a result to storage, and of the batch files in a loop of calls."""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

from measure import Row, print_table
from PIL import Image
from skimage.data import immunohistochemistry

import pathseg
from pathseg.results import batch_files, publication
from pathseg.results.batch_table import Outcome

_IMAGE_RUN_COUNT = 41
_LOOP_CALL_COUNT = 1000
_WINDOW_CALL_COUNT = 50


def time_segment(
    source: Path, output_directory: Path, *, is_flushed: bool, **options: Any
) -> float:
    """Return the seconds of one `pathseg.segment` call."""
    with ExitStack() as stack:
        if not is_flushed:
            stack.enter_context(mock.patch("os.fsync", lambda _: None))
            stack.enter_context(mock.patch.object(publication, "flush_paths", lambda _: None))
        start = time.perf_counter()
        pathseg.segment(source, output_directory, **options)
        return time.perf_counter() - start


def measure_image(image_path: Path, scratch_directory: Path) -> float:
    """Return the median extra seconds of a flushed run over an unflushed one, alternating."""
    differences = []
    for index in range(_IMAGE_RUN_COUNT):
        flushed_seconds = time_segment(
            image_path, scratch_directory / f"{index}-flushed", is_flushed=True, mpp=1.4
        )
        unflushed_seconds = time_segment(
            image_path, scratch_directory / f"{index}-unflushed", is_flushed=False, mpp=1.4
        )
        differences.append(flushed_seconds - unflushed_seconds)
    return statistics.median(differences)


def measure_slide(slide_path: Path, scratch_directory: Path) -> tuple[float, float]:
    """Return the seconds of one run that are spent on flushing, and those of the whole run."""
    durations = []

    def add_timer(function: Callable[[Any], None]) -> Callable[[Any], None]:
        def record_duration(argument: Any) -> None:
            start = time.perf_counter()
            function(argument)
            durations.append(time.perf_counter() - start)

        return record_duration

    with ExitStack() as stack:
        for name in ("flush_paths", "flush_path"):
            timed_function = add_timer(getattr(publication, name))
            stack.enter_context(mock.patch.object(publication, name, timed_function))
        total_seconds = time_segment(slide_path, scratch_directory / "slide", is_flushed=True)
    return sum(durations), total_seconds


def measure_loop(result: pathseg.Result, output_directory: Path) -> list[float]:
    """Return the seconds that each call of a loop spends on the table and the report."""
    durations = []
    for index in range(_LOOP_CALL_COUNT):
        directory = output_directory / str(index)
        directory.mkdir(parents=True)
        for name in ("summary.json", "preview.jpg"):
            shutil.copy(result.folder / name, directory)
        outcome = Outcome(name=str(index), folder=directory, summary=result.summary)
        start = time.perf_counter()
        batch_files.check_batch_directory(output_directory, may_write=True)
        batch_files.write_batch_files(output_directory, [outcome], is_final=True)
        durations.append(time.perf_counter() - start)
    return durations


def generate_rows(slide_path: Path | None, scratch_directory: Path) -> Iterator[Row]:
    image_path = scratch_directory / "image.png"
    Image.fromarray(immunohistochemistry()[:224, :224]).save(image_path)
    result = pathseg.segment(image_path, scratch_directory / "first", mpp=1.4)
    extra_seconds = measure_image(image_path, scratch_directory)
    yield "flushing a 224 px image's result", f"{1000 * extra_seconds:.1f} ms", "at most 20 ms"
    if slide_path:
        flush_seconds, total_seconds = measure_slide(slide_path, scratch_directory)
        cost = f"{flush_seconds:.2f} s of {total_seconds:.1f}, {flush_seconds / total_seconds:.1%}"
        yield f"flushing the result of {slide_path.name}", cost, "at most 5%"
    durations = measure_loop(result, scratch_directory / "loop")
    for end in (_LOOP_CALL_COUNT // 10, _LOOP_CALL_COUNT):
        seconds = statistics.median(durations[end - _WINDOW_CALL_COUNT : end])
        yield f"table and report, call {end} of a loop", f"{1000 * seconds:.1f} ms", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path, nargs="?", help="a whole slide; it is segmented once")
    parser.add_argument("--scratch", type=Path, help="a directory on the device to be measured")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch_directory:
        print_table(generate_rows(arguments.slide, Path(scratch_directory)))


if __name__ == "__main__":
    main()
