"""`pathseg segment`."""

from argparse import Namespace

from pathseg.cli.commands.batch import find_command_inputs, run_batch
from pathseg.cli.commands.common import load_command_settings
from pathseg.methods.registry import create_tissue_method


def run_command(options: Namespace) -> int:
    """Label the tissue of each input."""
    settings = load_command_settings(options, hmrf={"fit": options.fit})
    return run_batch(options, find_command_inputs(options), create_tissue_method(settings))
