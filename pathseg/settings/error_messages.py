"""Turning pydantic's validation errors into messages that name the setting and a remedy."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pathseg.errors import UsageError


def validate_values[Model: BaseModel](
    model: type[Model], values: Mapping[str, Any], source: str
) -> Model:
    """Build `model` from `values`, which came from the file or options called `source`.

    Raises a `UsageError` that describes every invalid value. Its `parameter` is the first one.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors()
        descriptions = " ".join(_describe_error(model, detail) for detail in details)
        parameter = _get_dotted_name(details[0]) or None
        raise UsageError(f"{source}: {descriptions}", parameter=parameter) from error


def suggest_choice(word: str, choices: Sequence[str]) -> str:
    """Return a sentence that offers the choice closest to `word`, or else all `choices`."""
    matches = difflib.get_close_matches(word.lower(), choices, n=1)
    if matches:
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from: {', '.join(choices)}."


def list_dotted_names(model: type[BaseModel]) -> list[str]:
    """List the fields of `model` and of its sections, as in "dense" and "dense.edge_weight"."""
    names = []
    for name, field in model.model_fields.items():
        names.append(name)
        field_type = field.annotation
        if get_args(field_type) or not isinstance(field_type, type):
            continue
        if issubclass(field_type, BaseModel):
            names += [f"{name}.{nested_name}" for nested_name in list_dotted_names(field_type)]
    return names


def _get_dotted_name(detail: ErrorDetails) -> str:
    """Return the name of the invalid field, without list indices; empty for the whole model."""
    return ".".join(part for part in detail["loc"] if isinstance(part, str))


def _describe_error(model: type[BaseModel], detail: ErrorDetails) -> str:
    name = _get_dotted_name(detail)
    value = detail["input"]
    match detail["type"]:
        case "extra_forbidden":
            valid_names = list_dotted_names(model)
            key = name.rpartition(".")[2]
            in_other_sections = [valid for valid in valid_names if valid.rpartition(".")[2] == key]
            suggestion = suggest_choice(name, in_other_sections or valid_names)
            return f"{name!r} is not a setting. {suggestion}"
        case "literal_error":
            quoted_choices = detail["ctx"]["expected"].split("'")[1::2]
            return f"{name} cannot be {value!r}. {suggest_choice(str(value), quoted_choices)}"
        case "missing":
            return f"{name} is missing."
    reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "The value should")
    if not name:
        return f"{reason}."
    return f"{name} cannot be {value!r}. {reason}."
