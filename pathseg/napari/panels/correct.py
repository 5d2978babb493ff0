"""The Correct tab: changing a result's labels with strokes."""

from collections.abc import Callable
from functools import partial
from typing import override

from pathseg.inference.classes import LabelClass
from pathseg.napari.controller import ViewerController
from pathseg.napari.panels.base import Panel, fill_class_list
from pathseg.napari.stroke_tool import StrokeTool
from pathseg.review.correction import prepare_correction
from pathseg.review.session import ReviewSession
from pathseg.review.strokes import Stroke

_ERASER = LabelClass(name="not tissue", colour="#ffffff")


class CorrectPanel(Panel):
    """`class_list` has a row for each class of the result, and a last row that erases."""

    title = "Correct"

    def __init__(self, controller: ViewerController, stroke_tool: StrokeTool) -> None:
        super().__init__(controller)
        self._stroke_tool = stroke_tool
        self.add_instruction("Choose the right class, and drag over a mistake. Shift-drag pans.")
        self.class_list = self.add_list()
        self.add_buttons({"Undo": self.undo, "Redo": self.redo, "Save": self.save})
        self.class_list.currentRowChanged.connect(self._on_class_selected)

    @override
    def on_activated(self) -> None:
        self._update_class_list()
        self.controller.require_session().require_labels()
        self._stroke_tool.set_stroke_handler(self._on_stroke)
        self._on_class_selected(self.class_list.currentRow())
        self.controller.task_runner.submit(prepare_correction)

    @override
    def undo(self) -> None:
        """Undo the last unsaved stroke."""

        def undo_stroke(session: ReviewSession) -> str:
            return "Undone." if session.require_labels().undo() else "There is nothing to undo."

        self._submit_edit(undo_stroke)

    def redo(self) -> None:
        """Restore the last undone stroke."""

        def redo_stroke(session: ReviewSession) -> str:
            return "Redone." if session.require_labels().redo() else "There is nothing to redo."

        self._submit_edit(redo_stroke)

    def save(self) -> None:
        """Publish the unsaved strokes into the result."""

        def save_strokes(session: ReviewSession) -> str:
            return "Saved." if session.save() else "There is nothing to save."

        self.controller.show_message("Saving...")
        self._submit_edit(save_strokes)

    def _on_class_selected(self, row: int) -> None:
        classes = [*self.controller.require_session().classes, _ERASER]
        self._stroke_tool.colour = classes[row].colour

    def _on_stroke(self, stroke: Stroke) -> None:
        row = self.class_list.currentRow()
        is_eraser = row == self.class_list.count() - 1
        # Written now, since the background may be compiling for a long time.
        session = self.controller.require_session()
        edit = session.record_stroke(stroke.replace_label(0 if is_eraser else row + 1))

        def solve_edit(session: ReviewSession) -> str:
            return f"{session.solve_edit(edit) if edit else 0:,} pixels changed."

        self._submit_edit(solve_edit)

    def _submit_edit(self, edit: Callable[[ReviewSession], str]) -> None:
        """Call `edit` in the background, then redraw the labels and show the message it returns."""
        session = self.controller.require_session()
        self.controller.task_runner.submit(partial(edit, session), partial(self._refresh, session))

    def _refresh(self, session: ReviewSession, message: str) -> None:
        if session is not self.controller.session:
            return
        self._stroke_tool.show_outlines([])
        layer = self.controller.find_layer("labels")
        if layer is not None:
            # `layer.refresh` would keep napari's cached copy of the coarsest level.
            layer.data = list(layer.data) if layer.multiscale else layer.data
            layer.editable = False
        self._update_class_list()
        unsaved_count = len(session.require_labels().edits)
        self.controller.show_message(f"{message} Unsaved strokes: {unsaved_count}.")

    def _update_class_list(self) -> None:
        session = self.controller.require_session()
        class_areas = session.result.summary["classes"] if session.result else []
        suffixes = [
            f", {area['area_mm2']:.3g} mm²" for area in class_areas if area["area_mm2"] is not None
        ]
        fill_class_list(self.class_list, [*session.classes, _ERASER], suffixes)
