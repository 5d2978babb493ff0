"""Single benign glands, before and after the ring CRF. `--split val` scores `ebhi-seg`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from accuracy import DEFAULT_MPP
from glands import read_true_objects

from examples.gland_objects import find_glands
from examples.gland_rings import MODEL, refine_glands
from pathseg.metrics.objects import compute_object_dice, count_object_dice
from systems import Context, Row, link_example

BENIGN_DIAGNOSES = {"benign", "normal", "polyp", "serrated-adenoma"}


def measure_rows(context: Context) -> Iterator[Row]:
    model = context.model or MODEL
    dataset = "glas" if context.split == "test" else "ebhi-seg"
    rows = [row for row in context.read_index(dataset) if row["diagnosis"] in BENIGN_DIAGNOSES]
    images = find_glands(
        [row["image"] for row in rows],
        context.work_directory / "gland-rings" / Path(model).name / dataset,
        model=model,
        mpp=DEFAULT_MPP[dataset],
        workers=context.workers,
    )
    counts = [
        [
            count_object_dice(stage.rasterise_outlines(), read_true_objects(row["mask"]))
            for stage in (glands, refine_glands(row["image"], glands))
        ]
        for row, glands in zip(rows, images, strict=True)
    ]
    without_field, with_field = compute_object_dice(np.sum(counts, axis=0))
    yield Row(
        paper="Fu 2014",
        command=link_example("gland_rings"),
        metric=f"`{dataset}`, benign: object Dice",
        without_field=without_field,
        with_field=with_field,
        published="0.875, other images",
        target=0.875,
    )
