"""Retinal vessels by a network and a dense CRF, on a camera that the model has not learned from."""

from collections.abc import Iterator

from systems import Context, Row


def measure_rows(context: Context) -> Iterator[Row]:
    model = context.model or "vessels"
    network, refined = context.evaluate_stages("drive", model=model)
    for title, key in {"Dice": "dice", "boundary F": "boundary_f"}.items():
        yield Row(
            paper="Orlando 2014; Zhou 2017",
            command=f"`segment --model {model}`",
            metric=f"`drive`: {title}",
            without_field=network["classes"][1][key],
            with_field=refined["classes"][1][key],
        )
