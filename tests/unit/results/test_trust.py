"""What a summary of any release states about its reliability."""

import pytest

from pathseg.results.trust import format_trust_columns

TRUST = {"calibrated": True, "mean_uncertainty": 0.086, "unfamiliar_share": 0.1}


@pytest.mark.parametrize(
    ("trust", "expected_status", "expected_error"),
    [
        (TRUST | {"ood_status": "in_distribution"}, "in_distribution", "0.086"),
        (TRUST | {"ood_status": "in_distribution", "calibrated": False}, "in_distribution", ""),
        # Earlier releases stored no status.
        (TRUST, "colour_only", ""),
        (TRUST | {"unfamiliar_share": 0.4}, "out_of_distribution", ""),
        (TRUST | {"unfamiliar_share": None}, "not_checked", ""),
        (None, "not_checked", ""),
    ],
)
def test_expected_error_needs_a_passed_check(trust, expected_status, expected_error):
    summary = {"classes": [{"name": "tumour"}]} | ({"trust": trust} if trust else {})
    expected = {"ood_status": expected_status, "expected_error": expected_error}
    assert format_trust_columns(summary) == expected


def test_cells_have_their_own_status():
    summary = {"classes": [], "cells": {"trust": TRUST | {"ood_status": "out_of_distribution"}}}
    assert format_trust_columns(summary) == {"cell_ood_status": "out_of_distribution"}
