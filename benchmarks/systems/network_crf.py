"""Glands by a network with the grid and dense CRFs."""

from collections.abc import Iterator

from systems import Context, Row


def measure_rows(context: Context) -> Iterator[Row]:
    model = context.model or "epithelium"
    network, refined = context.evaluate_stages("ebhi-seg", model=model, mpp=1.4)
    for title, key in {"Dice": "dice", "boundary F": "boundary_f"}.items():
        yield Row(
            paper="Wang 2016; Liang 2018",
            command=f"`segment --model {model}`",
            metric=f"`ebhi-seg`: {title}",
            without_field=network["classes"][1][key],
            with_field=refined["classes"][1][key],
        )
