"""Calls of pydensecrf and PyMaxflow, the baselines for the dense CRF and the graph cut.

As a script it times one of them on stored arrays, in an environment without pathseg.
Usage: python peer_calls.py {dense,cut} INPUT.npz LABELS.npy
"""

import statistics
import sys
import time
from typing import Any

import numpy as np

CRF_PARAMETERS: dict[str, Any] = {
    "smooth_weight": 3,
    "smooth_sigma": 3,
    "edge_weight": 5,
    "edge_sigma": 6,
    "colour_sigma": 13,
    "iterations": 5,
}
REPEAT_COUNT = 3


def run_pydensecrf(
    probabilities: np.ndarray, rgb: np.ndarray, edge_sigma: float = CRF_PARAMETERS["edge_sigma"]
) -> np.ndarray:
    """Return the (H, W) labels of a dense CRF on (H, W, K) `probabilities`."""
    from pydensecrf.densecrf import DenseCRF2D

    height, width, class_count = probabilities.shape
    crf = DenseCRF2D(width, height, class_count)
    crf.setUnaryEnergy(
        np.ascontiguousarray(-np.log(probabilities).reshape(-1, class_count).T, np.float32)
    )
    crf.addPairwiseGaussian(
        sxy=CRF_PARAMETERS["smooth_sigma"], compat=CRF_PARAMETERS["smooth_weight"]
    )
    crf.addPairwiseBilateral(
        sxy=edge_sigma,
        srgb=CRF_PARAMETERS["colour_sigma"],
        rgbim=rgb,
        compat=CRF_PARAMETERS["edge_weight"],
    )
    marginals = np.asarray(crf.inference(CRF_PARAMETERS["iterations"]))
    return marginals.argmax(axis=0).reshape(height, width)


def run_pymaxflow(costs: np.ndarray, weight: float) -> np.ndarray:
    """Return the (H, W) labels of a 4-connected Potts model with (H, W, K) unary `costs`."""
    import maxflow

    label_count = costs.shape[2]
    if label_count > 2:
        return maxflow.fastmin.aexpansion_grid(costs, weight * (1 - np.eye(label_count)))
    site_count = costs[..., 0].size
    graph = maxflow.GraphFloat(site_count, 2 * site_count)
    nodes = graph.add_grid_nodes(costs.shape[:2])
    structure = maxflow.vonNeumann_structure(2, directed=True)
    graph.add_grid_edges(nodes, float(weight), structure, symmetric=True)
    graph.add_grid_tedges(nodes, costs[..., 1], costs[..., 0])
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def main(peer_name: str, input_path: str, output_path: str) -> None:
    """Save the peer's labels to `output_path`, and print the median seconds of its calls."""
    run_peer = {"dense": run_pydensecrf, "cut": run_pymaxflow}[peer_name]
    arrays = list(np.load(input_path).values())
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.perf_counter()
        labels = run_peer(*arrays)
        durations.append(time.perf_counter() - start)
    np.save(output_path, labels)
    print(statistics.median(durations))


if __name__ == "__main__":
    main(*sys.argv[1:])
