"""The base class of what `predict` returns."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pathseg.blocks.slide_plan import SlidePlan
from pathseg.errors import UsageError
from pathseg.results.data_frames import TableSource
from pathseg.results.rendering.figures import MapFigure, render_notebook_html
from pathseg.results.rendering.legends import ColourKey, PixelLength
from pathseg.results.rendering.map_layers import Extent
from pathseg.results.summary import Summary
from pathseg.slides.contrast_stretch import ContrastStretch
from pathseg.slides.view import SlideView
from pathseg.typing import Float32Array, RgbImage, UInt8Array

if TYPE_CHECKING:
    import pyarrow
    from matplotlib.axes import Axes

    from pathseg.results.result import Region


class Prediction(TableSource, ABC):
    """The tissue classes or the cells of one image, in memory. `predict` returns one.

    Every array has the height and width of the image. Attributes are computed when first used.

    Attributes
    ----------
    class_names : list of str
        The names of the labels 1, 2, ...
    """

    def __init__(self, plan: SlidePlan) -> None:
        self.class_names = [label_class.name for label_class in plan.classes]
        self._model_name = plan.model_info["name"]
        self._slide = plan.grid.view.slide
        self._box = self._slide.box

    def __repr__(self) -> str:
        size = f"{self._box.width} x {self._box.height} px"
        return f"<pathseg.Prediction of {self._model_name!r}, {size}>"

    @property
    @abstractmethod
    def summary(self) -> Summary:
        """As in ``summary.json``: areas or counts and scores, warnings and provenance."""

    @property
    @abstractmethod
    def labels(self) -> UInt8Array:
        """An (H, W) uint8 array of classes, from 1. Glass, or all outside the nuclei, is 0."""

    @property
    @abstractmethod
    def probabilities(self) -> Float32Array:
        """An (H, W, K) float32 array, whose channel k is the probability of the label k + 1."""

    @property
    def uncertainty(self) -> Float32Array:
        """For tissue: an (H, W) float32 array of the probability that each label is wrong."""
        raise self._build_missing_error("uncertainty", "a tissue model")

    @property
    def regions(self) -> list[Region]:
        """For tissue: the labels as polygons, each with its `label`, `name` and `geometry`."""
        raise self._build_missing_error("regions", "a tissue model")

    @property
    def instances(self) -> NDArray[np.int32]:
        """For cells: an (H, W) int32 array of the `id` of each nucleus in `cells`, or 0."""
        raise self._build_missing_error("instances", 'a cell model, such as model="nuclei"')

    @property
    def cells(self) -> pyarrow.Table:
        """For cells: a table with a row for each, as in ``cells.parquet``."""
        raise self._build_missing_error("cells", 'a cell model, such as model="nuclei"')

    def plot(self, *, overlay: bool = True, ax: Axes | None = None) -> Axes:
        """Draw the image with its classes or cells, a colour key and a scale bar.

        Parameters
        ----------
        overlay : bool
            If false, only the image is drawn.
        ax : matplotlib.axes.Axes, optional
            By default, those of a new pyplot figure.

        Returns
        -------
        matplotlib.axes.Axes
            Its coordinates are pixels from the corner of the image, as in `regions` and `cells`.
        """
        if isinstance(overlay, str):
            raise UsageError(
                "overlay must be True or False: a prediction has one layer.", parameter="overlay"
            )
        return self._render_figure(has_overlay=overlay).plot(ax)

    def _repr_html_(self) -> str:
        figure = self._render_figure(has_overlay=True)
        return render_notebook_html(repr(self), figure, self.summary)

    @abstractmethod
    def _draw_overlay(self, rgb: RgbImage) -> tuple[RgbImage, ColourKey]:
        """Return a copy of `rgb`, the image at any size, with the overlay; and its key."""

    def _finish_reading(self) -> None:
        """Compute all that needs the slide, so that its file can be closed."""
        _ = self.summary, self._figure_image

    @cached_property
    def _figure_image(self) -> RgbImage:
        box = self._box.resize_by(min(1, MapFigure.MAX_SIDE / max(self._box.shape)))
        pixels = SlideView(self._slide, box).read(box).values
        if self._slide.channels:
            return ContrastStretch.from_pixels(pixels).convert_to_rgb(pixels)
        return pixels

    def _render_figure(self, *, has_overlay: bool) -> MapFigure:
        rgb = self._figure_image
        image, key = self._draw_overlay(rgb) if has_overlay else (rgb, [])
        pixel_length = PixelLength.from_input(self.summary["input"])
        return MapFigure(image, Extent.from_box(self._box), key, pixel_length)

    def _build_missing_error(self, name: str, model_kind: str) -> AttributeError:
        return AttributeError(f"This prediction has no {name}. Call `predict` with {model_kind}.")


def spread_confidence(
    class_indices: NDArray[np.integer], confidence: Float32Array, class_count: int
) -> Float32Array:
    """Return (K, ...) probabilities: `confidence` for each of `class_indices`, the rest shared."""
    remainder = (1 - confidence) / np.float32(max(1, class_count - 1))
    return np.stack(
        [np.where(class_indices == index, confidence, remainder) for index in range(class_count)]
    )
