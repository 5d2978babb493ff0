"""The Classify tab: teaching cell classes by clicks."""

from functools import partial
from pathlib import Path
from typing import override

import numpy as np
import shapely
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QLineEdit

from pathseg.errors import UsageError
from pathseg.napari.controller import ViewerController
from pathseg.napari.line_layer import Outline
from pathseg.napari.panels.base import Panel, fill_class_list
from pathseg.napari.run_controls import RunControls
from pathseg.napari.stroke_tool import StrokeTool
from pathseg.napari.task_runner import Callback
from pathseg.results.file_names import CELL_CLICKS_GEOJSON
from pathseg.review.cell_colours import CellColouring, colour_by_class
from pathseg.review.cell_table import CellTable
from pathseg.review.cell_teaching import CellTeacher
from pathseg.review.strokes import Stroke

_MARK_RADIUS_UM = 1.5


class ClassifyPanel(Panel):
    """Clicked cells become examples of the class that is selected in `class_list`."""

    title = "Classify"
    classifier_saved = Signal(str)  # the file's path

    def __init__(
        self, controller: ViewerController, stroke_tool: StrokeTool, run_controls: RunControls
    ) -> None:
        super().__init__(controller)
        self._stroke_tool = stroke_tool
        self._run_controls = run_controls
        self._teacher = CellTeacher()
        self.add_instruction("Name two or more classes, and click or drag over cells of each.")
        self.class_name_edit = QLineEdit(placeholderText="a class's name, then Enter")
        self.form.addRow(self.class_name_edit)
        self.class_list = self.add_list()
        self.add_buttons(
            {"Undo": self.undo, "Start again": self._restart, "Save classifier...": self._save}
        )
        self.class_list.currentRowChanged.connect(self._on_class_selected)
        self.class_name_edit.returnPressed.connect(controller.wrap_action(self._add_class))

    @override
    def on_activated(self) -> None:
        session = self.controller.require_session()
        table = session.require_cells()
        mark_file = session.build_mark_file(
            self._run_controls.output_directory, CELL_CLICKS_GEOJSON
        )
        self._stroke_tool.set_stroke_handler(self._on_stroke)
        self._submit_change(partial(self._teacher.set_slide, table, mark_file))

    @override
    def on_deactivated(self) -> None:
        controller = self.controller
        if (session := controller.session) and session.cells:

            def restore_colours(colouring: CellColouring) -> None:
                if controller.session is session:
                    controller.show_cells(colouring)

            controller.task_runner.submit(partial(colour_by_class, session.cells), restore_colours)

    @override
    def undo(self) -> None:
        self._submit_change(self._teacher.undo)

    def _restart(self) -> None:
        session = self.controller.require_session()
        mark_file = session.build_mark_file(
            self._run_controls.output_directory, CELL_CLICKS_GEOJSON
        )
        self.controller.task_runner.submit(mark_file.discard_marks)
        self._teacher = CellTeacher()
        self.on_activated()

    def _add_class(self) -> None:
        self._teacher.add_class(self.class_name_edit.text())
        self.class_name_edit.clear()
        self._fill_class_list()
        self.class_list.setCurrentRow(self.class_list.count() - 1)

    def _fill_class_list(self) -> None:
        suffixes = [f", {count:,} marked" for count in self._teacher.count_examples()]
        fill_class_list(self.class_list, self._teacher.classes, suffixes)

    def _on_class_selected(self, row: int) -> None:
        if 0 <= row < len(self._teacher.classes):
            self._stroke_tool.colour = self._teacher.classes[row].colour

    def _on_stroke(self, stroke: Stroke) -> None:
        if self.class_list.currentRow() < 0:
            raise UsageError("Name a class first.")
        class_name = self._teacher.class_names[self.class_list.currentRow()]
        self._submit_change(partial(self._teacher.mark_cells, stroke, class_name))

    def _submit_change(self, change: Callback) -> None:
        """Call `change` in the background, then classify the slide's cells and display them."""
        teacher = self._teacher
        table = self.controller.require_session().require_cells()

        def change_and_classify() -> tuple[CellColouring, bool]:
            change()
            colouring = teacher.classify_cells()
            return colouring or colour_by_class(table), colouring is not None

        self.controller.task_runner.submit(
            change_and_classify,
            lambda outcome: self._show_classes(table, *outcome),
            on_failure=partial(self._show_marks, table),
        )

    def _show_classes(self, table: CellTable, colouring: CellColouring, is_taught: bool) -> None:
        if not self._show_marks(table):
            return
        self.controller.show_cells(colouring)
        self._fill_class_list()
        message = "Click cells of at least two classes."
        if is_taught:
            counts = np.bincount(colouring.labels, minlength=len(colouring.classes) + 1)[1:]
            pairs = zip(colouring.classes, counts.tolist(), strict=True)
            message = "Cells: " + ", ".join(f"{count:,} {entry.name}" for entry, count in pairs)
        self.controller.show_message(message)

    def _show_marks(self, table: CellTable) -> bool:
        """Circle the marked cells, and return True, unless `table` is no longer displayed."""
        session = self.controller.session
        if not (self.is_current and session and session.cells is table):
            return False
        colours = {entry.name: entry.colour for entry in self._teacher.classes}
        radius = _MARK_RADIUS_UM / table.mpp
        self._stroke_tool.show_outlines(
            [
                Outline(shapely.Point(stroke.points[0]).buffer(radius, quad_segs=2), colours[name])
                for name, stroke in self._teacher.marks
            ]
        )
        return True

    def _save(self) -> None:
        if sum(map(bool, self._teacher.count_examples())) < 2:
            raise UsageError("Click cells of at least two classes first.")
        path, _ = QFileDialog.getSaveFileName(self, "Save classifier", "my-cells.json", "*.json")
        if path:
            save_classifier = partial(self._teacher.save_classifier, Path(path))
            self.controller.task_runner.submit(save_classifier, self._on_saved)

    def _on_saved(self, path: Path) -> None:
        self.classifier_saved.emit(str(path))
        self.controller.show_message(
            "Saved. To count and score by these classes, run the Cells tab again with 'replace' "
            f"ticked, or add to `pathseg cells`: --classifier {path}"
        )
