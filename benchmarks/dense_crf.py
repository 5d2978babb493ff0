"""Measure the speed of `pathseg.fields.dense_crf` and its agreement with pydensecrf.

The input is a 1024 x 1024 px mosaic of real H&E images with noisy class scores.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from measure import print_header, print_row, time_warm_calls
from peer_calls import CRF_PARAMETERS, run_pydensecrf
from problems import build_mosaic, generate_noisy_scores

from pathseg.fields import dense_crf

SIDE = 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains glas/")
    image = build_mosaic(parser.parse_args().data, SIDE)
    print_header(
        "classes",
        "edge sigma",
        "pydensecrf",
        "pathseg",
        "ratio",
        "ratio on one core",
        "equal labels",
    )
    for class_count in (2, 5):
        scores = generate_noisy_scores(image, class_count)
        for edge_sigma in (6, 40):
            parameters = CRF_PARAMETERS | {"edge_sigma": edge_sigma}
            run_crf = partial(dense_crf, scores, image, **parameters)
            peer_labels, peer_seconds = time_warm_calls(
                partial(run_pydensecrf, scores, image, edge_sigma), repeats=3
            )
            probabilities, seconds = time_warm_calls(run_crf)
            _, serial_seconds = time_warm_calls(partial(run_crf, workers=1))
            print_row(
                str(class_count),
                str(edge_sigma),
                f"{peer_seconds:.2f} s",
                f"{seconds:.3f} s",
                f"{peer_seconds / seconds:.1f}×",
                f"{peer_seconds / serial_seconds:.1f}×",
                f"{np.mean(probabilities.argmax(axis=2) == peer_labels):.2%}",
            )


if __name__ == "__main__":
    main()
