"""IHC scores in the presence of pigment, saturated DAB and few cells."""

import cv2
import numpy as np
import pytest
from support.cells import DAB, WHITE, draw_discs, generate_centres, render_nuclei

import pathseg
from pathseg.cells import ihc_scores

SHAPE = (220, 220)
CENTRES = generate_centres(SHAPE, gap=28)


def score_cells(image, output_directory):
    return pathseg.find_cells(image, output_directory, mpp=0.5, stain="ihc")


def paint_absorber(image, mask, density):
    """Return `image` with an absorber of the RGB optical `density` over `mask`."""
    coverage = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.6)[..., None]
    return np.rint(image * (1 - coverage * (1 - 10.0 ** -np.asarray(density)))).astype(np.uint8)


@pytest.mark.parametrize("density", [0.45, 0.9, 1.6])
def test_carbon_is_neither_counted_nor_scored(tmp_path, density):
    nuclei = CENTRES[:30]
    dab = np.where(np.arange(30) < 6, 0.7, 0)
    clumps = draw_discs(SHAPE, CENTRES[30:], 6) > 0
    specks_on_negative_nuclei = draw_discs(SHAPE, nuclei[-5:], 3) > 0
    image = render_nuclei(draw_discs(SHAPE, nuclei), dab=dab)
    image = paint_absorber(image, clumps | specks_on_negative_nuclei, [density] * 3)
    scores = score_cells(image, tmp_path).summary["cells"]["ihc"]
    assert scores["cells"] == 30
    assert scores["percent_positive"] == 20


@pytest.mark.parametrize("saturated_rgb", [(8, 4, 26), (14, 6, 8), (7, 4, 4)])
def test_saturated_dab_is_graded_strongest(tmp_path, saturated_rgb):
    image = render_nuclei(draw_discs(SHAPE, CENTRES), dab=np.zeros(len(CENTRES)))
    saturated = draw_discs(SHAPE, CENTRES[:10]) > 0
    image = np.where(saturated[..., None], saturated_rgb, image).astype(np.uint8)
    grades = score_cells(image, tmp_path).summary["cells"]["ihc"]["grades"]
    assert grades == {"negative": len(CENTRES) - 10, "1+": 0, "2+": 0, "3+": 10}


def test_dense_haematoxylin_stays_negative(tmp_path):
    nuclei = draw_discs(SHAPE, CENTRES) > 0
    image = paint_absorber(np.full((*SHAPE, 3), WHITE), nuclei, [1.2, 1.25, 0.5])
    scores = score_cells(image, tmp_path).summary["cells"]["ihc"]
    assert scores["grades"]["negative"] == len(CENTRES)


def test_cytoplasmic_melanin_does_not_make_a_nucleus_positive(tmp_path):
    dab = np.where(np.arange(len(CENTRES)) < 20, 0.7, 0)
    image = render_nuclei(draw_discs(SHAPE, CENTRES), dab=dab)
    cytoplasm = draw_discs(SHAPE, CENTRES[-4:], 13) > 0
    uncovered = draw_discs(SHAPE, CENTRES[-4:], 5) > 0
    image = paint_absorber(image, cytoplasm, 0.2 * DAB)
    image = paint_absorber(image, cytoplasm & ~uncovered, 0.25 * DAB)
    cells = score_cells(image, tmp_path).cells.to_pydict()
    assert sum(grade != "negative" for grade in cells["grade"]) == 20
    assert sum(density > 0.2 for density in cells["dab"]) > 20


@pytest.mark.parametrize(("cell_count", "expected_h_score"), [(2, None), (19, None), (20, 300)])
def test_scores_need_twenty_cells(tmp_path, cell_count, expected_h_score):
    image = render_nuclei(draw_discs(SHAPE, CENTRES[:cell_count]), dab=np.ones(cell_count))
    result = pathseg.find_cells(image, tmp_path, mpp=0.5, stain="ihc", roi="0,0,220,220")
    scores = result.summary["cells"]["ihc"]
    assert scores["grades"]["3+"] == cell_count
    assert scores["h_score"] == expected_h_score
    assert (scores["allred"] is None) == (expected_h_score is None)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([0, 2, 3, 0], 1), ([0, 1, 2, 0], 1), ([0, 3, 7, 0], 2), ([0, 0, 2, 1], 2), ([0, 0, 3, 2], 3)],
)
def test_allred_intensity_is_cut_at_five_and_seven_thirds(counts, expected):
    assert ihc_scores(counts)["allred"]["intensity"] == expected
