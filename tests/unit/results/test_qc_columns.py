"""Which slides of a batch are stain outliers."""

import pytest

from pathseg.results.qc_columns import mark_stain_outliers


def build_he(haematoxylin=0.6, eosin=0.3):
    return {"detected_stain": "he", "haematoxylin_od": str(haematoxylin), "eosin_od": str(eosin)}


def build_ihc(haematoxylin=0.2, dab=0.01):
    return {"detected_stain": "ihc", "haematoxylin_od": str(haematoxylin), "dab_od": str(dab)}


TYPICAL = [build_he(0.55, 0.33), build_he(0.6, 0.27), build_he(0.7, 0.3), build_he(0.62, 0.36)]
FADED = build_he(0.2, 0.1)
# The expected flags: T is "true", F is "false", and a dot is empty.
BATCHES = {
    "two slides": ([build_he(), FADED], ".."),
    "three slides": ([*TYPICAL[:2], FADED], "FFT"),
    "identical slides and a similar one": ([build_he()] * 30 + [build_he(0.75)], "F" * 31),
    "outliers do not mask each other": ([*TYPICAL * 2, FADED, FADED, FADED], "F" * 8 + "TTT"),
    "one stain is off": ([*TYPICAL, build_he(eosin=0.9)], "FFFFT"),
    "mixed stains": ([*TYPICAL, build_ihc(), build_ihc()], "FFFF.."),
    "DAB is no fault": ([build_ihc(), build_ihc(), build_ihc(dab=0.9), *TYPICAL], "F" * 7),
    "weak counterstain": ([build_ihc(), build_ihc(), build_ihc(0.05), *TYPICAL], "FFTFFFF"),
    "single slide of another stain": ([*TYPICAL, build_ihc()], "FFFFT"),
    "rare stains do not mask each other": (
        [*TYPICAL * 2, build_ihc(), build_ihc(), {"detected_stain": "other"}],
        "F" * 8 + "TTT",
    ),
    "rare stain in an archive": ([*TYPICAL * 15, *[build_ihc()] * 3], "F" * 60 + "TTT"),
    "failed and edited rows": ([*TYPICAL, {}, build_he("n/a", "")], "FFFF.F"),
}


@pytest.mark.parametrize(("rows", "expected"), BATCHES.values(), ids=BATCHES)
def test_outliers_are_marked_with_a_reason(rows, expected):
    marked_rows = mark_stain_outliers(rows)
    flags = [row.get("stain_outlier", "") for row in marked_rows]
    assert "".join(flag[:1].upper() or "." for flag in flags) == expected
    for row, flag in zip(marked_rows, flags, strict=True):
        assert bool(row.get("stain_outlier_reason")) == (flag == "true")


def test_unchanged_rows_are_not_copied():
    rows = mark_stain_outliers([*TYPICAL, FADED])
    assert list(map(id, mark_stain_outliers(rows))) == list(map(id, rows))
