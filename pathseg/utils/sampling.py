"""Deterministic samples that cover the whole of a sequence."""

from collections.abc import Sequence

import numpy as np


def sample_stratified[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Draw one of `items` from each of `count` equal strata, or all if there are no more."""
    if len(items) <= count:
        return list(items)
    offsets = np.random.default_rng(0).random(count)
    positions = (np.arange(count) + offsets) * len(items) / count
    return [items[index] for index in positions.astype(int)]


def compute_low_discrepancy_order(count: int) -> list[int]:
    """Order the indices below `count` by the golden ratio, so that any prefix covers the range."""
    return np.argsort(np.arange(count) * (5**0.5 - 1) / 2 % 1).tolist()
