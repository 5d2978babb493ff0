"""The controls that all runs share, and the one run that is in progress."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import shapely
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import (
    QCheckBox,
    QDoubleSpinBox,
    QFormLayout,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QWidget,
)

from pathseg.errors import UsageError
from pathseg.napari import layers
from pathseg.napari.controller import ViewerController
from pathseg.napari.task_runner import TaskRunner
from pathseg.results.summary import ComponentName
from pathseg.review.segmentation_run import SegmentationRun
from pathseg.review.session import ReviewSession
from pathseg.settings.loading import load_settings
from pathseg.utils.rasterisation import convert_box_to_polygon

_PROGRESS_INTERVAL_MS = 300


class RunControls(QWidget):
    """Has a `task_runner` of its own, so that a long run does not delay the panels."""

    result_opening = Signal(str)  # the component that a run has computed

    def __init__(self, controller: ViewerController) -> None:
        super().__init__()
        self._controller = controller
        self.task_runner = TaskRunner(controller.report_error)
        self._run: SegmentationRun | None = None
        self._run_session: ReviewSession | None = None
        self._displayed_progress = (0, 0)

        # The spin box shows its special text at its minimum, which means that it is not set.
        self.mpp_box = QDoubleSpinBox(
            decimals=4, maximum=100, singleStep=0.25, specialValueText="from the file"
        )
        self.output_directory_edit = QLineEdit("pathseg-out")
        self.overwrite_box = QCheckBox("replace a result with other settings")
        self._progress_bar = QProgressBar(textVisible=False)
        cancel_button = QPushButton("Cancel")
        form = QFormLayout(self)
        form.addRow("µm/px", self.mpp_box)
        form.addRow("results", self.output_directory_edit)
        form.addRow(self.overwrite_box)
        form.addRow(cancel_button, self._progress_bar)

        self._progress_timer = QTimer(self, interval=_PROGRESS_INTERVAL_MS)
        self._progress_timer.timeout.connect(self._show_progress)
        cancel_button.clicked.connect(controller.wrap_action(self.cancel_run))
        controller.session_opened.connect(self._on_session_opened)

    @property
    def output_directory(self) -> Path:
        return Path(self.output_directory_edit.text()).expanduser()

    def start_run(
        self,
        component: ComponentName,
        setting_values: Mapping[str, Any],
        roi: shapely.Geometry | None = None,
    ) -> None:
        """Compute `component` in `roi`, in level-0 pixels, or with None on the whole slide."""
        if self._run:
            raise UsageError("A run is in progress. Wait for it, or cancel it.")
        session = self._controller.require_session()
        slide_polygon = convert_box_to_polygon(session.box, layers.LEVEL_0)
        if roi is not None and not roi.intersection(slide_polygon).area:
            raise UsageError("The region lies outside the slide. Move to the slide, and try again.")
        values = {**setting_values, "overwrite": self.overwrite_box.isChecked()}
        if self.mpp_box.isEnabled() and self.mpp_box.value():
            values["mpp"] = self.mpp_box.value()
        run = SegmentationRun(
            session.build_slide_input(),
            load_settings(**values),
            roi,
            self.output_directory,
            component,
        )
        self._run = run
        self._run_session = session
        self._displayed_progress = (0, 0)
        self._progress_bar.setRange(0, 0)  # a busy indicator, until the blocks are counted
        self._controller.show_message("Running...")
        self._progress_timer.start()
        on_finished = partial(self._on_run_finished, session, component)
        self.task_runner.submit(run.execute, on_finished, on_failure=self._on_run_stopped)

    def cancel_run(self) -> None:
        """Stop the current run, if there is one, at its next block."""
        if self._run:
            self._run.cancel()

    def _on_session_opened(self) -> None:
        session = self._controller.require_session()
        self.mpp_box.setEnabled(not session.mpp)
        self.mpp_box.setValue(session.mpp.x if session.mpp else 0)
        if session.output_directory:
            self.output_directory_edit.setText(str(session.output_directory))

    def _show_progress(self) -> None:
        if not self._run or self._run.block_progress == self._displayed_progress:
            return
        self._displayed_progress = self._run.block_progress
        done_count, total_count = self._displayed_progress
        self._progress_bar.setRange(0, total_count)
        self._progress_bar.setValue(done_count)
        if self._controller.session is self._run_session:
            self._controller.show_message(f"{done_count} of {total_count} blocks")
            self._controller.show_preview(self._run.preview)

    def _clear_run(self) -> None:
        self._run = None
        self._run_session = None
        self._progress_timer.stop()
        self._progress_bar.setRange(0, 1)
        self._progress_bar.reset()

    def _on_run_stopped(self) -> None:
        self._clear_run()
        self._controller.show_preview(None)

    def _on_run_finished(
        self, session: ReviewSession, component: ComponentName, result_directory: Path | None
    ) -> None:
        """Open the result, unless the run was cancelled or its `session` is no longer open."""
        controller = self._controller
        self._clear_run()
        if result_directory is None:
            controller.show_preview(None)
            controller.show_message("Cancelled. Start the same run again to resume it.")
        elif controller.session is session:
            self.result_opening.emit(component)
            controller.open(result_directory, slide=session.slide_path, keep_camera=True)
        else:
            controller.show_message(f"The run has finished: {result_directory}")
