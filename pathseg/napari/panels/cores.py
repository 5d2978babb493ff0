"""The Cores tab: showing and correcting the grid of a microarray."""

from collections.abc import Callable
from functools import partial
from typing import override

import numpy as np
import shapely
from qtpy.QtWidgets import QDoubleSpinBox, QLineEdit

from pathseg.errors import UsageError
from pathseg.napari import layers
from pathseg.napari.controller import ViewerController
from pathseg.napari.line_layer import LineLayer, Outline
from pathseg.napari.panels.base import Panel
from pathseg.napari.run_controls import RunControls
from pathseg.napari.stroke_tool import StrokeTool
from pathseg.review.core_editor import CoreEditor, compute_core_diameter
from pathseg.review.session import ReviewSession
from pathseg.review.strokes import Stroke

_NAMES_ROLE = "core names"
_PRESENT_COLOUR = "#00a050"
_MISSING_COLOUR = "#909090"
_SELECTED_COLOUR = "#ff00ff"
_MAX_DIAMETER = 100_000
_FONT_POINTS_PER_PIXEL = 0.24  # of a core's diameter on the screen
_MAX_FONT_POINTS = 14


class CoresPanel(Panel):
    """`name_edit` and `diameter_box` describe the selected core, or the next one to be added."""

    title = "Cores"
    shows_run_controls = True

    def __init__(
        self, controller: ViewerController, stroke_tool: StrokeTool, run_controls: RunControls
    ) -> None:
        super().__init__(controller)
        self._stroke_tool = stroke_tool
        self._run_controls = run_controls
        self._outline_layer = LineLayer(controller, "cores")
        self.editor: CoreEditor | None = None
        self._selected_index: int | None = None
        self._is_adding = False
        self._changed_session: ReviewSession | None = None  # whose tables are out of date
        self.add_instruction("Click a core to select it, and drag to move it. Grey is missing.")
        self.name_edit = QLineEdit(placeholderText="such as B-3")
        self.diameter_box = QDoubleSpinBox(decimals=0, maximum=_MAX_DIAMETER, singleStep=10)
        self.diameter_box.setSpecialValueText("automatic")
        self.form.addRow("name", self.name_edit)
        self.form.addRow("diameter", self.diameter_box)
        self.add_buttons(
            {
                "Rename": self._rename_core,
                "Resize": self._resize_core,
                "Missing": partial(self._change_selected_core, CoreEditor.toggle_missing),
                "Delete": self._remove_core,
            }
        )
        self.add_buttons(
            {"Find cores": self._find_cores, "Add": self._start_adding, "Undo": self.undo}
        )
        controller.camera_stopped.connect(self._scale_names)
        controller.session_opened.connect(controller.wrap_action(self._load_cores))

    @override
    def on_activated(self) -> None:
        if self.editor:
            self._stroke_tool.colour = _SELECTED_COLOUR
            self._stroke_tool.set_stroke_handler(self._on_stroke, has_controls=False)

    @override
    def on_deactivated(self) -> None:
        self._is_adding = False
        self._select_core(None)
        self.update_tables()

    @override
    def undo(self) -> None:
        self._select_core(None)
        self._change_cores(CoreEditor.undo)

    def update_tables(self) -> None:
        """Run `dearray` in the background on a result whose cores have been changed."""
        session, self._changed_session = self._changed_session, None
        if session:
            self._run_controls.task_runner.submit(session.update_core_tables)

    def _load_cores(self) -> None:
        self.update_tables()
        session = self.controller.require_session()
        self.diameter_box.setSuffix(" µm" if session.mpp else " px")
        self.editor = None
        self._select_core(None)
        if session.result and "cores" in session.result.summary:
            self.editor = CoreEditor(session.result)
            self._show_names()
            self._select_core(None)

    def _find_cores(self) -> None:
        diameter_um = self.diameter_box.value()
        if not self.controller.require_session().mpp:  # `diameter_box` is in pixels
            diameter_um *= self._run_controls.mpp_box.value()
        self._run_controls.start_run("cores", {"core_diameter_um": diameter_um or None})

    def _require_editor(self) -> CoreEditor:
        if self.editor is None:
            raise UsageError("The slide has no cores yet. Press 'Find cores'.")
        return self.editor

    def _get_diameter(self) -> float:
        """Return the value of `diameter_box` in level-0 pixels."""
        if not self.diameter_box.value():
            raise UsageError("Give the core a diameter first.")
        return self.diameter_box.value() / self.controller.require_session().pixel_size.x

    def _on_stroke(self, stroke: Stroke) -> None:
        editor = self._require_editor()
        start, end = np.array(stroke.points)[[0, -1]]
        self._stroke_tool.show_outlines([])
        if self._is_adding:
            self._is_adding = False
            name, diameter = self.name_edit.text(), self._get_diameter()
            self._change_cores(lambda editor: editor.add_core(name, end, diameter))
            self._select_core(len(editor.cores) - 1)
            return
        self._select_core(editor.find_core(start))
        if self._selected_index is not None and np.linalg.norm(end - start) > stroke.radius:
            self._change_selected_core(partial(CoreEditor.move_core, offset=end - start))

    def _start_adding(self) -> None:
        self._require_editor()
        self._get_diameter()
        self._is_adding = True
        self.controller.show_message("Type the new core's name, and click its centre.")

    def _rename_core(self) -> None:
        self._change_selected_core(partial(CoreEditor.rename_core, name=self.name_edit.text()))

    def _resize_core(self) -> None:
        self._change_selected_core(partial(CoreEditor.resize_core, diameter=self._get_diameter()))

    def _remove_core(self) -> None:
        def remove_core(editor: CoreEditor, index: int) -> None:
            editor.remove_core(index)
            self._selected_index = None

        self._change_selected_core(remove_core)

    def _change_selected_core(self, change: Callable[[CoreEditor, int], object]) -> None:
        index = self._selected_index
        if index is None:
            raise UsageError("Click a core first.")
        self._change_cores(lambda editor: change(editor, index))

    def _change_cores(self, change: Callable[[CoreEditor], object]) -> None:
        change(self._require_editor())
        self._changed_session = self.controller.session
        self._show_names()
        self._select_core(self._selected_index)
        self.controller.show_message("Saved. Scores and later runs use these cores.")

    def _select_core(self, index: int | None) -> None:
        """Draw all cores, with the one at `index` highlighted and in the controls."""
        self._selected_index = index
        cores = self.editor.cores if self.editor else []
        colours = [_MISSING_COLOUR if core.is_missing else _PRESENT_COLOUR for core in cores]
        if index is None:
            self.diameter_box.setValue(0)  # "automatic"
        else:
            colours[index] = _SELECTED_COLOUR
            pixel_width = self.controller.require_session().pixel_size.x
            self.name_edit.setText(cores[index].name)
            self.diameter_box.setValue(compute_core_diameter(cores[index]) * pixel_width)
        self._outline_layer.draw_outlines(
            [Outline(core.geometry, colour) for core, colour in zip(cores, colours, strict=True)]
        )

    def _show_names(self) -> None:
        """Write each core's name at its centre, as the text of a layer of invisible points."""
        controller = self.controller
        cores = self._require_editor().cores
        centres = shapely.get_coordinates([core.geometry.centroid for core in cores])[:, ::-1]
        names = [core.name for core in cores]
        if (layer := controller.find_layer(_NAMES_ROLE)) is not None:
            controller.viewer.layers.remove(layer)
        if cores:
            placement = layers.build_placement(
                controller.require_session(), _NAMES_ROLE, layers.LEVEL_0
            )
            text = {"string": {"array": names, "encoding_type": "ManualStringEncoding"}}
            layer = controller.add_layer(
                "points", centres, size=0, text=text | {"color": "black"}, **placement
            )
            layer.editable = False
            self._scale_names()

    def _scale_names(self) -> None:
        """Fit the font to a core's size on the screen, so that the names do not overlap."""
        layer = self.controller.find_layer(_NAMES_ROLE)
        if layer is not None and self.editor:
            diameter = np.median([compute_core_diameter(core) for core in self.editor.cores])
            screen_diameter = diameter / self.controller.convert_screen_length(1)
            layer.text.size = np.clip(screen_diameter * _FONT_POINTS_PER_PIXEL, 1, _MAX_FONT_POINTS)
