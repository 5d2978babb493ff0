"""The glands of `pathseg measure --objects`, as input to `gland_field` and `gland_rings`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import shapely.geometry

import pathseg
from pathseg.typing import InstanceLabels
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.rasterisation import rasterise_geometry

EPITHELIAL_CLASSES = ("epithelium", "tumour", "mucosa")


@dataclass(frozen=True)
class Glands:
    """The N objects of one result."""

    result: pathseg.Result
    table: pd.DataFrame  # objects.csv
    outlines: list[shapely.Geometry]  # in level-0 pixels

    @classmethod
    def read(cls, result_directory: Path) -> Self:
        """Read the objects of a measured result. One without tissue has none."""
        result = pathseg.open_result(result_directory)
        features = json.loads((result_directory / "objects.geojson").read_bytes())["features"]
        outlines = [shapely.geometry.shape(feature["geometry"]) for feature in features]
        return cls(result, pd.read_csv(result_directory / "objects.csv"), outlines)

    @property
    def mpp(self) -> float:
        """The µm per level-0 pixel."""
        return float(np.mean(self.result.summary["input"]["mpp"]))

    def rasterise_outlines(self) -> InstanceLabels:
        """Return each level-0 pixel's gland `id`, or 0. The image must fit in memory."""
        source = self.result.summary["input"]
        box = PixelBox.from_shape((source["height"], source["width"]))
        gland_ids = np.zeros(box.shape, np.int32)
        for gland_id, outline in enumerate(self.outlines, 1):
            gland_ids[rasterise_geometry(outline, box, Spacing(1, 1))] = gland_id
        return gland_ids


def find_glands(images: Sequence[Path], output_directory: Path, **settings: Any) -> list[Glands]:
    """Run `segment` with `settings`, and `measure --objects`. Existing results are reused."""
    outcomes = pathseg.segment_batch(images, output_directory, **settings)
    for outcome in outcomes:
        if outcome.exception:
            raise outcome.exception
    class_names = [entry["name"] for entry in outcomes[0].summary["classes"]]
    gland_classes = [name for name in class_names if name in EPITHELIAL_CLASSES]
    pathseg.measure(output_directory, objects=gland_classes, workers=settings.get("workers"))
    return [Glands.read(outcome.folder) for outcome in outcomes]
