"""Grade the lymphocytic infiltration of H&E fields as high or low, from the lymphocytes' graphs.

    python -m examples.infiltration IMAGE... --mpp 0.5 --train INDEX.csv

After Basavanhally et al., IEEE TBME 57(3), 2010. `cell-types` detects cells, and its cell-graph CRF
classifies them. A support vector machine grades the density of the immune cells, and the features
of their Voronoi, Delaunay and spanning-tree graphs. It learns from the train split of a data set
of typed points, in which a field is high if its density of `lymphocyte` is above the median.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import pathseg
from examples.command_line import create_parser, report_errors
from examples.training_data import list_training_samples
from pathseg.cells import architecture
from pathseg.data.manifest import Sample
from pathseg.typing import Float64Array, Mask
from pathseg.utils.csv_reader import read_csv_rows

MODEL = "cell-types"
MAX_EDGE_UM = 200.0
GRAPH_FEATURE_SCALE = 0.1  # at 1, they overfit a hundred fields
STATISTICS = ("mean", "disorder")


def read_image_scale(path: Path, mpp: float | None) -> tuple[float, float]:
    """Return the µm per pixel of an image, and its area in mm²."""
    with pathseg.open_slide(path, mpp=mpp) as slide:
        if slide.mpp is None:
            raise pathseg.UsageError(f"{path}: the file states no pixel size. Give its mpp.")
        return slide.mpp, np.prod(slide.size) * slide.mpp**2 / 1e6


def compute_features(path: Path, mpp: float | None, **settings: Any) -> Float64Array:
    """Return the features of an image's immune cells; NaN for a graph with too few cells."""
    mpp, area_mm2 = read_image_scale(path, mpp)
    cells = pathseg.predict(path, mpp=mpp, **settings).cells.to_pandas()
    centres_um = cells.loc[cells["class"] == "immune", ["x", "y"]].to_numpy() * mpp
    graphs = architecture(centres_um, longest=MAX_EDGE_UM).values()
    statistics = [graph[name] if graph else np.nan for graph in graphs for name in STATISTICS]
    return np.log1p([len(centres_um) / area_mm2, *statistics])


def compute_true_densities(samples: Sequence[Sample]) -> Float64Array:
    """Return the marked lymphocytes per mm² of each sample."""
    densities = []
    for sample in samples:
        points = read_csv_rows(sample.mask, required_column="class")
        count = sum(point["class"].casefold() == "lymphocyte" for point in points)
        densities.append(count / read_image_scale(sample.image, sample.mpp)[1])
    return np.array(densities)


def shrink_graph_features(features: Float64Array) -> Float64Array:
    """Scale all of the (N, F) `features` but the density, so that they are regularised more."""
    return np.c_[features[:, 0], GRAPH_FEATURE_SCALE * features[:, 1:]]


def build_classifier() -> Pipeline:
    """Return an untrained classifier of `compute_features`."""
    return make_pipeline(
        SimpleImputer(strategy="median"),
        StandardScaler(),
        FunctionTransformer(shrink_graph_features),
        SVC(kernel="linear"),
    )


def grade_fields(
    fields: Sequence[tuple[Path, float | None]], samples: Sequence[Sample], **settings: Any
) -> Mask:
    """Learn from `samples`, and return which `fields`, each a path and its mpp, are high."""
    densities = compute_true_densities(samples)
    classifier = build_classifier().fit(
        [compute_features(sample.image, sample.mpp, **settings) for sample in samples],
        densities > np.median(densities),
    )
    return classifier.predict([compute_features(*field, **settings) for field in fields])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--mpp", type=float, help="µm/px of the images, if they state none")
    parser.add_argument("--train", type=Path, required=True, help="a data set's index.csv")
    parser.add_argument("--model", default=MODEL, help="a cell model with a class `immune`")
    arguments = parser.parse_args()
    with report_errors(parser):
        fields = [(path, arguments.mpp) for path in arguments.images]
        grades = grade_fields(fields, list_training_samples(arguments.train), model=arguments.model)
        for path, is_high in zip(arguments.images, grades, strict=True):
            print(f"{path}: {'high' if is_high else 'low'}")


if __name__ == "__main__":
    main()
