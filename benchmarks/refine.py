"""Measure the accuracy that `pathseg refine` gains, and its time and memory on a whole slide."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from measure import PATHSEG, Row, format_run, measure_command, print_table
from problems import LabelledImage, load_labelled_images, read_rgb

import pathseg
from pathseg.inference.bundle import load_bundle
from pathseg.inference.model import Model

STRIDE = 8  # of the network's scores


def compute_error_rate(
    images: Sequence[LabelledImage],
    score_maps: Sequence[np.ndarray],
    scratch_directory: Path,
    **options: Any,
) -> float:
    """Return the fraction of wrong pixels in `images` of `ebhi-seg` after refining `score_maps`."""
    errors = []
    for (path, true_mask), score_map in zip(images, score_maps, strict=True):
        result = pathseg.refine(
            path, score_map, scratch_directory, mpp=1.4, overwrite=True, **options
        )
        errors.append(result.labels[:] != 1 + (true_mask > 0))
    return np.mean(errors)


def generate_accuracy_rows(data_directory: Path, scratch_directory: Path) -> Iterator[Row]:
    """Refine two forms of the shipped network's raw output, as if another tool had made them."""
    model = Model.from_bundle(load_bundle("epithelium"), "int8")
    images = load_labelled_images(data_directory / "ebhi-seg", "test")
    logit_maps = [model.predict(read_rgb(path).copy()).scores for path, _ in images]
    full_size_labels = [
        cv2.resize(logits, None, fx=STRIDE, fy=STRIDE).argmax(axis=2) for logits in logit_maps
    ]

    for title, score_maps, kind in [
        ("logits at stride 8", logit_maps, "logits"),
        ("labels at full size", full_size_labels, "labels"),
    ]:
        raw_error, refined_error = (
            compute_error_rate(images, score_maps, scratch_directory, kind=kind, refine=stages)
            for stages in ("none", "dense")
        )
        yield f"wrong pixels, from {title}", f"{raw_error:.2%} to {refined_error:.2%}", ""


def measure_slide(slide_path: Path, scratch_directory: Path) -> Row:
    """Refine a probability map of the whole slide, made by blurring the network's labels."""
    result = pathseg.segment(
        slide_path, scratch_directory / "first", model="epithelium", refine="none"
    )
    labels = np.asarray(result.labels[:])
    map_path = scratch_directory / "map.npy"
    np.save(map_path, cv2.blur((labels == 2).astype(np.float32), (9, 9)))
    run = measure_command(
        PATHSEG, "refine", slide_path, map_path, "-o", scratch_directory / "slide"
    )
    return f"a slide with a {labels.size / 1e6:.0f} Mpx float map", format_run(run), ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains ebhi-seg/")
    parser.add_argument("slide", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        rows = list(generate_accuracy_rows(arguments.data, Path(scratch_directory)))
        rows.append(measure_slide(arguments.slide, Path(scratch_directory)))
        print_table(rows)


if __name__ == "__main__":
    main()
