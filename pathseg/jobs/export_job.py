"""Adding exports to a result: while it is computed, after an edit, or by `pathseg export`."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pathseg.errors import Message, Parameter, ResultError, SlideError, UsageError
from pathseg.exports.registry import (
    EXPORTS,
    Export,
    check_exportable,
    check_installed,
    select_exports,
)
from pathseg.exports.source import ExportSource
from pathseg.inputs.slide_locator import locate_slide
from pathseg.results.batch_table import list_batch_results
from pathseg.results.components import ResultComponents
from pathseg.results.file_names import CELLS_PARQUET, LABELS_ZARR, SUMMARY_JSON
from pathseg.results.integrity import check_files, find_damaged_files
from pathseg.results.result import Result, open_result
from pathseg.results.summary import ComponentName, Summary
from pathseg.results.workspace import Workspace, is_result_directory, lock_result_directory
from pathseg.settings.schema import DicomCode, Settings
from pathseg.slides.errors import translate_read_errors
from pathseg.utils.threads import MapFunction, ThreadPool

# The file of each component from which its exports are written.
SOURCE_FILES: dict[ComponentName, str] = {"labels": LABELS_ZARR, "cells": CELLS_PARQUET}


def find_missing_exports(
    components: ResultComponents,
    requested: Sequence[Export],
    *,
    damaged_files: Collection[str],
    dicom_codes: Mapping[str, DicomCode],
) -> list[Export]:
    """Return the `requested` exports that a result lacks, has damaged, or has with other codes."""
    has_other_codes = bool(dicom_codes) and dicom_codes != components.dicom_codes
    return [
        export
        for export in requested
        if export.file_name not in components.export_files
        or export.file_name in damaged_files
        or (export.needs_slide and has_other_codes)
    ]


def find_dependent_exports(components: ResultComponents, changed: ComponentName) -> list[Export]:
    """Return the exports of `components` that a change to the component `changed` invalidates."""
    return [
        export
        for export in EXPORTS
        if export.file_name in components.export_files and changed in export.components
    ]


def stage_exports(
    workspace: Workspace,
    components: ResultComponents,
    exports: Collection[Export],
    *,
    slide: object,
    codes: Mapping[str, DicomCode],
    parallel_map: MapFunction,
) -> ResultComponents:
    """Write `exports` into `workspace`, and return `components` updated to list their files.

    `slide` is the input's source, and `codes` are the user's codes by class name; only DICOM
    exports use them. An export that cannot represent the result adds a warning instead of a file.
    """
    if codes and any(export.needs_slide for export in exports):
        components = replace(components, dicom_codes=dict(codes))
    for export in EXPORTS:
        if export not in exports:
            continue
        source = ExportSource(
            workspace=workspace,
            summary=components.merge(),
            slide=slide,
            codes=components.dicom_codes,
            parallel_map=parallel_map,
        )
        check_installed([export])
        components = components.drop_exports([export.file_name])
        if warning := export.write(source):
            name = next(name for name in export.components if name in components.names)
            components = components.add_warning(name, warning)
        else:
            export_files = (*components.export_files, export.file_name)
            components = replace(components, export_files=export_files)
    return components


def list_result_directories(directory: Path) -> list[Path]:
    """Return the results of the batch in `directory`, or else `directory` itself."""
    if is_result_directory(directory):
        return [directory]
    return list_batch_results(directory) or [directory]


def export_result(
    result_directory: Path, settings: Settings, slide_path: Path | None = None
) -> Result:
    """Add the formats of `settings.export` that a result lacks, or all of them with `overwrite`.

    `slide_path` says where to look for the slide, if a DICOM export needs it and it has moved.
    Returns the updated result.
    """
    if not settings.export:
        raise UsageError(
            t"no export format was named. Pass one, such as {Parameter('export', 'ome-tiff')}."
        )
    check_installed(select_exports(settings.export, ["labels", "cells"]))
    _plan_exports(open_result(result_directory), settings, slide_path)  # refuses before any write
    try:
        with (
            lock_result_directory(result_directory) as workspace,
            ThreadPool(settings.workers) as pool,
        ):
            result = open_result(result_directory)
            exports, slide = _plan_exports(result, settings, slide_path)
            workspace.clear()
            with translate_read_errors(str(result_directory)):
                components = stage_exports(
                    workspace,
                    ResultComponents.from_summary(result.summary),
                    exports,
                    slide=slide,
                    codes=settings.dicom.codes,
                    parallel_map=pool.map_ordered,
                )
            workspace.publish(components.merge())
    except OSError as error:
        raise ResultError(
            f"{result_directory}: {error.strerror or error}. Check that the result is complete, "
            "can be written and has disk space; then run again."
        ) from error
    return open_result(result_directory)


def _plan_exports(
    result: Result, settings: Settings, slide_path: Path | None
) -> tuple[list[Export], object]:
    """Return the exports to write for `result`, and its slide's source if one of them needs it."""
    directory = result.folder
    exports = _select_exports_to_write(result, settings)
    source_files = {SOURCE_FILES[name] for export in exports for name in export.components}
    check_files(directory, result.summary, source_files)
    input_info = result.summary["input"]
    slide = None
    if any(export.needs_slide for export in exports) and "dicom" in input_info["format"].lower():
        try:
            slide = locate_slide(result, slide_path).source
        except SlideError as error:
            raise SlideError(
                t"{directory}: {error}. A DICOM export needs the slide: name its file, its "
                t"directory or its list with {Parameter('slide')}."
            ) from error
    pixel_count = input_info["width"] * input_info["height"]
    if label_info := result.summary.get("labels"):
        pixel_count = max(pixel_count, label_info["width"] * label_info["height"])
    check_exportable(exports, str(directory), slide, pixel_count)
    return exports, slide


def _select_exports_to_write(result: Result, settings: Settings) -> list[Export]:
    """Return the requested exports; without `overwrite`, only those that `result` lacks."""
    directory = result.folder
    components = ResultComponents.from_summary(result.summary)
    exports = select_exports(settings.export, components.names)
    if impossible_formats := set(settings.export) - {export.format for export in exports}:
        raise ResultError(
            f"{directory}: the result has no labels for {min(impossible_formats)}. "
            "Run `pathseg segment`.",
            parameter="export",
        )
    if settings.overwrite:
        return exports
    names = [export.file_name for export in exports]
    existing_files = [name for name in names if os.path.lexists(directory / name)]
    if name := find_untracked_file(result.summary, names, existing_files=existing_files):
        raise ResultError(describe_untracked_file(directory, name))
    return find_missing_exports(
        components,
        exports,
        damaged_files=find_damaged_files(directory, result.summary, names),
        dicom_codes=settings.dicom.codes,
    )


def find_untracked_file(
    summary: Summary | None, written_files: Sequence[str], *, existing_files: Collection[str]
) -> str | None:
    """Return the first of `written_files` that exists although `summary` does not list it.

    Such a file is the user's, and must not be replaced.
    """
    tracked_files = [SUMMARY_JSON, *summary["files"]] if summary else []
    for name in written_files:
        if name in existing_files and name not in tracked_files:
            return name
    return None


def describe_untracked_file(result_directory: Path, name: str) -> Message:
    """Return the error message for the user's file `name` in `result_directory`."""
    return (
        t"{result_directory}: the directory holds a {name} that is no part of a complete result. "
        t"Move that away, or pass {Parameter('overwrite', True)} to rename it to {name}.backup."
    )
