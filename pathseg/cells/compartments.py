"""Deciding, from all cells of a slide, which compartment its DAB stains."""

import numpy as np

from pathseg.cells.markers import CellColumns
from pathseg.settings.schema import Compartment

COLUMN_NAMES = (
    "area", "cell_area", "dab", "dab_core", "dab_around", "dab_cytoplasm", "dab_membrane",
    "dab_ring",
)  # fmt: skip
_BACKGROUND_DENSITY = 0.15  # the tint that unstained tissue may have
_MIN_STAINED_CELLS = 3
# Ratios to a nucleus's mean DAB. A nuclear marker is much weaker around it, and not in its core.
_MAX_OUTER_RATIO = 0.7
_MIN_CORE_RATIO = 0.98
# A large positive nucleus may be split, and then each part has DAB around it.
_MIN_EXPECTED_NUCLEAR_FRACTION = 0.25
_MIN_MEMBRANE_RATIO = 1.25  # to the mean DAB of the cytoplasm, and of its part around the nucleus


def detect_compartment(
    columns: CellColumns, *, min_stained_fraction: float = 0, expects_nucleus: bool = False
) -> Compartment | None:
    """Return the compartment that holds most of the DAB above the background.

    `columns` must hold `COLUMN_NAMES`, with the areas in any one unit. Return None if less than
    `min_stained_fraction` of the cells are stained, or too few to decide. With `expects_nucleus`, a
    smaller part of the DAB suffices for that compartment.
    """
    nucleus_dab = columns["dab"]
    cytoplasm_dab = columns["dab_cytoplasm"]
    is_nuclear = (columns["dab_around"] <= _MAX_OUTER_RATIO * nucleus_dab) & (
        columns["dab_core"] >= _MIN_CORE_RATIO * nucleus_dab
    )
    # The rays of a membrane start in the nucleus, so they show a stained nucleus too.
    outer_dab = np.maximum(cytoplasm_dab, columns["dab_ring"])
    densities = np.where(is_nuclear, nucleus_dab, outer_dab) - _BACKGROUND_DENSITY
    amounts = densities.clip(0) * np.where(is_nuclear, columns["area"], columns["cell_area"])
    if np.count_nonzero(amounts) < max(_MIN_STAINED_CELLS, min_stained_fraction * len(amounts)):
        return None
    min_nuclear_fraction = _MIN_EXPECTED_NUCLEAR_FRACTION if expects_nucleus else 0.5
    if amounts[is_nuclear].sum() > min_nuclear_fraction * amounts.sum():
        return "nucleus"
    amounts[is_nuclear] = 0
    diffuse_dab = np.maximum(cytoplasm_dab, columns["dab_around"])
    is_membranous = columns["dab_membrane"] >= _MIN_MEMBRANE_RATIO * diffuse_dab
    return "membrane" if amounts[is_membranous].sum() > amounts.sum() / 2 else "cytoplasm"
