"""Tables on stdout, and the quantities in their cells."""

from collections.abc import Sequence

from pathseg.cli.output.log import escape_control_characters

_UNLIMITED_WIDTH = 100_000  # columns; a cell is never wrapped or cut, so that it can be copied


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns. Cells are plain text, and a row may be shorter than `header`."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*map(escape_control_characters, header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(escape_control_characters, row))
    console = Console(width=_UNLIMITED_WIDTH, markup=False, emoji=False, highlight=False)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


def format_duration(seconds: float) -> str:
    """Format `seconds` in s, min or h, with two or three digits."""
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def format_byte_count(byte_count: float) -> str:
    """Format `byte_count` in MB or GB."""
    if byte_count < 1e9:
        return f"{byte_count / 1e6:.1f} MB"
    return f"{byte_count / 1e9:.1f} GB"
