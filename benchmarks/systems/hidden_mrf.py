"""The unsupervised fields, on blood smears. Each class takes the meaning of most of its pixels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from hidden_mrf import compute_dice, score_segmenter, segment_with_hmrf
from problems import load_labelled_images, read_rgb

from pathseg.cells.cytology import NUCLEUS, SmearModel
from systems import Context, Row

PAPERS = {
    "gmm-hmrf": "Su 2019; Dholey 2018",
    "mrf-clustering": "Meas-Yedid 2002",
    "fuzzy-mrf": "Zou 2009",
    "hidden-fields": "Bioucas-Dias 2014",
}
TRUE_NUCLEUS_LABEL = 2


def measure_rows(context: Context) -> Iterator[Row]:
    images = load_labelled_images(context.data_directory / "wbc", context.split)
    for preset, paper in PAPERS.items():
        segmenter = partial(segment_with_hmrf, config=preset, workers=context.workers)
        yield Row(
            paper=paper,
            command=f"`segment --config {preset}`",
            metric="`wbc`: accuracy",
            without_field=score_segmenter(partial(segmenter, hmrf={"coupling": 0}), images)[0],
            with_field=score_segmenter(segmenter, images)[0],
        )

    scores = []
    for path, true_mask in images:
        rgb = read_rgb(path)
        model = SmearModel.fit([rgb])
        variants = replace(model, mixture=replace(model.mixture, coupling=0)), model
        masks = [variant.classify_pixels(rgb) == NUCLEUS for variant in variants]
        scores.append([compute_dice(mask, true_mask == TRUE_NUCLEUS_LABEL) for mask in masks])
    without_field, with_field = np.mean(scores, axis=0)
    yield Row(
        paper="Won 2004",
        command="`segment --model cytology`",
        metric="`wbc`: nucleus Dice",
        without_field=without_field,
        with_field=with_field,
    )
