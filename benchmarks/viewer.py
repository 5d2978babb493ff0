"""Measure the viewer's latency and memory in a real napari. It needs a display: use `xvfb-run`.

Times are multiples of one pydensecrf call on the visible region, so they compare across machines.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from measure import Row, print_table, time_warm_calls
from qtpy.QtCore import QTimer

from pathseg.fields.dense.pydensecrf_backend import run_pydensecrf
from pathseg.napari.launch import open_window
from pathseg.review.session import ReviewSession
from pathseg.utils.geometry import PixelBox

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.viewer_driver import ViewerDriver

VIEW_SIDE = 1024  # of the canvas in screen pixels, and of the default view in label pixels
STROKE_COUNT = 8
STROKE_OFFSETS = np.array([[0, 0], [60, 20], [100, 70]])  # label pixels


class Latency(NamedTuple):
    seconds: float  # until all visible layers are loaded
    blocked_seconds: float  # the longest stall of the event loop


class LatencyMonitor:
    """Times actions, and detects stalls of the event loop as gaps between the ticks of a timer."""

    def __init__(self, driver: ViewerDriver) -> None:
        self._driver = driver
        self._tick_times: list[float] = []
        self._timer = QTimer(interval=2)
        self._timer.timeout.connect(lambda: self._tick_times.append(time.perf_counter()))
        self._timer.start()

    def time_action(self, action: Callable[[], object]) -> Latency:
        self._driver.wait(600)
        start = time.perf_counter()
        self._tick_times = [start]
        action()
        self._driver.wait()
        while not all(layer.loaded for layer in self._driver.viewer.layers if layer.visible):
            self._driver.wait(1)
        seconds = time.perf_counter() - start
        self._driver.wait(300)
        return Latency(seconds, max(np.diff(self._tick_times)))


class ViewGeometry:
    """Square views of a session's slide, centred on (x, y) points in level-0 pixels."""

    def __init__(self, session: ReviewSession) -> None:
        self._slide_box = session.box
        self._labels = session.require_labels()
        self.downsample = session.box.width / self._labels.box.width
        coarsest = np.asarray(self._labels.levels[-1])
        self.tissue_points = np.argwhere(coarsest)[:, ::-1] * session.box.width // coarsest.shape[1]

    def compute_slide_box(self, centre: np.ndarray, side: float = VIEW_SIDE) -> PixelBox:
        """Return the view of `side` label pixels around `centre`, in level-0 pixels."""
        point = PixelBox(right=0, bottom=0).translate_by(*centre.tolist())
        return point.expand_by(int(side * self.downsample / 2)) & self._slide_box

    def compute_label_box(self, centre: np.ndarray) -> PixelBox:
        """Return the default view around `centre`, in label pixels."""
        zoom = 1 / self.downsample
        return self.compute_slide_box(centre).scale_by(zoom, zoom) & self._labels.box

    def count_tissue_pixels(self, centre: np.ndarray) -> int:
        return int(np.count_nonzero(self._labels.read(self.compute_label_box(centre))))


def time_opening(
    driver: ViewerDriver, monitor: LatencyMonitor, result_directory: Path
) -> tuple[Latency, float]:
    """Open a result; return the latency of all layers, and the seconds until the label layer."""
    event_times: dict[str, float] = {}
    driver.viewer.layers.events.inserted.connect(
        lambda event: event_times.setdefault(event.value.name, time.perf_counter())
    )

    def open_result() -> None:
        event_times["start"] = time.perf_counter()
        driver.controller.open(result_directory)

    latency = monitor.time_action(open_result)
    return latency, event_times["labels"] - event_times["start"]


def time_pydensecrf(session: ReviewSession, label_box: PixelBox) -> float:
    """Return the seconds of one pydensecrf call on `label_box`, which is the unit of time."""
    rgb = session.label_view.read(label_box).values
    class_indices = session.require_labels().read(label_box) // 2
    probabilities = np.eye(2, dtype=np.float32)[class_indices] * 0.6 + 0.2
    run_crf = partial(
        run_pydensecrf,
        probabilities,
        rgb,
        smooth_weight=3,
        smooth_sigma=3,
        edge_weight=10,
        edge_sigma=80,
        colour_sigma=13,
        iterations=5,
    )
    return time_warm_calls(run_crf, repeats=3)[1]


def generate_rows(driver: ViewerDriver, result_directory: Path, slide_path: Path) -> Iterator[Row]:
    controller = driver.controller
    dock = driver.dock
    monitor = LatencyMonitor(driver)
    rng = np.random.default_rng(0)
    opening_latency, label_seconds = time_opening(driver, monitor, result_directory)
    session = controller.require_session()
    geometry = ViewGeometry(session)

    pan_latencies = []
    peak_bytes = 0
    pan_centres = rng.choice(geometry.tissue_points, 20)
    for pan_centre, side in zip(pan_centres, np.geomspace(100, 8000, 20), strict=True):
        box = geometry.compute_slide_box(pan_centre, side)
        pan_latencies.append(monitor.time_action(partial(controller.zoom_to, box)))
        peak_bytes = max(peak_bytes, psutil.Process().memory_info().rss)
    centre = max(rng.choice(geometry.tissue_points, 30), key=geometry.count_tissue_pixels)
    controller.zoom_to(geometry.compute_slide_box(centre))
    unit_seconds = time_pydensecrf(session, geometry.compute_label_box(centre))

    def format_seconds(seconds: float) -> str:
        return f"{seconds / unit_seconds:.2f} ({seconds:.2f} s)"

    def format_latencies(latencies: Sequence[Latency]) -> str:
        seconds = statistics.median(latency.seconds for latency in latencies)
        stalls = [latency.blocked_seconds / unit_seconds for latency in latencies]
        return (
            f"{format_seconds(seconds)}; "
            f"blocked for {statistics.median(stalls):.2f}, at worst {max(stalls):.2f}"
        )

    def time_strokes(panel: Any) -> list[Latency]:
        """Draw strokes of two classes alternately, each timed from the release of the button."""
        latencies = []
        for index in range(STROKE_COUNT):
            panel.class_list.setCurrentRow(index % 2)
            start = centre + rng.uniform(-350, 350, 2) * geometry.downsample
            release_button = driver.begin_drag(*(start + STROKE_OFFSETS * geometry.downsample))
            latencies.append(monitor.time_action(release_button))
        return latencies

    yield "one pydensecrf call", f"{unit_seconds:.2f} s", ""
    yield "the canvas", "{} x {} px".format(*driver.viewer.canvas.size), ""
    latencies = [monitor.time_action(driver.canvas.repaint) for _ in range(5)]
    yield "one frame, with no work", format_latencies(latencies), ""
    slide_size = f"{session.box.width:,} × {session.box.height:,} px"
    yield f"all layers of {slide_size}", format_latencies([opening_latency]), "2"
    yield "of that, until the slide and its labels are in", format_seconds(label_seconds), ""
    yield "a jump to another place and zoom", format_latencies(pan_latencies), ""
    yield "memory while panning", f"{peak_bytes / 1e9:.2f} GB", "under 1.5 GB"

    latency = monitor.time_action(partial(dock.tabs.stack.setCurrentWidget, dock.compare))
    yield "opening Compare", format_latencies([latency]), ""
    slider = dock.compare.sliders["dense.edge_weight"]
    latencies = [
        monitor.time_action(partial(slider.setValue, value)) for value in range(40, 160, 15)
    ]
    yield "slider", format_latencies(latencies), "0.2"

    driver.select_tab(dock.correct)
    yield "stroke", format_latencies(time_strokes(dock.correct)), "0.2"
    while session.require_labels().undo():
        pass

    driver.select_tab(dock.teach)
    for class_name in ("a", "b"):
        driver.submit_text(dock.teach.class_name_edit, class_name)
    # The first scribble is omitted: with one class there is nothing to fit.
    yield "scribble", format_latencies(time_strokes(dock.teach)[1:]), "1"

    driver.select_tab(dock.segment)
    driver.open(slide_path)
    with tempfile.TemporaryDirectory() as output_directory:
        dock.run_controls.output_directory_edit.setText(output_directory)
        latency = monitor.time_action(dock.segment.buttons["Run on slide"].click)
        yield "a run on the slide", format_latencies([latency]), ""


def resize_canvas(driver: ViewerDriver) -> None:
    """Resize the window until the canvas is `VIEW_SIDE` square; the layout takes several passes."""
    for _ in range(3):
        driver.wait(200)
        window = driver.canvas.window()
        window.resize(
            window.width() + VIEW_SIDE - driver.canvas.width(),
            window.height() + VIEW_SIDE - driver.canvas.height(),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path, help="a result of `segment` on a very large slide")
    parser.add_argument("slide", type=Path, help="a smaller slide, to segment in the viewer")
    arguments = parser.parse_args()

    dock = open_window()
    driver = ViewerDriver(dock.controller.viewer, dock)
    resize_canvas(driver)
    print_table(generate_rows(driver, arguments.result, arguments.slide))
    driver.viewer.close()


if __name__ == "__main__":
    main()
