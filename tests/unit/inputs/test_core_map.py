"""Core maps, as spreadsheets save them."""

from itertools import product

import pytest
import shapely

from pathseg.errors import SlideError, UsageError
from pathseg.inputs.core_map import read_core_map
from pathseg.results.cores import Core

EXPECTED = {"A-1": "007", "A-2": "007", "A-3": "p2", "B-1": "p2", "B-2": "", "B-3": "=1+1"}
LONG_ROWS = "".join(f"{name},{patient}\n" for name, patient in EXPECTED.items())
SAME_MAPS = {
    "bare grid": "007,007,p2\np2,,=1+1\n",
    "headers": ",1,2,3\nA,007,007,p2\nB,p2,,=1+1\n",
    "header row only": "1,2,3\n007,007,p2\np2,,=1+1\n",
    "header column only": "a,007,007,p2\nb,p2,,=1+1\n",
    "lettered columns": "Row,A,B,C\n1,007,007,p2\n2,p2,,=1+1\n",
    "Excel": "\ufeffsep=;\r\nBlock 7, left;;;;\r\n;;;;\r\n"
    ";;1;2;3\r\n;A;007;007;p2\r\n;B;p2;;=1+1\r\n;;;;",
    "title without headers": "Block 7\n\n007\t007\t p2\n\np2\t\t=1+1\n",
    "long table": f"Core,Patient\n{LONG_ROWS}",
    "rows and columns": "Map\ncol;row;patient\n1;A;007\n2;a;007\n3;1;p2\n1;B;p2\n2;B\n3;2;=1+1\n",
}


def build_cores(row_letters="AB", column_count=3, *, missing_column=None):
    return [
        Core(name=f"{row}-{column}", geometry=shapely.Point(), is_missing=column == missing_column)
        for row, column in product(row_letters, range(1, column_count + 1))
    ]


def join_patients(directory, text, cores, input_name="a.svs"):
    (path := directory / "map.csv").write_bytes(text.encode())
    metadata = read_core_map(path).join_cores(cores, input_name)
    return {name: values["patient"] for name, values in metadata.items()}


@pytest.mark.parametrize("text", SAME_MAPS.values(), ids=SAME_MAPS)
def test_every_layout_gives_the_same_patients(tmp_path, text):
    assert join_patients(tmp_path, text, build_cores()) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2,3\n4,5,6\n", "123456"),
        (",1,2,3\nA,1,2,3\nB,4,5,6\n", "123456"),
        ("1,1,1\n2,2,2\n", "111222"),
        ("1,2,3\n1,2,3\n", "123123"),
    ],
)
def test_numbered_patients_are_not_a_header(tmp_path, text, expected):
    assert "".join(join_patients(tmp_path, text, build_cores()).values()) == expected


@pytest.mark.parametrize(
    ("text", "gaps"), [("p1,p2\np3,p4\n", {}), ("p1,,p2\np3,,p4\n", {"A-2": "", "B-2": ""})]
)
def test_the_gap_between_sectors_may_be_left_out(tmp_path, text, gaps):
    patients = join_patients(tmp_path, text, build_cores(missing_column=2))
    assert patients == {"A-1": "p1", "A-3": "p2", "B-1": "p3", "B-3": "p4"} | gaps


def test_a_lost_edge_column_does_not_shift_patients_into_the_gap_between_sectors(tmp_path):
    with pytest.raises(SlideError, match="the core map has 2 rows and 4 columns"):
        join_patients(tmp_path, "p1,,p2,p3\np4,,p5,p6\n", build_cores(missing_column=2))


@pytest.mark.parametrize("text", SAME_MAPS.values(), ids=SAME_MAPS)
@pytest.mark.parametrize("cores", [build_cores("ABC"), build_cores("AB", 4), build_cores("AB", 2)])
def test_a_map_of_another_size_is_refused(tmp_path, text, cores):
    with pytest.raises(SlideError, match=r"map\.csv: the core map has 2 rows and 3 columns"):
        join_patients(tmp_path, text, cores)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"core,patient\n{LONG_ROWS}a01,p9\n", "line 8: core A-1 is listed twice"),
        ("row,column,patient\n0,1,p1\n", "line 2: '0, 1' is no position"),
        (",1,2\nA,p1,p2\nB,p3,p4\nB,p5,p6\n", "'B' appears twice"),
        (",,\n\n", "empty"),
    ],
)
def test_an_invalid_map_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=rf"map\.csv.*{message}"):
        join_patients(tmp_path, text, build_cores())


def test_a_long_table_may_have_a_map_for_each_input(tmp_path):
    text = "input,core,patient\na,A-1,p1\nb.svs,A-1,p2\n"
    cores = build_cores("A", 1)
    assert join_patients(tmp_path, text, cores, "slides/a.svs") == {"A-1": "p1"}
    assert join_patients(tmp_path, text, cores, "slides/b.svs") == {"A-1": "p2"}
    with pytest.raises(SlideError, match=r"does not list c\.svs"):
        join_patients(tmp_path, text, cores, "c.svs")
