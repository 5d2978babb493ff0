"""The base class of the tabs that run a model on the view, on a drawn region or on the slide."""

from functools import partial
from typing import Any

import numpy as np
import shapely
from qtpy.QtWidgets import QComboBox, QFileDialog

from pathseg.napari import layers
from pathseg.napari.controller import ViewerController
from pathseg.napari.panels.base import Panel
from pathseg.napari.run_controls import RunControls
from pathseg.results.summary import ComponentName, Provenance
from pathseg.review.segmentation_run import merge_drawn_shapes
from pathseg.review.stored_models import find_stored_model
from pathseg.utils.rasterisation import convert_box_to_polygon

_REGION_ROLE = "region"
_REGION_EDGE_WIDTH = 3  # screen pixels
_DRAWING_HINTS = {
    "add_rectangle": "Drag a rectangle.",
    "add_polygon": "Click the corners, and double-click the last.",
}


class AnalysisPanel(Panel):
    """Computes `component` with the model of `model_selector`, which is the first row."""

    component: ComponentName
    shows_run_controls = True

    def __init__(
        self, controller: ViewerController, run_controls: RunControls, model_names: list[str]
    ) -> None:
        super().__init__(controller)
        self._run_controls = run_controls
        self.model_selector = QComboBox()
        self.model_selector.addItems(model_names)
        self.form.addRow("model", self.model_selector)

    def select_model(self, model: str) -> None:
        """Select `model`, a name or a path, adding it to the list if necessary."""
        if self.model_selector.findText(model) < 0:
            self.model_selector.addItem(model)
        self.model_selector.setCurrentText(model)

    def restore_model(self, summary: Provenance) -> bool:
        """Select the listed model that made `summary`; return False if there is none."""
        selector = self.model_selector
        model = find_stored_model(summary, map(selector.itemText, range(selector.count())))
        if model:
            self.select_model(model)
        return model is not None

    def format_unlisted_model_notice(self, summary: Provenance) -> str:
        """Return the notice for a model of `summary` that `restore_model` has not found."""
        return (
            f"The model of the {self.component}, {summary['model']['name']!r}, is not listed in "
            f"that version. To run it again, select its directory with 'Other model...' in the "
            f"{self.title} tab."
        )

    def collect_settings(self) -> dict[str, Any]:
        """Return the values of this tab's controls, as keywords of `load_settings`."""
        raise NotImplementedError

    def add_run_buttons(self) -> None:
        """Append the buttons that choose a model, draw a region and start a run."""
        self.add_buttons(
            {
                "Other model...": self._select_model_directory,
                "Draw region": partial(self._draw_region, "add_rectangle"),
                "Draw polygon": partial(self._draw_region, "add_polygon"),
            }
        )
        self.add_buttons(
            {
                "Run on view": self._run_on_view,
                "Run on region": self._run_on_region,
                "Run on slide": partial(self._start_run, None),
            }
        )

    def _select_model_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "A model's directory"):
            self.select_model(directory)

    def _draw_region(self, mode: str) -> None:
        controller = self.controller
        controller.require_session()
        controller.show_message("Loading the drawing tools...")
        start_tool = controller.wrap_action(partial(self._start_shapes_tool, mode))
        controller.task_runner.submit(layers.compile_shapes_kernels, start_tool)

    def _start_shapes_tool(self, mode: str) -> None:
        controller = self.controller
        session = controller.require_session()
        controller.show_message(_DRAWING_HINTS[mode])
        layer = controller.find_layer(_REGION_ROLE)
        if layer is None:
            placement = layers.build_placement(session, _REGION_ROLE, layers.LEVEL_0)
            layer = controller.add_layer(
                "shapes", None, ndim=2, face_color="transparent", edge_color="lime", **placement
            )
        layer.current_edge_width = controller.convert_screen_length(_REGION_EDGE_WIDTH)
        controller.viewer.layers.selection.active = layer
        layer.mode = mode

    def _run_on_view(self) -> None:
        self._start_run(convert_box_to_polygon(self.controller.get_visible_box(), layers.LEVEL_0))

    def _run_on_region(self) -> None:
        """Run on the drawn shapes or, if there are none, on the ROI of the open result."""
        layer = self.controller.find_layer(_REGION_ROLE)
        shapes = []
        if layer is not None:
            for shape_type, vertices in zip(layer.shape_type, layer.data, strict=True):
                # From napari's (row, column) of pixel centres to (x, y) of pixel corners.
                shapes.append((shape_type, np.asarray(vertices)[:, ::-1] + 0.5))
        stored_roi = None if shapes else self.controller.require_session().read_roi()
        self._start_run(stored_roi or merge_drawn_shapes(shapes))

    def _start_run(self, roi: shapely.Geometry | None) -> None:
        self._run_controls.start_run(self.component, self.collect_settings(), roi)
