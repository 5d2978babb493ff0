"""Measure how `segment` scales with slide size and core count, and compare it to a lower bound."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import (
    PATHSEG,
    CommandRun,
    Row,
    format_run,
    format_stage_seconds,
    measure_command,
    print_table,
)

import pathseg
from pathseg.inference.bundle import load_bundle
from pathseg.inference.model import Model
from pathseg.slides.opening import open_slide
from pathseg.slides.view import SlideView
from pathseg.utils.allocator import enable_memory_reuse
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import ThreadPool

INPUT_SIDE = 768  # at which the network is fastest per pixel


class SlideRun(NamedTuple):
    run: CommandRun
    result: pathseg.Result
    tissue_megapixels: float

    @property
    def seconds_per_megapixel(self) -> float:
        return self.run.seconds / self.tissue_megapixels


def measure_lower_bound(slide_path: Path, result: pathseg.Result) -> float:
    """Return the seconds to decode each tissue tile and run the network on as many tissue pixels.

    This omits start-up, halos, resampling, the CRF and all output.
    """
    labels = np.asarray(result.labels[:])
    model = Model.from_bundle(load_bundle("epithelium"), "int8")
    enable_memory_reuse()
    with open_slide(slide_path) as slide, ThreadPool() as pool:
        level = slide.levels[SlideView(slide, PixelBox.from_shape(labels.shape)).level]
        zoom = labels.shape[1] / level.box.width
        tiles = level.box.iterate_grid_cells(level.tile.width, level.tile.height)
        tissue_tiles = [tile for tile in tiles if labels[tile.scale_by(zoom, zoom).slices].any()]
        sample_tile = level.read_tile(tissue_tiles[len(tissue_tiles) // 2], 1)
        batch = np.tile(sample_tile, (4, 4, 1))[None, :INPUT_SIDE, :INPUT_SIDE].copy()
        model.run_network(batch)  # warm-up
        start = time.perf_counter()
        list(pool.map(lambda tile: level.read_tile(tile, 1).shape, tissue_tiles))
        batch_count = np.count_nonzero(labels) // INPUT_SIDE**2
        list(pool.map(lambda _: len(model.run_network(batch)), range(batch_count)))
        return time.perf_counter() - start


def describe_slide_run(slide_run: SlideRun) -> str:
    return (
        f"{format_run(slide_run.run)}; {slide_run.seconds_per_megapixel:.3f} s "
        f"for each of {slide_run.tissue_megapixels:.0f} Mpx"
    )


def generate_rows(large_path: Path, small_path: Path, scratch_directory: Path) -> Iterator[Row]:
    def segment_slide(slide_path: Path, *command_prefix: str) -> SlideRun:
        command = (
            PATHSEG,
            "segment",
            slide_path,
            "-o",
            scratch_directory,
            "--overwrite",
            "--model",
            "epithelium",
        )
        run = measure_command(*command_prefix, *command)
        result = pathseg.open_result(scratch_directory / slide_path.stem)
        pixel_count = sum(entry["pixels"] for entry in result.summary["classes"])
        return SlideRun(run, result, pixel_count / 1e6)

    measure_command(PATHSEG, "demo", "-o", scratch_directory / "demo")  # compiles the kernels
    small = segment_slide(small_path)
    large = segment_slide(large_path)
    yield "the large slide", describe_slide_run(large), "under 2 GB"
    yield "seconds by stage", format_stage_seconds(large.result.summary["seconds"]), ""
    rate_change = large.seconds_per_megapixel / small.seconds_per_megapixel - 1
    measured = f"{describe_slide_run(small)}; the large one's is {rate_change:+.0%}"
    yield "a tenth of it", measured, "within 15%"
    min_seconds = measure_lower_bound(large_path, large.result)
    measured = f"{min_seconds:.1f} s; pathseg takes {large.run.seconds / min_seconds:.1f}×"
    yield "the limit", measured, "1.5×"
    for slide_path, parallel_run in ((large_path, large.run), (small_path, small.run)):
        serial_run = segment_slide(slide_path, "taskset", "-c", "0").run
        speedup = serial_run.seconds / parallel_run.seconds
        yield f"{slide_path.name} on one core", f"{format_run(serial_run)}; {speedup:.2f}×", "1.8×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path, help="a 100,000 x 200,000 px slide")
    parser.add_argument("tenth", type=Path, help="a slide with a tenth of its area and tissue")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        print_table(generate_rows(arguments.large, arguments.tenth, Path(scratch_directory)))


if __name__ == "__main__":
    main()
