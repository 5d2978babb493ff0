"""Real and minimal files of every dialect."""

import csv
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import shapely

from pathseg import UsageError
from pathseg.slides.annotations import read_annotations

SAMPLES = Path(os.environ.get("PATHSEG_SAMPLE_SLIDES", "missing/slides")).with_name("annotations")
INDEX = SAMPLES.with_suffix(".csv")
ROWS = list(csv.DictReader(INDEX.read_text().splitlines())) if INDEX.exists() else []


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_real_files_read_as_expected(row):
    path = SAMPLES / row["file"]
    if row["expected_objects"] == "0":
        with pytest.raises(UsageError, match="unknown dialect"):
            read_annotations(path)
        return
    objects = read_annotations(path)
    expected = re.findall(r"(?:^|; )([^=;]+)=(\d+)", row["expected_classes"])
    expected = {name: int(count) for name, count in expected} or {"unclassified": 1}
    assert Counter(annotation.class_name for annotation in objects) == expected
    assert len(objects) == int(row["expected_objects"])
    assert all(annotation.geometry.is_valid for annotation in objects)
    total = sum(annotation.geometry.area for annotation in objects)
    if area := re.search(r"[Aa]rea (\d+(?:\.\d)?)", row["special"]):
        assert total == pytest.approx(float(area[1]), abs=0.6)
    assert (total == 0) == bool(re.search("no area|must not be joined", row["special"]))


def format_aperio_file(*regions):
    text = "".join(
        f'<Region Type="{shape_type}" NegativeROA="{negative}"><Vertices>'
        + "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
        + "</Vertices></Region>"
        for shape_type, negative, points in regions
    )
    return f'<Annotations><Annotation Id="1" Name="Tumour">{text}</Annotation></Annotations>'


def test_holes_are_cut_and_their_islands_stay(tmp_path):
    path = tmp_path / "a.xml"
    path.write_text(
        format_aperio_file(
            (1, 0, [(40, 40), (50, 50)]), (2, 1, [(20, 20), (80, 80)]), (1, 0, [(0, 0), (100, 100)])
        )
    )
    areas = [
        annotation.geometry.area for annotation in read_annotations(path) if not annotation.is_hole
    ]
    assert areas == pytest.approx([100, 100**2 - np.pi * 30**2], rel=1e-3)


def test_an_outline_that_crosses_itself_keeps_both_loops(tmp_path):
    (tmp_path / "a.xml").write_text(
        format_aperio_file((0, 0, [(0, 0), (10, 10), (10, 0), (0, 10)]))
    )
    assert read_annotations(tmp_path / "a.xml")[0].geometry.area == 50


def test_asap_points_are_taken_in_their_order_and_with_decimal_commas(tmp_path):
    points = [(0, "0,5", 0), (2, "10,5", 10), (1, "10,5", 0), (3, "0,5", 10)]
    (tmp_path / "a.xml").write_text(
        '<ASAP_Annotations><Annotation Type="Polygon" PartOfGroup="x">'
        + "".join(f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>' for order, x, y in points)
        + "</Annotation></ASAP_Annotations>"
    )
    assert read_annotations(tmp_path / "a.xml")[0].geometry.equals(shapely.box(0.5, 0, 10.5, 10))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.geojson", ""),
        ("a.geojson", '{"some": "thing"}'),
        ("a.geojson", '{"type": "Polygon", "coordinates": [[[0,0],[1e30,0],[0,1],[0,0]]]}'),
        ("a.json", "[1, 2]"),
        ("a.xml", "<Annotations><Annot"),
        ("a.xml", "<svg/>"),
    ],
)
def test_error_names_the_invalid_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=f"{name}: .*Export it"):
        read_annotations(tmp_path / name)
