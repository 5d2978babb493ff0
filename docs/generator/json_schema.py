"""Describing the values that a JSON Schema accepts."""

from typing import Any

from docs.generator.markdown import format_heading_link

type Schema = dict[str, Any]

_BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def describe_values(schema: Schema, *, has_null: bool = True) -> str:
    """Describe the type, choices and range of `schema`. A named type links to its heading.

    `has_null` is false for TOML, in which a value can only be omitted.
    """
    match schema:
        case {"$ref": reference}:
            return format_heading_link(reference.rpartition("/")[2])
        case {"anyOf": alternatives}:
            return " or ".join(
                describe_values(alternative)
                for alternative in alternatives
                if has_null or alternative != {"type": "null"}
            )
        case {"enum": choices}:
            return ", ".join(f"`{choice}`" for choice in choices)
        case {"type": "array", "items": items}:
            return f"list of {describe_values(items)}"
        case {"type": "object", "additionalProperties": dict(values)}:
            return f"map to {describe_values(values)}"
        case {"type": "integer" | "number" as type_name}:
            return ", ".join([type_name, *_describe_constraints(schema)])
    return schema["type"]


def format_number(value: float) -> str:
    """Format `value` without an exponent or a zero fraction."""
    return f"{value:.10g}"


def _describe_constraints(schema: Schema) -> list[str]:
    bounds = {key: format_number(schema[key]) for key in _BOUND_SYMBOLS if key in schema}
    if bounds.keys() == {"minimum", "maximum"}:
        constraints = [f"{bounds['minimum']} to {bounds['maximum']}"]
    else:
        constraints = [f"{_BOUND_SYMBOLS[key]} {bound}" for key, bound in bounds.items()]
    if "multipleOf" in schema:
        constraints.append(f"a multiple of {schema['multipleOf']}")
    return constraints
