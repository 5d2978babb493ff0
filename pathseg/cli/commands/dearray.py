"""`pathseg dearray`."""

from argparse import Namespace

from pathseg.cli.commands.batch import find_command_inputs, run_batch
from pathseg.cli.commands.common import load_command_settings
from pathseg.jobs.core_job import CoreJob
from pathseg.methods.registry import create_dearray_method


def run_command(options: Namespace) -> int:
    """Find and name the cores of each input."""
    method = create_dearray_method(load_command_settings(options))
    return run_batch(options, find_command_inputs(options), method, CoreJob)
