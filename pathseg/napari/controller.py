"""The state that all panels share: the open session, its layers, the camera and the settings."""

from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.utils.notifications import show_error
from numpy.typing import ArrayLike
from qtpy.QtCore import QObject, QTimer, Signal

from pathseg.errors import PathsegError, UsageError
from pathseg.napari import layers
from pathseg.napari.messages import format_error, forward_notices
from pathseg.napari.task_runner import Callback, TaskRunner
from pathseg.review.cell_colours import CellColouring
from pathseg.review.cell_pyramid import build_cell_pyramid
from pathseg.review.preview import LabelPreview, PreviewOrHint
from pathseg.review.session import ReviewSession
from pathseg.slides.slide import format_scene_name
from pathseg.typing import Float64Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import ThreadPool

_PREVIEW_ROLE = "preview"
_CLASSES_KEY = "pathseg classes"  # in the metadata of the cells layer
_CAMERA_DEBOUNCE_MS = 250

# Runs on the GUI thread, and is resumed after each task that it yields has run in the background.
type _Coroutine = Generator[Callback]


class ViewerController(QObject):
    """Connects a napari `viewer` to a `ReviewSession`. Call its methods on the GUI thread.

    Attributes
    ----------
    session : ReviewSession or None
    preview : LabelPreview or None
        What is displayed in place of the result's labels.
    setting_values : dict
        The settings that the panels have chosen, as keywords of `load_settings`.
    task_runner : TaskRunner
        For all background work except a whole segmentation run.
    pool : ThreadPool
        For the parallel parts of such work.
    """

    session_opened = Signal()
    camera_stopped = Signal()
    message_changed = Signal(str, bool)  # the text, and whether it is an error

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer
        self.pool = ThreadPool()
        self.task_runner = TaskRunner(self.report_error)
        self.session: ReviewSession | None = None
        self.setting_values: dict[str, Any] = {}
        self._notices: list[str] = []
        self.preview: LabelPreview | None = None
        self._loading_session: ReviewSession | None = None  # while its layers are being added
        self._layer_replacement: _Coroutine | None = None

        self._camera_timer = QTimer(self, singleShot=True, interval=_CAMERA_DEBOUNCE_MS)
        self._camera_timer.timeout.connect(self.camera_stopped)
        viewer.scene.camera.events.center.connect(self._on_camera_moved)
        viewer.scene.camera.events.zoom.connect(self._on_camera_moved)
        viewer.layers.events.inserted.connect(self._on_layers_changed)
        viewer.layers.events.removed.connect(self._on_layers_changed)

        forward_notices(self.show_message)
        self.task_runner.submit(layers.import_layer_dependencies)

    # Messages

    def show_message(self, text: str) -> None:
        """Display `text` at the foot of the dock. Any thread may call this."""
        self.message_changed.emit(text, False)

    def add_notices(self, *notices: str) -> None:
        """Display `notices` about the open session, after those that it already has."""
        self._notices += notices
        self.show_message(" ".join(self._notices))

    def report_error(self, error: Exception) -> None:
        """Display `error` in the dock and as a napari notification."""
        text = format_error(error)
        self.message_changed.emit(text, True)
        show_error(text)

    def wrap_action(self, action: Callback) -> Callable[..., None]:
        """Return a Qt slot that ignores its arguments, calls `action`, and reports its errors."""

        def run_action(*_: object) -> None:
            try:
                action()
            except PathsegError as error:
                self.report_error(error)

        return run_action

    # The session

    def require_session(self) -> ReviewSession:
        """Return `session`, or raise `UsageError` if nothing is open."""
        if not self.session:
            raise UsageError("Open a slide or a result first: drop it on the viewer.")
        return self.session

    def open(
        self,
        source: Path,
        *,
        slide: Path | None = None,
        mpp: float | None = None,
        keep_camera: bool = False,
    ) -> None:
        """Open a `ReviewSession` in the background, and replace the current one with it."""
        create_session = partial(ReviewSession, source, slide=slide, mpp=mpp)
        self._load_session(source.name, create_session, keep_camera=keep_camera)

    def open_scene(self, scene_index: int) -> None:
        """Show another scene of the open slide."""
        create_session = partial(self.require_session().open_scene, scene_index)
        self._load_session(format_scene_name(scene_index), create_session, keep_camera=False)

    def select_topmost_session(self) -> None:
        """Switch to the session of the topmost pathseg layer, as after a file is dropped."""
        own_layers = self._list_own_layers()
        if own_layers and not self._loading_session:
            session = own_layers[-1].metadata[layers.SESSION_KEY]
            if session is not self.session:
                self._set_session(session)

    def _on_layers_changed(self, _event: object) -> None:
        if not self._loading_session:
            QTimer.singleShot(0, self.select_topmost_session)

    def _set_session(self, session: ReviewSession) -> None:
        self.session = session
        self.preview = None
        for role in ("labels", "cells"):
            layer = self.find_layer(role)
            if layer is not None:
                layer.editable = False  # napari's brushes cannot write to a lazy pyramid
        self._notices = []
        self.add_notices(*session.notices)
        self.session_opened.emit()

    def _load_session(
        self, name: str, create_session: Callable[[], ReviewSession], *, keep_camera: bool
    ) -> None:
        previous_session = self.session

        def load_layers() -> tuple[ReviewSession, list[layers.LayerData]]:
            session = create_session()
            if previous_session:
                session.copy_tile_cache(previous_session)
            return session, layers.build_session_layers(session)

        def start_replacement(loaded: tuple[ReviewSession, list[layers.LayerData]]) -> None:
            # This abandons any replacement that is still in progress.
            self._layer_replacement = self._replace_layers(*loaded, keep_camera=keep_camera)
            self._resume_replacement(self._layer_replacement)

        self.show_message(f"Opening {name}...")
        self.task_runner.submit(load_layers, start_replacement)

    def _resume_replacement(self, replacement: _Coroutine) -> None:
        """Advance `replacement` to its next background task, unless a later one has started."""
        if replacement is not self._layer_replacement:
            return
        task = next(replacement, None)
        if task:
            self.task_runner.submit(
                task, lambda _: self._resume_replacement(replacement), on_failure=replacement.close
            )

    def _replace_layers(
        self, session: ReviewSession, new_layers: list[layers.LayerData], *, keep_camera: bool
    ) -> _Coroutine:
        """Swap all of pathseg's layers for `new_layers`, yielding for each since napari is slow."""
        camera = self.viewer.scene.camera
        # World units change if a run has given the slide a pixel size.
        scale = session.pixel_size.x / self.session.pixel_size.x if self.session else 1
        previous_centre = tuple(np.multiply(camera.center, scale))
        previous_zoom = camera.zoom / scale
        self._loading_session = session
        self.session = None  # if this fails, strokes must not go to a slide that is gone
        try:
            while old_layers := self._list_own_layers():
                self.viewer.layers.remove(old_layers[-1])
                yield lambda: None
            self.viewer.canvas.overlays.scale_bar.visible = True
            for index, (data, keywords, layer_type) in enumerate(new_layers):
                # Otherwise napari would read the coarsest level on the GUI thread.
                yield partial(np.asarray, data[-1] if isinstance(data, list) else data)
                getattr(self.viewer, f"add_{layer_type}")(data, **keywords)
                if keep_camera:
                    camera.center = previous_centre
                    camera.zoom = previous_zoom
                elif index == 0:
                    self.viewer.fit_to_view()
        finally:
            if self._loading_session is session:
                self._loading_session = None
        self._set_session(session)
        self._select_label_layer()

    # Layers

    def find_layer(self, role: str) -> Any:
        """Return the current session's layer with `role`, or None."""
        for layer in self._list_own_layers():
            is_current = layer.metadata[layers.SESSION_KEY] is self.session
            if is_current and layer.metadata.get(layers.ROLE_KEY) == role:
                return layer
        return None

    def add_layer(self, layer_type: str, data: Any, **keywords: Any) -> Any:
        """Add a layer with napari's `add_<layer_type>`, without making it the active layer."""
        layer = getattr(self.viewer, f"add_{layer_type}")(data, **keywords)
        self._select_label_layer()
        return layer

    def _list_own_layers(self) -> list[Any]:
        return [layer for layer in self.viewer.layers if layers.SESSION_KEY in layer.metadata]

    def _select_label_layer(self) -> None:
        """Activate the displayed labels, since the status bar describes the active layer."""
        label_layer = self.find_layer(_PREVIEW_ROLE if self.preview else "labels")
        self.viewer.layers.selection.active = label_layer or self.find_layer("slide")

    def show_cells(self, colouring: CellColouring) -> None:
        """Redraw the session's cells with `colouring`."""
        layer = self.find_layer("cells")
        if layer is None:
            return
        if layer.metadata.get(_CLASSES_KEY) != colouring.classes:
            layer.metadata[_CLASSES_KEY] = colouring.classes
            for name, value in layers.build_label_style(colouring.classes, tint_all=True).items():
                setattr(layer, name, value)
        levels = build_cell_pyramid(self.require_session().require_cells(), colouring)
        layer.data = levels if layer.multiscale else levels[0]
        layer.editable = False

    # Previews

    def show_preview(self, preview: LabelPreview | None) -> None:
        """Display `preview` in place of the result's labels, or with None the result's again."""
        previous = self.preview
        self.preview = preview
        if preview:
            has_new_classes = previous is None or previous.classes != preview.classes
            self._update_preview_layer(preview, has_new_classes=has_new_classes)
        if (previous is None) == (preview is None):
            return
        visibility = {_PREVIEW_ROLE: preview is not None, "labels": preview is None}
        for role, is_visible in visibility.items():
            layer = self.find_layer(role)
            if layer is not None:
                layer.visible = is_visible
        self._select_label_layer()

    def request_preview(
        self, render: Callable[[], PreviewOrHint], is_still_needed: Callable[[], bool]
    ) -> None:
        """Call `render` in the background, and display its preview or its hint.

        A later request supersedes this one if it has not started.
        """
        session = self.session

        def show_rendered(rendered: PreviewOrHint) -> None:
            if session is not self.session or not is_still_needed():
                return
            if isinstance(rendered, str):
                self.show_preview(None)
                self.show_message(rendered)
            else:
                self.show_preview(rendered)
                self.show_message(f"Showing: {rendered.title}.")

        self.task_runner.submit(render, show_rendered, coalescing_key=_PREVIEW_ROLE)

    def _update_preview_layer(self, preview: LabelPreview, *, has_new_classes: bool) -> None:
        """Create the layer, or assign only what has changed, since each assignment redraws it."""
        placement = layers.build_placement(
            self.require_session(),
            _PREVIEW_ROLE,
            preview.downsample,
            left=preview.box.left,
            top=preview.box.top,
        )
        style = layers.build_label_style(preview.classes)
        layer = self.find_layer(_PREVIEW_ROLE)
        if layer is None:
            layer = self.add_layer(
                "labels", preview.labels, opacity=layers.LABEL_OPACITY, **placement, **style
            )
        else:
            for name in ("scale", "translate"):
                if not np.array_equal(placement[name], getattr(layer, name)):
                    setattr(layer, name, placement[name])
            if has_new_classes:
                for name, value in style.items():
                    setattr(layer, name, value)
            layer.data = preview.labels
        layer.editable = False

    # The camera

    def convert_to_level_0(self, world_positions: ArrayLike) -> Float64Array:
        """Convert napari's (..., row, column) world positions to (x, y) in level-0 pixels."""
        pixel_size = self.require_session().pixel_size
        return np.asarray(world_positions)[..., [-1, -2]] / (pixel_size.x, pixel_size.y)

    def convert_screen_length(self, length: float) -> float:
        """Convert `length` from screen pixels to level-0 pixels, at the current zoom."""
        return float(length / self.viewer.scene.camera.zoom / self.require_session().pixel_size.x)

    def get_visible_box(self) -> PixelBox:
        """Return the part of the slide that is on the canvas, in level-0 pixels."""
        camera = self.viewer.scene.camera
        centre = camera.center[-2:]
        half_size = np.divide(self.viewer.canvas.viewbox_size(self.viewer.layers), 2 * camera.zoom)
        corners = self.convert_to_level_0([centre - half_size, centre + half_size])
        left, top, right, bottom = np.rint(corners).astype(int).ravel().tolist()
        return PixelBox(left=left, top=top, right=right, bottom=bottom) & self.require_session().box

    def zoom_to(self, box: PixelBox, margin: float = 0) -> None:
        """Fill the canvas with `box`, in level-0 pixels, enlarged by the fraction `margin`."""
        pixel_size = self.require_session().pixel_size
        camera = self.viewer.scene.camera
        camera.center = (
            (box.top + box.bottom) / 2 * pixel_size.y,
            (box.left + box.right) / 2 * pixel_size.x,
        )
        canvas_size = self.viewer.canvas.viewbox_size(self.viewer.layers)
        world_size = (box.height * pixel_size.y, box.width * pixel_size.x)
        camera.zoom = min(np.divide(canvas_size, world_size)) / (1 + margin)

    def _on_camera_moved(self, _event: object) -> None:
        self._camera_timer.start()
