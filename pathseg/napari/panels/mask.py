"""The Mask tab: showing and painting the quality mask."""

from collections.abc import Callable
from functools import partial
from typing import override

from pathseg.errors import UsageError
from pathseg.inference.classes import LabelClass
from pathseg.napari import layers
from pathseg.napari.controller import ViewerController
from pathseg.napari.panels.base import Panel, fill_class_list
from pathseg.napari.run_controls import RunControls
from pathseg.napari.stroke_tool import StrokeTool
from pathseg.results.file_names import QC_MASK_PNG
from pathseg.results.rendering.qc_overlays import QUALITY_CLASSES
from pathseg.review.mask_editor import MaskEditor
from pathseg.review.session import ReviewSession
from pathseg.review.strokes import Stroke

_MASK_ROLE = "quality mask"
# By their value in the mask.
_CLASSES = [
    LabelClass(name="glass, or anything to leave out", colour="#ffffff"),
    *(
        LabelClass(name=entry.name.replace("_", " "), colour=entry.colour)
        for entry in QUALITY_CLASSES
    ),
]


class MaskPanel(Panel):
    """The row of `class_list` is the `QualityClass` that is painted."""

    title = "Mask"
    shows_run_controls = True

    def __init__(
        self, controller: ViewerController, stroke_tool: StrokeTool, run_controls: RunControls
    ) -> None:
        super().__init__(controller)
        self._stroke_tool = stroke_tool
        self._run_controls = run_controls
        self._editor: MaskEditor | None = None  # replaced and changed only in the background
        self._editor_session: ReviewSession | None = None
        self.add_instruction("Paint the mask. Runs analyse tissue, in or out of focus.")
        self.class_list = self.add_list()
        fill_class_list(self.class_list, _CLASSES)
        self.add_buttons(
            {
                "Run qc": partial(run_controls.start_run, "qc", {}),
                "Undo": self.undo,
                "Clear edits": partial(self._submit_change, MaskEditor.clear_edits),
            }
        )
        self.class_list.currentRowChanged.connect(self._on_class_selected)

    @override
    def on_activated(self) -> None:
        result = self.controller.require_session().result
        if result is None or QC_MASK_PNG not in result.summary["files"]:
            self.controller.show_message("The slide has no quality mask yet. Press 'Run qc'.")
            return
        self._stroke_tool.set_stroke_handler(self._on_stroke)
        self._on_class_selected(self.class_list.currentRow())
        self._submit_change(lambda _: None, message="")

    @override
    def on_deactivated(self) -> None:
        self._set_mask_visible(is_visible=False)

    @override
    def undo(self) -> None:
        self._submit_change(MaskEditor.undo)

    def _on_class_selected(self, row: int) -> None:
        self._stroke_tool.colour = _CLASSES[row].colour

    def _on_stroke(self, stroke: Stroke) -> None:
        stroke = stroke.replace_label(self.class_list.currentRow())
        self._submit_change(lambda editor: editor.paint_stroke(stroke))

    def _submit_change(
        self,
        change: Callable[[MaskEditor], object],
        message: str = "Saved. The next run of Segment, Cells or qc uses the mask.",
    ) -> None:
        """Call `change` in the background, then display the mask and `message`."""
        session = self.controller.require_session()
        if session.result is None:
            raise UsageError("The slide has no quality mask yet. Press 'Run qc'.")
        result = session.result
        directory = session.find_slide_directory(self._run_controls.output_directory)

        def change_mask() -> MaskEditor:
            if self._editor is None or self._editor_session is not session:
                self._editor, self._editor_session = MaskEditor(result, directory), session
            change(self._editor)
            return self._editor

        self.controller.task_runner.submit(change_mask, partial(self._show_mask, session, message))

    def _show_mask(self, session: ReviewSession, message: str, editor: MaskEditor) -> None:
        controller = self.controller
        if not self.is_current or session is not controller.session:
            return
        layer = controller.find_layer(_MASK_ROLE)
        if layer is None:
            layer = controller.add_layer(
                "labels",
                editor.labels,
                opacity=layers.LABEL_OPACITY,
                **layers.build_placement(session, _MASK_ROLE, editor.downsample),
                **layers.build_label_style(_CLASSES[1:], tint_all=True),
            )
        else:
            layer.data = editor.labels
        layer.editable = False
        self._set_mask_visible(is_visible=True)
        self._stroke_tool.show_outlines([])
        if message:
            controller.show_message(message)

    def _set_mask_visible(self, *, is_visible: bool) -> None:
        """Display the mask instead of the result's labels, or the reverse."""
        for role, is_layer_visible in {_MASK_ROLE: is_visible, "labels": not is_visible}.items():
            layer = self.controller.find_layer(role)
            if layer is not None and layer.visible != is_layer_visible:
                layer.visible = is_layer_visible
