"""The rows of `summary.csv` and `report.html`."""

import csv
import io
import os
import re
import shutil
import sys

import pytest
from support.small_results import add_stroke, run_refine, write_image

import pathseg
from pathseg.cli.main import main
from pathseg.results import batch_table, report_file
from pathseg.results.batch_files import write_batch_files
from pathseg.results.batch_table import Outcome


def read_rows(output_directory):
    with (output_directory / "summary.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_failure_shares_the_row_of_an_earlier_result(tmp_path):
    image = write_image(tmp_path)
    run_refine(image, tmp_path / "out")
    with pytest.raises(pathseg.SlideError) as raised:
        pathseg.find_cells(image, tmp_path / "out", mpp=1, roi="900,900,10,10")
    (row,) = read_rows(tmp_path / "out")
    assert (row["status"], row["result"], row["tissue_mm2"]) == ("failed", "a", "0.007680")
    assert row["error"] == str(raised.value)
    run_refine(image, tmp_path / "out")
    assert [(row["status"], row["error"]) for row in read_rows(tmp_path / "out")] == [("done", "")]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")
def test_name_that_is_not_utf8_round_trips_through_the_table(tmp_path):
    output_directory = tmp_path / "out"
    names = [os.fsdecode(b"caf\xe9.png"), "b.png"]
    results = [run_refine(write_image(tmp_path, name), output_directory) for name in names * 2]
    assert [row["result"] for row in read_rows(output_directory)] == ["caf\\udce9", "b"]
    assert main(["export", str(output_directory), "--export", "png"]) == 0
    assert all((result.folder / "labels.png").exists() for result in results)


@pytest.mark.parametrize("kept_bytes", [0, 10, 60, -90])
def test_truncated_table_regains_the_rows_of_other_results(tmp_path, kept_bytes):
    output_directory = tmp_path / "out"
    first = run_refine(write_image(tmp_path), output_directory)
    shutil.copytree(first.folder, output_directory / "nested" / "b")
    table_path = output_directory / "summary.csv"
    table_path.write_bytes(table_path.read_bytes()[:kept_bytes])
    write_batch_files(output_directory, [], is_final=True)
    rows = [(row["result"], row["tissue_mm2"]) for row in read_rows(output_directory)]
    assert rows == [("a", "0.007680"), ("nested/b", "0.007680")]


def test_loop_of_calls_touches_only_its_own_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(report_file, "MAX_REWRITTEN_BYTES", 0)
    source = run_refine(write_image(tmp_path), tmp_path / "source")
    output_directory = tmp_path / "out"
    report_path = output_directory / "report.html"

    def add_result(name, warnings=()):
        directory = shutil.copytree(source.folder, output_directory / name, dirs_exist_ok=True)
        summary = source.summary | {"warnings": list(warnings)}
        outcome = Outcome(name=name, folder=directory, summary=summary)
        write_batch_files(output_directory, [outcome], is_final=True)

    for index in range(6):
        add_result(f"r{index}")
    os.link(report_path, tmp_path / "same-inode.html")
    with monkeypatch.context() as patch:
        patch.delattr(batch_table, "read_table")
        for index in range(6, 12):
            add_result(f"r{index}")
        add_result("r1", ["changed"])
        shutil.rmtree(output_directory / "r2")
        add_result("r12")
    assert report_path.samefile(tmp_path / "same-inode.html")
    expected_names = [f"r{index}" for index in range(13) if index != 2]
    assert [row["result"] for row in read_rows(output_directory)] == expected_names
    updated_lines = sorted(filter(str.strip, report_path.read_text().splitlines()))
    assert sorted(re.findall(r'html">(\w+)</a>', "".join(updated_lines))) == sorted(expected_names)
    assert "12 inputs: 12 done; 1 with warnings" in report_path.read_text()
    report_path.unlink()
    write_batch_files(output_directory, [], is_final=True)
    assert sorted(filter(str.strip, report_path.read_text().splitlines())) == updated_lines


def test_updated_report_equals_a_new_one(tmp_path):
    output_directory = tmp_path / "out"
    report_path = output_directory / "report.html"
    images = [write_image(tmp_path, name) for name in ("a.png", "b.png")]
    for image in images:
        run_refine(image, output_directory)
    run_refine(images[0], output_directory, refine="dense", overwrite=True)
    updated_content = report_path.read_bytes()
    report_path.unlink()
    run_refine(images[1], output_directory)
    assert report_path.read_bytes() == updated_content


@pytest.mark.parametrize("name", ["report.html", "summary.csv"])
def test_users_file_is_not_replaced_by_a_batch_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(pathseg.UsageError, match=re.escape(name)) as raised:
        run_refine(write_image(tmp_path), tmp_path)
    assert raised.value.parameter == "out"
    assert (tmp_path / name).read_text() == "mine"


def add_user_columns(output_directory, values, *, index=None):
    """Insert `values` into every row, by default at its end, and save with no final line break."""
    path = output_directory / "summary.csv"
    header, *rows = csv.reader(path.read_text().splitlines())
    index = index or len(header)
    header[index:index] = values
    for row in rows:
        row[index:index] = values.values()
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    path.write_text(text.getvalue().rstrip(), newline="")


def test_user_columns_survive_every_kind_of_rerun(tmp_path):
    output_directory = tmp_path / "out"
    image = write_image(tmp_path)
    result = run_refine(image, output_directory, class_names=["old", "other"])
    user_values = {"diagnosis": "benign", "pathologist_mm2": "3"}
    add_user_columns(output_directory, user_values)

    def assert_user_values_kept():
        (row,) = read_rows(output_directory)
        assert user_values.items() <= row.items()

    run_refine(image, output_directory, class_names=["old", "other"])
    assert_user_values_kept()
    with pytest.raises(pathseg.SlideError):
        run_refine(image, output_directory, roi="900,900,10,10")
    assert_user_values_kept()
    run_refine(image, output_directory, class_names=["new", "other"], overwrite=True)
    assert_user_values_kept()
    session, _ = add_stroke(result.folder)
    session.save()
    assert_user_values_kept()
    assert not read_rows(output_directory)[0].get("old_mm2")


def test_user_column_of_a_failure_survives_its_success(tmp_path):
    output_directory = tmp_path / "out"
    image = write_image(tmp_path)
    with pytest.raises(pathseg.SlideError):
        run_refine(image, output_directory, roi="900,900,10,10")
    add_user_columns(output_directory, {"diagnosis": "benign"}, index=5)
    run_refine(image, output_directory)
    run_refine(write_image(tmp_path, "b.png"), output_directory)
    rows = [(row["status"], row["diagnosis"]) for row in read_rows(output_directory)]
    assert rows == [("done", "benign"), ("done", "")]
