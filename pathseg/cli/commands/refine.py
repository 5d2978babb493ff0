"""`pathseg refine`."""

from argparse import Namespace
from contextlib import closing

from pathseg.cli.commands.batch import run_batch
from pathseg.cli.commands.common import load_command_settings
from pathseg.inputs.discovery import find_one_input
from pathseg.methods.registry import create_maps_method
from pathseg.settings.schema import MapSettings


def run_command(options: Namespace) -> int:
    """Refine another tool's score maps of one image with the dense CRF."""
    map_options = {name: getattr(options, name) for name in MapSettings.model_fields}
    settings = load_command_settings(options, maps=map_options)
    with closing(create_maps_method(options.sources, settings)) as method:
        return run_batch(options, [find_one_input(options.image, options.out)], method)
