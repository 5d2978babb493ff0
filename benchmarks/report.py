"""Measure what the report's maps add to a run, and the report of 1,000 slides in Chromium."""

import argparse
import copy
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

from measure import Row, print_table

import pathseg
from pathseg.results.batch_files import write_batch_files
from pathseg.results.batch_table import Outcome
from pathseg.results.file_names import LABELS_MAP_JS, REPORT_HTML, SUMMARY_JSON
from pathseg.results.rendering import label_images

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.browser import start_chromium

SLIDE_COUNT = 1000
WAIT_FOR_PAINT_SCRIPT = "requestAnimationFrame(() => setTimeout(arguments[0]))"
WAIT_FOR_MAP_SCRIPT = """
const timer = setInterval(() => {
  if ("ready" in document.body.dataset) arguments[0](clearInterval(timer));
}, 10);
"""


def measure_cpu_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def measure_run(slide_path: Path, model: str, output_directory: Path) -> Iterator[Row]:
    """Segment the slide twice on one thread, and time the map in the second, warm run."""
    map_seconds = []

    def time_calls(function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **keywords: object) -> object:
            start = time.process_time()
            value = function(*arguments, **keywords)
            map_seconds.append(time.process_time() - start)
            return value

        return call

    segment = partial(pathseg.segment, slide_path, output_directory, model=model, workers=1)
    result = segment()
    names = ("write_map_file", "build_label_layers", "build_thumbnail", "select_windows")
    timed_functions = {name: time_calls(getattr(label_images, name)) for name in names}
    with patch.multiple(label_images, **timed_functions):
        run_seconds = measure_cpu_seconds(partial(segment, overwrite=True))
    yield "the map's CPU time", f"{sum(map_seconds):.2f} s of the run's {run_seconds:.1f}", ""
    sizes = {name: size["bytes"] / 1e6 for name, size in result.summary["file_sizes"].items()}
    yield "its size", f"{sizes[LABELS_MAP_JS]:.1f} MB of the result's {sum(sizes.values()):.1f}", ""


def clone_result(result: pathseg.Result, directory: Path, generator: random.Random) -> Outcome:
    """Link the map of `result` into `directory`, under a summary with random areas."""
    directory.mkdir(parents=True)
    (directory / LABELS_MAP_JS).hardlink_to(result.folder / LABELS_MAP_JS)
    summary = copy.deepcopy(result.summary)
    for area in summary["classes"]:
        factor = generator.lognormvariate(0, 0.6)
        area.update(pixels=round(area["pixels"] * factor), area_mm2=area["area_mm2"] * factor)
    (directory / SUMMARY_JSON).write_text(json.dumps(summary))
    return Outcome(name=f"{directory.name}.svs", folder=directory, summary=summary)


def measure_cohort(result: pathseg.Result, output_directory: Path) -> Iterator[Row]:
    generator = random.Random(0)
    *outcomes, last_outcome = [
        clone_result(result, output_directory / f"case-{index}", generator)
        for index in range(SLIDE_COUNT)
    ]
    write = partial(write_batch_files, output_directory, is_final=True)
    all_seconds = measure_cpu_seconds(partial(write, outcomes))
    last_seconds = measure_cpu_seconds(partial(write, [last_outcome]))
    yield "writing 999 rows and pages; one more", f"{all_seconds:.1f} s; {last_seconds:.2f} s", ""

    report_path = output_directory / REPORT_HTML
    with start_chromium() as browser:
        browser.set_script_timeout(60)

        def time_action(action: Callable[[], object], script: str = WAIT_FOR_PAINT_SCRIPT) -> str:
            start = time.perf_counter()
            action()
            browser.execute_async_script(script)
            return f"{time.perf_counter() - start:.1f} s"

        load_time = time_action(partial(browser.get, report_path.as_uri()))
        sort_time = time_action(browser.find_element("css selector", "th.number button").click)
        page_url = browser.find_element("css selector", "td a").get_attribute("href")
        map_time = time_action(partial(browser.get, page_url), WAIT_FOR_MAP_SCRIPT)
    size = f"{report_path.stat().st_size / 1e6:.0f} MB"
    yield "the front page in Chromium", f"{size}; loads in {load_time}, sorts in {sort_time}", ""
    yield "a slide's page", f"loads in {map_time}", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path, help="a whole slide that states its pixel size")
    parser.add_argument("--model", default="epithelium")
    parser.add_argument("--keep", type=Path, help="a new directory in which the outputs stay")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        directory = (arguments.keep or Path(scratch_directory)).absolute()
        rows = list(measure_run(arguments.slide, arguments.model, directory / "one"))
        result = pathseg.segment(arguments.slide, directory / "one", model=arguments.model)
        print_table([*rows, *measure_cohort(result, directory / "cohort")])


if __name__ == "__main__":
    main()
