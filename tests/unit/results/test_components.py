"""Splitting a summary into its labels and cells, and merging them."""

import copy
import json
from dataclasses import replace

import pytest
from support.small_results import STORED_DIRECTORY

from pathseg.results.components import ResultComponents
from pathseg.results.file_names import CELL_FILES
from pathseg.settings.schema import DicomCode

SUMMARY_PATHS = sorted(STORED_DIRECTORY.rglob("summary.json"))


@pytest.fixture
def components():
    """Labels and up-to-date cells, with no warnings."""
    summary = json.loads((STORED_DIRECTORY / "result-0.3/summary.json").read_bytes())
    return ResultComponents.from_summary(summary)


def assert_round_trip(components):
    assert ResultComponents.from_summary(components.merge()) == components


@pytest.mark.parametrize("path", SUMMARY_PATHS, ids=lambda path: path.parent.name)
def test_stored_summary_is_restored_from_its_components(path):
    summary = json.loads(path.read_bytes())
    original = copy.deepcopy(summary)
    merged = ResultComponents.from_summary(summary).merge()
    assert summary == original
    assert sorted(merged.pop("files")) == sorted(original.pop("files"))
    assert merged == original


def test_components_list_only_their_own_files(components):
    assert components.names == ["labels", "cells"]
    assert set(components.labels["files"]).isdisjoint(CELL_FILES)
    assert set(components.cells["files"]) <= set(CELL_FILES)


def test_cell_warning_is_attributed_to_the_cells(components):
    components = components.add_warning("cells", "Few cells.").add_warning("cells", "Few cells.")
    assert components.merge()["warnings"] == ["Cells: Few cells."]
    assert_round_trip(components)


def test_warning_of_both_components_is_listed_once(components):
    components = components.add_warning("labels", "Blurred.").add_warning("cells", "Blurred.")
    assert components.merge()["warnings"] == ["Blurred."]
    assert_round_trip(components)


def test_label_warning_that_resembles_a_cell_warning_survives_a_split(components):
    assert_round_trip(components.add_warning("labels", "Cells: a class of this name is empty."))


def test_edited_labels_make_the_cells_outdated(components):
    assert components.cells_are_current
    edited_labels = components.labels | {"edits": {"strokes": 1, "sha256": "0" * 64}}
    components = components.replace_component("labels", edited_labels)
    assert not components.cells_are_current
    assert len(components.merge()["warnings"]) == 1
    assert_round_trip(components)


@pytest.mark.parametrize(("cell_status", "expected"), [("partial", "partial"), ("empty", "done")])
def test_only_partial_cells_change_the_status_of_the_result(components, cell_status, expected):
    components = components.replace_component("cells", components.cells | {"status": cell_status})
    assert components.merge()["status"] == expected
    assert_round_trip(components)


def test_result_without_labels_repeats_the_run_of_its_cells(components):
    components = replace(components, labels=None)
    summary = components.merge()
    assert summary["classes"] == []
    assert summary["model"] == components.cells["model"]
    assert "overlay.png" in summary["files"]
    assert "labels" not in summary
    assert_round_trip(components)


def test_exports_are_listed_last_in_a_fixed_order(components):
    components = replace(components, export_files=("regions.xml", "cells.xml", "labels.png"))
    summary = components.drop_exports(["cells.xml"]).merge()
    assert summary["files"][-2:] == ["labels.png", "regions.xml"]


def test_dicom_codes_survive_a_split(components):
    code = DicomCode(scheme="SCT", value="85756007", meaning="Tissue")
    assert_round_trip(replace(components, dicom_codes={"other": code}))


def test_large_file_record_reaches_both_components(components):
    record = {"modified_ns": [1], "crc32": None}
    summary = components.record_large_files(record).merge()
    assert summary["input"]["large_files"] == summary["cells"]["input"]["large_files"] == record
    assert "large_files" not in components.labels["input"]
