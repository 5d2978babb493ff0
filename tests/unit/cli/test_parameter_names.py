import re
from pathlib import Path

import pathseg
from pathseg.cli.parameter_names import format_option
from pathseg.cli.parser import build_parser
from pathseg.errors import Parameter
from pathseg.settings.error_messages import list_dotted_names
from pathseg.settings.schema import Settings


def test_every_parameter_in_a_message_is_an_option_or_a_setting():
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    valid_spellings = {flag for parser in commands for flag in parser._option_string_actions}
    valid_spellings.update(f"{name} (in a --config file)" for name in list_dotted_names(Settings))
    names = {
        name
        for path in Path(pathseg.__file__).parent.rglob("*.py")
        for name in re.findall(r"\bParameter\(['\"]([\w.]+)", path.read_text())
    }
    assert "mpp" in names
    assert {format_option(Parameter(name)) for name in names} <= valid_spellings
