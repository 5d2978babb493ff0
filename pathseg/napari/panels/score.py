"""The Score tab: the cells' measurements and colours, and their IHC scores at any thresholds."""

import math
from functools import partial
from typing import Any, override

import shapely
from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QSlider

from pathseg.cells.ihc import GRADES
from pathseg.cells.markers import format_thresholds
from pathseg.errors import UsageError
from pathseg.measurement.api import measure
from pathseg.napari.controller import ViewerController
from pathseg.napari.line_layer import LineLayer, Outline
from pathseg.napari.panels.base import Panel, create_plain_label
from pathseg.napari.run_controls import RunControls
from pathseg.results.file_names import MEASUREMENTS_CSV
from pathseg.review.cell_colours import CellColouring, colour_by_class, colour_by_measurement
from pathseg.review.cell_table import CellTable
from pathseg.review.live_scores import HotSpotView, LiveScorer, ScoredSpecimen, order_thresholds
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox

_THRESHOLD_STEP = 0.01  # optical density
_THRESHOLD_STEP_COUNT = 200
_POINTER_TOLERANCE = 3  # screen pixels
_HIGHLIGHT_COLOUR = "#00ff00"
_MAX_KEY_ENTRY_COUNT = 8
_MEASUREMENT_STYLE = "font-size: 11px"
_ROI_COLOUR = "#00ff00"
_POINTER_HINT = "Point at a cell for its class and measurements."


class ScorePanel(Panel):
    """`thresholds` are those of `sliders`. Once moved, they stay for slides of the same marker."""

    title = "Score"
    thresholds_changed = Signal(list)  # those for later runs; empty for the marker's own

    def __init__(self, controller: ViewerController, run_controls: RunControls) -> None:
        super().__init__(controller)
        self._run_controls = run_controls
        self._highlight = LineLayer(controller, "highlight")
        self._roi_layer = LineLayer(controller, "analysed region")
        self._table: CellTable | None = None
        self._scorer: LiveScorer | None = None
        self._grades: UInt8Array | None = None
        self._pointed_row: int | None = None
        self._hot_spot_outlines: list[Outline] = []
        self._moved_protocol: object = None  # the marker and compartment of moved thresholds
        self.thresholds: list[float] = []

        self.colour_selector = QComboBox()
        self.form.addRow("colour by", self.colour_selector)
        self._key_layout = QHBoxLayout(spacing=0)
        self.form.addRow(self._key_layout)
        self.population_selector = QComboBox()
        self.form.addRow("score over", self.population_selector)
        self.core_selector = QComboBox()
        self.form.addRow("core", self.core_selector)
        self.sliders = [self._add_slider(index) for index in range(len(GRADES) - 1)]
        self.score_label = create_plain_label()
        self.score_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.form.addRow(self.score_label)
        self.add_buttons(
            {
                "Hot spot": self._find_hot_spot,
                "Reset": self._reset_thresholds,
                "Write table": self._write_table,
            }
        )
        self.cell_label = create_plain_label(_POINTER_HINT)
        self.form.addRow(self.cell_label)
        self._measurement_labels = [create_plain_label(), create_plain_label()]
        columns = QHBoxLayout()
        for label in self._measurement_labels:
            label.setWordWrap(False)
            label.setStyleSheet(_MEASUREMENT_STYLE)
            columns.addWidget(label, alignment=Qt.AlignmentFlag.AlignTop)
        self.form.addRow(columns)

        self.colour_selector.activated.connect(self._update_colours)
        self.population_selector.activated.connect(self._load_scorer)
        self.core_selector.activated.connect(self._on_core_selected)
        controller.viewer.mouse_move_callbacks.append(self._on_pointer_moved)

    @override
    def on_activated(self) -> None:
        session = self.controller.require_session()
        if session.cells is not self._table or not session.cells:
            self._table = session.cells
            if roi := session.read_roi():
                self._roi_layer.draw_outlines([Outline(roi, _ROI_COLOUR)])
            self._fill_selectors()
        self._load_scorer()

    @override
    def on_deactivated(self) -> None:
        self._hot_spot_outlines = []
        self._highlight.draw_outlines([])

    def _add_slider(self, index: int) -> QSlider:
        # Each range leaves room for the other two thresholds.
        slider = QSlider(
            Qt.Orientation.Horizontal, minimum=index + 1, maximum=_THRESHOLD_STEP_COUNT + index
        )
        slider.valueChanged.connect(partial(self._on_slider_moved, index))
        self.form.addRow(create_plain_label(), slider)
        return slider

    def _fill_selectors(self) -> None:
        """List the measurements and classes of a new session, keeping the choices that it has."""
        table = self._table
        self._hot_spot_outlines = []
        self._pointed_row = None
        self._show_measurements(_POINTER_HINT, [])
        classes = [*self.controller.require_session().classes]
        if table and len(table.classes) > 1:
            classes += table.classes
        class_title = "class and grade" if table and table.protocol else "class"
        for selector, default_title, names in (
            (self.colour_selector, class_title, table.measurement_names if table else []),
            (self.population_selector, "automatic", [entry.name for entry in classes]),
        ):
            previous_name = selector.currentText()
            selector.clear()
            selector.addItem(default_title)
            for name in names:
                selector.addItem(name, name)
            selector.setCurrentText(previous_name)

    # Scores

    def _load_scorer(self, *_: object) -> None:
        session = self.controller.require_session()
        table = self._table
        self._scorer = self._grades = None
        is_graded = bool(table and table.protocol)
        for widget in (self.population_selector, *self.sliders):
            self.form.setRowVisible(widget, is_graded)
        self.form.setRowVisible(self.core_selector, False)
        for text in ("Hot spot", "Reset"):
            self.buttons[text].setVisible(is_graded)
        if not table:
            self.score_label.setText("The slide has no cells yet. Run the Cells tab first.")
            self._show_key([])
        elif not is_graded:
            self.score_label.setText(
                f"{table.summary['count']:,} cells. They have no IHC grades; for those, choose a "
                "marker in the Cells tab, or see the warning below."
            )
            self._update_colours()
        else:
            self.score_label.setText("Reading the cells...")
            tumour_class = self.population_selector.currentData()
            result = session.result or table.result  # the former has any newer labels
            self.controller.task_runner.submit(
                partial(LiveScorer, table, result, tumour_class),
                partial(self._set_scorer, table),
            )

    def _set_scorer(self, table: CellTable, scorer: LiveScorer) -> None:
        if not self._is_displayed(table):
            return
        self._scorer = scorer
        previous_name = self.core_selector.currentText()
        self.core_selector.clear()
        self.core_selector.addItems([specimen.name for specimen in scorer.specimens])
        self.core_selector.setCurrentText(previous_name)
        self.form.setRowVisible(self.core_selector, len(scorer.specimens) > 1)
        protocol = scorer.protocol
        self.buttons["Hot spot"].setVisible(protocol.has_hot_spots)
        is_moved = self._has_moved_thresholds()
        self._set_thresholds(self.thresholds if is_moved else list(protocol.thresholds))

    def _has_moved_thresholds(self) -> bool:
        """Return whether the user has set the thresholds, on a slide that is scored like this."""
        protocol = self._scorer.protocol if self._scorer else None
        return bool(protocol and self._moved_protocol == (protocol.marker, protocol.compartment))

    def _on_slider_moved(self, index: int, position: int) -> None:
        if self._scorer:
            self._moved_protocol = (self._scorer.protocol.marker, self._scorer.protocol.compartment)
            thresholds = list(self.thresholds)
            thresholds[index] = position * _THRESHOLD_STEP
            self._set_thresholds(order_thresholds(thresholds, index, _THRESHOLD_STEP))

    def _reset_thresholds(self) -> None:
        self._moved_protocol = None
        self._set_thresholds(list(self._require_scorer().protocol.thresholds))
        assert self._table
        self.thresholds_changed.emit(self._table.summary["settings"]["ihc"]["thresholds"] or [])

    def _set_thresholds(self, thresholds: list[float]) -> None:
        """Display the scores at once, and the colours when they have been drawn."""
        self.thresholds = thresholds
        for slider, grade, threshold in zip(self.sliders, GRADES[1:], thresholds, strict=True):
            slider.blockSignals(True)
            slider.setValue(round(threshold / _THRESHOLD_STEP))
            slider.blockSignals(False)
            self.form.labelForField(slider).setText(f"{grade} from {threshold:.2f}")
        self._grades = self._require_scorer().grade_cells(thresholds)
        self._show_scores()
        self._describe_pointed_cell()
        self._update_colours()
        if self._has_moved_thresholds():
            self.thresholds_changed.emit(thresholds)

    def _show_scores(self) -> None:
        assert self._grades is not None
        text = self._require_scorer().format_scores(self._grades, self._get_specimen())
        self.score_label.setText(text)

    def _on_core_selected(self, _index: int) -> None:
        self._show_scores()
        self.controller.zoom_to(self._get_specimen().box, margin=0.1)

    def _require_scorer(self) -> LiveScorer:
        if self._scorer is None:
            raise UsageError("The cells are still being read. Try again.")
        return self._scorer

    def _get_specimen(self) -> ScoredSpecimen:
        return self._require_scorer().specimens[self.core_selector.currentIndex()]

    def _find_hot_spot(self) -> None:
        scorer = self._require_scorer()
        assert self._table and self._grades is not None
        self.controller.task_runner.submit(
            partial(scorer.find_hot_spot, self._grades, self._get_specimen()),
            partial(self._show_hot_spot, self._table),
        )

    def _show_hot_spot(self, table: CellTable, spot: HotSpotView) -> None:
        if self._is_displayed(table):
            centre = PixelBox(right=0, bottom=0).translate_by(int(spot.x), int(spot.y))
            self.controller.zoom_to(centre.expand_by(int(spot.radius)) & table.box, margin=0.1)
            disc = shapely.Point(spot.x, spot.y).buffer(spot.radius)
            self._hot_spot_outlines = [Outline(disc, _HIGHLIGHT_COLOUR)]
            self._highlight.draw_outlines(self._hot_spot_outlines)
            self.controller.show_message(spot.description)

    def _write_table(self) -> None:
        """Run `pathseg measure` on the result's batch, with this tab's thresholds and class."""
        session = self.controller.require_session()
        directory = session.batch_directory or session.require_cells().result.folder
        thresholds = self.thresholds if self._has_moved_thresholds() else None
        message = f"Written: {directory / MEASUREMENTS_CSV}"
        if thresholds:
            option = f"--thresholds {format_thresholds(thresholds)}"
            message += f". For the same scores, `pathseg measure` needs {option}"
        run_measure = partial(
            measure,
            directory,
            thresholds=thresholds,
            tumour_class=self.population_selector.currentData() if self._scorer else None,
        )
        self.controller.show_message("Measuring...")
        self._run_controls.task_runner.submit(
            run_measure,
            lambda _: self.controller.show_message(message),
        )

    # Colours

    def _is_displayed(self, table: CellTable) -> bool:
        session = self.controller.session
        return self.is_current and session is not None and session.cells is table

    def _update_colours(self, *_: object) -> None:
        if table := self._table:
            compute_colouring = partial(colour_by_class, table, self._grades)
            if name := self.colour_selector.currentData():
                compute_colouring = partial(colour_by_measurement, table, name)
            self.controller.task_runner.submit(
                compute_colouring, partial(self._show_colouring, table), coalescing_key="cells"
            )

    def _show_colouring(self, table: CellTable, colouring: CellColouring) -> None:
        if self._is_displayed(table):
            self.controller.show_cells(colouring)
            entries = [(entry.name, entry.colour) for entry in colouring.classes]
            if colouring.is_filled:  # a ramp, of which five steps are named
                entries = [entries[round(step * (len(entries) - 1) / 4)] for step in range(5)]
            elif table.protocol:  # the colours of the grades are the same in every class
                entries = list(zip(GRADES, (colour for _, colour in entries), strict=False))
            self._show_key(entries[:_MAX_KEY_ENTRY_COUNT])

    def _show_key(self, entries: list[tuple[str, str]]) -> None:
        """Display each (name, colour) of `entries` as a coloured field."""
        layout = self._key_layout
        while layout.count() < len(entries):
            layout.addWidget(create_plain_label())
        for index in range(layout.count()):
            label = layout.itemAt(index).widget()
            label.setVisible(index < len(entries))
            if index < len(entries):
                name, colour = entries[index]
                text_colour = "black" if QColor(colour).greenF() > 0.5 else "white"
                label.setText(name)
                label.setStyleSheet(f"background: {colour}; color: {text_colour}; padding: 2px")

    # The cell at the pointer

    def _on_pointer_moved(self, _viewer: Any, event: Any) -> None:
        controller = self.controller
        if (table := self._table) and self._is_displayed(table):
            point = controller.convert_to_level_0(event.position)
            tolerance = controller.convert_screen_length(_POINTER_TOLERANCE)
            controller.task_runner.submit(
                partial(table.find_cell, point, tolerance),
                partial(self._show_cell, table),
                coalescing_key="pointer",
            )

    def _show_cell(self, table: CellTable, row: int | None) -> None:
        """Describe and outline the cell in `row`. Between cells, the last one stays."""
        if row is not None and row != self._pointed_row and self._is_displayed(table):
            self._pointed_row = row
            self._describe_pointed_cell()
            outline = Outline(shapely.Polygon(table.read_outline(row)), _HIGHLIGHT_COLOUR)
            self._highlight.draw_outlines([*self._hot_spot_outlines, outline])

    def _describe_pointed_cell(self) -> None:
        if self._table and (row := self._pointed_row) is not None:
            grade = None if self._grades is None else GRADES[self._grades[row]]
            self._show_measurements(*self._table.format_cell(row, grade))

    def _show_measurements(self, title: str, measurements: list[str]) -> None:
        self.cell_label.setText(title)
        row_count = math.ceil(len(measurements) / 2)
        left_label, right_label = self._measurement_labels
        left_label.setText("\n".join(measurements[:row_count]))
        right_label.setText("\n".join(measurements[row_count:]))
