"""The Segment tab: running a tissue model."""

from typing import Any, override

from qtpy.QtWidgets import QSpinBox

from pathseg.napari.controller import ViewerController
from pathseg.napari.panels.analysis import AnalysisPanel
from pathseg.napari.panels.base import fill_class_list
from pathseg.napari.run_controls import RunControls
from pathseg.review.segmentation_run import list_tissue_models
from pathseg.settings.schema import HMRF
from pathseg.utils.limits import MAX_CLASSES


class SegmentPanel(AnalysisPanel):
    """Its model is also that of the Compare and Teach tabs."""

    title = "Segment"
    component = "labels"

    def __init__(self, controller: ViewerController, run_controls: RunControls) -> None:
        super().__init__(controller, run_controls, list_tissue_models())
        # The spin box shows its special text at its minimum, which means that it is not set.
        self.class_count_box = QSpinBox(minimum=1, maximum=MAX_CLASSES, specialValueText="auto")
        self.form.addRow("classes", self.class_count_box)
        self.add_run_buttons()
        self._legend = self.add_list()
        self.model_selector.currentTextChanged.connect(self._on_model_selected)
        controller.session_opened.connect(self._on_session_opened)
        self._on_model_selected(self.model_selector.currentText())

    @override
    def collect_settings(self) -> dict[str, Any]:
        values = dict(self.controller.setting_values)
        box = self.class_count_box
        if box.isEnabled() and box.value() > box.minimum():
            values["classes"] = box.value()
        return values

    def _on_model_selected(self, model: str) -> None:
        self.controller.setting_values = {"model": model}
        self.class_count_box.setEnabled(model == HMRF)

    def _on_session_opened(self) -> None:
        session = self.controller.require_session()
        fill_class_list(self._legend, session.classes)
        if not (session.labels and session.result) or self.restore_model(session.result.summary):
            return
        summary = session.result.summary
        name = summary["model"]["name"]
        if name.startswith(f"{HMRF}-") and "precision" not in summary["settings"]:
            self.select_model(HMRF)  # a fit, which is named after its digest
        elif self.model_selector.findText(name) >= 0:
            self.select_model(name)  # another version of a listed model
        elif "precision" in summary["settings"]:  # a network, and not the maps of `refine`
            self.controller.add_notices(self.format_unlisted_model_notice(summary))
