"""`pathseg cells`."""

from argparse import Namespace

from pathseg.cli.commands.batch import find_command_inputs, run_batch
from pathseg.cli.commands.common import load_command_settings
from pathseg.jobs.cell_job import CellJob
from pathseg.methods.registry import create_cell_method


def run_command(options: Namespace) -> int:
    """Detect, classify and score the cells of each input."""
    settings = load_command_settings(
        options,
        ihc={
            "marker": options.marker,
            "compartment": options.compartment,
            "thresholds": options.thresholds,
            "tumour_class": options.tumour_class,
        },
        cells={"refine": options.stages, "classifier": options.classifier},
    )
    return run_batch(options, find_command_inputs(options), create_cell_method(settings), CellJob)
