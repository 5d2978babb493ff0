"""Starting napari with the pathseg dock, for `pathseg view`."""

import gc
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from pathseg.errors import UsageError, build_missing_extra_error

if TYPE_CHECKING:
    from pathseg.napari.dock import Dock

_SIGNAL_POLL_MS = 200
_DISPLAY_VARIABLES = {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"}


def launch_viewer(source: Path | None, *, slide: Path | None, mpp: float | None) -> None:
    """Open napari with the pathseg dock, and return when its window is closed.

    `source`, `slide` and `mpp` are as for `ReviewSession`; without `source` the viewer is empty.
    """
    if source and not source.exists():
        raise UsageError(f"{source}: no such file or directory. Check the path.")
    if sys.platform == "linux" and _DISPLAY_VARIABLES.isdisjoint(os.environ):
        raise UsageError(
            "there is no display to show the viewer on. Look at overlay.png, or use ssh -X."
        )
    dock = open_window()
    if source:
        dock.controller.open(source, slide=slide, mpp=mpp)
    _run_event_loop(dock)


def _run_event_loop(dock: Dock) -> None:
    """Run until the window closes, or until SIGTERM, which raises `SystemExit` with status 143.

    Queued strokes are solved and written first: the dock waits for them on `aboutToQuit`.
    """
    import napari
    from qtpy.QtCore import QCoreApplication, QTimer

    received_signals: list[int] = []

    def exit_if_signalled() -> None:
        if received_signals:
            QCoreApplication.exit()

    # Python runs a signal handler only between bytecodes, and Qt discards what a handler raises.
    timer = QTimer(interval=_SIGNAL_POLL_MS)
    timer.timeout.connect(exit_if_signalled)
    timer.start()
    previous_handler = signal.signal(
        signal.SIGTERM, lambda number, _: received_signals.append(number)
    )
    try:
        napari.run()
    finally:
        timer.stop()
        signal.signal(signal.SIGTERM, previous_handler)
    if received_signals:
        dock.controller.viewer.close()  # stops napari's threads
        raise SystemExit(128 + received_signals[0])


def open_window() -> Dock:
    """Create a napari window with the dock, without running the event loop."""
    os.environ.setdefault("NAPARI_ASYNC", "1")  # tiles are then read off the GUI thread
    try:
        import napari

        from pathseg.napari.dock import Dock
    except ImportError as error:
        raise build_missing_extra_error("the viewer", "napari") from error
    viewer = napari.Viewer(title="pathseg: for research use; not a medical device")
    dock = Dock(viewer)
    viewer.window.add_dock_widget(dock, name="pathseg")
    gc.freeze()  # napari collects garbage whenever a layer is removed, and would scan its modules
    return dock
