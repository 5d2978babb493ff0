"""Measure how often the shipped models flag test images, and how well their confidence holds."""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import print_header, print_row
from PIL import Image
from problems import IndexRow, read_index, read_rgb
from skimage import data

import pathseg
from pathseg.metrics.instances import list_matched_ids
from pathseg.typing import RgbImage

# For the sets whose index has none. Smears and photographs get a value that a user might pass.
MPP_BY_DATASET = {
    "ebhi-seg": 1.4, "glas": 0.62, "wsss4luad": 1.0, "consep": 0.25, "monuseg": 0.25, "her2": 0.5,
    "deepliif": 0.25, "wbc": 0.5, "drive": 0.5,
}  # fmt: skip
CMU_SKIN_FILE = "cmu-1-small-region.svs"
CONFIDENCE_BIN_EDGES = (0, 0.25, 0.5, 0.75, 0.9, 1.001)


class Case(NamedTuple):
    """The test images of `dataset`, with a pixel size that is `mpp_factor` times the true one."""

    title: str
    dataset: str
    should_flag: bool
    mpp_factor: float = 1


COLON_CASES = [
    Case("its own laboratory", "ebhi-seg", False),
    Case("another laboratory's colon", "glas", False),
    Case("skin", "puma", True),
    Case("skin", "cmu", True),
    Case("prostate", "regions/prostate", True),
    Case("lung", "wsss4luad", True),
    Case("breast", "brca-m2c", True),
    Case("seven organs", "monuseg", True),
    Case("DAB", "deepliif", True),
]
ANY_ORGAN_CASES = [
    *(
        Case("H&E", name, False)
        for name in ("glas", "monuseg", "pannuke", "cmu", "regions/prostate")
    ),
    *(Case("DAB", name, False) for name in ("bcdata", "her2", "deepliif")),
    Case("blood smears", "wbc", True),
    Case("fundus photographs", "drive", True),
    Case("other photographs", "skimage", True),
    Case("pixel size 4 times too large", "monuseg", True, 4),
    Case("pixel size 4 times too small", "glas", True, 0.25),
]
CASES_BY_MODEL = {
    "lung-tumour": [
        Case("its own laboratory", "wsss4luad", False),
        *(Case("colon", name, True) for name in ("glas", "ebhi-seg", "consep")),
    ],
    "epithelium": COLON_CASES,
    "colorectal": COLON_CASES,
    "tissue": ANY_ORGAN_CASES,
    "nuclei": ANY_ORGAN_CASES,
    "vessels": [Case("another camera", "drive", False)],
}


def select_test_rows(directory: Path, max_count: int) -> list[IndexRow]:
    rows = read_index(directory, "test")
    return rows[:: math.ceil(len(rows) / max_count)]


def load_images(dataset: str, arguments: argparse.Namespace) -> list[tuple[RgbImage, float]]:
    """Return the images of `dataset`, each with its µm per pixel."""
    if dataset == "skimage":
        return [(image, 0.5) for image in (data.astronaut(), data.coffee(), data.chelsea())]
    if dataset == "cmu":
        with pathseg.open_slide(arguments.slides / CMU_SKIN_FILE) as slide:
            return [(slide.read_region(0, 0, *slide.size, mpp=0.5), 0.5)]
    name, _, patient = dataset.partition("/")
    rows = select_test_rows(arguments.data / name, arguments.images)
    return [
        (read_rgb(row["image"]), float(row.get("mpp") or MPP_BY_DATASET[name]))
        for row in rows
        if patient in {"", row["patient"]}
    ]


def print_flag_rates(model: str, arguments: argparse.Namespace) -> None:
    for case in CASES_BY_MODEL[Path(model).name]:
        statuses = []
        for image, mpp in load_images(case.dataset, arguments):
            summary = pathseg.predict(
                image, mpp=mpp * case.mpp_factor, model=model, refine="none"
            ).summary
            statuses.append(summary.get("cells", summary)["trust"]["ood_status"])
        flagged = f"{statuses.count('out_of_distribution')} of {len(statuses)}"
        inconclusive = str(statuses.count("inconclusive"))
        expected = "yes" if case.should_flag else "no"
        print_row(
            f"`{Path(model).name}`", case.title, case.dataset, expected, flagged, inconclusive
        )


def print_detection_reliability(model: str, dataset: str, arguments: argparse.Namespace) -> None:
    """Print the fraction of nuclei that match a true one, by bin of their detection confidence."""
    confidences, matches = [], []
    for row in select_test_rows(arguments.data / dataset, arguments.images):
        mpp = float(row.get("mpp") or MPP_BY_DATASET[dataset])
        prediction = pathseg.predict(read_rgb(row["image"]), mpp=mpp, model=model)
        truth = np.asarray(Image.open(row["mask"]), np.int32)
        matched_ids = list_matched_ids(prediction.instances, truth)
        confidences.append(prediction.cells["detection_confidence"].to_numpy())
        matches.append(np.isin(prediction.cells["id"].to_numpy(), matched_ids))
    confidence, is_match = np.concatenate(confidences), np.concatenate(matches)
    bin_indices = np.digitize(confidence, CONFIDENCE_BIN_EDGES) - 1
    bins = [bin_indices == index for index in range(len(CONFIDENCE_BIN_EDGES) - 1)]
    print_row(
        dataset,
        *(
            f"{is_match[mask].mean():.2f} at {confidence[mask].mean():.2f}" if mask.any() else "-"
            for mask in bins
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with one subdirectory per data set")
    parser.add_argument("slides", type=Path, help=f"directory with {CMU_SKIN_FILE}")
    parser.add_argument("--models", nargs="+", default=list(CASES_BY_MODEL), help="names or paths")
    parser.add_argument("--images", type=int, default=100, help="the most to take of each set")
    arguments = parser.parse_args()

    print_header("model", "images", "set", "should be flagged", "flagged", "inconclusive")
    for model in arguments.models:
        print_flag_rates(model, arguments)
    for model in arguments.models:
        if Path(model).name == "nuclei":
            print_header("set", *(f"from {edge}" for edge in CONFIDENCE_BIN_EDGES[:-1]))
            for dataset in ("nuinsseg", "monuseg"):
                print_detection_reliability(model, dataset, arguments)


if __name__ == "__main__":
    main()
