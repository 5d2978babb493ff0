"""Classify glands as benign or malignant under a learned Markov prior, and draw malignant regions.

    python -m examples.gland_field SLIDE... -o OUT --benign IMAGE... --malignant IMAGE...

After Monaco et al., Medical Image Analysis 14(4), 2010. The sites are the glands of `pathseg
measure --objects`, and the edges those of their Delaunay graph. A logistic regression on size,
shape and the model's `tumour` fraction gives the unary costs. It and the pair probabilities are
learned from images whose glands are all benign or all malignant. Weighted ICM solves the field.
Each OUT/slides/NAME gets glands.csv and malignant-regions.png. Its shading joins the malignant
glands that are within 100 µm of each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import shapely
import shapely.plotting
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from examples.command_line import create_parser, report_errors
from examples.gland_objects import Glands, find_glands
from pathseg import fields
from pathseg.cells.graphs import build_delaunay_graph
from pathseg.typing import Float64Array, Mask

MODEL = "colorectal"
SHAPE_COLUMNS = ["lumen_fraction", "circularity", "solidity", "eccentricity", "is_truncated"]
MAX_EDGE_UM = 300.0
EDGE_WEIGHT = 0.25  # below 1, since a Delaunay graph has many cycles
REGION_GAP_UM = 100.0  # closer malignant glands form one region
MIN_TRAINING_GLAND_COUNT = 50  # of each class
COLOURS = {"benign": "#00d5ff", "malignant": "#ffd000"}


@dataclass(frozen=True)
class GlandGraph:
    """The (N, F) features of N glands, and the (E, 2) pairs of neighbours."""

    features: Float64Array
    edges: NDArray[np.integer]

    @classmethod
    def from_glands(cls, glands: Glands) -> Self:
        """Build the graph of one result. If its model has no class `tumour`, only shape counts."""
        table = glands.table
        columns = [
            np.log(table["area_um2"].to_numpy(float)),
            table[SHAPE_COLUMNS].to_numpy(float),
            measure_tumour_fractions(glands),
        ]
        centres_um = table[["x", "y"]].to_numpy(float) * glands.mpp
        edges = build_delaunay_graph(centres_um, max_edge_length=MAX_EDGE_UM).edges
        return cls(np.column_stack(columns), edges)

    @classmethod
    def concatenate(cls, graphs: Sequence[Self]) -> Self:
        """Return the disjoint union of `graphs`."""
        offsets = np.cumsum([0, *(len(graph.features) for graph in graphs[:-1])])
        edges = [graph.edges + offset for graph, offset in zip(graphs, offsets, strict=True)]
        return cls(np.vstack([graph.features for graph in graphs]), np.vstack(edges))


@dataclass(frozen=True)
class GlandField:
    """The learned parameters. Label 1 is malignant."""

    classifier: Pipeline
    pair_probabilities: Float64Array

    @classmethod
    def fit(cls, graph: GlandGraph, is_malignant: Mask) -> Self:
        """Learn from a graph whose glands' classes are known."""
        # With balanced classes, the classifier's log-odds are a log-likelihood ratio.
        classifier = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
        classifier.fit(graph.features, is_malignant)
        return cls(classifier, fields.fit_pair_probabilities(is_malignant, graph.edges, classes=2))

    def classify_glands(
        self, graph: GlandGraph, *, malignant_weight: float = 1, edge_weight: float = EDGE_WEIGHT
    ) -> Mask:
        """Return which glands are malignant. An `edge_weight` of 0 disables the field."""
        if not len(graph.features):
            return np.zeros(0, bool)
        log_odds = self.classifier.decision_function(graph.features)
        field = fields.pair_probability_field(
            np.outer(log_odds, [0, -1]), graph.edges, self.pair_probabilities, weight=edge_weight
        )
        # The classes' frequencies among the training images say nothing about a new slide.
        class_weights = np.divide([1, malignant_weight], self.pair_probabilities.sum(axis=1))
        return fields.solve(field, solver="icm", class_weights=class_weights) == 1


def measure_tumour_fractions(glands: Glands) -> Float64Array:
    """Return the fraction of each gland's epithelium whose class is `tumour`."""
    outlines = np.array(glands.outlines, object)
    polygons = [region.geometry for region in glands.result.regions if region.name == "tumour"]
    tree = shapely.STRtree(polygons)
    gland_indices, polygon_indices = tree.query(outlines, predicate="intersects")
    overlaps = shapely.intersection(outlines[gland_indices], tree.geometries[polygon_indices])
    tumour_areas = np.bincount(gland_indices, shapely.area(overlaps), minlength=len(outlines))
    epithelium_areas = shapely.area(outlines) * (1 - glands.table["lumen_fraction"].to_numpy(float))
    return (tumour_areas / epithelium_areas).clip(max=1)


def join_graphs(images: Sequence[Glands], is_malignant: Sequence[bool]) -> tuple[GlandGraph, Mask]:
    """Return one graph of all `images`, and for each gland the `is_malignant` of its image."""
    graphs = [GlandGraph.from_glands(glands) for glands in images]
    gland_counts = [len(graph.features) for graph in graphs]
    return GlandGraph.concatenate(graphs), np.repeat(is_malignant, gland_counts)


def draw_malignant_regions(glands: Glands, is_malignant: Mask) -> Figure:
    """Outline each gland by its class, and shade the closing of the malignant ones."""
    figure = Figure(figsize=(9, 6), dpi=150, layout="constrained")
    axes = glands.result.plot(overlay=False, ax=figure.subplots())
    axes.set_autoscale_on(False)
    outlines = np.array(glands.outlines, object)
    radius = REGION_GAP_UM / 2 / glands.mpp
    regions = shapely.union_all(shapely.buffer(outlines[is_malignant], radius)).buffer(-radius)
    layers = [
        (regions, {"facecolor": (COLOURS["malignant"], 0.25), "linewidth": 0}),
        (outlines[is_malignant], {"fill": False, "edgecolor": COLOURS["malignant"]}),
        (outlines[~is_malignant], {"fill": False, "edgecolor": COLOURS["benign"]}),
    ]
    for geometries, style in layers:
        polygons = shapely.MultiPolygon(shapely.get_parts(geometries).tolist())
        if not polygons.is_empty:
            axes.add_patch(shapely.plotting.patch_from_polygon(polygons, **style))
    handles = [Line2D([], [], color=colour, label=name) for name, colour in COLOURS.items()]
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("-o", "--out", type=Path, required=True)
    parser.add_argument("--benign", type=Path, nargs="+", required=True, help="training images")
    parser.add_argument("--malignant", type=Path, nargs="+", required=True, help="training images")
    parser.add_argument("--mpp", type=float, help="µm/px of the slides, if they state none")
    parser.add_argument("--train-mpp", type=float, help="the same, of the training images")
    parser.add_argument("--model", default=MODEL, help="a tissue model (default: %(default)s)")
    parser.add_argument(
        "--weight", type=float, default=1, help="above the default of 1, raises the sensitivity"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace results that differ")
    arguments = parser.parse_args()
    find_with_model = partial(find_glands, model=arguments.model, overwrite=arguments.overwrite)

    with report_errors(parser, mpp_option="--train-mpp"):
        benign = find_with_model(
            arguments.benign, arguments.out / "benign", mpp=arguments.train_mpp
        )
        malignant = find_with_model(
            arguments.malignant, arguments.out / "malignant", mpp=arguments.train_mpp
        )
    for option, images in (("--benign", benign), ("--malignant", malignant)):
        gland_count = sum(len(glands.outlines) for glands in images)
        if gland_count < MIN_TRAINING_GLAND_COUNT:
            parser.error(
                f"the {option} images have {gland_count} glands, and at least "
                f"{MIN_TRAINING_GLAND_COUNT} are needed; add images"
            )
    diagnoses = [False] * len(benign) + [True] * len(malignant)
    field = GlandField.fit(*join_graphs(benign + malignant, diagnoses))
    with report_errors(parser):
        for glands in find_with_model(
            arguments.slides, arguments.out / "slides", mpp=arguments.mpp
        ):
            graph = GlandGraph.from_glands(glands)
            is_malignant = field.classify_glands(graph, malignant_weight=arguments.weight)
            directory = glands.result.folder
            table = glands.table.assign(
                tumour_fraction=graph.features[:, -1].round(4), is_malignant=is_malignant
            )
            table.to_csv(directory / "glands.csv", index=False)
            figure = draw_malignant_regions(glands, is_malignant)
            figure.savefig(directory / "malignant-regions.png")
            print(f"{directory}: {is_malignant.sum()} of {len(is_malignant)} glands are malignant")


if __name__ == "__main__":
    main()
