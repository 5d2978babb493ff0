"""`pathseg import`."""

from argparse import Namespace

from pathseg.cli.output.log import log_event
from pathseg.training.onnx.model_import import ImportSettings, import_bundle


def run_command(options: Namespace) -> int:
    """Convert another framework's model to a bundle."""
    import_options = {name: getattr(options, name) for name in ImportSettings.model_fields}
    bundle, description = import_bundle(options.source, options.out, **import_options)
    log_event("notice", f"{description} Wrote the model to {bundle.directory}.")
    return 0
