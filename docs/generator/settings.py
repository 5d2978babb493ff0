"""The reference of settings, from their schema and its attribute docstrings."""

import inspect
import json
from collections.abc import Iterator, Sequence
from typing import Any

from docs.generator.json_schema import describe_values, format_number
from docs.generator.markdown import format_heading_link, format_table, read_attribute_docstrings
from pathseg.cli.parameter_names import format_option
from pathseg.errors import Parameter
from pathseg.settings.schema import DatasetSettings, DicomCode, Section, Settings

SOURCE = "pathseg/settings/schema.py"
TOP_LEVEL_HEADING = "Top level"

_INTRODUCTION = """\
Every setting can be given in a TOML file, as an environment variable, or as a keyword in Python.
[Configuration](../configuration.md) shows how, and which takes precedence. A name that ends in
`_um` is in µm, and one that ends in `_um2` is in µm²."""
_MODEL_DEFAULTS_NOTE = "A model's fitted values, in its `model.toml`, replace these defaults."
_NOTES_BY_SECTION = {
    "tissue": "See [the quality mask](../segmenting.md#the-quality-mask).",
    "grid": f"{_MODEL_DEFAULTS_NOTE} See [the grid CRF](../configuration.md#grid).",
    "dense": f"{_MODEL_DEFAULTS_NOTE} See [the dense CRF](../configuration.md#dense).",
    "hmrf": "See [Segmenting without training](../hmrf.md).",
    "maps": "See [Refining](../refining.md).",
    "cells": f"{_MODEL_DEFAULTS_NOTE} See [Cells](../cells.md#how-nuclei-are-segmented).",
    "ihc": "See [IHC](../cells.md#ihc).",
    "measurement": "See [Measuring](../measuring.md).",
    "dicom.codes.NAME": "`NAME` is a class. See [DICOM exports](../exports.md#dicom).",
    "labels": "See [Labelled data](../labels.md).",
    "datasets.NAME": "`outliers.NAME` has the same keys. "
    "See [several data sets](../labels.md#several-data-sets).",
    "train": "See [Training](../training.md). "
    "Cell models have [other defaults](../cell-models.md#settings).",
}
_NAMED_TABLES = {"dicom.codes.NAME": DicomCode, "datasets.NAME": DatasetSettings}


def render_page() -> Iterator[str]:
    """Yield the blocks of the page."""
    sections = _list_sections()
    yield "# Settings"
    yield _INTRODUCTION
    yield f"## {TOP_LEVEL_HEADING}"
    yield _format_settings_table(Settings)
    for name, section in sections.items():
        yield f"## [{name}]"
        yield f"{inspect.getdoc(section)} {_NOTES_BY_SECTION.get(name, '')}".strip()
        yield _format_settings_table(section)


def find_setting(flags: Sequence[str], section_names: tuple[str, ...]) -> str | None:
    """Return the dotted name of the setting that the option with `flags` sets, if there is one.

    The sections in `section_names` are searched in order, and then the top level.
    """
    sections = _list_sections()
    names = [f"{name}.{key}" for name in section_names for key in sections[name].model_fields]
    names += [name for name in Settings.model_fields if name not in sections]
    for name in names:
        option = format_option(Parameter(name))
        if not option.startswith("-"):  # error messages name no option for this setting
            option = format_option(Parameter(name.rpartition(".")[2]))
        if option in flags:
            return name
    return None


def format_setting_link(name: str) -> str:
    """Format a link from another reference page to the setting with the dotted `name`."""
    heading = name.rpartition(".")[0] or TOP_LEVEL_HEADING
    return format_heading_link(heading, text=f"`{name}`", page="settings.md")


def _list_sections() -> dict[str, type[Section]]:
    sections = {
        name: field.annotation
        for name, field in Settings.model_fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
    }
    return dict(sorted((sections | _NAMED_TABLES).items()))


def _format_settings_table(section: type[Section]) -> str:
    docstrings = {}
    for base in reversed(section.__mro__):
        if issubclass(base, Section):
            docstrings |= read_attribute_docstrings(base.__module__, base.__name__)
    rows = []
    for name, schema in section.model_json_schema()["properties"].items():
        if "$ref" in schema:  # a section, which has its own table
            continue
        if name not in docstrings:
            raise LookupError(f"{section.__name__}.{name} needs a docstring in {SOURCE}.")
        values = describe_values(schema, has_null=False)
        for heading, table in _NAMED_TABLES.items():
            link = format_heading_link(heading, text=f"`{heading}`")
            values = values.replace(format_heading_link(table.__name__), link)
        meaning = f"{docstrings[name]} *Values:* {values}."
        rows.append([f"`{name}`", _format_default(schema.get("default")), meaning])
    return format_table(["setting", "default", "meaning"], rows)


def _format_default(value: Any) -> str:
    if value in (None, [], {}):
        return ""
    return f"`{format_number(value) if isinstance(value, float) else json.dumps(value)}`"
