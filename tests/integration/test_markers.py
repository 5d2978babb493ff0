"""The score of each IHC marker, from drawn cells to the summary and the tables."""

import csv

import numpy as np
import pytest
import shapely
import skimage.data
from support.cells import generate_centres, render_cells

import pathseg
from pathseg.cells.markers import ScoringProtocol, grade_cells
from pathseg.cli.main import main
from pathseg.results.cores import Core, write_cores_geojson

SHAPE = (220, 220)
CENTRES = generate_centres(SHAPE, gap=38)
IS_STAINED = np.arange(len(CENTRES)) < 10
MEMBRANE_IMAGE = render_cells(SHAPE, CENTRES, membrane=IS_STAINED * 1.0)
NUCLEAR_IMAGE = render_cells(SHAPE, CENTRES, nucleus=IS_STAINED * 0.7)


def find_marker_cells(image, output_directory, *, roi=None, block_size=1280, **ihc):
    return pathseg.find_cells(
        image, output_directory, mpp=0.5, stain="ihc", roi=roi, block_size=block_size, ihc=ihc
    )


def get_scores(result):
    return result.summary["cells"]["ihc"]


@pytest.mark.parametrize(
    ("membrane", "completeness", "expected"),
    [(0, 1, "0"), (0.22, 0.5, "1+"), (0.45, 1, "2+"), (1.0, 0.45, "2+"), (1.0, 1, "3+")],
)
def test_her2_score_follows_intensity_and_completeness(tmp_path, membrane, completeness, expected):
    image = render_cells(SHAPE, CENTRES, membrane=IS_STAINED * membrane, completeness=completeness)
    pathseg.find_cells(image, tmp_path, mpp=0.5, ihc={"marker": "HER2"})
    with (tmp_path / "summary.csv").open(encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    assert (row["marker"], row["compartment"], row["her2_score"]) == ("her2", "membrane", expected)
    assert "over all cells" in row["warnings"]


def test_membrane_stain_gets_no_nuclear_score_without_a_marker(tmp_path):
    scores = get_scores(find_marker_cells(MEMBRANE_IMAGE, tmp_path, roi="0,0,220,220"))
    assert (scores["compartment"], scores["allred"], scores["hot_spots"]) == ("membrane", None, [])
    assert scores["percent_positive"] == 40


def test_nuclear_stain_gets_no_her2_score(tmp_path):
    result = find_marker_cells(NUCLEAR_IMAGE, tmp_path, marker="her2")
    assert get_scores(result) is None
    assert "lies in the nucleus" in " ".join(result.summary["warnings"])


def test_cd8_is_reported_as_a_density(tmp_path):
    result = pathseg.find_cells(
        MEMBRANE_IMAGE,
        tmp_path,
        mpp=0.5,
        tissue={"detect": False},
        ihc={"marker": "cd8", "tumour_class": "nucleus"},
    )
    assert get_scores(result)["over"] == "all nuclei"
    assert get_scores(result)["positive_per_mm2"] == pytest.approx(10 / 0.11**2)


def test_cores_of_a_microarray_are_scored_separately(tmp_path):
    negative_image = render_cells(SHAPE, CENTRES)
    image = np.hstack([NUCLEAR_IMAGE, negative_image])
    cores = [
        Core(name=f"A-{index + 1}", geometry=shapely.Point(220 * index + 110, 110).buffer(110))
        for index in range(2)
    ]
    directory = pathseg.dearray(image, tmp_path, mpp=0.5).folder
    write_cores_geojson(directory / "cores.geojson", cores)
    result = find_marker_cells(image, tmp_path, marker="ki67", hot_spot_cells=20)
    first, second = (region["ihc"] for region in result.summary["cells"]["regions"])
    is_in_core = shapely.contains_xy(cores[0].geometry, CENTRES)
    assert first["percent_positive"] == pytest.approx(100 * IS_STAINED[is_in_core].mean())
    assert second["percent_positive"] == 0
    assert first["hot_spots"][0]["cells"] == np.count_nonzero(is_in_core)
    assert (get_scores(result)["percent_positive"], get_scores(result)["hot_spots"]) == (None, [])
    assert "several cores" in get_scores(result)["reason"]
    assert "no IHC score" not in " ".join(result.summary["warnings"])


def test_stored_cells_reproduce_the_tumour_proportion_score_for_any_block_size(tmp_path):
    whole, split = (
        find_marker_cells(
            MEMBRANE_IMAGE, tmp_path / str(size), marker="PD-L1", roi="0,0,220,220", block_size=size
        )
        for size in (1280, 128)
    )
    protocol = ScoringProtocol.from_summary(split.summary["cells"])
    columns = {name: split.cells[name].to_numpy() for name in protocol.column_names}
    assert np.count_nonzero(grade_cells(columns, protocol)) == 10
    assert get_scores(split)["tumour_proportion_score"] == 40
    np.testing.assert_allclose(
        np.sort(split.cells["cell_area_um2"]), np.sort(whole.cells["cell_area_um2"]), rtol=0.01
    )


def test_configured_stain_vectors_are_normalised_and_used(tmp_path):
    vectors = [[0.8, 0.6, 0], [0, 3, 4]]
    result = find_marker_cells(NUCLEAR_IMAGE, tmp_path, stain_vectors=vectors)
    assert result.summary["cells"]["stain_vectors"] == [[0.8, 0.6, 0], [0, 0.6, 0.8]]
    expected_dab = np.linalg.lstsq([[0.8, 0], [0.6, 0.6], [0, 0.8]], [0.325, 0.35, 0.145])[0][1]
    assert np.median(result.cells["dab"]) == pytest.approx(expected_dab, abs=0.02)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--stain", "her2"], "--marker her2"),
        (["--marker", "cd88"], "cd8"),
        (["--marker", "er", "--stain", "he"], "--stain ihc"),
    ],
)
def test_invalid_marker_options_name_the_remedy(tmp_path, capsys, options, remedy):
    (tmp_path / "a.png").touch()
    assert main(["cells", str(tmp_path / "a.png"), "-o", str(tmp_path / "out"), *options]) == 2
    assert remedy in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ihc", "expected"),
    [({}, "all nuclei"), ({"tumour_class": "epithelium"}, "nuclei in epithelium")],
)
def test_tissue_model_selects_cells_of_a_nuclear_marker_only_on_request(tmp_path, ihc, expected):
    image = skimage.data.immunohistochemistry()[:256, :384]
    tissue_result = pathseg.segment(image, tmp_path, mpp=0.5)
    assert tissue_result.summary["trust"]["ood_status"] != "out_of_distribution"
    result = find_marker_cells(image, tmp_path, marker="ki67", check_nuclear=False, **ihc)
    scores = get_scores(result)
    assert scores["over"] == expected
    counts = [
        row["value"]
        for row in pathseg.measure(tmp_path).to_pylist()
        if (row["region_kind"], row["measure"]) == ("slide", "scored_cell_count")
    ]
    assert counts == [scores["cells"]]
