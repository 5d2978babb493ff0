import shlex

import pytest

from pathseg.cli.help_texts import COMMANDS
from pathseg.cli.parser import parse_arguments


@pytest.mark.parametrize("command", COMMANDS)
def test_help_opens_with_a_description_and_valid_examples(command, capsys):
    with pytest.raises(SystemExit):
        parse_arguments([command, "--help"])
    description, examples, usage, options, *_ = capsys.readouterr().out.split("\n\n")
    assert description.split() == COMMANDS[command].description.split()
    assert "usage" in usage
    assert options.count("--") == 1  # only --help is in no group
    for example in examples.splitlines()[1:]:
        assert parse_arguments(shlex.split(example)[1:]).command == command
