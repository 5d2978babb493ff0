"""The dock widget: the panels as tabs, the message line, and the keyboard shortcuts."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QCoreApplication
from qtpy.QtWidgets import QComboBox, QFileDialog, QPushButton, QVBoxLayout, QWidget

from pathseg.napari.controller import ViewerController
from pathseg.napari.panels.base import Panel, create_plain_label
from pathseg.napari.panels.cells import CellsPanel
from pathseg.napari.panels.classify import ClassifyPanel
from pathseg.napari.panels.compare import ComparePanel
from pathseg.napari.panels.cores import CoresPanel
from pathseg.napari.panels.correct import CorrectPanel
from pathseg.napari.panels.mask import MaskPanel
from pathseg.napari.panels.review import ReviewPanel
from pathseg.napari.panels.score import ScorePanel
from pathseg.napari.panels.segment import SegmentPanel
from pathseg.napari.panels.slides import SlidesPanel
from pathseg.napari.panels.teach import TeachPanel
from pathseg.napari.run_controls import RunControls
from pathseg.napari.stroke_tool import StrokeTool
from pathseg.napari.tab_grid import TabGrid
from pathseg.napari.task_runner import Callback
from pathseg.slides.slide import format_scene_name

_MIN_WIDTH = 380
_MIN_MESSAGE_HEIGHT = 60
_ERROR_STYLE = "color: #ff7a70"


class Dock(QWidget):
    """The plugin's widget. napari passes the viewer to a parameter named `napari_viewer`."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.controller = ViewerController(napari_viewer)
        controller = self.controller
        self.stroke_tool = stroke_tool = StrokeTool(controller)
        self.run_controls = run_controls = RunControls(controller)
        self.segment = SegmentPanel(controller, run_controls)
        self.compare = ComparePanel(controller)
        self.correct = CorrectPanel(controller, stroke_tool)
        self.teach = TeachPanel(controller, stroke_tool, run_controls)
        self.review = ReviewPanel(controller)
        self.cells = CellsPanel(controller, run_controls)
        self.score = ScorePanel(controller, run_controls)
        self.classify = ClassifyPanel(controller, stroke_tool, run_controls)
        self.mask_panel = MaskPanel(controller, stroke_tool, run_controls)  # QWidget has a `mask`
        self.cores = CoresPanel(controller, stroke_tool, run_controls)
        self.slides = SlidesPanel(controller)
        panel_rows: list[list[Panel]] = [
            [self.segment, self.compare, self.correct, self.teach],
            [self.cells, self.score, self.classify],
            [self.mask_panel, self.cores, self.slides, self.review],
        ]
        self._panels = [panel for row in panel_rows for panel in row]
        self._shows_scores_next = False

        self.scene_selector = QComboBox(visible=False)
        self.tabs = TabGrid(panel_rows)
        self.message_label = create_plain_label("Drop a slide or a result on the viewer.")
        self.message_label.setMinimumHeight(_MIN_MESSAGE_HEIGHT)
        self.find_slide_button = QPushButton("Find slide...", visible=False)
        layout = QVBoxLayout(self)
        layout.addWidget(self.scene_selector)
        layout.addWidget(self.tabs, stretch=1)
        for widget in (stroke_tool, run_controls, self.message_label, self.find_slide_button):
            layout.addWidget(widget)
        self.setMinimumWidth(_MIN_WIDTH)

        self._connect_signals()
        self._bind_keys(napari_viewer)
        self.controller.select_topmost_session()

    def _connect_signals(self) -> None:
        controller = self.controller
        self.tabs.stack.currentChanged.connect(self._activate_current_panel)
        self.find_slide_button.clicked.connect(self._find_slide)
        self.scene_selector.activated.connect(controller.wrap_action(self._open_selected_scene))
        self.teach.model_saved.connect(self.segment.select_model)
        self.classify.classifier_saved.connect(self.cells.classifier_edit.setText)
        self.score.thresholds_changed.connect(self.cells.set_thresholds)
        self.run_controls.result_opening.connect(self._on_result_opening)
        controller.message_changed.connect(self._show_message)
        controller.session_opened.connect(self._on_session_opened)
        controller.session_opened.connect(self._update_scene_selector)
        about_to_quit = QCoreApplication.instance().aboutToQuit
        about_to_quit.connect(self.run_controls.cancel_run)
        about_to_quit.connect(self.cores.update_tables)
        about_to_quit.connect(controller.task_runner.wait_for_tasks)
        about_to_quit.connect(self.run_controls.task_runner.wait_for_tasks)

    def _bind_keys(self, viewer: Any) -> None:
        actions: dict[str, Callback] = {
            "C": self._advance_comparison,
            "N": self.review.show_next_region,
            "U": self._undo,
            "Shift+U": self.correct.redo,
            "PageUp": partial(self.slides.open_adjacent_result, -1),
            "PageDown": partial(self.slides.open_adjacent_result, 1),
        }
        for key, action in actions.items():
            viewer.bind_key(key, self.controller.wrap_action(action), overwrite=True)

    def hideEvent(self, event: Any) -> None:  # noqa: N802
        """Switch to a tab without the stroke tool, so that a closed dock releases the mouse."""
        if not event.spontaneous():
            self.tabs.stack.setCurrentWidget(self.segment)

    def _show_message(self, text: str, is_error: bool) -> None:
        self.message_label.setText(text)
        self.message_label.setStyleSheet(_ERROR_STYLE if is_error else "")

    def _on_result_opening(self, component: str) -> None:
        self._shows_scores_next = component == "cells"

    def _on_session_opened(self) -> None:
        if self._shows_scores_next and self.cells.is_current:
            self.tabs.stack.setCurrentWidget(self.score)
        else:
            self._activate_current_panel()
        self._shows_scores_next = False

    def _activate_current_panel(self, *_: object) -> None:
        """Handle a change of tab or of session."""
        current_panel = self.tabs.stack.currentWidget()
        session = self.controller.session
        self.find_slide_button.setVisible(session is not None and session.slide is None)
        self.run_controls.setVisible(current_panel.shows_run_controls)
        self.stroke_tool.set_stroke_handler(None)
        self.stroke_tool.show_outlines([])
        for panel in self._panels:
            was_current = panel.is_current
            panel.is_current = panel is current_panel
            if was_current and not panel.is_current:
                panel.on_deactivated()
        if session:
            self.controller.wrap_action(current_panel.on_activated)()

    def _update_scene_selector(self) -> None:
        slide = self.controller.require_session().slide
        scene_count = slide.scene_count if slide else 1
        self.scene_selector.clear()
        self.scene_selector.addItems([format_scene_name(index) for index in range(scene_count)])
        self.scene_selector.setCurrentIndex(slide.scene_index if slide else 0)
        self.scene_selector.setVisible(scene_count > 1)

    def _open_selected_scene(self) -> None:
        self.controller.open_scene(self.scene_selector.currentIndex())

    def _advance_comparison(self) -> None:
        """Open the Compare tab or, if it is open, show its next stage."""
        if self.compare.is_current:
            self.compare.show_next_stage()
        else:
            self.tabs.stack.setCurrentWidget(self.compare)

    def _undo(self) -> None:
        """Discard the unfinished polygon or, without one, undo the current tab's last change."""
        if not self.stroke_tool.cancel_polygon():
            self.tabs.stack.currentWidget().undo()

    def _find_slide(self) -> None:
        result = self.controller.require_session().result
        if result is None:
            return
        path, _ = QFileDialog.getOpenFileName(self, result.summary["input"]["name"])
        if path:
            self.controller.open(result.folder, slide=Path(path), keep_camera=True)
