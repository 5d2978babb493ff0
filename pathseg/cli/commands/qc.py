"""`pathseg qc`."""

from argparse import Namespace

from pathseg.cli.commands.batch import find_command_inputs, run_batch
from pathseg.cli.commands.common import load_command_settings
from pathseg.jobs.qc_job import QcJob
from pathseg.methods.registry import create_qc_method


def run_command(options: Namespace) -> int:
    """Map the usable tissue and the artefacts of each input, and measure its focus and stain."""
    method = create_qc_method(load_command_settings(options))
    return run_batch(options, find_command_inputs(options), method, QcJob)
