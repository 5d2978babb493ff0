import numpy as np
import pytest
from support.enumeration import list_grid_edges

from pathseg import fields


@pytest.mark.parametrize("is_graph", [False, True])
def test_gaussian_mrf_equals_a_direct_linear_solve(is_graph):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, 2))
    precision = rng.random(30)
    edges = list_grid_edges((5, 6), 1)
    incidence = np.eye(30)[edges[:, 0]] - np.eye(30)[edges[:, 1]]
    precision_matrix = np.diag(precision) + 3 * incidence.T @ incidence
    expected = np.linalg.solve(precision_matrix, precision[:, None] * values)
    if is_graph:
        actual = fields.gaussian_mrf(values, precision=precision, weight=3, edges=edges)
    else:
        actual = fields.gaussian_mrf(
            values.reshape(5, 6, 2), precision=precision.reshape(5, 6), weight=3
        )
    np.testing.assert_allclose(actual.reshape(30, 2), expected, atol=1e-5)


def test_inpainting_restores_only_the_masked_part_of_a_ramp():
    ramp = np.add.outer(np.arange(60.0), 2 * np.arange(80.0))
    mask = np.zeros(ramp.shape, bool)
    mask[10:40, 20:70] = True
    inpainted = fields.inpaint(np.where(mask, np.nan, ramp), mask)
    np.testing.assert_allclose(inpainted, ramp, atol=1e-3)
    np.testing.assert_array_equal(inpainted[~mask], ramp[~mask])


def test_inpainting_rejects_a_full_mask():
    with pytest.raises(ValueError, match="mask is set"):
        fields.inpaint(np.zeros((6, 8)), np.ones((6, 8), bool))
