"""The Teach tab: making a model for new classes from scribbles."""

from functools import partial
from pathlib import Path
from typing import override

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QLineEdit

from pathseg.errors import UsageError
from pathseg.inference.classes import build_classes
from pathseg.napari.controller import ViewerController
from pathseg.napari.line_layer import Outline
from pathseg.napari.panels.base import Panel, fill_class_list
from pathseg.napari.run_controls import RunControls
from pathseg.napari.stroke_tool import DEFAULT_STROKE_COLOUR, StrokeTool
from pathseg.napari.task_runner import Callback
from pathseg.results.file_names import SCRIBBLES_GEOJSON
from pathseg.review.marks import Mark, MarkFile
from pathseg.review.scribble_classifier import ScribbleClassifier, suggest_model_directory
from pathseg.review.strokes import Stroke


class TeachPanel(Panel):
    """Scribbles go to the class that is selected in `class_list`."""

    title = "Teach"
    model_saved = Signal(str)  # the bundle's directory

    def __init__(
        self, controller: ViewerController, stroke_tool: StrokeTool, run_controls: RunControls
    ) -> None:
        super().__init__(controller)
        self._run_controls = run_controls
        self._stroke_tool = stroke_tool
        self._classifier = ScribbleClassifier()
        self._models_directory = Path()
        self.add_instruction("Name two or more classes, and drag over examples of each.")
        self.class_name_edit = QLineEdit(placeholderText="a class's name, then Enter")
        self.form.addRow(self.class_name_edit)
        self.class_list = self.add_list()
        self.add_buttons(
            {"Undo": self.undo, "Start again": self._restart, "Save model...": self._save_model}
        )
        self.class_name_edit.returnPressed.connect(controller.wrap_action(self._add_class))
        self.class_list.currentRowChanged.connect(self._on_class_selected)
        controller.camera_stopped.connect(self._update_display)

    @override
    def on_activated(self) -> None:
        controller = self.controller
        session = controller.require_session()
        model = controller.setting_values["model"]
        self._stroke_tool.set_stroke_handler(self._on_stroke)
        self._on_class_selected(self.class_list.currentRow())
        mark_file = self._build_mark_file()
        self._submit_change(
            partial(self._classifier.set_slide, session, model, controller.pool, mark_file)
        )

    @override
    def on_deactivated(self) -> None:
        self.controller.show_preview(None)

    @override
    def undo(self) -> None:
        """Remove the last scribble."""
        self._submit_change(self._classifier.undo)

    def _build_mark_file(self) -> MarkFile:
        session = self.controller.require_session()
        return session.build_mark_file(self._run_controls.output_directory, SCRIBBLES_GEOJSON)

    def _restart(self) -> None:
        self.controller.task_runner.submit(self._build_mark_file().discard_marks)
        self._classifier = ScribbleClassifier()
        self.class_list.clear()
        self.on_activated()

    def _add_class(self) -> None:
        self._classifier.add_class(self.class_name_edit.text())
        classes = build_classes(self._classifier.class_names)
        fill_class_list(self.class_list, classes)
        self.class_list.setCurrentRow(len(classes) - 1)
        self.class_name_edit.clear()

    def _on_class_selected(self, row: int) -> None:
        if row < 0:
            self._stroke_tool.colour = DEFAULT_STROKE_COLOUR
        else:
            self._stroke_tool.colour = build_classes(self._classifier.class_names)[row].colour

    def _on_stroke(self, stroke: Stroke) -> None:
        if self.class_list.currentRow() < 0:
            raise UsageError("Name a class first.")
        class_name = self._classifier.class_names[self.class_list.currentRow()]
        self._submit_change(partial(self._classifier.add_scribble, Mark(class_name, stroke)))

    def _submit_change(self, change: Callback) -> None:
        """Call `change` in the background, and then redraw.

        After a failure the preview is left alone, since its message would replace the error.
        """
        self.controller.task_runner.submit(
            change, lambda _: self._update_display(), on_failure=self._show_scribbles
        )

    def _update_display(self) -> None:
        if self.is_current and self.controller.session:
            render = partial(self._classifier.render_preview, self.controller.get_visible_box())
            self.controller.request_preview(render, lambda: self.is_current)
            self._show_scribbles()

    def _show_scribbles(self) -> None:
        if not self.is_current:
            return
        classes = build_classes(self._classifier.class_names)
        if self.class_list.count() != len(classes):  # stored scribbles have brought their classes
            fill_class_list(self.class_list, classes)
        colours = {entry.name: entry.colour for entry in classes}
        self._stroke_tool.show_outlines(
            [
                Outline(stroke.build_geometry(), colours[class_name])
                for class_name, stroke in self._classifier.scribbles
            ]
        )

    def _save_model(self) -> None:
        if len(self._classifier.annotated_class_names) < 2:
            raise UsageError("Scribble on at least two classes first.")
        # Given the name of an existing directory, the dialog would enter it.
        suggestion = str(suggest_model_directory(self._models_directory))
        path, _ = QFileDialog.getSaveFileName(self, "A new directory for the model", suggestion)
        if path:
            save_model = partial(self._classifier.save_model, Path(path))
            self.controller.task_runner.submit(save_model, self._on_model_saved)

    def _on_model_saved(self, directory: Path) -> None:
        self._models_directory = directory.parent
        self.model_saved.emit(str(directory))
        self.controller.show_message(
            f"Saved. Run it with: pathseg segment SLIDES -o OUT --model {directory}"
        )
