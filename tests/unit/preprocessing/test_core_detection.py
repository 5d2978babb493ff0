"""Cores, rows and columns of drawn microarrays."""

import cv2
import numpy as np
import pytest
from support.microarrays import GLASS, PINK, RADIUS, draw_microarray
from support.slides import make_tissue_texture, paste_on_glass

from pathseg.preprocessing.core_detection import detect_cores
from pathseg.preprocessing.core_grid import fit_core_grid

THIRD_ROW = {(2, column) for column in range(6)}
LAYOUTS = {
    "tilted": {"degrees": 17, "missing": {(0, 0), (1, 3), (4, 5)}},
    "tilted the other way": {"degrees": -30},
    "bent": {"shape": (4, 10), "bend": 0.8, "degrees": 4, "missing": {(1, 1), (1, 2)}},
    "missing row": {"degrees": -6, "missing": THIRD_ROW},
    "touching": {"pitch": 2 * RADIUS - 0.5, "degrees": 5, "missing": {(2, 2)}},
    "pale and fragmented": {"pale": {(0, 0), *THIRD_ROW}, "fragmented": {(1, 1), (4, 5)}},
    "single row": {"shape": (1, 5), "degrees": 3},
}


def detect(image, **options):
    no_pixels = np.zeros(image.shape[:2], bool)
    return detect_cores(image, is_excluded=no_pixels, is_foreign=no_pixels, **options)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_position_has_its_row_column_centre_and_size(layout):
    image, centres = draw_microarray(**layout)
    cores = {(core.row, core.column): core for core in detect(image).cores}
    assert list(cores) == list(centres)
    for position, core in cores.items():
        assert core.is_missing == (position in layout.get("missing", ()))
        tolerance = RADIUS / 2 if core.is_missing else 2
        assert (core.x, core.y) == pytest.approx(centres[position], abs=tolerance)
        assert core.radius == pytest.approx(RADIUS, rel=0.15)


def test_dust_debris_and_a_control_section_add_no_row_or_column():
    image, centres = draw_microarray()
    image = np.pad(image, ((0, 120), (0, 0), (0, 0)), constant_values=GLASS)
    x, y = centres[4, 0].astype(int)
    dust = cv2.GaussianBlur(
        cv2.circle(np.zeros(image.shape[:2]), (x, y + 36), 8, 30, -1), (0, 0), 3
    )
    image -= dust.astype(np.uint8)[..., None]
    cv2.circle(image, (x + 36, y + 36), 4, PINK, cv2.FILLED)
    cv2.ellipse(image, (x + 140, y + 90), (55, 28), 0, 0, 360, PINK, cv2.FILLED)
    assert [(core.row, core.column) for core in detect(image).cores] == list(centres)


def test_a_lone_fragment_adds_no_row_to_a_large_grid():
    missing = {(0, column) for column in range(6) if column != 2}
    image, centres = draw_microarray((7, 6), missing=missing)
    image[: round(centres[0, 2][1])] = GLASS
    cores = detect(image).cores
    assert len(cores) == 36
    assert (cores[0].x, cores[0].y) == pytest.approx(centres[1, 0], abs=2)


def test_glass_and_an_ordinary_section_have_no_cores():
    section = paste_on_glass(make_tissue_texture(150, 200), top=30, left=40, shape=(240, 300))
    assert detect(section).cores == []
    assert detect(np.full((50, 60, 3), GLASS, np.uint8)).cores == []


def test_sectors_at_a_fractional_offset_keep_their_own_columns():
    indices = np.array([(column, row) for row in range(6) for column in (0, 1, 2, 3, 5, 6, 7)])
    points = indices * (40.0, 55.0) + np.random.default_rng(0).normal(0, 2.5, indices.shape)
    points[indices[:, 0] > 3] += (-12, 14)
    grid, is_on_grid = fit_core_grid(points)
    assert is_on_grid.all()
    np.testing.assert_array_equal(grid.indices, indices)
