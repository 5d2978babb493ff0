"""Cohort tables: missing values, IHC scores, cores, patients, and the user's own files."""

import csv
import json
import re
import shutil

import numpy as np
import pyarrow.parquet
import pytest
import shapely
from support.datasets import write_geojson
from support.drawn_results import (
    STROMA,
    TUMOUR,
    add_cells,
    generate_lattice,
    index_rows,
    update_summary,
    write_result,
)
from support.small_results import STORED_DIRECTORY

import pathseg
from pathseg.cli.main import main
from pathseg.errors import ResultError, UsageError
from pathseg.results.cores import Core, write_cores_geojson
from pathseg.results.input_record import update_input_record
from pathseg.slides.roi import compute_roi_digest

POINTS = generate_lattice(1000, 400, 20)


def write_halves(directory, border_um=500, **options):
    """Write 1000 x 400 µm with tumour to the left of `border_um`, and stroma to its right."""
    options = {"size": (250, 100), "mpp": (4, 4)} | options
    return write_result(directory, lambda x, _: np.where(x < border_um, TUMOUR, STROMA), **options)


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def update_cells(directory, *, scores, **ihc_settings):
    """Replace `cells.ihc` of the summary with `scores`, and update `cells.settings.ihc`."""
    cells = json.loads((directory / "summary.json").read_text())["cells"]
    cells["settings"]["ihc"] |= ihc_settings
    update_summary(directory, cells=cells | {"ihc": scores})


def assert_empty(row, reason):
    assert row["value"] is None
    assert reason in row["reason"]


def test_what_cannot_be_measured_is_empty_with_a_reason(tmp_path):
    add_cells(write_halves(tmp_path / "benign", 0), [])
    write_halves(tmp_path / "unscaled", 100, mpp=None)
    write_halves(tmp_path / "solid", 1000)

    table = pathseg.measure(tmp_path, roi=(900, 0, 50, 50), objects="tumour")

    assert all((row["value"] is None) == bool(row["reason"]) for row in table.to_pylist())
    benign, unscaled, solid = (index_rows(table, name) for name in ("benign", "unscaled", "solid"))
    assert benign["slide", "tumour", "area"]["value"] == 0
    assert_empty(benign["slide", "all", "tumour_stroma_ratio"], "no tumour")
    assert_empty(benign["outer_margin", "all", "area"], "no tumour")
    assert_empty(benign["slide", "all", "cell_density"], "no cells were found")
    assert_empty(benign["ROI", "tumour", "area"], "outside the slide")
    assert_empty(unscaled["tumour_bed", "all", "area"], "pixel size")
    assert unscaled["slide", "all", "tumour_stroma_ratio"]["value"] == 0.6
    assert_empty(solid["inner_margin", "all", "area"], "borders no other tissue")
    assert_empty(solid["slide", "all", "cell_count"], "pathseg cells")


def test_scores_follow_the_tumour_class_and_new_thresholds(tmp_path):
    result = write_halves(tmp_path / "a")
    x, y = POINTS.T
    dab = np.where(x > 500, 0.9, np.where(y < 100, 0.3, 0.05))
    add_cells(result, POINTS, dab=dab, marker="ki67")

    score = index_rows(pathseg.measure(tmp_path))["slide", "all", "percent_positive"]
    assert (score["value"], score["definition"]) == (25, "nuclei in tumour")
    # Wilson's interval of 125 in 500.
    assert (score["ci_lower"], score["ci_upper"]) == pytest.approx((21.40, 28.98), abs=0.01)
    rows = index_rows(pathseg.measure(tmp_path, thresholds=[0.35, 0.5, 0.6]))
    assert rows["slide", "all", "percent_positive"]["value"] == 0
    assert rows["stroma", "all", "h_score"]["value"] == 300


def test_default_ki67_thresholds_may_differ_by_slide_but_explicit_ones_may_not(tmp_path):
    scores = {"marker": "ki67", "compartment": "nucleus"}
    for name, thresholds in {"a": [0.2, 0.4, 0.6], "b": [0.4, 0.8, 1.2]}.items():
        add_cells(write_halves(tmp_path / name), POINTS, dab=0.5, marker="ki67")
        update_cells(tmp_path / name, scores=scores | {"thresholds": thresholds}, thresholds=None)
    table = pathseg.measure(tmp_path)
    h_scores = [index_rows(table, name)["slide", "all", "h_score"]["value"] for name in "ab"]
    assert h_scores == [200, 100]

    update_cells(tmp_path / "b", scores=scores, thresholds=[0.4, 0.8, 1.2])
    with pytest.raises(ResultError, match=r"b: the result has the thresholds 0\.4,0\.8,1\.2"):
        pathseg.measure(tmp_path)


def test_ungraded_slide_keeps_its_marker_and_one_row_for_its_patient(tmp_path):
    for name in "abc":
        add_cells(write_halves(tmp_path / name), POINTS, dab=0.9, marker="her2")
    for name in "ac":
        update_cells(tmp_path / name, scores=None, marker="her2")
    (tmp_path / "clinic.csv").write_text("id,patient\na,p\nb,p\nc,q\n")

    table = pathseg.measure(tmp_path, metadata=tmp_path / "clinic.csv")

    assert_empty(index_rows(table, "a")["slide", "all", "her2_score"], "no IHC grades")
    assert set(table["ihc_marker"].to_pylist()) == {"her2"}
    patient_rows = read_csv(tmp_path / "measurements-by-patient.csv")
    names = ("patient", "slide_count", "her2_score")
    assert [[row[name] for name in names] for row in patient_rows] == [
        ["p", "1", "3"],
        ["q", "1", ""],
    ]
    assert "a is not pooled" in patient_rows[0]["result_warnings"]


def test_unnamed_markers_are_told_apart_by_compartment(tmp_path):
    for compartment in ("membrane", "nucleus"):
        add_cells(write_halves(tmp_path / compartment), POINTS, dab=0.9)
        update_cells(tmp_path / compartment, scores={"marker": None, "compartment": compartment})
    pathseg.measure(tmp_path)
    wide_rows = read_csv(tmp_path / "measurements-wide.csv")
    assert [row["ihc_marker"] for row in wide_rows] == ["ihc-membrane", "ihc-nucleus"]


def test_stray_tumour_pixels_give_no_ratio_and_no_positive_count(tmp_path):
    def draw_speck(x, y):
        return np.where((x < 8) & (y < 8), TUMOUR, STROMA)

    result = write_result(tmp_path / "a", draw_speck, size=(250, 100), mpp=(4, 4))
    add_cells(result, POINTS, dab=0.9, marker="ki67")
    rows = index_rows(pathseg.measure(tmp_path))
    assert_empty(rows["slide", "all", "tumour_stroma_ratio"], "no tumour")
    assert_empty(rows["slide", "all", "positive_cell_count"], "no tumour cells")


def test_user_column_never_takes_the_name_of_a_measure(tmp_path):
    write_halves(tmp_path / "a")
    (tmp_path / "clinic.csv").write_text("id,patient,tumour stroma ratio\na,p,high\n")
    table = pathseg.measure(tmp_path, metadata=tmp_path / "clinic.csv")
    assert table["user_tumour_stroma_ratio"][0].as_py() == "high"
    for name in ("measurements-wide.csv", "measurements-by-patient.csv"):
        (row,) = read_csv(tmp_path / name)
        assert (row["tumour_stroma_ratio"], row["user_tumour_stroma_ratio"]) == ("0.5", "high")


def test_artefact_fractions_come_from_qc_if_no_other_component_has_them(tmp_path):
    quality = {"classes": {"tissue": {"fraction": 0.75}, "pen": {"fraction": 0.25}}}
    update_summary(write_halves(tmp_path / "a"), qc={"quality": quality})
    rows = index_rows(pathseg.measure(tmp_path))
    assert rows["slide", "pen", "artefact_fraction"]["value"] == 0.25


def test_t_cells_are_counted_in_all_tissue_and_only_where_cells_were_detected(tmp_path):
    result = write_halves(tmp_path / "a")
    points = POINTS[POINTS[:, 1] < 200]
    add_cells(result, points, dab=np.where(points[:, 0] > 500, 0.9, 0), marker="cd8")
    summary = json.loads((result / "summary.json").read_text())
    roi = shapely.box(0, 0, 250, 50)
    summary["cells"]["settings"]["roi"] = compute_roi_digest(shapely.union_all([roi]))
    update_summary(result, **summary)
    assert_empty(index_rows(pathseg.measure(tmp_path))["tumour_bed", "all", "cell_count"], "ROI")

    update_input_record(result, summary, columns=None, rois={"top": roi})
    rows = index_rows(pathseg.measure(tmp_path))
    assert rows["slide", "all", "positive_per_mm2"]["value"] == 1250
    assert rows["outer_margin", "all", "stromal_lymphocyte_density"]["value"] == 2500
    assert rows["top", "all", "area"]["value"] == 0.2


def test_cores_are_scored_apart_and_pooled_by_patient(tmp_path):
    result = write_halves(tmp_path / "tma", 1000)
    add_cells(result, POINTS, dab=np.where(POINTS[:, 0] < 100, 0.9, 0), marker="her2")
    boxes = [(0, 0, 24, 100), (26, 0, 99, 100), (101, 0, 199, 100), (201, 0, 250, 100)]
    cores = [
        Core(name=f"A-{number}", geometry=shapely.box(*box), is_missing=number == 4)
        for number, box in enumerate(boxes, 1)
    ]
    write_cores_geojson(result / "cores.geojson", cores)
    patients = {f"A-{number}": {"patient": name} for number, name in enumerate("ppqq", 1)}
    update_summary(result, cores={"metadata": patients})
    (tmp_path / "clinic.csv").write_text("Patient,age\nq,71\np,58\n")

    rows = index_rows(pathseg.measure(tmp_path, metadata=tmp_path / "clinic.csv"))

    assert "slide" not in {row["region_kind"] for row in rows.values()}
    assert_empty(rows["A-4", "all", "her2_score"], "missing")
    wide_rows = read_csv(tmp_path / "measurements-wide.csv")
    assert [row["her2_score"] for row in wide_rows] == ["3", "0", "0", ""]
    assert [row["age"] for row in wide_rows] == ["58", "58", "71", "71"]
    first_count, second_count = (int(row["cell_count"]) for row in wide_rows[:2])
    expected_percent = f"{100 * first_count / (first_count + second_count):.7g}"
    names = ("patient", "age", "core_count", "percent_positive")
    patient_rows = read_csv(tmp_path / "measurements-by-patient.csv")
    assert [[row[name] for name in names] for row in patient_rows] == [
        ["p", "58", "2", expected_percent],
        ["q", "71", "1", "0"],
    ]


@pytest.mark.parametrize(
    "text",
    [
        "slide,Patient ID,Age (years),class,note\na.svs,007,-3,x,=1+1\nB,007,4,y,\n",
        "\ufeffCohort;;;;\r\nSLIDE;Patient ID;Age (years);class;note\r\n\r\n"
        "B ;007;4;y;\r\nC:\\scans\\a.svs;007;-3;x;=1+1\r\n;;;;\r\n",
    ],
    ids=["plain", "spreadsheet"],
)
def test_metadata_stays_text_under_names_that_are_valid_in_r(tmp_path, text):
    write_halves(tmp_path / "a", 200)
    write_halves(tmp_path / "b", 100, size=(50, 100))
    (tmp_path / "clinic.csv").write_text(text, encoding="utf-8", newline="")

    table = pathseg.measure(tmp_path, metadata=tmp_path / "clinic.csv")

    assert table == pyarrow.parquet.read_table(tmp_path / "measurements.parquet")
    assert table.to_pylist()[0]["note"] == "=1+1"
    first_row, _ = read_csv(tmp_path / "measurements-wide.csv")
    assert all(re.fullmatch(r"[A-Za-z][\w.]*", name) for name in first_row)
    expected = {"Patient_ID": "007", "Age_years": "-3", "user_class": "x", "note": "'=1+1"}
    assert {name: first_row[name] for name in expected} == expected
    (patient_row,) = read_csv(tmp_path / "measurements-by-patient.csv")
    assert patient_row["tumour_stroma_ratio"] == "0.75"  # of the pooled areas; the mean is 0.65
    assert "Age_years" not in patient_row


def test_roi_files_are_matched_to_slides_by_name(tmp_path):
    for name in ("a", "b"):
        write_halves(tmp_path / "out" / name)
    (tmp_path / "rois").mkdir()
    write_geojson(tmp_path / "rois/A.geojson", ("front", shapely.box(100, 0, 200, 100)))
    (tmp_path / "list.csv").write_text("id,roi\na,rois/A.geojson\nb,\n")
    for roi in ("rois", "list.csv"):
        table = pathseg.measure(tmp_path / "out", roi=tmp_path / roi)
        assert index_rows(table, "a")["front", "all", "tumour_stroma_ratio"]["value"] == 0.75
        assert_empty(index_rows(table, "b")["roi", "all", "area"], "no ROI")


def test_bad_input_is_refused_by_name_and_replaces_nothing(tmp_path):
    write_halves(tmp_path / "a")
    metadata = tmp_path / "clinic.csv"
    for text, message in [
        ("id,age\na,1\nA,2\n", "clinic.csv, line 3: id 'A' is also in line 2"),
        ("id,age\na,1\na.svs,2\n", "line 3: line 2 is also about 'a'"),
        ("patient,age\nz,1\n", "clinic.csv: no value of column 'patient'"),
        ("slide,age\nz,1\n", "clinic.csv: no value of column 'slide'"),
    ]:
        metadata.write_text(text)
        with pytest.raises(UsageError, match=message):
            pathseg.measure(tmp_path, metadata=metadata)
    with pytest.raises(UsageError, match="Did you mean 'tumour'"):
        pathseg.measure(tmp_path, tumour_class="tumur")
    (tmp_path / "measurements.csv").write_text("my,own\n")
    with pytest.raises(UsageError, match=r"measurements\.csv: the file is not one that pathseg"):
        pathseg.measure(tmp_path)
    update_summary(write_halves(tmp_path / "b"), model={"name": "mine", "sha256": "0" * 64})
    with pytest.raises(ResultError, match="b: the result has the tissue model mine"):
        pathseg.measure(tmp_path)
    assert (tmp_path / "measurements.csv").read_text() == "my,own\n"


def test_damaged_result_gets_an_empty_row_and_a_failing_status(tmp_path):
    write_halves(tmp_path / "a")
    add_cells(write_halves(tmp_path / "b"), POINTS)
    (tmp_path / "b/cells.parquet").write_bytes(b"")
    (tmp_path / "clinic.csv").write_text("id,patient\na,p\nb,q\n")
    assert main(["measure", str(tmp_path), "--metadata", str(tmp_path / "clinic.csv")]) == 1
    patient_rows = read_csv(tmp_path / "measurements-by-patient.csv")
    assert [(row["patient"], row["area_mm2"]) for row in patient_rows] == [("p", "0.4"), ("q", "")]
    intact_row, damaged_row = read_csv(tmp_path / "measurements-wide.csv")
    assert (intact_row["area_mm2"], damaged_row["area_mm2"]) == ("0.4", "")
    assert "cells.parquet" in damaged_row["reasons"]


@pytest.mark.parametrize("name", ["result-0.1", "result-0.2", "result-0.3", "edited-0.3/case-1"])
def test_results_of_earlier_releases_have_the_areas_and_counts_of_their_summary(tmp_path, name):
    directory = shutil.copytree(STORED_DIRECTORY / name, tmp_path / "result")
    summary = pathseg.open_result(directory).summary
    rows = index_rows(pathseg.measure(directory, objects=summary["classes"][1]["name"]))
    if name.startswith("edited"):  # its correction has erased all tissue, and so its one cell
        assert_empty(rows["slide", "all", "area"], "no analysed tissue")
        assert_empty(rows["slide", "all", "cell_count"], "no cells")
        return
    for entry in summary["classes"]:
        assert rows["slide", entry["name"], "area"]["value"] == pytest.approx(entry["area_mm2"])
    assert rows["slide", "all", "cell_count"]["value"] == summary.get("cells", {}).get("count")


def test_endpoints_are_printed_and_lead_the_wide_table(tmp_path, capsys):
    for name, border_um in {"a": 200, "b": 500, "c": 0}.items():
        write_halves(tmp_path / name, border_um)
    assert main(["measure", str(tmp_path)]) == 0
    printed_rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["tumour_bed_tumour_stroma_ratio", "0", "0", "to", "0", "2"] in printed_rows
    assert ["area_mm2", "0.4", "0.4", "to", "0.4", "3"] in printed_rows
    *_, tumour_free_row = read_csv(tmp_path / "measurements-wide.csv")
    assert list(tumour_free_row)[4:6] == ["tumour_bed_tumour_stroma_ratio", "area_mm2"]


def test_wide_table_states_the_thresholds_and_a_parent_directory_is_redirected(tmp_path):
    add_cells(write_halves(tmp_path / "batch/a"), POINTS, dab=0.5, marker="er")
    pathseg.measure(tmp_path / "batch", thresholds=[0.25, 0.5, 1])
    [row] = read_csv(tmp_path / "batch/measurements-wide.csv")
    assert row["dab_thresholds"] == "0.25,0.5,1"
    (tmp_path / "batch/summary.csv").touch()
    with pytest.raises(UsageError, match=r"such as .*batch"):
        pathseg.measure(tmp_path)


def test_reason_names_the_regions_that_it_applies_to(tmp_path):
    write_halves(tmp_path / "a", 500)
    pathseg.measure(tmp_path, roi="600,0,20,20")
    [row] = read_csv(tmp_path / "measurements-wide.csv")
    assert re.search(r"(^| \| )[^|]*roi_ROI: ", row["reasons"])
