"""Reading slide lists."""

import re

import pytest
from support.slides import write_tissue_image

from pathseg import UsageError
from pathseg.inputs.discovery import find_inputs


def read_list(directory, text):
    (directory / "list.csv").write_text(text, "utf-8")
    return find_inputs([directory / "list.csv"], None)


@pytest.mark.parametrize(
    "text",
    [
        "path,mpp,id\nin/a.png,0.5,case 1\n",
        "\ufeffMy slides\r\n\r\nID; Path ;MPP\r\ncase 1;in\\a.png;0,5\r\n;;\r\n",
        'path\tmpp\tid\n"in/a.png"\t.5\tcase 1',
    ],
)
def test_csv_dialects_give_the_same_input(tmp_path, text):
    image_path = write_tissue_image(tmp_path / "in" / "a.png")
    (slide_input,) = read_list(tmp_path, text)
    assert (slide_input.source, slide_input.mpp, slide_input.name) == (image_path, 0.5, "case 1")


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ("file\na.png", r"list\.csv: .*'path'"),
        ("path,mpp\na.png,fast", "line 2: mpp 'fast'"),
        ("path,mpp\na.png,0,5", r"list\.csv, line 2: "),
        ("path,id\na.png,x\nb.png,X", "line 3: id 'X'"),
        ("path,id\na.png,../x", r"line 2: id '\.\./x'"),
        ("path,roi\na.png,\na.png,missing.geojson", r"line 3: roi .*missing\.geojson"),
        ('path,roi\na.png,\na.png,"1,2,3"', "line 3: roi 1,2,3"),
        ("path,scene\na.png,\na.png,first", "line 3: scene 'first'"),
    ],
)
def test_error_names_the_invalid_row_or_value(tmp_path, text, expected_pattern):
    (tmp_path / "a.png").touch()
    with pytest.raises(UsageError, match=expected_pattern):
        read_list(tmp_path, text)


@pytest.mark.parametrize("column", ["MPP (µm/px)", "mpp [um]", "mpp(microns per pixel)"])
def test_column_name_may_state_its_unit(tmp_path, column):
    (tmp_path / "a.png").touch()
    (slide_input,) = read_list(tmp_path, f'path,{column},ROI (px)\na.png,0.5,"1,2,3,4"')
    assert (slide_input.mpp, slide_input.roi) == (0.5, "1,2,3,4")


@pytest.mark.parametrize(
    "column",
    ["ROI file", "roi_path", "roi (µm)", "pixel size", "mpp_x", "mpp (nm)", "µm/px", "scenes"],
)
def test_near_miss_of_an_optional_column_is_rejected(tmp_path, column):
    (tmp_path / "a.png").touch()
    with pytest.raises(UsageError, match=re.escape(repr(column.lower()))):
        read_list(tmp_path, f"path,{column}\na.png,1")


@pytest.mark.parametrize(
    "text",
    [
        "path,patient_id,diagnosis,steroid,roi_area,scene notes\na.png,1,2,3,4,5",
        "path,mpp,scanner_mpp\na.png,,0.25",
        "path,roi file\na.png,",
    ],
)
def test_unrelated_redundant_or_empty_columns_are_ignored(tmp_path, text):
    (tmp_path / "a.png").touch()
    (slide_input,) = read_list(tmp_path, text)
    assert (slide_input.mpp, slide_input.roi, slide_input.scene) == (None, None, None)
