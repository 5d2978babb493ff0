"""`pathseg demo`."""

import shlex
from argparse import Namespace
from functools import partial
from importlib import import_module

from pathseg.batch.demo import SAMPLE_DESCRIPTION, SAMPLE_FILE, write_demo_slide
from pathseg.cli.output.log import log_event
from pathseg.cli.parser import build_parser
from pathseg.results.file_names import REPORT_HTML
from pathseg.utils.jit import notify_first_compilation

_COMPILATION_NOTICE = "Compiling for this computer, once. It takes under a minute."


def run_command(options: Namespace) -> int:
    """Write the sample slide into the output directory, and run a study's commands on it."""
    slide_path = options.out / SAMPLE_FILE
    # An earlier demo may have used other models.
    overwrite = ["--overwrite"] if slide_path.exists() else []
    write_demo_slide(slide_path)
    log_event("notice", SAMPLE_DESCRIPTION)
    # An absolute path cannot be taken for an option.
    slide, output_directory = str(slide_path.absolute()), str(options.out.absolute())
    commands = [
        ["segment", slide, "-o", output_directory, "--export", "png", *overwrite],
        [
            "cells",
            slide,
            "-o",
            output_directory,
            "--stain",
            "ihc",
            "--compartment",
            "cytoplasm",
            *overwrite,
        ],
        ["measure", output_directory],
    ]
    with notify_first_compilation(partial(log_event, "notice", _COMPILATION_NOTICE)):
        for arguments in commands:
            if exit_status := _run_step(arguments):
                return exit_status
    log_event("notice", f"Open {options.out / REPORT_HTML} in a browser to see the result.")
    return 0


def _run_step(arguments: list[str]) -> int:
    """Show the command in `arguments` as a user would type it, run it, and return its status."""
    log_event("notice", f"$ pathseg {shlex.join(arguments)}")
    options = build_parser().parse_args(arguments)
    options.config = None
    options.watch = False
    options.restart_state = None
    return import_module(f"pathseg.cli.commands.{options.command}").run_command(options)
