"""`pathseg tune`."""

from argparse import Namespace

from pathseg.cli.commands.common import (
    collect_dataset_sections,
    load_command_settings,
    print_validation_scores,
)
from pathseg.cli.output.progress import PhaseDisplay
from pathseg.training.tuning.driver import tune_bundle


def run_command(options: Namespace) -> int:
    """Fit a model's CRFs and calibration, and print its validation scores."""
    settings = load_command_settings(options, **collect_dataset_sections(options))
    with PhaseDisplay() as display:
        bundle, table = tune_bundle(
            options.dataset,
            settings,
            display,
            output_directory=options.out,
            split=options.split,
            only_ood=options.only_ood,
        )
    print_validation_scores(bundle, table)
    return 0
