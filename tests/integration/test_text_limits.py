"""CSV and TOML files beyond a stated limit are refused in one line, with exit status 2."""

import os

import pytest

from pathseg.cli.main import main
from pathseg.utils import csv_reader as tables
from pathseg.utils import text_files

OVERSIZED_BYTES = 8 * 10**9


def assert_refused(capsys, arguments, path, expected_limit):
    assert main([*map(str, arguments), "-o", str(path.parent / "out")]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert str(path) in message
    assert expected_limit in message


def test_oversized_files_are_refused(tmp_path, capsys):
    slide_list = tmp_path / "slides.csv"
    config = tmp_path / "config.toml"
    for path in (slide_list, config):
        path.touch()
        os.truncate(path, OVERSIZED_BYTES)  # sparse, so no disk space is used
    assert_refused(capsys, ["segment", slide_list], slide_list, "100 MB")
    assert_refused(capsys, ["segment", "a.svs", "--config", config], config, "8 MB")


@pytest.mark.parametrize(
    ("text", "expected_limit"),
    [
        ("path," + ",".join(f"column{index}" for index in range(40_000)), "16,384"),
        ("path\n" + "\n" * 2_000_000, "1,048,576"),
        ("path\n" + "," * 2_000_000, "1,000,000"),
    ],
    ids=["columns", "lines", "line length"],
)
def test_csv_beyond_a_limit_is_refused(tmp_path, capsys, text, expected_limit):
    slide_list = tmp_path / "slides.csv"
    slide_list.write_text(text)
    assert_refused(capsys, ["segment", slide_list], slide_list, expected_limit)


def test_csv_at_the_column_limit_is_read(tmp_path):
    other_columns = [f"column{index}" for index in range(tables.MAX_COLUMNS - 1)]
    slide_list = tmp_path / "slides.csv"
    slide_list.write_text(",".join([*other_columns, "path"]) + "\n" + "," * 16_383 + "a.svs")
    assert [row["path"] for row in tables.read_csv_rows(slide_list, required_column="path")] == [
        "a.svs"
    ]


@pytest.mark.parametrize("depth", [40, 100_000])
@pytest.mark.parametrize(
    "build_text",
    [
        lambda depth: "a = " + "[" * depth + "]" * depth,
        lambda depth: "a = " + "{a = " * depth + "1" + "}" * depth,
        lambda depth: "a" + ".a" * depth + " = 1",
        lambda depth: "[a" + ' . "a"' * depth + "]",
    ],
    ids=["arrays", "inline tables", "dotted key", "table header"],
)
def test_deeply_nested_toml_is_refused(tmp_path, capsys, build_text, depth):
    config = tmp_path / "config.toml"
    config.write_text(build_text(depth))
    assert_refused(capsys, ["segment", "a.svs", "--config", config], config, "32 levels")


def test_toml_at_the_nesting_limit_is_read(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("a" + ".a" * (text_files.MAX_TOML_NESTING - 1) + " = 1")
    assert text_files.measure_nesting(text_files.read_toml(config)) == 32
