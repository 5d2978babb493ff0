"""Outlines on a Vectors layer. A Shapes layer would run Numba's compiler on the GUI thread."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from pathseg.napari import layers
from pathseg.napari.controller import ViewerController
from pathseg.typing import Float64Array

_LINE_WIDTH = 2.5  # screen pixels


class Outline(NamedTuple):
    geometry: shapely.Geometry  # lines or polygons, in level-0 pixels
    colour: str


class LineLayer:
    """The session's layer with `role`. Its lines keep their width on the screen at any zoom."""

    def __init__(self, controller: ViewerController, role: str) -> None:
        self._controller = controller
        self._role = role
        controller.camera_stopped.connect(self._update_width)

    def ensure_layer(self) -> Any:
        """Return the layer, adding it if necessary."""
        controller = self._controller
        layer = controller.find_layer(self._role)
        if layer is None:
            placement = layers.build_placement(
                controller.require_session(), self._role, layers.LEVEL_0
            )
            layer = controller.add_layer(
                "vectors", None, ndim=2, opacity=1, vector_style="line", **placement
            )
            layer.editable = False
        return layer

    def draw_outlines(self, outlines: Sequence[Outline]) -> None:
        """Replace the contents of the layer with `outlines`."""
        controller = self._controller
        if not controller.session or (controller.find_layer(self._role) is None and not outlines):
            return
        vectors, indices = _split_into_vectors([outline.geometry for outline in outlines])
        layer = self.ensure_layer()
        # napari applies an asynchronous slice to whatever data the layer has by then, and fails if
        # that is shorter. So the data never shrinks: it is padded with vectors of no length.
        padding = (0, max(0, len(layer.data) - len(vectors)))
        if not len(vectors) and not layer.data[:, 1].any():
            return
        layer.data = np.pad(vectors, [padding, (0, 0), (0, 0)])
        self._update_width()
        colours = [list(bytes.fromhex(f"{outline.colour[1:]}ff")) for outline in outlines]
        rgba = np.reshape(colours, (-1, 4))[indices] / 255
        # The pending slice still indexes the previous vectors, so redraw after a new one.
        with layer.events.edge_color.blocker():
            layer.edge_color = np.pad(rgba, [padding, (0, 0)])
        layer.refresh()

    def _update_width(self) -> None:
        layer = self._controller.find_layer(self._role)
        if layer is not None and len(layer.data):
            width = self._controller.convert_screen_length(_LINE_WIDTH)
            if layer.edge_width != width:
                layer.edge_width = width


def _split_into_vectors(geometries: Sequence[shapely.Geometry]) -> tuple[Float64Array, Any]:
    """Return each segment as napari's (start, displacement), and its index in `geometries`."""
    lines = [geometry.boundary if geometry.area else geometry for geometry in geometries]
    parts, geometry_indices = shapely.get_parts(np.array(lines, object), return_index=True)
    points, part_indices = shapely.get_coordinates(parts, return_index=True)
    positions = points[:, ::-1] - 0.5
    displacements = np.diff(positions, axis=0)
    is_segment = (np.diff(part_indices) == 0) & displacements.any(axis=1)
    vectors = np.stack([positions[:-1], displacements], axis=1)
    return vectors[is_segment], geometry_indices[part_indices[:-1][is_segment]]
