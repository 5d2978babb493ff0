"""Networks that are trained through a CRF, against one that is not; 150 seconds each."""

from collections.abc import Iterator

from learning import run_experiment

from systems import Context, Row

PAPERS = {"crf-as-layer": "Fu 2016", "multi-scale": "Li 2020", "hcrf": "Sun 2020"}


def measure_rows(context: Context) -> Iterator[Row]:
    def score_stages(name: str) -> list[float]:
        stages, _ = run_experiment(
            name, context.data_directory, context.work_directory, context.split
        )
        return [stage["classes"][1]["dice"] for stage in stages]

    plain_network_dice = score_stages("no-layers")[0]
    for preset, paper in PAPERS.items():
        yield Row(
            paper=paper,
            command=f"`train --config {preset}`",
            metric="`ebhi-seg`: Dice",
            without_field=plain_network_dice,
            with_field=score_stages(preset)[-1],
        )
