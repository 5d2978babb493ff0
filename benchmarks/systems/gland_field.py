"""Benign against malignant glands, each with the diagnosis of its image.

The field learns from the validation split of `ebhi-seg`, on which the network was not trained.
`glas` has only a test split, so `--split val` scores those same images.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from accuracy import DEFAULT_MPP, IS_MALIGNANT

from examples.gland_field import EDGE_WEIGHT, MODEL, GlandField, GlandGraph, join_graphs
from examples.gland_objects import Glands, find_glands
from pathseg.typing import Mask
from systems import Context, Row, link_example

DATASET_BY_SPLIT = {"val": "ebhi-seg", "test": "glas"}
MIN_SPECIFICITY = 0.9
MALIGNANT_WEIGHTS = np.exp(np.linspace(-8, 8, 321))


def find_diagnosed_glands(
    context: Context, split: str, model: str
) -> tuple[list[Glands], list[bool]]:
    """Return the glands of each image of `split`, and whether its diagnosis is malignant."""
    dataset = DATASET_BY_SPLIT[split]
    rows = [row for row in context.read_index(dataset, split) if row["diagnosis"] in IS_MALIGNANT]
    images = find_glands(
        [row["image"] for row in rows],
        context.work_directory / "glands" / Path(model).name / dataset,
        model=model,
        mpp=DEFAULT_MPP[dataset],
        workers=context.workers,
    )
    return images, [IS_MALIGNANT[row["diagnosis"]] for row in rows]


def compute_sensitivity(
    field: GlandField, graph: GlandGraph, is_malignant: Mask, edge_weight: float
) -> float:
    """Sweep the class weight, and return the best sensitivity at `MIN_SPECIFICITY` or more."""
    labellings = [
        field.classify_glands(graph, malignant_weight=weight, edge_weight=edge_weight)
        for weight in MALIGNANT_WEIGHTS
    ]
    is_correct = np.equal(labellings, is_malignant)
    is_specific = is_correct[:, ~is_malignant].mean(axis=1) >= MIN_SPECIFICITY
    return is_correct[is_specific][:, is_malignant].mean(axis=1).max(initial=0)


def measure_rows(context: Context) -> Iterator[Row]:
    dataset = DATASET_BY_SPLIT[context.split]
    # `epithelium` has no class `tumour`, so its glands are classified by shape, as in the paper.
    for model in [context.model] if context.model else ["epithelium", MODEL]:
        field = GlandField.fit(*join_graphs(*find_diagnosed_glands(context, "val", model)))
        graph, is_malignant = join_graphs(*find_diagnosed_glands(context, context.split, model))
        yield Row(
            paper="Monaco 2010",
            command=f"{link_example('gland_field')} `--model {model}`",
            metric=f"`{dataset}`: sensitivity at specificity {MIN_SPECIFICITY:.2f}",
            without_field=compute_sensitivity(field, graph, is_malignant, 0),
            with_field=compute_sensitivity(field, graph, is_malignant, EDGE_WEIGHT),
            published="0.87, prostate",
            target=0.87,
        )
