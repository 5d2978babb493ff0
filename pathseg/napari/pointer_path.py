"""Recording every position of a drag, however slowly the canvas is redrawn.

Qt, VisPy and napari each drop mouse moves while the GUI thread is behind, as it is while another
thread holds the GIL to compile.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QApplication, QOpenGLWidget


class PointerPath(QObject):
    """An event filter that collects `positions`, as world (row, column) coordinates."""

    def __init__(self, camera: Any, press_event: Any) -> None:
        super().__init__()
        self._camera = camera
        self.set_anchor(press_event)
        self.positions = [self._anchor_position]

    def set_anchor(self, event: Any) -> None:
        """Convert later canvas coordinates relative to napari's mouse `event`."""
        self._anchor_position = np.array(event.position[-2:], float)
        self._anchor_pixel = np.array(event.pos[::-1], float)

    def eventFilter(self, _watched: Any, event: Any) -> bool:  # noqa: N802
        if event.type() in {QEvent.Type.MouseMove, QEvent.Type.MouseButtonRelease}:
            vertical, horizontal = map(str, self._camera.orientation2d)
            signs = np.where([vertical == "down", horizontal == "right"], 1, -1)
            offset = (event.position().y(), event.position().x()) - self._anchor_pixel
            position = self._anchor_position + signs * offset / self._camera.zoom
            if np.abs(position - self.positions[-1]).max() * self._camera.zoom >= 1:
                self.positions.append(position)
        return False

    @contextmanager
    def record_moves(self) -> Iterator[None]:
        """Filter the events of the OpenGL canvases, which napari does not expose publicly."""
        canvases = [
            canvas
            for window in QApplication.topLevelWidgets()
            for canvas in window.findChildren(QOpenGLWidget)
        ]
        for canvas in canvases:
            canvas.installEventFilter(self)
        try:
            yield
        finally:
            for canvas in canvases:
                canvas.removeEventFilter(self)
