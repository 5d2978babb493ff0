"""Stored results with known geometry, written directly: no slide, network or job is involved."""

import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from pathseg.cells.markers import MARKER_PROFILES
from pathseg.inference.classes import build_classes
from pathseg.results.label_store import LabelStore
from pathseg.utils.geometry import PixelBox

TISSUE_CLASSES = ("tumour", "stroma", "lymphoid", "space")
TUMOUR, STROMA, LYMPHOID, SPACE = 1, 2, 3, 4
CELL_CLASSES = ("epithelial", "immune")
_TEMPLATE = Path(__file__).parents[1] / "stored" / "result-0.3" / "summary.json"


def write_result(
    directory, draw_labels, *, size=(1200, 1000), mpp=(2.0, 2.0), downsample=1, chunk_size=256
):
    """Write a result of `size` level-0 pixels, whose labels are `draw_labels(x_um, y_um)`."""
    summary = json.loads(_TEMPLATE.read_text())
    box = PixelBox(right=size[0] // downsample, bottom=size[1] // downsample)
    directory.mkdir(parents=True)
    store = LabelStore.create(directory / "labels.ome.zarr", box, mpp=None, chunk_size=chunk_size)
    pixel_width, pixel_height = np.multiply(mpp or (1, 1), downsample)
    for chunk in box.split(chunk_size):
        y, x = np.ogrid[chunk.slices]
        labels = draw_labels((x + 0.5) * pixel_width, (y + 0.5) * pixel_height)
        store.write(chunk, np.broadcast_to(labels, chunk.shape).astype(np.uint8))
    store.build_pyramid([box], map)
    del summary["cells"]
    summary["files"] = ["labels.ome.zarr"]
    summary["input"] |= {"name": f"{directory.name}.svs", "key": directory.name, "mpp": mpp}
    summary["input"] |= {"width": size[0], "height": size[1]}
    summary["classes"] = [
        {"name": entry.name, "colour": entry.colour, "is_tissue": entry.name != "space"}
        for entry in build_classes(TISSUE_CLASSES)
    ]
    (directory / "summary.json").write_text(json.dumps(summary))
    return directory


def add_cells(directory, points_um, *, classes=0, dab=None, marker=None):
    """Add cells of `classes`, indices into `CELL_CLASSES`. With `dab`, they are IHC of `marker`."""
    summary = json.loads((directory / "summary.json").read_text())
    cells = json.loads(_TEMPLATE.read_text())["cells"]
    cells["classes"] = [{"name": name} for name in CELL_CLASSES]
    x, y = (np.reshape(points_um, (-1, 2)) / (summary["input"]["mpp"] or 1)).T
    class_names = pyarrow.array(CELL_CLASSES).take(np.full(len(x), classes))
    columns = {"id": np.arange(len(x)) + 1, "x": x, "y": y, "class": class_names}
    if dab is not None:
        cells["ihc"] = {"marker": marker, "compartment": MARKER_PROFILES[marker].compartment}
        cells["settings"] |= {"stain": "ihc"}
        cells["settings"]["ihc"] = {"thresholds": [0.2, 0.4, 0.6], "check_nuclear": True}
        columns |= dict.fromkeys(["dab", "dab_ring", "dab_membrane"], np.full(len(x), dab))
        columns |= {"dab_around": np.zeros(len(x)), "membrane_completeness": np.ones(len(x))}
    pyarrow.parquet.write_table(pyarrow.table(columns), directory / "cells.parquet")
    update_summary(directory, cells=cells, files=[*summary["files"], "cells.parquet"])


def update_summary(directory, **values):
    """Replace top-level keys of the summary in `directory`."""
    path = directory / "summary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def generate_lattice(width_um, height_um, spacing_um):
    """Return (N, 2) points with a density of exactly one in each square of `spacing_um`."""
    y, x = np.mgrid[spacing_um / 2 : height_um : spacing_um, spacing_um / 2 : width_um : spacing_um]
    return np.c_[x.ravel(), y.ravel()]


def index_rows(table, input_name=None):
    """Return the rows of a long `table`, or of one input's, by region, class and measure."""
    return {
        (row["region"], row["class"], row["measure"]): row
        for row in table.to_pylist()
        if input_name in (None, row["input"])
    }
