"""Measure the accuracy of the IHC scores of `pathseg cells`, with any cell model.

Ki-67 is scored on `bcdata` and `deepliif`, HER2 on `her2`, and CD3 and CD8 on `nuclick_ihc`.
"""

import argparse
import csv
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from measure import Row, print_table
from PIL import Image
from problems import IndexRow, read_index
from scipy import ndimage

import pathseg
from pathseg.cells.marker_scores import HER2_SCORES

type FindCells = Callable[[str, IndexRow, str | None], pathseg.Result]  # data set, image, marker

DATASET_MPP = {"bcdata": 0.36, "deepliif": 0.25, "her2": 0.5, "nuclick_ihc": 0.125}
TARGET_PERCENT_ERROR = "5"


def read_true_percent(row: IndexRow) -> float:
    """Return the percentage of positive cells, from the counts of `row` or from its points."""
    if "positive" in row:
        return 100 * int(row["positive"]) / (int(row["positive"]) + int(row["negative"]))
    with row["mask"].open(newline="") as file:
        return 100 * float(
            np.mean([point["class"] == "positive" for point in csv.DictReader(file)])
        )


def get_score(result: pathseg.Result, key: str) -> Any:
    """Return the IHC score `key` of `result`, or None if it has none."""
    return (result.summary["cells"]["ihc"] or {}).get(key)


def generate_ki67_rows(dataset: str, rows: Sequence[IndexRow], find: FindCells) -> Iterator[Row]:
    """A field without a score counts as 0% positive."""
    errors = [
        (get_score(find(dataset, row, "ki67"), "percent_positive") or 0) - read_true_percent(row)
        for row in rows
    ]
    measured = f"{np.abs(errors).mean():.1f}; bias {np.mean(errors):+.1f}; {len(rows)} fields"
    yield f"`{dataset}`: mean absolute error of percent positive", measured, TARGET_PERCENT_ERROR


def generate_her2_rows(dataset: str, rows: Sequence[IndexRow], find: FindCells) -> Iterator[Row]:
    """A field without a score counts as wrong by more than one grade."""
    scores = [get_score(find(dataset, row, "her2"), "her2_score") for row in rows]
    errors = np.array(
        [
            abs(HER2_SCORES.index(score) - HER2_SCORES.index(row["label"])) if score else np.inf
            for score, row in zip(scores, rows, strict=True)
        ]
    )
    yield f"`{dataset}`: exact, of {len(rows)} fields", f"{np.mean(errors == 0):.1%}", "70%"
    yield f"`{dataset}`: within one grade", f"{np.mean(errors <= 1):.1%}", "95%"
    for label in HER2_SCORES:
        counts = Counter(s for s, row in zip(scores, rows, strict=True) if row["label"] == label)
        yield f"`{dataset}`: scores of the {label} fields", format_counts(counts), ""


def generate_t_cell_rows(dataset: str, rows: Sequence[IndexRow], find: FindCells) -> Iterator[Row]:
    """Match each component of the mask with at most one positive cell whose centre lies in it.

    Touching lymphocytes form one component, so further cells in it count as false positives.
    """
    match_count = predicted_count = true_count = 0
    for row in rows:
        components, component_count = ndimage.label(np.asarray(Image.open(row["mask"])))
        cells = find(dataset, row, "cd8").cells.to_pylist()
        hits = [
            components[int(cell["y"]), int(cell["x"])]
            for cell in cells
            if cell["grade"] != "negative"
        ]
        match_count += len(set(hits) - {0})
        predicted_count += len(hits)
        true_count += component_count
    f1_score = 2 * match_count / (predicted_count + true_count)
    counts = f"{match_count} of {true_count} found, {predicted_count - match_count} false"
    yield f"`{dataset}`: F1 of positive cells", f"{f1_score:.3f}; {counts}", "0.80"


def generate_compartment_rows(
    dataset: str, rows: Sequence[IndexRow], find: FindCells
) -> Iterator[Row]:
    """Count the compartments that are detected without a marker."""
    counts = Counter[str | None]()
    for row in rows:
        result = find(dataset, row, None)
        is_negative = get_score(result, "grades")["negative"] == get_score(result, "cells")
        counts["without a positive cell" if is_negative else get_score(result, "compartment")] += 1
    yield f"`{dataset}`: compartment without `--marker`", format_counts(counts), ""


def format_counts(counts: Counter[str | None]) -> str:
    return ", ".join(f"{name or 'no score'}: {count}" for name, count in counts.most_common())


ROW_GENERATORS = {
    "bcdata": generate_ki67_rows,
    "deepliif": generate_ki67_rows,
    "her2": generate_her2_rows,
    "nuclick_ihc": generate_t_cell_rows,
}


def generate_rows(arguments: argparse.Namespace, output_directory: Path) -> Iterator[Row]:
    def find_cells(dataset: str, row: IndexRow, marker: str | None) -> pathseg.Result:
        return pathseg.find_cells(
            row["image"],
            output_directory,
            model=arguments.model,
            mpp=DATASET_MPP[dataset],
            stain="ihc",
            ihc={"marker": marker, "restain": arguments.restain},
            overwrite=True,
            workers=1,
        )

    for dataset in arguments.sets:
        rows = [
            row for row in read_index(arguments.data / dataset) if row["split"] in arguments.splits
        ]
        generate = generate_compartment_rows if arguments.compartments else ROW_GENERATORS[dataset]
        yield from generate(dataset, rows, find_cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with one subdirectory per data set")
    parser.add_argument("--model", default="nuclei")
    parser.add_argument("--splits", nargs="+", default=["test"])
    parser.add_argument("--sets", nargs="+", choices=DATASET_MPP, default=list(DATASET_MPP))
    parser.add_argument(
        "--compartments", action="store_true", help="only count the detected compartments"
    )
    parser.add_argument("--restain", action=argparse.BooleanOptionalAction, help="sets ihc.restain")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print_table(generate_rows(arguments, Path(directory)))


if __name__ == "__main__":
    main()
