"""A linear classifier of cells, on their measurements and those of their neighbours.

The viewer fits it to clicked cells, and `pathseg cells --classifier` applies it. It reads only
columns of the cell table, so both give the same classes.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from pathseg.cells.classification import compute_softmax
from pathseg.errors import Parameter, UsageError
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.json_files import read_model_json

MAX_TAUGHT_CLASSES = 60  # a label image holds four IHC grades of each
_SIZE_NAMES = ("area", "perimeter", "major_axis", "minor_axis")
# DAB would make a cell's class depend on its grade, which biases any score over that class.
_STAIN_NAMES = {"he": ("haematoxylin", "eosin"), "ihc": ()}
_SIZE_DECIMALS = 2  # as in the cell table
_STAIN_DECIMALS = 4
_MIN_SIZE = 0.01
_SHAPE_FEATURE_COUNT = 3
_NEIGHBOUR_COUNTS = (6, 24)
_MAX_NEIGHBOUR_DISTANCE = 200  # in the unit of the points
_CHUNK_CELL_COUNT = 50_000


def compute_cell_features(
    points: Float64Array, read_column: Callable[[str], NDArray[Any]], stain: str
) -> Float32Array:
    """Return (N, F) features: each cell's own, their local means, and its neighbours' spacing.

    `points` are the (N, 2) centres. `read_column` takes the name of a column without its unit.
    """
    from scipy.spatial import KDTree

    area, perimeter, major_axis, minor_axis = (
        np.log(read_column(name).astype(float).round(_SIZE_DECIMALS).clip(_MIN_SIZE))
        for name in _SIZE_NAMES
    )
    stains = [
        read_column(name).astype(float).round(_STAIN_DECIMALS) for name in _STAIN_NAMES[stain]
    ]
    shapes = [area, minor_axis - major_axis, area - 2 * perimeter]
    own_features = np.stack([*shapes, *stains], axis=1, dtype=np.float32)
    points = points.round(_SIZE_DECIMALS)
    tree = KDTree(points)
    features = np.empty((len(points), _count_features(stain)), np.float32)
    for start in range(0, len(points), _CHUNK_CELL_COUNT):
        rows = slice(start, start + _CHUNK_CELL_COUNT)
        distances, neighbours = tree.query(
            points[rows], max(_NEIGHBOUR_COUNTS) + 1, distance_upper_bound=_MAX_NEIGHBOUR_DISTANCE
        )
        # The nearest point is the cell itself, which also stands in for a missing neighbour.
        neighbours = np.where(np.isfinite(distances), neighbours, neighbours[:, :1])
        spacing = np.log1p(distances[:, [1, *_NEIGHBOUR_COUNTS]].clip(max=_MAX_NEIGHBOUR_DISTANCE))
        means = [
            own_features[neighbours[:, : count + 1]].mean(axis=1) for count in _NEIGHBOUR_COUNTS
        ]
        features[rows] = np.hstack([own_features[rows], *means, spacing])
    return features


def _count_features(stain: str) -> int:
    """Return F. Each cell and each of its neighbourhoods has one set of features, and a spacing."""
    return (_SHAPE_FEATURE_COUNT + len(_STAIN_NAMES[stain]) + 1) * (len(_NEIGHBOUR_COUNTS) + 1)


class TaughtClassifier(BaseModel, frozen=True, extra="forbid"):
    """The content of a classifier's JSON file. `weights` has a row for each feature."""

    format_version: Literal[1] = 1
    class_names: list[Annotated[str, Field(min_length=1)]] = Field(
        min_length=2, max_length=MAX_TAUGHT_CLASSES
    )
    stain: Literal["he", "ihc"]
    length_unit: Literal["um", "px"]
    weights: list[list[FiniteFloat]]
    bias: list[FiniteFloat]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        row_lengths = {len(self.class_names), len(self.bias), *map(len, self.weights)}
        if row_lengths != {len(set(self.class_names))}:
            raise ValueError("`weights` and `bias` must have one column for each distinct class")
        if len(self.weights) != _count_features(self.stain):
            raise ValueError("`weights` must have one row for each feature")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file `path`. Raises `UsageError` if it is missing or is not a classifier."""
        try:
            return cls.model_validate(read_model_json(path, max_megabytes=1))
        except (OSError, ValueError) as error:
            raise UsageError(
                t"{path}: the file is missing, or is not a cell classifier. Give "
                t"{Parameter('cells.classifier')} a file that the viewer's Classify tab has saved."
            ) from error

    def compute_digest(self) -> str:
        """Return the SHA-256, in hex, of the classifier's content."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    def compute_probabilities(self, features: Float32Array) -> Float32Array:
        """Return the (N, K) class probabilities for the result of `compute_cell_features`."""
        logits = features @ np.array(self.weights, np.float32) + np.array(self.bias, np.float32)
        return compute_softmax(logits)
