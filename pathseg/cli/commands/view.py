"""`pathseg view`."""

from argparse import Namespace

from pathseg.napari.launch import launch_viewer


def run_command(options: Namespace) -> int:
    """Open napari with the pathseg dock, and return when it is closed."""
    launch_viewer(options.source, slide=options.slide, mpp=options.mpp)
    return 0
