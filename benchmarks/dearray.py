"""Measure the F1 of `pathseg dearray` on the cores of the `tma` set. The target is 0.97."""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from measure import print_header, print_row
from problems import read_index
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import pathseg

MPP = 24


def count_matches(image_row: dict[str, str], output_directory: str) -> tuple[int, int, int]:
    """Return the numbers of matched, detected and labelled cores. A match is within one radius."""
    cores = pathseg.dearray(image_row["image"], output_directory, mpp=MPP).cores
    detected = [core.geometry.centroid.coords[0] for core in cores if not core.is_missing]
    with Path(image_row["mask"]).open(newline="") as file:
        labelled = [(float(row["x"]), float(row["y"])) for row in csv.DictReader(file)]
    is_close = cdist(np.reshape(detected, (-1, 2)), labelled) <= float(image_row["core_radius_px"])
    match_count = is_close[linear_sum_assignment(is_close, maximize=True)].sum()
    return int(match_count), len(detected), len(labelled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with one subdirectory per data set")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as output_directory:
        counts = {
            Path(row["image"]).stem: count_matches(row, output_directory)
            for row in read_index(options.data / "tma", options.split)
        }
    counts["all"] = tuple(np.sum(list(counts.values()), axis=0))
    print_header("image", "cores", "precision", "recall", "F1")
    for name, (matched, detected, labelled) in counts.items():
        scores = matched / max(1, detected), matched / labelled, 2 * matched / (detected + labelled)
        print_row(name, str(labelled), *(f"{score:.3f}" for score in scores))


if __name__ == "__main__":
    main()
