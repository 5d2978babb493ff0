"""Drawing strokes and polygons. While the tool has a handler, dragging draws; Shift-drag pans."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import shapely
from qtpy.QtCore import QCoreApplication, Qt
from qtpy.QtWidgets import QHBoxLayout, QRadioButton, QSpinBox, QWidget

from pathseg.errors import PathsegError
from pathseg.napari.controller import ViewerController
from pathseg.napari.line_layer import LineLayer, Outline
from pathseg.napari.pointer_path import PointerPath
from pathseg.review.strokes import Stroke
from pathseg.typing import Float64Array

DEFAULT_STROKE_COLOUR = "#ffffff"
_DEFAULT_WIDTH = 6  # screen pixels
_MAX_WIDTH = 200
_CLOSING_DISTANCE = 8  # screen pixels from a polygon's first vertex
_MIN_VERTEX_COUNT = 3
_LEFT_BUTTON = 1
_COMPRESS_MOVES = Qt.ApplicationAttribute.AA_CompressHighFrequencyEvents

type StrokeHandler = Callable[[Stroke], None]  # in level-0 pixels, and without a label


class StrokeTool(QWidget):
    """Turns mouse input into strokes for one panel at a time, and displays them in `colour`.

    The widget itself is the row of controls: the brush with its width, and the polygon.
    """

    def __init__(self, controller: ViewerController) -> None:
        super().__init__(visible=False)
        self.colour = DEFAULT_STROKE_COLOUR
        self._controller = controller
        self._handler: StrokeHandler | None = None
        self._has_controls = False
        self._line_layer = LineLayer(controller, "strokes")
        self._outlines: list[Outline] = []
        self._vertices: list[Float64Array] = []  # of the unfinished polygon, in level-0 pixels
        self._host_compresses_moves = QCoreApplication.testAttribute(_COMPRESS_MOVES)
        self._host_double_click_callbacks: list[Any] = []

        self.brush_button = QRadioButton("brush", checked=True)
        self.width_box = QSpinBox(minimum=1, maximum=_MAX_WIDTH, prefix="width ", suffix=" px")
        self.width_box.setValue(_DEFAULT_WIDTH)
        self.polygon_button = QRadioButton("polygon")
        layout = QHBoxLayout(self)
        for widget in (self.brush_button, self.width_box, self.polygon_button):
            layout.addWidget(widget)
        self.polygon_button.toggled.connect(self._on_shape_selected)
        controller.viewer.mouse_drag_callbacks.append(self._on_drag)

    def set_stroke_handler(
        self, handler: StrokeHandler | None, *, has_controls: bool = True
    ) -> None:
        """Send finished strokes to `handler`, or with None return the mouse to napari.

        Without `has_controls`, every drag is a brush stroke.
        """
        viewer = self._controller.viewer
        double_click_callbacks = viewer.mouse_double_click_callbacks
        if handler and not self._handler:  # napari's own callback would zoom
            self._host_double_click_callbacks = list(double_click_callbacks)
            double_click_callbacks[:] = [self._on_double_click]
        elif self._handler and not handler:
            double_click_callbacks[:] = self._host_double_click_callbacks
        self._handler = handler
        self._has_controls = handler is not None and has_controls
        self._vertices = []
        self.setVisible(self._has_controls)
        viewer.cursor.style = "cross" if handler else "standard"
        QCoreApplication.setAttribute(_COMPRESS_MOVES, self._host_compresses_moves and not handler)
        if handler and self._controller.session:
            self._line_layer.ensure_layer()  # adding a layer during a drag would drop mouse moves

    def show_outlines(self, outlines: Sequence[Outline]) -> None:
        """Replace the outlines that are displayed. Each new stroke is added to them."""
        self._outlines = list(outlines)
        self._draw_polygon(self._vertices)

    def cancel_polygon(self) -> bool:
        """Discard the unfinished polygon, and return whether there was one."""
        had_vertices = bool(self._vertices)
        self._vertices = []
        self._draw_polygon([])
        return had_vertices

    def _on_shape_selected(self, is_polygon: bool) -> None:
        self.width_box.setEnabled(not is_polygon)
        self.cancel_polygon()
        if is_polygon:
            self._controller.show_message(
                "Click the corners, or drag along the outline. Double-click, or click the first "
                "corner, to finish."
            )

    def _on_drag(self, viewer: Any, event: Any) -> Iterator[None]:
        """Handle one drag. napari resumes this generator with `event` updated for each move."""
        controller = self._controller
        camera = viewer.scene.camera
        # Both may change during the drag: a key can switch the panel or open another slide.
        handler = self._handler
        session = controller.session
        active_layer = viewer.layers.selection.active
        is_napari_tool_active = active_layer is not None and active_layer.mode != "pan_zoom"
        if not handler or not session or event.button != _LEFT_BUTTON or is_napari_tool_active:
            return
        if event.modifiers:
            yield from _drag_camera(camera, event)
            return
        is_polygon = self._has_controls and self.polygon_button.isChecked()
        path = PointerPath(camera, event)
        camera.mouse_pan = False
        try:
            with path.record_moves():
                yield
                while event.type == "mouse_move" and controller.session is session:
                    path.set_anchor(event)
                    points = controller.convert_to_level_0(path.positions)
                    if is_polygon:
                        self._draw_polygon([*self._vertices, *points])
                    else:
                        outline = Outline(self._build_stroke(points).build_geometry(), self.colour)
                        self._line_layer.draw_outlines([*self._outlines, outline])
                    yield
        finally:
            camera.mouse_pan = True
        if controller.session is not session:
            return
        points = controller.convert_to_level_0(path.positions)
        if not is_polygon:
            self._deliver_stroke(self._build_stroke(points), handler)
        elif handler is self._handler:
            self._add_vertices(points)

    def _on_double_click(self, _viewer: Any, _event: Any) -> None:
        self._finish_polygon()

    def _build_stroke(self, points: Float64Array) -> Stroke:
        width = self.width_box.value() if self._has_controls else _DEFAULT_WIDTH
        return Stroke.from_points(points, radius=self._controller.convert_screen_length(width) / 2)

    def _add_vertices(self, points: Float64Array) -> None:
        self._vertices += list(points)
        closing_distance = self._controller.convert_screen_length(_CLOSING_DISTANCE)
        distances = np.linalg.norm(self._vertices - self._vertices[0], axis=1)
        if distances[-1] <= closing_distance < distances.max():
            self._vertices.pop()
            self._finish_polygon()
        self._draw_polygon(self._vertices)

    def _finish_polygon(self) -> None:
        if self._handler and len(self._vertices) >= _MIN_VERTEX_COUNT:
            stroke = Stroke.from_points(self._vertices, radius=0, is_polygon=True)
            self._vertices = []
            self._deliver_stroke(stroke, self._handler)

    def _draw_polygon(self, vertices: Sequence[Float64Array]) -> None:
        """Display the outlines, and the open polygon of `vertices` with its start circled."""
        geometries = []
        if vertices:
            radius = self._controller.convert_screen_length(_CLOSING_DISTANCE)
            start = shapely.Point(vertices[0]).buffer(radius, quad_segs=4)
            geometries = [start, shapely.LineString([vertices[0], *vertices])]
        outlines = [Outline(geometry, self.colour) for geometry in geometries]
        self._line_layer.draw_outlines([*self._outlines, *outlines])

    def _deliver_stroke(self, stroke: Stroke, handler: StrokeHandler) -> None:
        previous_outlines = self._outlines
        self.show_outlines([*previous_outlines, Outline(stroke.build_geometry(), self.colour)])
        try:
            handler(stroke)
        except PathsegError as error:
            self.show_outlines(previous_outlines)
            self._controller.report_error(error)


def _drag_camera(camera: Any, event: Any) -> Iterator[None]:
    """Pan, so that the world position where the drag began stays under the pointer."""
    grabbed_position = np.array(event.position[-2:])
    yield
    while event.type == "mouse_move":
        camera.center = tuple(camera.center[-2:] + grabbed_position - event.position[-2:])
        yield
