"""Object Dice of `pathseg measure --objects`, against a data set's single glands.

    python benchmarks/glands.py DATA/glas --mpp 0.62 [--model tissue] [--objects epithelium]

A mask that is binary, as in `ebhi-seg`, is divided into its connected components. The baseline
takes each connected component of the class as one gland, with its holes filled.
"""

import argparse
import csv
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from measure import print_header, print_row
from PIL import Image

import pathseg
from pathseg.metrics.objects import compute_object_dice, count_object_dice, label_components
from pathseg.typing import InstanceLabels
from pathseg.utils.geometry import PixelBox
from pathseg.utils.morphology import fill_holes

sys.path.append(str(Path(__file__).parent.parent))
from examples.gland_objects import Glands


def read_true_objects(path: Path) -> InstanceLabels:
    """Read a mask of instance numbers, or divide a binary one."""
    mask = np.asarray(Image.open(path)).astype(np.int32)
    return mask if mask.max() > 1 else label_components(mask > 0)


def label_class_components(
    directory: Path, class_names: list[str], box: PixelBox
) -> InstanceLabels:
    """Return the baseline's objects."""
    result = pathseg.open_result(directory)
    values = [entry["label"] for entry in result.summary["classes"] if entry["name"] in class_names]
    labels = cv2.resize(result.labels[:], box.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return label_components(fill_holes(np.isin(labels, values), np.inf))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a directory with an index.csv")
    parser.add_argument("--mpp", type=float, required=True)
    parser.add_argument("--model")
    parser.add_argument("--objects", default="epithelium")
    parser.add_argument("--split", default="test")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, help="keeps the results, to measure them again")
    options = parser.parse_args()
    with (options.dataset / "index.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == options.split]

    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = options.out or Path(temporary_directory)
        outcomes = pathseg.segment_batch(
            [options.dataset / row["image"] for row in rows],
            output_directory,
            mpp=options.mpp,
            model=options.model,
            workers=options.workers,
        )
        pathseg.measure(output_directory, objects=options.objects, workers=options.workers)
        counts = []
        for row, outcome in zip(rows, outcomes, strict=True):
            true_objects = read_true_objects(options.dataset / row["mask"])
            box = PixelBox.from_shape(true_objects.shape)
            predictions = (
                Glands.read(outcome.folder).rasterise_outlines(),
                label_class_components(outcome.folder, options.objects.split(","), box),
            )
            counts.append([count_object_dice(objects, true_objects) for objects in predictions])

    diagnoses = np.array([row["diagnosis"] for row in rows])
    print_header("images", "object Dice", "of connected components")
    for name in ("all", *sorted(set(diagnoses))):
        selected_counts = np.array(counts)[(diagnoses == name) | (name == "all")]
        scores = compute_object_dice(selected_counts.sum(axis=0))
        print_row(f"{name} ({len(selected_counts)})", *(f"{score:.3f}" for score in scores))


if __name__ == "__main__":
    main()
