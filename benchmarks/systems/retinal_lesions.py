"""Sensitivity and precision, in pixels, for each kind of lesion on IDRiD."""

from collections.abc import Iterator

import pathseg
from systems import Context, Row
from systems.training import train_once

PRESET = "retinal-lesions"


def measure_rows(context: Context) -> Iterator[Row]:
    model = train_once(context, PRESET, context.data_directory, PRESET)
    stages = pathseg.evaluate(
        context.data_directory,
        model=model,
        config=PRESET,
        split=context.split,
        workers=context.workers,
    )["stages"]
    for network, refined in zip(stages[0]["classes"][1:], stages[-1]["classes"][1:], strict=True):
        for metric in ("sensitivity", "precision"):
            yield Row(
                paper="Razieh 2016; Playout 2018",
                command=f"`train --config {PRESET}`",
                metric=f"`idrid`, {network['name']}: {metric}",
                without_field=network[metric] or 0,  # precision is null if nothing is predicted
                with_field=refined[metric] or 0,
                published="0.82" if metric == "sensitivity" else "",
            )
