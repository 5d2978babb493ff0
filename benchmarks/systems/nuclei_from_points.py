"""Nuclei learned from MoNuSeg's centres, with and without the CRF loss, against its outlines."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.measure import regionprops

from systems import Context, Row
from systems.training import train_once

PRESET = "nuclei-from-points"
MPP = 0.25
TARGET_FRACTION = 0.9  # of the AJI that the same recipe reaches with outlines


def write_index(context: Context, *, has_outlines: bool) -> Path:
    """List the train and val splits, with masks if `has_outlines`, and otherwise with centres."""
    directory = context.work_directory / "monuseg-points"
    directory.mkdir(exist_ok=True)
    index_path = directory / ("outlines.csv" if has_outlines else "points.csv")
    if index_path.exists():  # rewriting the points would invalidate a checkpoint
        return index_path
    rows = [["image", "mask", "patient", "split", "mpp"]]
    for split in ("train", "val"):
        for row in context.read_index("monuseg", split):
            label_path = row["mask"]
            if not has_outlines:
                label_path = directory / f"{label_path.stem}.csv"
                regions = regionprops(np.asarray(Image.open(row["mask"])))
                centres = np.array([region.centroid[::-1] for region in regions]) + 0.5
                np.savetxt(label_path, centres, "%.1f", ",", header="x,y", comments="")
            rows.append([row["image"], label_path, row["patient"], split, MPP])
    with index_path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return index_path


def measure_rows(context: Context) -> Iterator[Row]:
    outline_index = write_index(context, has_outlines=True)
    point_index = write_index(context, has_outlines=False)
    models = (
        train_once(context, "nuclei-from-outlines", outline_index, PRESET, crf_loss=0),
        train_once(context, f"{PRESET}-baseline", point_index, PRESET, crf_loss=0),
        train_once(context, PRESET, point_index, PRESET),
    )
    outline_aji, without_loss, with_loss = (
        context.evaluate_stages("monuseg", model=model, mpp=MPP)[1]["aji"] for model in models
    )
    yield Row(
        paper="Qu 2019",
        command=f"`train --config {PRESET}`",
        metric=f"`monuseg`: AJI; {outline_aji:.3f} with outlines",
        without_field=without_loss,
        with_field=with_loss,
        published="close to outlines",
        target=TARGET_FRACTION * outline_aji,
    )
