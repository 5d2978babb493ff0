"""The Compare tab: a model's stages on the visible area, with sliders for its CRFs."""

from functools import partial
from pathlib import Path
from typing import override

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QFormLayout, QSlider

from pathseg.errors import UsageError
from pathseg.napari.controller import ViewerController
from pathseg.napari.panels.base import Panel, create_plain_label
from pathseg.review.session import ReviewSession
from pathseg.review.stage_comparison import STAGES, SliderSpec, StageComparison
from pathseg.settings.loading import load_settings

_SLIDER_STEP_COUNT = 200
_LAST_STAGE = "dense"

type _ComparisonKey = tuple[ReviewSession, str]  # the session, and the model


class ComparePanel(Panel):
    """`stage` is the displayed key of `STAGES`; `sliders` are keyed by `SliderSpec.key`."""

    title = "Compare"

    def __init__(self, controller: ViewerController) -> None:
        super().__init__(controller)
        self.stage = _LAST_STAGE
        self.sliders: dict[str, QSlider] = {}
        self._comparison: StageComparison | None = None
        self._comparison_key: _ComparisonKey | None = None
        self.add_instruction("Press C for the next stage. Sliders change the view at once.")
        self.add_buttons(
            {"Next stage": self.show_next_stage, "Save settings...": self._save_settings}
        )
        self._slider_form = QFormLayout()
        self.form.addRow(self._slider_form)
        controller.camera_stopped.connect(controller.wrap_action(self._update_preview))

    @override
    def on_activated(self) -> None:
        controller = self.controller
        session = controller.require_session()
        key = (session, controller.setting_values["model"])
        if self._comparison and key == self._comparison_key:
            controller.setting_values = self._comparison.build_config()
            self._update_preview()
            return
        self._comparison = None
        self._comparison_key = key
        setting_values = dict(controller.setting_values)

        def create_comparison() -> StageComparison:
            return StageComparison(session, load_settings(**setting_values), controller.pool)

        controller.show_message("Scoring the view...")
        controller.task_runner.submit(create_comparison, partial(self._set_comparison, key))

    @override
    def on_deactivated(self) -> None:
        self.controller.show_preview(None)

    def show_next_stage(self) -> None:
        """Display the next of `STAGES`, or the first after the last."""
        stage_names = list(STAGES)
        self.stage = stage_names[(stage_names.index(self.stage) + 1) % len(stage_names)]
        self._update_preview()

    def _set_comparison(self, key: _ComparisonKey, comparison: StageComparison) -> None:
        if key != self._comparison_key:  # the slide or the model has changed in the meantime
            return
        self._comparison = comparison
        while self._slider_form.rowCount():
            self._slider_form.removeRow(0)
        for spec in comparison.list_sliders():
            slider = QSlider(Qt.Orientation.Horizontal, maximum=_SLIDER_STEP_COUNT)
            slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            fraction = (spec.value - spec.minimum) / (spec.maximum - spec.minimum)
            slider.setValue(round(fraction * _SLIDER_STEP_COUNT))
            slider.valueChanged.connect(partial(self._on_slider_moved, comparison, spec))
            self._slider_form.addRow(create_plain_label(f"{spec.title} {spec.value:.3g}"), slider)
            self.sliders[spec.key] = slider
        self._update_preview()

    def _on_slider_moved(
        self, comparison: StageComparison, spec: SliderSpec, position: int
    ) -> None:
        exact_value = spec.minimum + (spec.maximum - spec.minimum) * position / _SLIDER_STEP_COUNT
        value = float(f"{exact_value:.4g}")
        # A new dictionary, since a background task may be iterating over the old one.
        comparison.overrides = comparison.overrides | {spec.key: value}
        self._slider_form.labelForField(self.sliders[spec.key]).setText(f"{spec.title} {value:.3g}")
        self.controller.setting_values = comparison.build_config()  # a run then matches the preview
        crf_name = spec.key.split(".")[0]
        if crf_name not in STAGES[self.stage]:
            self.stage = _LAST_STAGE
        self._update_preview()

    def _update_preview(self) -> None:
        if self.is_current and self._comparison:
            visible_box = self.controller.get_visible_box()
            render = partial(self._comparison.render_preview, visible_box, self.stage)
            self.controller.request_preview(render, lambda: self.is_current)

    def _save_settings(self) -> None:
        if not self._comparison:
            raise UsageError("There are no settings to save yet.")
        path, _ = QFileDialog.getSaveFileName(self, "Save settings", "pathseg.toml", "*.toml")
        if path:
            self._comparison.save_config(Path(path))
            self.controller.show_message(
                f"Saved. Run it with: pathseg segment SLIDES -o OUT --config {path}"
            )
