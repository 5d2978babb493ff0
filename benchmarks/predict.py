"""Measure a warm `pathseg.predict` on 1024 x 1024 px against its network and CRFs alone."""

import argparse
import logging
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
from measure import Row, print_table

import pathseg
from pathseg.blocks.block_reader import BlockReader
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.registry import create_network_method
from pathseg.settings.loading import load_settings

SIDE = 1024
REPEAT_COUNT = 7
SOURCE_MPP = 0.5  # of the image that the field is cut from


def measure_cpu_seconds(*functions: Callable[[], object]) -> list[float]:
    """Return the median CPU time of each of `functions`, in all threads. Calls alternate."""
    durations: list[list[float]] = [[] for _ in functions]
    for _ in range(REPEAT_COUNT + 1):
        for function, function_durations in zip(functions, durations, strict=True):
            start = time.process_time()
            function()
            function_durations.append(time.process_time() - start)
    return [statistics.median(values[1:]) for values in durations]


def build_baseline(rgb: np.ndarray, model: str, mpp: float) -> Callable[[], object]:
    """Return a function that runs only the network and the CRFs, on pixels that are ready."""
    method = create_network_method(load_settings(model=model, mpp=mpp))
    slide_input = SlideInput(source=rgb, name="array", result_stem=PurePosixPath("array"))
    with slide_input.open_slide(any_channels=False) as slide:
        plan = method.plan(slide, slide_input)
        reader = BlockReader(plan.grid, None, map)
        blocks = [reader.load_block(block, plan) for block in reader.blocks]
    windows = [block.window for block in blocks if block]
    return lambda: [
        method.refinement.solve(method.model.predict(window.pixels), window) for window in windows
    ]


def read_field(path: Path, mpp: float) -> np.ndarray:
    """Read the image `path` at `mpp`, and crop or mirror it to `SIDE` pixels."""
    with pathseg.open_slide(path, mpp=SOURCE_MPP) as slide:
        rgb = slide.read_region(0, 0, *slide.size, mpp=mpp)[:SIDE, :SIDE]
    return np.pad(rgb, [(0, SIDE - side) for side in rgb.shape[:2]] + [(0, 0)], mode="symmetric")


def generate_rows(path: Path, model: str) -> Iterator[Row]:
    model_mpp = create_network_method(load_settings(model=model)).model.metadata.label_pixel_size
    for mpp in (model_mpp, SOURCE_MPP):
        rgb = read_field(path, mpp)

        def predict(rgb: np.ndarray = rgb, mpp: float = mpp) -> pathseg.Prediction:
            return pathseg.predict(rgb, mpp=mpp, model=model)

        baseline, with_labels, with_probabilities, with_summary = measure_cpu_seconds(
            build_baseline(rgb, model, mpp),
            lambda: predict().labels,
            lambda: predict().probabilities,
            lambda: predict().summary,
        )
        name = f"`{model}` at {mpp:g} µm/px"
        yield f"{name}: network and CRFs", f"{baseline:.3f} s", ""
        yield "`predict().labels`", f"{with_labels / baseline:.2f}×", "at most 1.2×"
        yield "`predict().probabilities`", f"{with_probabilities / baseline:.2f}×", ""
        yield "`predict().summary`", f"{with_summary / baseline:.2f}×", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help=f"solid H&E tissue at {SOURCE_MPP} µm/px")
    parser.add_argument("--model", default=load_settings().model)
    arguments = parser.parse_args()
    logging.disable()
    cv2.setNumThreads(1)  # as within `predict`
    print_table(generate_rows(arguments.image, arguments.model))


if __name__ == "__main__":
    main()
