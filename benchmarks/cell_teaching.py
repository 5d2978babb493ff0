"""Measure how well clicks teach cell classes, on the first training images of `consep`.

Each image is taught by itself. Its clicks are random detected cells of each class that it shows.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measure import print_header, print_row
from PIL import Image

import pathseg
from pathseg.review.cell_teaching import CellTeacher
from pathseg.review.marks import MarkFile
from pathseg.review.session import ReviewSession
from pathseg.review.strokes import Stroke
from pathseg.utils.csv_reader import read_csv_rows

MPP = 0.25
CLICK_COUNTS = (3, 10, 20)
MIN_CLASS_SIZE = 40  # cells in an image
IMAGE_COUNT = 10
REPEAT_COUNT = 3
MASK_VALUES = {"immune": [2], "epithelial": [3, 4], "stromal": [5, 6, 7]}


def compute_mean_recall(
    session: ReviewSession, rows_by_class: dict[str, np.ndarray], click_count: int, seed: int
) -> float:
    """Click `click_count` cells of each class, and return the mean recall over the other cells."""
    table = session.require_cells()
    rng = np.random.default_rng(seed)
    teacher = CellTeacher()
    teacher.set_slide(table, MarkFile(table.result.folder / f"{click_count}-{seed}.geojson", ""))
    unclicked_rows = []
    for name, class_rows in rows_by_class.items():
        rows = rng.permutation(class_rows)
        teacher.add_class(name)
        for row in rows[:click_count]:
            teacher.mark_cells(Stroke.from_points(table.points[row], radius=1), name)
        unclicked_rows.append(rows[click_count:])
    labels = teacher.classify_cells().labels
    return np.mean([np.mean(labels[rows] == label) for label, rows in enumerate(unclicked_rows, 1)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds consep")
    index_rows = read_csv_rows(
        parser.parse_args().data / "consep/index.csv", required_column="image"
    )
    print_header("image", "classes", *(f"{count} clicks" for count in CLICK_COUNTS))
    for row in [row for row in index_rows if row["split"] == "train"][:IMAGE_COUNT]:
        with tempfile.TemporaryDirectory() as directory:
            result = pathseg.find_cells(row.resolve_path("image"), directory, mpp=MPP)
            session = ReviewSession(result.folder)
            x, y = session.require_cells().points.astype(int).T
            values = np.asarray(Image.open(row.resolve_path("classes")))[y, x]
            rows_by_class = {
                name: rows
                for name, class_values in MASK_VALUES.items()
                if len(rows := np.flatnonzero(np.isin(values, class_values))) >= MIN_CLASS_SIZE
            }
            if len(rows_by_class) > 1:
                recalls = [
                    [
                        compute_mean_recall(session, rows_by_class, count, seed)
                        for count in CLICK_COUNTS
                    ]
                    for seed in range(REPEAT_COUNT)
                ]
                means = (f"{recall:.2f}" for recall in np.mean(recalls, axis=0))
                print_row(row["image"], str(len(rows_by_class)), *means)


if __name__ == "__main__":
    main()
