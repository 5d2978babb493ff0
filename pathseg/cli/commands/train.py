"""`pathseg train`."""

from argparse import Namespace

from pathseg.cli.commands.common import (
    collect_dataset_sections,
    load_command_settings,
    print_validation_scores,
)
from pathseg.cli.output.progress import PhaseDisplay
from pathseg.training.driver import train_bundle
from pathseg.utils.allocator import enable_memory_reuse


def run_command(options: Namespace) -> int:
    """Train a model, and print its validation scores."""
    enable_memory_reuse()
    settings = load_command_settings(options, **collect_dataset_sections(options))
    with PhaseDisplay() as display:
        bundle, table = train_bundle(options.dataset, options.out, settings, display)
    print_validation_scores(bundle, table)
    return 0
