"""What the command lines of the examples have in common."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pathseg import PathsegError
from pathseg.cli.parameter_names import format_option


def create_parser(docstring: str | None) -> argparse.ArgumentParser:
    """Return a parser whose help is a script's `docstring`, with its line breaks."""
    return argparse.ArgumentParser(
        description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def check_output_path(parser: argparse.ArgumentParser, input_path: Path, output_path: Path) -> None:
    """Exit with an error if `output_path` names the file `input_path`, or has no directory."""
    if not output_path.parent.is_dir():
        parser.error(f"--out: the directory {output_path.parent} does not exist; create it")
    if input_path.exists() and output_path.exists() and output_path.samefile(input_path):
        parser.error(f"--out would replace the input {input_path}; choose another path")


@contextmanager
def report_errors(parser: argparse.ArgumentParser, *, mpp_option: str = "--mpp") -> Iterator[None]:
    """Turn an error about the user's files or options into a message without a traceback."""
    try:
        yield
    except PathsegError as error:
        parser.error(error.format_message(format_option).replace("--mpp", mpp_option))
    except OSError as error:
        parser.error(str(error))
