"""The nucleus of a cervical cell, by an MRF on superpixels. Dice is a mean over the images."""

from collections.abc import Iterator

import numpy as np
from hidden_mrf import compute_dice
from problems import load_labelled_images, read_rgb

from examples.superpixel_mrf import segment_nucleus
from systems import Context, Row, link_example


def measure_rows(context: Context) -> Iterator[Row]:
    scores = [
        [
            compute_dice(segment_nucleus(read_rgb(path), use_field=use_field), true_mask > 0)
            for use_field in (False, True)
        ]
        for path, true_mask in load_labelled_images(
            context.data_directory / "herlev", context.split
        )
    ]
    without_field, with_field = np.mean(scores, axis=0)
    yield Row(
        paper="Zhao 2016",
        command=link_example("superpixel_mrf"),
        metric="`herlev`: nucleus Dice",
        without_field=without_field,
        with_field=with_field,
        published="0.93",
        target=0.93,
    )
