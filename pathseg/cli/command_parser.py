"""An argument parser whose help opens with a description and examples, and groups the options."""

import shutil
import textwrap
from argparse import ArgumentParser
from typing import Any, NoReturn, override

from pathseg.cli.help_texts import HelpText
from pathseg.cli.output.log import log_options
from pathseg.errors import UsageError

_MAX_TEXT_WIDTH = 100


class CommandParser(ArgumentParser):
    """The parser of a command. Add each argument to one of its groups; empty ones are not shown."""

    def __init__(self, *, help_text: HelpText | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._help_text = help_text
        self.inputs = self.add_argument_group("input")
        self.labels = self.add_argument_group("labels")
        self.analysis = self.add_argument_group("analysis")
        self.outputs = self.add_argument_group("output")
        self.execution = self.add_argument_group("execution")

    def shorten_usage(self) -> None:
        """Show only the positional and required arguments in the usage line."""
        formatter = self.formatter_class(prog=self.prog)
        actions = [
            action for action in self._actions if action.required or not action.option_strings
        ]
        formatter.add_usage(None, actions, [], prefix="")
        self.usage = f"{formatter.format_help().strip()} [options]"

    @override
    def format_help(self) -> str:
        if self._help_text is None:
            return super().format_help()
        width = min(shutil.get_terminal_size().columns - 2, _MAX_TEXT_WIDTH)
        description = textwrap.fill(self._help_text.description, width)
        examples = textwrap.indent("\n".join(self._help_text.examples), "  ")
        return f"{description}\n\nexample:\n{examples}\n\n{super().format_help()}"

    @override
    def error(self, message: str) -> NoReturn:
        """Raise `UsageError` under --log-format json, where argparse's text would break the log."""
        if log_options.is_json:
            raise UsageError(message)
        super().error(message)
