"""The reference of the Python API, from the signatures and numpydoc of the public names."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import groupby
from typing import Any

from numpydoc.docscrape import NumpyDocString, Parameter

import pathseg
from docs.generator.markdown import format_code_block, format_heading_link, format_table

SOURCE = "the docstrings"

_INTRODUCTION = """\
These are the public names; all others may change in any release. The guides to
[Python](../api.md) and to [random fields](../fields.md) show them in use. `**settings` stands for
any of the [settings](settings.md)."""
_LIST_SECTIONS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns")
_MAX_SIGNATURE_LENGTH = 80
_MARKDOWN_BY_RST_PATTERN = {
    r"``": "`",
    r"(?m)^\.\. \[(\d+)\]": r"\1.",
    r"\[(\d+)\]_": r"[\1]",
    r":DOI:`([^`]+)`": r"doi:\1",
}


def render_page() -> Iterator[str]:
    """Yield the blocks of the page."""
    yield "# Python API"
    yield _INTRODUCTION
    for module in (pathseg, pathseg.cells, pathseg.fields):
        objects = {
            name: value
            for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name))
            if not inspect.ismodule(value := getattr(module, name))
        }
        yield f"## Module {module.__name__}"
        yield format_table(
            ["name", "purpose"],
            (
                [format_heading_link(name, text=f"`{name}`"), _get_summary(value)]
                for name, value in objects.items()
            ),
        )
        for name, value in objects.items():
            yield f"### {name}"
            if inspect.isclass(value):
                yield from _render_class(value)
            else:
                yield from _render_function(f"{module.__name__}.{name}", value)


def _render_class(cls: type) -> Iterator[str]:
    yield from _render_docstring(_parse_docstring(cls))
    if issubclass(cls, Exception):  # its methods serve only the command line
        return
    members = {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if not name.startswith("_") and base.__module__.startswith("pathseg")
    }
    for name, member in members.items():
        if isinstance(member, property | cached_property) and member.__doc__:
            yield f"#### {cls.__name__}.{name}"
            yield from _render_docstring(_parse_docstring(member))
        elif inspect.isfunction(member) and member.__doc__:
            yield f"#### {cls.__name__}.{name}"
            yield from _render_function(f"{cls.__name__}.{name}", member)


def _render_function(name: str, function: Callable[..., Any]) -> Iterator[str]:
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    docstring = _parse_docstring(function)
    _check_parameter_names(name, docstring, parameters)
    arguments = inspect.Signature(parameters).format(max_width=_MAX_SIGNATURE_LENGTH - len(name))
    arguments = re.sub(r"<class '(\w+)'>", r"\1", arguments)  # a default such as `map`
    yield format_code_block("py", [name + arguments])
    yield from _render_docstring(docstring)


def _check_parameter_names(
    name: str, docstring: NumpyDocString, parameters: list[inspect.Parameter]
) -> None:
    """Raise `LookupError` if `docstring` lists parameters, but not those of the signature."""
    documented_names = {
        word for entry in docstring["Parameters"] for word in re.findall(r"\w+", entry.name)
    }
    expected_names = {parameter.name for parameter in parameters}
    mismatches = documented_names ^ expected_names
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        # A docstring may list the keywords that it collects, in place of the parameter itself.
        mismatches = expected_names - documented_names - {parameters[-1].name}
    if documented_names and mismatches:
        raise LookupError(f"The docstring and signature of {name} differ in {sorted(mismatches)}.")


def _render_docstring(docstring: NumpyDocString) -> Iterator[str]:
    for section in ("Summary", "Extended Summary"):
        if docstring[section]:
            yield _convert_rst(docstring[section])
    for section in (*_LIST_SECTIONS, "Notes", "Examples", "References"):
        if not docstring[section]:
            continue
        yield f"**{section}**"
        if section in _LIST_SECTIONS:
            yield "\n".join(map(_format_entry, docstring[section]))
        elif section == "Examples":
            yield from _render_examples(docstring[section])
        else:
            yield _convert_rst(docstring[section])


def _render_examples(lines: list[str]) -> Iterator[str]:
    for has_text, group in groupby(lines, bool):
        if has_text:
            paragraph = list(group)
            is_doctest = paragraph[0].startswith(">>>")
            yield format_code_block("pycon", paragraph) if is_doctest else _convert_rst(paragraph)


def _format_entry(entry: Parameter) -> str:
    """Format a parameter, an attribute, a return value or an exception as a list item."""
    term = ": ".join(filter(None, [entry.name and f"`{entry.name}`", _convert_rst([entry.type])]))
    description = _convert_rst(entry.desc).replace("\n", "\n  ")
    return f"- {term}. {description}".rstrip()


def _parse_docstring(value: Any) -> NumpyDocString:
    return NumpyDocString(inspect.getdoc(value) or "")


def _get_summary(value: Any) -> str:
    return _convert_rst(_parse_docstring(value)["Summary"])


def _convert_rst(lines: list[str]) -> str:
    """Convert the inline reStructuredText of a docstring's `lines` to Markdown."""
    text = "\n".join(lines)
    for pattern, replacement in _MARKDOWN_BY_RST_PATTERN.items():
        text = re.sub(pattern, replacement, text)
    return text
