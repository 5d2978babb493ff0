import numpy as np
from support.cells import generate_centres

from pathseg.cells.classification import CellEvidence, compute_class_probabilities
from pathseg.cells.graphs import build_delaunay_graph
from pathseg.settings.schema import CellSettings


def test_graph_crf_corrects_noisy_scores_except_for_a_cell_of_distinct_appearance():
    points = generate_centres((400, 400), gap=12)
    truth = (points[:, 0] > 200).astype(int)
    noise = np.random.default_rng(0).normal(size=(len(points), 2))
    scores = (np.eye(2)[truth] * 1.5 + noise).astype("f4")
    appearance = np.zeros((len(points), 1), "f4")
    outlier = 100
    truth[outlier] = 1
    scores[outlier] = (0, 2)
    appearance[outlier] = 5

    evidence = CellEvidence(
        points=points,
        scores=scores,
        region_scores=np.zeros_like(scores),
        appearance=appearance,
        class_names=["a", "b"],
    )
    graph = build_delaunay_graph(points, max_edge_length=50)
    predicted = compute_class_probabilities(evidence, graph, CellSettings()).argmax(axis=1)
    assert np.mean(predicted != truth) < 0.3 * np.mean(scores.argmax(axis=1) != truth)
    assert predicted[outlier] == 1
