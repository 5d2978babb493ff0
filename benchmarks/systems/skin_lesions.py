"""Three networks fused in one dense CRF on ISIC 2017, against the best of them and their mean."""

from collections.abc import Iterator

import numpy as np
from hidden_mrf import compute_dice
from PIL import Image
from problems import read_rgb

from examples.skin_lesions import average_probabilities, fuse_probabilities, predict_probabilities
from systems import Context, Row, link_example
from systems.training import train_once

MODEL_MPPS = (1.5, 2, 3)


def measure_rows(context: Context) -> Iterator[Row]:
    index_path = context.data_directory / "isic2017" / "index.csv"
    models = [
        train_once(context, f"skin-lesions-{mpp}", index_path, "skin-lesions", mpp=mpp)
        for mpp in MODEL_MPPS
    ]
    dice_scores = []
    for row in context.read_index("isic2017"):
        rgb = read_rgb(row["image"])
        truth = np.asarray(Image.open(row["mask"])) > 0
        maps = [predict_probabilities(rgb, model, context.workers) for model in models]
        outputs = [*maps, average_probabilities(maps), fuse_probabilities(rgb, maps)]
        masks = [probabilities[..., 1] > 0.5 for probabilities in outputs]
        dice_scores.append([compute_dice(mask, truth) for mask in masks])
    *single_scores, average_score, fused_score = np.mean(dice_scores, axis=0)
    for baseline, score in (("best network", max(single_scores)), ("their mean", average_score)):
        yield Row(
            paper="Qiu 2020",
            command=link_example("skin_lesions"),
            metric=f"`isic2017`: Dice, against {baseline}",
            without_field=score,
            with_field=fused_score,
            published="0.941",
            target=0.92,
        )
