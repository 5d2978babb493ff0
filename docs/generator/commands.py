"""The reference of commands, from the argument parser and its help texts."""

import argparse
from collections.abc import Iterator, Sequence

from docs.generator.markdown import (
    escape_text,
    format_code_block,
    format_heading_link,
    format_table,
)
from docs.generator.settings import find_setting, format_setting_link
from pathseg.cli.help_texts import COMMANDS
from pathseg.cli.parser import build_parser

SOURCE = "pathseg/cli/"

_INTRODUCTION = """\
`pathseg COMMAND --help` prints the same text, and `pathseg --version` the version. Most options
stand for a [setting](settings.md), whose entry has more detail. The
[exit status](../segmenting.md#statuses) says whether every input succeeded."""
_GUIDES_BY_COMMAND = {
    "demo": "getting-started.md",
    "qc": "quality-control.md",
    "dearray": "microarrays.md",
    "segment": "segmenting.md",
    "cells": "cells.md",
    "measure": "measuring.md",
    "refine": "refining.md",
    "export": "exports.md",
    "train": "training.md",
    "tune": "training.md#tuning",
    "evaluate": "evaluating.md",
    "import": "own-models.md",
    "view": "viewer.md",
    "info": "formats.md",
    "models": "segmenting.md#models",
    "schema": "outputs.md#summaryjson",
}
# The sections that a command's options set. The options of other commands are not settings.
_SECTIONS_BY_COMMAND = {
    "qc": ("tissue",),
    "dearray": ("tissue",),
    "segment": ("tissue", "hmrf"),
    "cells": ("tissue", "cells", "ihc"),
    "measure": ("measurement", "ihc"),
    "refine": ("tissue", "maps"),
    "export": (),
    "train": ("train", "labels"),
    "tune": ("train", "labels"),
    "evaluate": ("train", "labels"),
}


def render_page() -> Iterator[str]:
    """Yield the blocks of the page."""
    (subparsers,) = (
        action
        for action in build_parser()._actions
        if isinstance(action, argparse._SubParsersAction)
    )
    yield "# Commands"
    yield _INTRODUCTION
    yield format_table(
        ["command", "purpose"],
        (
            [format_heading_link(f"pathseg {name}", text=f"`{name}`"), help_text.summary]
            for name, help_text in COMMANDS.items()
        ),
    )
    for name, parser in subparsers.choices.items():
        yield from _render_command(name, parser)


def _render_command(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    help_text = COMMANDS[name]
    actions = [action for group in parser._action_groups for action in group._group_actions]
    actions = [action for action in actions if action.dest != "help"]
    actions.sort(key=lambda action: (bool(action.option_strings), not action.required))
    required_arguments = [
        _format_argument(action, action.option_strings[:1])
        for action in actions
        if action.required or not action.option_strings
    ]
    yield f"## pathseg {name}"
    yield f"{help_text.description} See [the guide](../{_GUIDES_BY_COMMAND[name]})."
    yield format_code_block("text", [" ".join(["pathseg", name, *required_arguments, "[options]"])])
    yield format_code_block("sh", help_text.examples)
    yield format_table(
        ["argument", "meaning", "setting"], (_format_row(name, action) for action in actions)
    )


def _format_row(command: str, action: argparse.Action) -> list[str]:
    setting = None
    if command in _SECTIONS_BY_COMMAND:
        setting = find_setting(action.option_strings, _SECTIONS_BY_COMMAND[command])
    return [
        f"`{_format_argument(action, action.option_strings)}`",
        escape_text((action.help or "") % vars(action)),
        format_setting_link(setting) if setting else "",
    ]


def _format_argument(action: argparse.Action, flags: Sequence[str]) -> str:
    metavar = action.metavar or action.dest.upper()
    value = {0: "", "+": f"{metavar}...", "?": f"[{metavar}]"}.get(action.nargs, metavar)
    return f"{', '.join(flags)} {value}".strip()
