"""The Cells tab: running `pathseg cells`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args, override

from qtpy.QtWidgets import QComboBox, QLineEdit

from pathseg.errors import UsageError
from pathseg.napari.controller import ViewerController
from pathseg.napari.panels.analysis import AnalysisPanel
from pathseg.napari.run_controls import RunControls
from pathseg.results.run_identity import CLASSIFIER_KEY
from pathseg.results.summary import CellSummary
from pathseg.review.segmentation_run import list_cell_models
from pathseg.review.stored_models import is_stored_classifier
from pathseg.settings.schema import Compartment

_CLASSIFIER_HINT = "a file from the Classify tab"
_STAIN_TITLES = {"he": "H&E", "ihc": "IHC: haematoxylin and DAB"}
_MARKER_TITLES = {
    "ki67": "Ki-67",
    "er": "ER",
    "pr": "PR",
    "her2": "HER2",
    "cd3": "CD3",
    "cd8": "CD8",
    "pd-l1": "PD-L1",
}


class CellsPanel(AnalysisPanel):
    """The data of each item of a selector is the value of its setting."""

    title = "Cells"
    component = "cells"

    def __init__(self, controller: ViewerController, run_controls: RunControls) -> None:
        super().__init__(controller, run_controls, list_cell_models())
        compartment_titles = {name: name for name in get_args(Compartment)}
        self.stain_selector = self._add_selector("stain", _STAIN_TITLES)
        self.marker_selector = self._add_selector("marker", {None: "none", **_MARKER_TITLES})
        self.compartment_selector = self._add_selector(
            "compartment", {None: "automatic", **compartment_titles}
        )
        self.thresholds_edit = QLineEdit(placeholderText="the marker's own")
        self.classifier_edit = QLineEdit(placeholderText=_CLASSIFIER_HINT)
        self.form.addRow("thresholds", self.thresholds_edit)
        self.form.addRow("classifier", self.classifier_edit)
        self.add_run_buttons()
        self.stain_selector.currentIndexChanged.connect(self._on_stain_selected)
        self.marker_selector.currentIndexChanged.connect(self._on_marker_selected)
        controller.session_opened.connect(self._on_session_opened)
        self._on_stain_selected()

    @override
    def collect_settings(self) -> dict[str, Any]:
        if self.model_selector.currentIndex() < 0:
            raise UsageError("No model is selected. Select one, or press 'Other model...'.")
        values = {
            "model": self.model_selector.currentText(),
            "stain": self.stain_selector.currentData(),
            "cells": {"classifier": self.classifier_edit.text().strip() or None},
        }
        if values["stain"] == "ihc":
            values["ihc"] = {
                "marker": self.marker_selector.currentData(),
                "compartment": self.compartment_selector.currentData(),
                "thresholds": self.thresholds_edit.text().strip() or None,
            }
        return values

    def set_thresholds(self, thresholds: Sequence[float]) -> None:
        """Use `thresholds` in later runs."""
        self.thresholds_edit.setText(",".join(f"{value:g}" for value in thresholds))

    def _add_selector(self, label: str, titles: dict[Any, str]) -> QComboBox:
        selector = QComboBox()
        for value, title in titles.items():
            selector.addItem(title, value)
        self.form.addRow(label, selector)
        return selector

    def _on_stain_selected(self, *_: object) -> None:
        is_ihc = self.stain_selector.currentData() == "ihc"
        self.compartment_selector.setEnabled(is_ihc)
        self.thresholds_edit.setEnabled(is_ihc)
        if not is_ihc:
            _select_value(self.marker_selector, None)

    def _on_marker_selected(self, *_: object) -> None:
        self.thresholds_edit.clear()
        _select_value(self.compartment_selector, None)
        if self.marker_selector.currentData():
            _select_value(self.stain_selector, "ihc")

    def _on_session_opened(self) -> None:
        """Show the settings of the result's cells."""
        session = self.controller.require_session()
        self.classifier_edit.setPlaceholderText(_CLASSIFIER_HINT)
        if not session.cells:
            self.model_selector.setCurrentIndex(max(self.model_selector.currentIndex(), 0))
            return
        summary = session.cells.summary
        ihc_settings = summary["settings"]["ihc"] or {}
        _select_value(self.stain_selector, summary["settings"]["stain"])
        _select_value(self.marker_selector, ihc_settings.get("marker"))
        _select_value(self.compartment_selector, ihc_settings.get("compartment"))
        self.set_thresholds(ihc_settings.get("thresholds") or [])
        if notices := [*self._restore_model(summary), *self._restore_classifier(summary)]:
            self.controller.add_notices(*notices)

    def _restore_model(self, summary: CellSummary) -> list[str]:
        """Select the model of `summary`. If it is not listed, select none and return a notice."""
        if self.restore_model(summary):
            return []
        self.model_selector.setCurrentIndex(-1)
        return [self.format_unlisted_model_notice(summary)]

    def _restore_classifier(self, summary: CellSummary) -> list[str]:
        """Clear any classifier but that of `summary`. Return a notice if that one is missing."""
        path = self.classifier_edit.text().strip()
        if path and is_stored_classifier(summary, Path(path).expanduser()):
            return []
        self.classifier_edit.clear()
        if not summary["settings"].get(CLASSIFIER_KEY):
            return []
        self.classifier_edit.setPlaceholderText("needed to keep the taught classes")
        return [
            "The cells have taught classes. To keep them in another run, enter the classifier's "
            "file in the Cells tab."
        ]


def _select_value(selector: QComboBox, value: str | None) -> None:
    selector.setCurrentIndex(selector.findData(value) if value else 0)
