"""Tuning the cell-graph CRF: its weights and compatibilities, from the validation cells."""

from collections.abc import Collection, Sequence

import numpy as np

from pathseg.cells.classification import CrfTerms, CrfWeights, compute_marginals
from pathseg.cells.crf_fitting import fit_crf_weights
from pathseg.cells.graphs import build_delaunay_graph
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.evaluation.cell_comparison import CellComparison
from pathseg.settings.schema import CellSettings, Compatibilities
from pathseg.typing import Float32Array, Float64Array

_SETTING_BY_WEIGHT = {
    "score": "score_weight",
    "region": "region_weight",
    "tissue": "tissue_compatibility",
    "neighbours": "neighbour_compatibility",
}
_DECIMAL_COUNT = 3


def tune_graph_crf(
    comparisons: Sequence[CellComparison], settings: CellSettings, fixed_names: Collection[str]
) -> tuple[CellSettings, float, float]:
    """Fit the CRF's `settings`, except those in `fixed_names`, to the cells of `comparisons`.

    Returns the fitted settings, and the class error rates without and with the CRF. They are NaN
    if no detected cell has an annotated class.
    """
    images = []
    for comparison in comparisons:
        if (comparison.true_classes != UNANNOTATED).any():
            evidence = comparison.cell_index.read_evidence()
            graph = build_delaunay_graph(evidence.points, max_edge_length=settings.neighbour_um)
            images.append((CrfTerms.build(evidence, graph, settings), comparison.true_classes))
    if not images:
        return settings, np.nan, np.nan
    class_names = evidence.class_names
    tissue_names = evidence.tissue_names
    weights = fit_crf_weights(
        images,
        CrfWeights.from_settings(settings, class_names=class_names, tissue_names=tissue_names),
        fixed_names=[name for name, key in _SETTING_BY_WEIGHT.items() if key in fixed_names],
    )
    fitted_values = {
        "score_weight": round(weights.score, _DECIMAL_COUNT),
        "region_weight": round(weights.region, _DECIMAL_COUNT),
        "tissue_compatibility": _build_table(weights.tissue, tissue_names, class_names) or None,
        "neighbour_compatibility": _build_table(weights.neighbours, class_names, class_names),
    }
    true_classes = np.concatenate([classes for _, classes in images])

    def compute_error_rate(scores_by_image: list[Float32Array]) -> float:
        is_wrong = np.concatenate(scores_by_image).argmax(axis=1) != true_classes
        return float(is_wrong[true_classes != UNANNOTATED].mean())

    return (
        settings.model_copy(update=fitted_values),
        compute_error_rate([terms.scores for terms, _ in images]),
        compute_error_rate([compute_marginals(terms, weights) for terms, _ in images]),
    )


def _build_table(
    matrix: Float64Array, row_names: Sequence[str], column_names: Sequence[str]
) -> Compatibilities:
    rows = matrix.round(_DECIMAL_COUNT).tolist()
    return {
        name: dict(zip(column_names, row, strict=True))
        for name, row in zip(row_names, rows, strict=True)
    }
