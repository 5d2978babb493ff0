"""Measure the speed and final energy of `solve_grid` against PyMaxflow.

Times include graph construction. The unary costs are noisy scores of real H&E images.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from measure import print_header, print_row, time_call, time_warm_calls
from peer_calls import run_pymaxflow
from problems import build_mosaic, generate_noisy_scores

from pathseg.fields import energy, grid_field, solve_grid


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains glas/")
    parser.add_argument("--sides", type=int, nargs="+", default=[1024, 2048])
    parser.add_argument("--weights", type=float, nargs="+", default=[1, 3])
    arguments = parser.parse_args()
    print_header(
        "side", "labels", "weight", "PyMaxflow", "pathseg", "ratio", "energy, ours / theirs"
    )
    for side, label_count, weight in product(arguments.sides, (2, 5), arguments.weights):
        scores = generate_noisy_scores(build_mosaic(arguments.data, side), label_count)
        costs = -np.log(scores, dtype=float)
        run_peer = partial(run_pymaxflow, costs, weight)
        run_solver = partial(solve_grid, costs, weight=weight)
        if label_count == 2:
            peer_labels, peer_seconds = time_warm_calls(run_peer, repeats=3)
            labels, seconds = time_warm_calls(run_solver, repeats=3)
        else:  # the peer's alpha expansion takes up to minutes
            peer_labels, peer_seconds = time_call(run_peer)
            labels, seconds = time_warm_calls(run_solver, repeats=1)
        field = grid_field(costs, weight=weight)
        print_row(
            str(side),
            str(label_count),
            f"{weight:g}",
            f"{peer_seconds:.2f} s",
            f"{seconds:.2f} s",
            f"{peer_seconds / seconds:.1f}×",
            f"{energy(field, labels) / energy(field, peer_labels):.6f}",
        )


if __name__ == "__main__":
    main()
