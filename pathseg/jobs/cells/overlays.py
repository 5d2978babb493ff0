"""The pictures of a slide's cells: the overlay, the preview and the zoomable map."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pathseg.blocks.block_reader import BlockReader
from pathseg.jobs.cells.slide_cell_index import SlideCellIndex
from pathseg.jobs.cells.table_rows import CellRowBuilder
from pathseg.results.cell_tables import UNITS_PER_PIXEL
from pathseg.results.file_names import CELLS_MAP_JS, CELLS_OVERLAY_PNG, CELLS_PREVIEW_JPEG
from pathseg.results.rendering import cell_overlays
from pathseg.results.rendering.legends import ColourKey, PixelLength, add_legend
from pathseg.results.rendering.map_file import (
    MapWindow,
    build_thumbnail,
    select_windows,
    write_map_file,
)
from pathseg.results.rendering.map_layers import (
    Extent,
    Tile,
    build_heatmap_layer,
    build_layer,
    encode_tile,
)
from pathseg.results.rendering.overlays import overlay_heatmap, write_rgb
from pathseg.results.rendering.previews import select_close_ups, write_preview
from pathseg.results.summary import HotSpotSummary
from pathseg.slides.view import SlideView
from pathseg.typing import Float64Array, RgbImage
from pathseg.utils.threads import MapFunction

_OUTLINE_SUPERSAMPLING = 2  # so that outlines stay thin when a map is magnified
_SEARCH_MARGIN = 64  # pixels of the analysis grid, by which a cell may extend beyond its block


def write_cell_images(
    directory: Path,
    reader: BlockReader,
    cells: SlideCellIndex,
    rows: CellRowBuilder,
    *,
    hot_spots: Sequence[HotSpotSummary],
    hot_spot_diameter: float,
    pixel_length: PixelLength,
    parallel_map: MapFunction,
) -> None:
    """Write the overlay, preview and map of `cells`, in the colours of `rows`, into `directory`.

    The overlay is the overview of `reader` with outlines or, if they would be too small, a density
    map. `hot_spots` are circled on it; `hot_spot_diameter` is in the unit of `cells.points`.
    `pixel_length` is that of the analysis grid.
    """
    view = reader.view
    thumbnail = reader.overview.thumbnail
    painter = _CellPainter(view, cells, rows)
    slide_extent = Extent.from_box(view.slide.box)
    centres = painter.centres * slide_extent.compute_zoom(thumbnail.shape)
    is_positive = None if rows.grades is None else rows.grades > 0
    density, has_cells = cell_overlays.compute_density_map(thumbnail.shape, centres, is_positive)
    density_scale = (
        cell_overlays.DENSITY_SCALE if is_positive is None else cell_overlays.POSITIVITY_SCALE
    )
    class_key = cell_overlays.list_cell_key_entries(rows.display_classes)

    overlay_key: ColourKey
    if painter.resolves_cells(slide_extent, thumbnail.shape):
        overlay, overlay_key = painter.draw_outlines(thumbnail, slide_extent), class_key
    else:
        overlay = overlay_heatmap(thumbnail, density, has_cells.view(np.uint8))
        overlay_key = density_scale
    radius = float(hot_spot_diameter / 2 / cells.pixel_size[0])
    zoom = thumbnail.shape[1] / slide_extent.width
    cell_overlays.draw_hot_spots(overlay, hot_spots, zoom=zoom, radius=radius)
    overlay_pixel_length = pixel_length.scale_by(view.box.width / thumbnail.shape[1])
    write_rgb(directory / CELLS_OVERLAY_PNG, add_legend(overlay, overlay_key, overlay_pixel_length))

    cell_counts = cell_overlays.count_points_per_pixel(centres, thumbnail.shape)
    close_ups = select_close_ups(cell_counts, view.box)
    write_preview(
        directory / CELLS_PREVIEW_JPEG,
        overlay,
        view,
        close_ups,
        lambda rgb, box: painter.draw_outlines(rgb, MapWindow.from_box(view, 0, box).extent),
        overlay_key=overlay_key,
        close_up_key=class_key,
        pixel_length=pixel_length,
    )

    windows = select_windows(view, has_cells, close_ups)
    tiles = [painter.encode_tile(slide_extent, thumbnail.shape)]
    tiles += parallel_map(
        lambda window: painter.encode_tile(window.extent, window.box.shape), windows
    )
    density_title = "Cell density" if is_positive is None else "Positive fraction"
    layers = [
        build_heatmap_layer(density_title, density, has_cells, density_scale, view.slide.box),
        build_layer("Cells", class_key, tiles),
    ]
    if hot_spots:
        layers.append(cell_overlays.build_hot_spot_layer(hot_spots, radius))
    write_map_file(
        directory / CELLS_MAP_JS,
        view,
        thumbnail,
        layers,
        thumbnail=build_thumbnail(overlay, overlay_key),
        windows=windows,
        parallel_map=parallel_map,
    )


class _CellPainter:
    """Draws the `cells` of `view`, in the classes of `rows`, on images of any part of the slide."""

    def __init__(self, view: SlideView, cells: SlideCellIndex, rows: CellRowBuilder) -> None:
        self._view = view
        self._cells = cells
        self._rows = rows
        self.centres: Float64Array = cells.points / cells.pixel_size  # in level-0 pixels

    def resolves_cells(self, extent: Extent, shape: tuple[int, ...]) -> bool:
        """Return whether an image of `extent` with `shape` is fine enough for outlines."""
        grid_width = extent.width / self._view.downsample.x
        return shape[1] * cell_overlays.MAX_OUTLINE_DOWNSAMPLE >= grid_width

    def draw_outlines(self, rgb: RgbImage, extent: Extent) -> RgbImage:
        """Return a copy of `rgb`, an image of `extent`, with the outlines of its cells."""
        image = rgb.copy()
        for outlines, class_indices in self._iterate_outlines(extent, rgb.shape):
            cell_overlays.draw_outlines(image, outlines, class_indices, self._rows.display_classes)
        return image

    def encode_tile(self, extent: Extent, shape: tuple[int, ...]) -> Tile:
        """Encode the cells for an image of `extent` with `shape`: as outlines, or else as dots."""
        if self.resolves_cells(extent, shape):
            image = np.zeros(np.multiply(shape[:2], _OUTLINE_SUPERSAMPLING), np.uint8)
            for outlines, class_indices in self._iterate_outlines(extent, image.shape):
                cell_overlays.rasterise_outlines(image, outlines, class_indices)
            return encode_tile(image, extent)
        image = np.zeros(shape[:2], np.uint8)
        points = (self.centres - (extent.x, extent.y)) * extent.compute_zoom(shape)
        is_inside = ((points >= 0) & (points < image.shape[::-1])).all(axis=1)
        x, y = points[is_inside].astype(int).T
        image[y, x] = self._rows.display_indices[is_inside] + 1
        return encode_tile(image, extent)

    def _iterate_outlines(
        self, extent: Extent, shape: tuple[int, ...]
    ) -> Iterator[tuple[Float64Array, NDArray[np.int64]]]:
        """Yield outlines near `extent`, in pixels of an image of `shape`, and their classes."""
        downsample = self._view.downsample
        box = extent.get_box().scale_by(1 / downsample.x, 1 / downsample.y)
        for records, row_slice in self._cells.iterate_blocks(box.expand_by(_SEARCH_MARGIN)):
            outlines = records["outline"] / UNITS_PER_PIXEL - (extent.x, extent.y)
            yield outlines * extent.compute_zoom(shape), self._rows.display_indices[row_slice]
