"""Cell classification by a CRF on the Delaunay graph, with tissue context, as in SuperCRF.

Zormpas-Petridis, Failmezger, Raza, Roxanis, Jamin and Yuan, Front. Oncol. 9:1045 (2019).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.cells.graphs import DelaunayGraph
from pathseg.fields.builders import compute_gaussian_affinity, graph_field
from pathseg.fields.inference import marginals
from pathseg.settings.schema import CellSettings, Compatibilities
from pathseg.typing import Float32Array, Float64Array

_MEAN_FIELD_ITERATIONS = 5
_MIN_REGION_PROBABILITY = 0.02  # added before the logarithm, so that a region excludes no class
_EPSILON = 1e-3
# Standard deviations of the Gaussian affinity between two cells, one for each appearance feature.
_LOG_AREA_SIGMA = 0.8
_LOG_ELONGATION_SIGMA = 0.6
_HAEMATOXYLIN_SIGMA = 0.3


@dataclass(frozen=True, slots=True, kw_only=True)
class CellEvidence:
    """The inputs of the CRF, for N cells, K cell classes and T tissue classes."""

    points: Float64Array  # (N, 2) x and y of the centres, in µm
    scores: Float32Array  # (N, K) logits of each cell
    region_scores: Float32Array  # (N, K) logits of the tissue around each cell
    appearance: Float32Array  # (N, C), from `compute_appearance_features`
    class_names: Sequence[str]
    tissue_names: Sequence[str] = ()
    tissue_probabilities: Float32Array | None = None  # (N, T), from a tissue model


@dataclass(frozen=True, slots=True, kw_only=True)
class CrfTerms:
    """What the `CrfWeights` multiply, for N cells joined by E edges."""

    scores: Float32Array  # (N, K) logits
    region: Float32Array  # (N, K) log-probabilities of the classes of the cells around each cell
    tissue: Float32Array  # (N, T) probabilities
    edges: NDArray[np.integer]  # (E, 2)
    edge_weights: Float32Array  # (E,)

    @classmethod
    def build(cls, evidence: CellEvidence, graph: DelaunayGraph, settings: CellSettings) -> Self:
        """Compute the terms on `graph`, which joins `evidence.points`.

        The weight of an edge falls with its length, and with the difference in appearance of its
        two cells.
        """
        region_probabilities = _smooth_region_probabilities(evidence, settings.region_um)
        appearance = evidence.appearance
        first, second = graph.edges.T
        edge_weights = np.exp(-2 * (graph.lengths / np.float32(settings.neighbour_um)) ** 2)
        edge_weights *= compute_gaussian_affinity(appearance[first], appearance[second])
        tissue = evidence.tissue_probabilities
        return cls(
            scores=evidence.scores,
            region=np.log(region_probabilities + _MIN_REGION_PROBABILITY),
            tissue=np.empty((len(appearance), 0), np.float32) if tissue is None else tissue,
            edges=graph.edges,
            edge_weights=edge_weights * np.float32(settings.graph_weight),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class CrfWeights:
    """The parameters of the CRF. A positive compatibility favours its pair of classes."""

    score: float
    region: float
    tissue: Float64Array  # (T, K) compatibilities
    neighbours: Float64Array  # (K, K) symmetric compatibilities; the identity is the Potts model

    @classmethod
    def from_settings(
        cls, settings: CellSettings, *, class_names: Sequence[str], tissue_names: Sequence[str]
    ) -> Self:
        """Arrange the weights of `settings` in the order of the names. An unlisted pair has 0."""
        neighbours = np.eye(len(class_names))
        if settings.neighbour_compatibility:
            neighbours = _build_matrix(settings.neighbour_compatibility, class_names, class_names)
        return cls(
            score=settings.score_weight or 1,
            region=settings.region_weight,
            tissue=_build_matrix(settings.tissue_compatibility or {}, tissue_names, class_names),
            neighbours=(neighbours + neighbours.T) / 2,
        )


def _build_matrix(
    table: Compatibilities, row_names: Sequence[str], column_names: Sequence[str]
) -> Float64Array:
    values = [table.get(row, {}).get(column, 0.0) for row in row_names for column in column_names]
    return np.reshape(values, (len(row_names), len(column_names)))


def compute_appearance_features(
    *,
    area: Float32Array,
    major_axis: Float32Array,
    minor_axis: Float32Array,
    haematoxylin: Float32Array,
) -> Float32Array:
    """Return (N, 3) features of N nuclei, scaled so that a distance of 1 is one sigma.

    A lymphocyte among tumour cells is smaller, rounder and darker than its neighbours, so the
    CRF couples it to them only weakly. Lengths are in µm; `haematoxylin` is an optical density.
    """
    elongation = major_axis / (minor_axis + _EPSILON) + _EPSILON
    features = [
        np.log(area + _EPSILON) / _LOG_AREA_SIGMA,
        np.log(elongation) / _LOG_ELONGATION_SIGMA,
        haematoxylin / _HAEMATOXYLIN_SIGMA,
    ]
    return np.stack(features, axis=1)


def compute_softmax(logits: Float32Array) -> Float32Array:
    """Convert (N, K) `logits` to probabilities that sum to 1 in each row."""
    exponentials: Float32Array = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def compute_class_probabilities(
    evidence: CellEvidence, graph: DelaunayGraph, settings: CellSettings
) -> Float32Array:
    """Return the (N, K) marginals of the CRF on `graph`, which joins `evidence.points`."""
    weights = CrfWeights.from_settings(
        settings, class_names=evidence.class_names, tissue_names=evidence.tissue_names
    )
    return compute_marginals(CrfTerms.build(evidence, graph, settings), weights)


def compute_marginals(terms: CrfTerms, weights: CrfWeights) -> Float32Array:
    """Return the (N, K) mean-field marginals of the CRF that `terms` and `weights` define."""
    logits = np.float32(weights.score) * terms.scores + np.float32(weights.region) * terms.region
    logits += terms.tissue @ weights.tissue.astype(np.float32)
    field = graph_field(
        -logits,
        terms.edges,
        weight=terms.edge_weights,
        compatibility=weights.neighbours.max() - weights.neighbours,
    )
    return marginals(field, solver="mean-field", iterations=_MEAN_FIELD_ITERATIONS)


def _smooth_region_probabilities(evidence: CellEvidence, bin_size_um: float) -> Float32Array:
    """Average the (N, K) region probabilities over the square bins around each cell."""
    columns, rows = (evidence.points // bin_size_um).astype(np.int64).T
    columns = columns - columns.min()
    rows = rows - rows.min()
    row_count = rows.max() + 1
    column_count = columns.max() + 1
    bin_indices = rows * column_count + columns

    def sum_neighbourhood(weights: Float32Array | None) -> Float32Array:
        sums = np.bincount(bin_indices, weights, row_count * column_count).astype(np.float32)
        blurred = cv2.GaussianBlur(
            sums.reshape(row_count, column_count), (5, 5), 1, borderType=cv2.BORDER_CONSTANT
        )
        return blurred.ravel()[bin_indices]

    probabilities = compute_softmax(evidence.region_scores)
    class_sums = [sum_neighbourhood(column) for column in probabilities.T]
    cell_counts = sum_neighbourhood(None)
    return np.stack(class_sums, axis=1) / cell_counts[:, None]
