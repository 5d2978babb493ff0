"""Building napari's layers for a session. World coordinates are µm from the slide's corner."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
from napari.layers import Shapes
from napari.utils.colormaps import CyclicLabelColormap

from pathseg.inference.classes import LabelClass
from pathseg.review.cell_colours import colour_by_class
from pathseg.review.cell_pyramid import build_cell_pyramid
from pathseg.review.pyramids import LazyArray
from pathseg.review.session import ReviewSession
from pathseg.utils.geometry import Spacing

type LayerData = tuple[Any, dict[str, Any], str]  # napari's (data, keyword arguments, layer type)

# The keys of a layer's metadata: the session that owns it, and its role there, such as "labels".
SESSION_KEY = "pathseg"
ROLE_KEY = "pathseg role"
LABEL_OPACITY = 0.4
LEVEL_0 = Spacing(1, 1)  # the downsample of a layer in level-0 pixels


def import_layer_dependencies() -> None:
    """Import what napari would for its first Labels layer, blocking the GUI thread for 0.5 s."""
    for module_name in ("pandas", "skimage.color.colorconv"):
        with suppress(ImportError):
            import_module(module_name)


def compile_shapes_kernels() -> None:
    """Compile the Numba kernels that napari's first Shapes layer would, off the GUI thread."""
    concave_polygon = np.array([[0.0, 0.0], [9.0, 0.0], [3.0, 3.0], [0.0, 9.0]])
    Shapes([concave_polygon] * 2, shape_type=["polygon", "path"])


def build_placement(
    session: ReviewSession, role: str, downsample: Spacing, *, left: int = 0, top: int = 0
) -> dict[str, Any]:
    """Return the keyword arguments that name a layer after `role` and align it with the slide.

    A pixel of the layer is `downsample` level-0 pixels wide. `left` and `top` are the layer's
    offset in its own pixels.
    """
    pixel_width = downsample.x * session.pixel_size.x
    pixel_height = downsample.y * session.pixel_size.y
    unit = "um" if session.mpp else "pixel"
    return {
        "name": role,
        "scale": (pixel_height, pixel_width),
        # A coordinate is a pixel's centre in napari, and its corner in pathseg.
        "translate": ((top + 0.5) * pixel_height, (left + 0.5) * pixel_width),
        "units": (unit, unit),
        "metadata": {SESSION_KEY: session, ROLE_KEY: role},
    }


def build_label_style(classes: Sequence[LabelClass], *, tint_all: bool = False) -> dict[str, Any]:
    """Return the keyword arguments that colour a Labels layer and name the class at the pointer.

    A class that is not `is_tinted` is transparent, unless `tint_all` is set or all would be.
    """
    tinted = [entry for entry in classes if tint_all or entry.is_tinted] or classes
    class_colours = (entry.colour if entry in tinted else "transparent" for entry in classes)
    colours = ["transparent", *class_colours, "transparent"]
    return {
        # napari's direct colour map would first compile for a second.
        "colormap": CyclicLabelColormap(colors=colours),
        "features": {"class": ["not analysed", *(label_class.name for label_class in classes)]},
    }


def build_session_layers(session: ReviewSession) -> list[LayerData]:
    """Return those of the slide, labels, uncertainty and cells layers that `session` has."""
    layers: list[LayerData] = []

    def append_pyramid(
        role: str, levels: list[LazyArray], layer_type: str, downsample: Spacing, **style: Any
    ) -> None:
        is_multiscale = len(levels) > 1
        keywords = build_placement(session, role, downsample) | {"multiscale": is_multiscale}
        layers.append((list(levels) if is_multiscale else levels[0], keywords | style, layer_type))

    if session.slide:
        append_pyramid(
            "slide",
            session.slide_levels,
            "image",
            LEVEL_0,
            name=session.name,
            rgb=True,
            contrast_limits=(0, 255),
            interpolation2d="linear",
        )
    label_box = session.labels.box if session.labels else session.box
    downsample = Spacing(session.box.width / label_box.width, session.box.height / label_box.height)
    if session.labels:
        style = build_label_style(session.classes)
        append_pyramid(
            "labels", session.labels.levels, "labels", downsample, opacity=LABEL_OPACITY, **style
        )
    if session.uncertainty_levels:
        step = session.uncertainty_step
        append_pyramid(
            "uncertainty",
            session.uncertainty_levels,
            "image",
            Spacing(downsample.x * step, downsample.y * step),
            colormap="viridis",
            contrast_limits=(0, 128),
            opacity=0.6,
            visible=False,
        )
    if session.cells:
        colouring = colour_by_class(session.cells)
        style = build_label_style(colouring.classes, tint_all=True)
        levels = build_cell_pyramid(session.cells, colouring)
        append_pyramid("cells", levels, "labels", LEVEL_0, opacity=1, **style)
    return layers
