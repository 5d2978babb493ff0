"""Labels and cell instances as PNG images, at the input's size."""

from pathlib import Path

from pathseg.cells.outlines import rasterise_outlines
from pathseg.exports.source import ExportSource
from pathseg.results.file_names import CELLS_PARQUET
from pathseg.results.rendering.overlays import resize_labels, write_png

_MAX_INSTANCE_COUNT = 65_535  # of a 16-bit image


def write_labels(source: ExportSource, path: Path) -> None:
    """Write the labels of `source` to `path` as an 8-bit image."""
    labels = source.store.read(source.store.box)
    write_png(path, resize_labels(labels, source.slide_box))


def write_instances(source: ExportSource, path: Path) -> str | None:
    """Write each cell's number to `path` as a 16-bit image, or return a warning of too many."""
    from pathseg.results.cell_tables import read_outlines

    if source.summary["cells"]["count"] > _MAX_INSTANCE_COUNT:
        return f"A PNG cannot number more than {_MAX_INSTANCE_COUNT:,} cells, so none was written."
    outlines = read_outlines(source.locate_file(CELLS_PARQUET))
    write_png(path, rasterise_outlines(outlines, source.slide_box.shape, "u2"))
    return None
