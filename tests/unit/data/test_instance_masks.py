"""Instance masks that use one value for several nuclei."""

import numpy as np
import pytest

from pathseg.data.instance_masks import split_reused_ids


def assert_same_partition(actual, expected):
    np.testing.assert_array_equal(actual > 0, expected > 0)
    pair_count = len(set(zip(actual.flat, expected.flat, strict=True)))
    assert pair_count == len(np.unique(actual)) == len(np.unique(expected))


@pytest.mark.parametrize("gap", [0, 1, 4])
@pytest.mark.parametrize("encoding", ["unique", "wrapped", "four values", "large"])
def test_every_nucleus_of_a_grid_gets_a_distinct_identifier(gap, encoding):
    rows, columns = np.indices((12, 12))
    unique = 12 * rows + columns + 1
    values = {
        "unique": unique,
        "wrapped": unique % 100 + 1,
        "four values": 2 * (rows % 2) + columns % 2 + 1,
        "large": unique * 2**40,
    }[encoding]
    nucleus = np.pad(np.ones((8, 8), int), (0, gap))
    assert_same_partition(split_reused_ids(np.kron(values, nucleus)), np.kron(unique, nucleus))


def test_fragments_of_one_nucleus_stay_together():
    expected = np.zeros((40, 80), np.int32)
    expected[10:22, 5:25] = 1
    expected[2:30, 13:17] = 2  # cuts nucleus 1 in two
    expected[10:22, 40:52] = 3
    expected[24, 45] = 3  # a speck
    expected[10:22, 56:68] = 4
    values = np.where(expected == 4, 3, expected)
    values[35:] = -1
    assert_same_partition(split_reused_ids(values), expected)


def test_empty_mask_has_no_nucleus():
    assert not split_reused_ids(np.zeros((4, 4), np.uint8)).any()
