"""Driving a real napari window with mouse and key events."""

import time
from functools import partial

import numpy as np
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

TIMEOUT_SECONDS = 120
LEFT_BUTTON = Qt.MouseButton.LeftButton
NO_BUTTON = Qt.MouseButton.NoButton
NO_MODIFIER = Qt.KeyboardModifier.NoModifier


def _send_event(widget, event_type, position, button, held_buttons, modifier=NO_MODIFIER):
    event = QMouseEvent(event_type, position, position, button, held_buttons, modifier)
    QApplication.sendEvent(widget, event)


class ViewerDriver:
    """Points are (x, y) in level-0 pixels. Actions wait for the tasks that they start."""

    SHIFT = Qt.KeyboardModifier.ShiftModifier

    def __init__(self, viewer, dock):
        self.viewer = viewer
        self.dock = dock
        self.controller = dock.controller
        self.canvas = viewer.window._qt_viewer.canvas.native

    @property
    def message(self):
        return self.dock.message_label.text()

    def wait(self, min_ms=0):
        """Process events for at least `min_ms` milliseconds, and until no task is pending."""
        runners = [self.controller.task_runner, self.dock.run_controls.task_runner]
        start_time = time.monotonic()
        while (elapsed := time.monotonic() - start_time) < TIMEOUT_SECONDS:
            QApplication.processEvents()
            is_busy = any(runner.pending_count for runner in runners)
            if elapsed >= min_ms / 1000 and not is_busy:
                return
            time.sleep(0.002)  # Qt's own waits would keep the GIL from the workers
        raise TimeoutError(self.message)

    def open(self, path, **options):
        self.controller.open(path, **options)
        self.wait()

    def select_tab(self, panel):
        tabs = self.dock.tabs
        QTest.mouseClick(tabs.button_group.button(tabs.stack.indexOf(panel)), LEFT_BUTTON)
        self.wait()

    def click(self, panel, button_text):
        QTest.mouseClick(panel.buttons[button_text], LEFT_BUTTON)
        self.wait()

    def press(self, key, modifier=NO_MODIFIER):
        QTest.keyClick(self.canvas, key, modifier)
        self.wait()

    def submit_text(self, line_edit, text):
        QTest.keyClicks(line_edit, text)
        QTest.keyClick(line_edit, Qt.Key.Key_Return)

    def choose_item(self, combo_box, text):
        """Select the item with `text`, by the arrow keys."""
        offset = combo_box.findText(text) - combo_box.currentIndex()
        for _ in range(abs(offset)):
            QTest.keyClick(combo_box, Qt.Key.Key_Down if offset > 0 else Qt.Key.Key_Up)
        assert combo_box.currentText() == text
        self.wait()

    def click_row(self, list_widget, row):
        position = list_widget.visualItemRect(list_widget.item(row)).center()
        QTest.mouseClick(list_widget.viewport(), LEFT_BUTTON, pos=position)
        self.wait()

    def drag_slider(self, slider, fraction):
        """Drag the handle of `slider` to about `fraction` of its length."""
        span = slider.maximum() - slider.minimum()
        start, end = (
            QPointF(8 + (slider.width() - 16) * value, slider.height() / 2)
            for value in ((slider.value() - slider.minimum()) / span, fraction)
        )
        _send_event(slider, QEvent.Type.MouseButtonPress, start, LEFT_BUTTON, LEFT_BUTTON)
        _send_event(slider, QEvent.Type.MouseMove, end, NO_BUTTON, LEFT_BUTTON)
        _send_event(slider, QEvent.Type.MouseButtonRelease, end, LEFT_BUTTON, NO_BUTTON)

    def hover(self, point):
        self.wait(30)  # napari throttles moves
        position = QPointF(*self.convert_to_canvas(point))
        _send_event(self.canvas, QEvent.Type.MouseMove, position, NO_BUTTON, NO_BUTTON)
        self.wait(30)

    def double_click(self, point):
        self.drag(point)
        position = QPointF(*self.convert_to_canvas(point))
        _send_event(
            self.canvas, QEvent.Type.MouseButtonDblClick, position, LEFT_BUTTON, LEFT_BUTTON
        )
        _send_event(self.canvas, QEvent.Type.MouseButtonRelease, position, LEFT_BUTTON, NO_BUTTON)
        self.wait()

    def convert_to_canvas(self, point):
        camera = self.viewer.scene.camera
        pixel_size = self.controller.session.pixel_size
        centre_y, centre_x = camera.center[-2:]
        offset = np.multiply(point, (pixel_size.x, pixel_size.y)) - (centre_x, centre_y)
        return offset * camera.zoom + (self.canvas.width() / 2, self.canvas.height() / 2)

    def begin_drag(self, *points, modifier=NO_MODIFIER, interval=0.03):
        """Press at the first point and move through the others. Returns the release function."""
        positions = [QPointF(*self.convert_to_canvas(point)) for point in points]
        send_event = partial(_send_event, self.canvas, modifier=modifier)
        send_event(QEvent.Type.MouseButtonPress, positions[0], LEFT_BUTTON, LEFT_BUTTON)
        for position in positions[1:]:
            time.sleep(interval)  # napari throttles moves that come faster than a user's
            QApplication.processEvents()
            send_event(QEvent.Type.MouseMove, position, NO_BUTTON, LEFT_BUTTON)
        release = QEvent.Type.MouseButtonRelease
        return partial(send_event, release, positions[-1], LEFT_BUTTON, NO_BUTTON)

    def drag(self, *points, **options):
        release_button = self.begin_drag(*points, **options)
        release_button()
        self.wait()

    def read_screen_colours(self, *points):
        """Return the RGB colour on the canvas at each of `points`, once all tiles are loaded."""
        for _ in range(3):  # one frame requests its tiles, and a later one shows them
            self.viewer.screenshot(flash=False)
            self.wait(50)
            while not all(layer.loaded for layer in self.viewer.layers if layer.visible):
                self.wait(10)
        x, y = np.transpose([self.convert_to_canvas(point) for point in points]).astype(int)
        return self.viewer.screenshot(flash=False)[y, x, :3].astype(int)
