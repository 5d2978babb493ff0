import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.slides import make_tissue_texture

from pathseg.preprocessing.stain_density import build_density_table, estimate_stain_density

WHITE_LEVEL = 245


def scale_density(rgb, factor):
    return np.rint(WHITE_LEVEL * np.minimum(rgb / WHITE_LEVEL, 1) ** factor).astype(np.uint8)


@given(factor=st.floats(0.4, 1.6))
def test_the_estimate_is_proportional_to_the_stain(factor):
    rgb = make_tissue_texture(64, 64)
    expected = factor * estimate_stain_density(rgb, WHITE_LEVEL)
    actual = estimate_stain_density(scale_density(rgb, factor), WHITE_LEVEL)
    assert actual == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("level", [WHITE_LEVEL, 0])
def test_glass_and_black_padding_do_not_change_the_estimate(level):
    rgb = make_tissue_texture(64, 64)
    padded = np.pad(rgb, ((0, 500), (0, 0), (0, 0)), constant_values=level)
    assert estimate_stain_density(padded, WHITE_LEVEL) == estimate_stain_density(rgb, WHITE_LEVEL)


def test_the_table_restores_a_faded_stain():
    rgb = scale_density(make_tissue_texture(64, 64), 1)
    faded = scale_density(rgb, 0.5)
    table = build_density_table(faded, WHITE_LEVEL, estimate_stain_density(rgb, WHITE_LEVEL))
    np.testing.assert_allclose(table[faded], rgb, atol=3)


def test_blank_glass_has_no_table():
    assert build_density_table(np.full((4, 4, 3), WHITE_LEVEL, np.uint8), WHITE_LEVEL, 1) is None
