"""Still pictures of a map: on matplotlib axes, or as HTML for a notebook."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import cv2

from pathseg.results.rendering.html_templates import REPORT_PACKAGE, render_template
from pathseg.results.rendering.legends import (
    ColourKey,
    ColourScale,
    PixelLength,
    add_legend,
    choose_scale_bar,
)
from pathseg.results.rendering.map_layers import Extent, encode_jpeg
from pathseg.results.rendering.slide_sections import build_sections
from pathseg.results.summary import Summary
from pathseg.typing import RgbImage
from pathseg.utils.geometry import PixelBox

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURE_INCHES = (9, 7)
_NOTEBOOK_SIDE = 720


@dataclass(frozen=True, slots=True)
class MapFigure:
    """An `image` of `extent` in the colours of `key`. `pixel_length` is that of level 0."""

    MAX_SIDE: ClassVar[int] = 2048

    image: RgbImage
    extent: Extent
    key: ColourKey
    pixel_length: PixelLength

    def plot(self, axes: Axes | None) -> Axes:
        """Draw the figure on `axes`, or on a new pyplot figure, in level-0 pixels."""
        from matplotlib import pyplot
        from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

        if axes is None:
            _, axes = pyplot.subplots(figsize=_FIGURE_INCHES, layout="constrained")
        x, y, width, height = self.extent
        axes.imshow(self.image, extent=(x, x + width, y + height, y))
        axes.set(xticks=[], yticks=[])
        bar = choose_scale_bar(width, self.pixel_length)
        thickness = max(width, height) / 200
        axes.add_artist(
            AnchoredSizeBar(
                axes.transData, bar.width, bar.label, "lower left", pad=0.3, size_vertical=thickness
            )
        )
        _plot_key(axes, self.key)
        return axes

    def encode(self) -> bytes:
        """Return a JPEG of the figure, with its legend, at the size of a notebook's output."""
        box = PixelBox.from_shape(self.image.shape)
        zoom = _NOTEBOOK_SIDE / max(box.shape)
        interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
        image = cv2.resize(self.image, box.resize_by(zoom).shape[::-1], interpolation=interpolation)
        pixel_length = self.pixel_length.scale_by(self.extent.width / image.shape[1])
        return encode_jpeg(add_legend(image, self.key, pixel_length))


def render_notebook_html(title: str, figure: MapFigure | None, summary: Summary) -> str:
    """Render `figure` beside the tables of `summary`."""
    return render_template(
        REPORT_PACKAGE,
        "notebook.html",
        title=title,
        jpeg=figure.encode() if figure else None,
        warnings=summary.get("warnings", []),
        sections=build_sections(summary),
    )


def _plot_key(axes: Axes, key: ColourKey) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.patches import Patch

    if isinstance(key, ColourScale):
        colour_bar = axes.figure.colorbar(
            ScalarMappable(cmap="viridis"), ax=axes, label=key.quantity, shrink=0.5
        )
        colour_bar.set_ticks([0, 1], labels=[key.low, key.high])
        return
    entries = [entry for entry in key if entry.is_visible]
    if not entries:
        return
    patches = [Patch(facecolor=entry.colour, edgecolor="grey") for entry in entries]
    names = [entry.name for entry in entries]
    legend = axes.legend(patches, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # a class's name may contain "$"
