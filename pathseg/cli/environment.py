"""Options and settings from `PATHSEG_*` environment variables. The command line overrides them."""

import difflib
import json
import os
import re
from contextlib import suppress
from typing import Any

from pathseg.errors import UsageError

_PREFIX = "PATHSEG_"
_OPTION_NAMES = ("out", "config", "log_format", "traceback", "watch", "dry_run")  # not settings
# Kubernetes sets such variables for a service that is called pathseg.
_KUBERNETES_NAME = re.compile("(^|_)(port|service)(_|$)")
# Settings with a choice of integers, which pydantic does not convert from a string.
_INTEGER_LITERAL_KEYS = {"connectivity", "coarsest_stride", "detail_stride"}
_TRUE_WORDS = {"1", "true", "yes", "on"}
_FALSE_WORDS = {"0", "false", "no", "off"}
_MIN_MISSPELLING_SIMILARITY = 0.8


def read_variable(name: str) -> str | None:
    """Return the value of `PATHSEG_<name>`, or None if it is unset or blank."""
    return os.environ.get(_PREFIX + name.upper(), "").strip() or None


def read_boolean_variable(name: str) -> bool:
    """Return the truth value of `PATHSEG_<name>`; False if it is unset."""
    value = (read_variable(name) or "false").lower()
    if value not in _TRUE_WORDS | _FALSE_WORDS:
        raise UsageError(f"{_PREFIX}{name.upper()} cannot be {value!r}. Give true or false.")
    return value in _TRUE_WORDS


def read_environment_settings() -> dict[str, Any]:
    """Read and validate the settings: `PATHSEG_DENSE__EDGE_WEIGHT` is `dense.edge_weight`."""
    from pathseg.settings.error_messages import validate_values
    from pathseg.settings.schema import Settings

    values: dict[str, Any] = {}
    for variable in sorted(os.environ):
        if not variable.upper().startswith(_PREFIX):
            continue
        name = variable[len(_PREFIX) :].lower()
        text = os.environ[variable].strip()
        if not text or name in _OPTION_NAMES or _KUBERNETES_NAME.search(name):
            continue
        section, _, key = name.partition("__")
        if section not in Settings.model_fields:
            _reject_misspelling(variable, name)
        elif key:
            values[section] = values.get(section, {}) | {key: _parse_value(text, key)}
        else:
            values[name] = _parse_value(text, name)
    validate_values(Settings, values, f"the {_PREFIX}* variables")
    return values


def _parse_value(text: str, key: str) -> Any:
    """Parse a list, a table or an integer choice as JSON; leave other `text` to the schema."""
    if text[0] in "[{" or key in _INTEGER_LITERAL_KEYS:
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _reject_misspelling(variable: str, name: str) -> None:
    """Raise `UsageError` if `name`, the lower-case end of `variable`, is nearly a setting's."""
    from pathseg.settings.error_messages import list_dotted_names
    from pathseg.settings.schema import Settings

    valid_names = [dotted.replace(".", "__") for dotted in list_dotted_names(Settings)]
    valid_names += _OPTION_NAMES
    suggestions = difflib.get_close_matches(name, valid_names, 1, _MIN_MISSPELLING_SIMILARITY)
    suggestions += [valid for valid in valid_names if valid.partition("__")[2] == name]
    if suggestions:
        raise UsageError(
            f"{variable} is not a setting. Did you mean {_PREFIX}{suggestions[0].upper()}?"
        )
