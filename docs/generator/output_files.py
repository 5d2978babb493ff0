"""The reference of output files, from their names' docstrings and the schema of `summary.json`."""

from collections.abc import Iterator

from docs.generator.json_schema import Schema, describe_values
from docs.generator.markdown import format_table, read_attribute_docstrings
from pathseg.results import file_names
from pathseg.results.summary import RunSummary, generate_schema

SOURCE = "pathseg/results/file_names.py and summary.py"

_INTRODUCTION = """\
The *output directory* is the one that `-o` names. It holds the tables and the report of the whole
batch, and a *result directory* for each input. [Outputs](../outputs.md) explains how to read them.
The guides define the columns of [`summary.csv`](../outputs.md#summarycsv),
[`cells.csv`](../cells.md#files), [the measurements](../measuring.md#measures) and
[`objects.csv`](../measuring.md#objects)."""
_SUMMARY_INTRODUCTION = """\
`pathseg schema` prints this as JSON Schema. The top level describes the tissue labels, and `cells`,
`qc` and `cores` describe the runs of `cells`, `qc` and `dearray`. An optional key applies only to
some results, or is absent from those of an older release. Without a pixel size, every value in µm
or mm is `null`."""
_FILES_BY_HEADING = {
    "The output directory": (
        file_names.BATCH_TABLE_CSV,
        file_names.REPORT_HTML,
        file_names.REPORT_PAGES_DIRECTORY,
        *file_names.MEASUREMENT_TABLES,
    ),
    "Every result": (
        file_names.SUMMARY_JSON,
        file_names.QC_MASK_PNG,
        file_names.INPUT_RECORD_JSON,
        file_names.WORKSPACE_DIRECTORY,
    ),
    "Tissue labels": file_names.LABEL_FILES,
    "Cells": file_names.CELL_FILES,
    "Measurements": (
        file_names.CELL_DISTANCES_CSV,
        file_names.TUMOUR_BED_GEOJSON,
        file_names.OBJECTS_CSV,
        file_names.OBJECTS_GEOJSON,
    ),
    "Quality control": file_names.QC_FILES,
    "Microarray cores": file_names.CORE_FILES,
    "Exports": file_names.EXPORT_FILES,
    "Viewer edits": (
        file_names.EDITS_GEOJSON,
        file_names.ORIGINAL_LABELS_ZARR,
        file_names.UNSAVED_EDITS_DIRECTORY,
        file_names.QC_MASK_EDITS_PNG,
        file_names.SCRIBBLES_GEOJSON,
        file_names.CELL_CLICKS_GEOJSON,
    ),
}


def render_page() -> Iterator[str]:
    """Yield the blocks of the page."""
    descriptions = _read_file_descriptions()
    yield "# Output files"
    yield _INTRODUCTION
    for heading, names in _FILES_BY_HEADING.items():
        yield f"## {heading}"
        yield format_table(
            ["file", "content"], ([f"`{name}`", descriptions[name]] for name in names)
        )
    schema = generate_schema()
    yield "## summary.json"
    yield _SUMMARY_INTRODUCTION
    yield schema["description"]
    yield _format_keys(schema, list(schema["properties"]))
    for name, definition in schema["$defs"].items():
        yield f"### {name}"
        yield from _render_definition(definition)


def _read_file_descriptions() -> dict[str, str]:
    """Return each file's description, by file name. The page must list every documented file."""
    descriptions = {
        getattr(file_names, constant): docstring
        for constant, docstring in read_attribute_docstrings(file_names.__name__).items()
    }
    listed_names = {name for names in _FILES_BY_HEADING.values() for name in names}
    if missing_names := (listed_names | {*file_names.OUTPUT_FILES}) - descriptions.keys():
        raise LookupError(f"{sorted(missing_names)} need a docstring in {file_names.__file__}.")
    if missing_names := descriptions.keys() - listed_names:
        raise LookupError(f"Add {sorted(missing_names)} to _FILES_BY_HEADING in {__file__}.")
    return descriptions


def _render_definition(schema: Schema) -> Iterator[str]:
    """Yield the description and the keys of a type, without those that every run shares."""
    keys = list(schema["properties"])
    run_keys = RunSummary.__required_keys__ | RunSummary.__optional_keys__
    yield schema["description"]
    if run_keys <= set(keys):
        shared_keys = ", ".join(f"`{key}`" for key in keys if key in run_keys)
        yield f"For its own run, it has the top-level keys {shared_keys}. It also has:"
        keys = [key for key in keys if key not in run_keys]
    yield _format_keys(schema, keys)


def _format_keys(schema: Schema, keys: list[str]) -> str:
    required_keys = schema.get("required", [])
    return format_table(
        ["key", "type", "meaning"],
        (
            [
                f"`{key}`" if key in required_keys else f"`{key}` (optional)",
                describe_values(value),
                _get_description(value),
            ]
            for key, value in schema["properties"].items()
            if key in keys
        ),
    )


def _get_description(schema: Schema) -> str:
    """Return the description of a key or, if it is nullable and has none, that of its type."""
    return schema.get("description") or schema.get("anyOf", [{}])[0].get("description", "")
