"""Measure the viewer's latency with 100,000 Ki-67 cells. It needs a display: use `xvfb-run`."""

import json
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from measure import Row, print_table
from qtpy.QtWidgets import QApplication

from pathseg.napari.launch import open_window
from pathseg.results.cell_tables import extract_outlines
from pathseg.utils.geometry import PixelBox

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.ihc_results import SHAPE, find_ihc_cells, write_ihc_image
from support.viewer_driver import ViewerDriver

CELL_COUNT = 100_000
TILES_PER_GROUP_SIDE = 6  # a row group then covers about one block of `cells`


def write_large_result(directory: Path) -> Path:
    """Tile the cells of a small result until there are `CELL_COUNT`. It then has no slide."""
    result = find_ihc_cells(write_ihc_image(directory))
    table = result.cells
    outlines = extract_outlines(table)
    side = TILES_PER_GROUP_SIDE * math.ceil((CELL_COUNT / len(table)) ** 0.5 / TILES_PER_GROUP_SIDE)
    positions = sorted(
        product(range(side), repeat=2), key=lambda pair: [v // TILES_PER_GROUP_SIDE for v in pair]
    )
    tiles = []
    for index, position in enumerate(positions):
        offset = np.multiply(position, SHAPE[::-1])
        columns = {name: table[name] for name in table.column_names}
        columns["id"] = table["id"].to_numpy() + index * len(table)
        for axis, shift in zip("xy", offset, strict=True):
            columns[axis] = table[axis].to_numpy() + shift
            columns[f"{axis}_um"] = columns[axis] / 2
        columns["outline"] = list((outlines + offset).astype(np.float32).reshape(len(table), -1))
        tiles.append(pyarrow.table(columns))
    summary = json.loads((result.folder / "summary.json").read_bytes())
    summary["input"] |= {"width": side * SHAPE[1], "height": side * SHAPE[0], "fingerprint": ""}
    del summary["file_sizes"]
    pyarrow.parquet.write_table(
        pyarrow.concat_tables(tiles),
        result.folder / "cells.parquet",
        row_group_size=len(table) * TILES_PER_GROUP_SIDE**2,
    )
    (result.folder / "summary.json").write_text(json.dumps(summary))
    return result.folder


def format_latency(actions: Iterable[Callable[[], object]], settle: Callable[[], object]) -> str:
    """Return the median seconds, and CPU seconds, of each of `actions`. `settle` is not timed."""
    wall_seconds, cpu_seconds = [], []
    for action in actions:
        settle()
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        action()
        wall_seconds.append(time.perf_counter() - wall_start)
        cpu_seconds.append(time.process_time() - cpu_start)
    return f"{statistics.median(wall_seconds):.3f} s ({statistics.median(cpu_seconds):.3f} CPU s)"


def generate_rows(driver: ViewerDriver, result_directory: Path) -> Iterator[Row]:
    dock = driver.dock
    driver.open(result_directory)
    points = driver.controller.require_session().require_cells().points
    measure_actions = partial(format_latency, settle=partial(driver.wait, 300))

    def move_slider(fraction: float, *, waits_for_colours: bool) -> None:
        driver.drag_slider(dock.score.sliders[0], fraction)
        dock.score.score_label.repaint()
        if waits_for_colours:
            driver.wait()
            while not driver.controller.find_layer("cells").loaded:
                driver.wait(1)
            QApplication.processEvents()

    def measure_slider(*, waits_for_colours: bool) -> str:
        move = partial(move_slider, waits_for_colours=waits_for_colours)
        return measure_actions(partial(move, fraction) for fraction in [0.05, 0.25] * 3)

    yield "cells", f"{len(points):,}", ""
    yield "opening Score", measure_actions([partial(driver.select_tab, dock.score)]), ""
    yield "a threshold, until the score", measure_slider(waits_for_colours=False), "0.2 s"
    yield "until the colours of all cells", measure_slider(waits_for_colours=True), ""
    driver.controller.zoom_to(PixelBox(left=2000, top=2000, right=2600, bottom=2600))
    yield "until the colours of a close view", measure_slider(waits_for_colours=True), ""

    yield "opening Classify", measure_actions([partial(driver.select_tab, dock.classify)]), ""
    visible_points = points[((points > 2100) & (points < 2500)).all(axis=1)]
    for name, point in zip("ab", visible_points, strict=False):
        driver.submit_text(dock.classify.class_name_edit, name)
        driver.drag(point)
    clicks = [partial(driver.drag, point) for point in visible_points[2:7]]
    yield "a click, until all cells are classified", measure_actions(clicks), ""


def main() -> None:
    dock = open_window()
    driver = ViewerDriver(dock.controller.viewer, dock)
    driver.viewer.window.resize(1400, 900)
    with tempfile.TemporaryDirectory() as directory:
        print_table(generate_rows(driver, write_large_result(Path(directory))))
    driver.viewer.close()


if __name__ == "__main__":
    main()
