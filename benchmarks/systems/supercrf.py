"""Cell classes by the cell-graph CRF, with the tissue model's regions."""

from collections.abc import Iterator

from cells import evaluate_cell_classes

from systems import Context, Row


def measure_rows(context: Context) -> Iterator[Row]:
    model = context.model or "cell-types"
    stages = evaluate_cell_classes(context.data_directory, "puma", context.split, model)["stages"]
    yield Row(
        paper="Zormpas-Petridis 2019",
        command=f"`cells --model {model}`",
        metric="`puma`: accuracy of cell classes",
        without_field=1 - stages[0]["wrong_class_share"],
        with_field=1 - stages[-1]["wrong_class_share"],
        published="0.965, melanoma",
    )
