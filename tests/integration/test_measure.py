"""`measure` on results that the jobs have written."""

import numpy as np
import pytest
from PIL import Image
from support.cells import draw_discs, generate_centres, render_nuclei
from support.drawn_results import index_rows

import pathseg


def test_measure_agrees_with_cells_and_carries_the_list_through(tmp_path):
    centres = generate_centres((208, 312))
    ids = draw_discs((208, 312), centres)
    Image.fromarray(render_nuclei(ids, dab=np.linspace(0, 1, len(centres)))).save(
        tmp_path / "a.png"
    )
    slide_list = tmp_path / "list.csv"
    slide_list.write_text('path,id,mpp,roi,Patient\na.png,case,0.5,"0,0,300,195",007\n')
    tumour_map = np.broadcast_to(np.where(np.arange(312) < 196, 0.9, 0.1), ids.shape)
    options = {"out": tmp_path / "out", "tissue": {"detect": False}, "workers": 1}
    pathseg.refine(slide_list, tumour_map, class_names="stroma,tumour", refine="none", **options)
    cells = pathseg.find_cells(slide_list, stain="ihc", **options).summary["cells"]

    rows = index_rows(pathseg.measure(tmp_path / "out"), "case")

    for region in [cells | {"name": "slide"}, *cells["regions"]]:
        expected = {"cell_count": region["count"], "cell_density": region["per_mm2"]}
        expected |= {name: region["ihc"][name] for name in ("percent_positive", "h_score")}
        values = {name: rows[region["name"], "all", name]["value"] for name in expected}
        assert values == pytest.approx(expected, rel=0.01)
    assert rows["ROI", "all", "percent_positive"]["value"] > 0
    assert {row["Patient"] for row in rows.values()} == {"007"}
