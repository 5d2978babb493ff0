"""NCRF on lymph nodes, against the same patch classifier trained and run with no CRF."""

from collections.abc import Iterator
from pathlib import Path

from sklearn.metrics import roc_auc_score

import pathseg
from systems import Context, Row
from systems.training import train_once

PRESET = "lymph-node"
PCAM_CENTRE = (48, 48)
TUMOUR_INDEX = 1
TARGET_AUC = 0.95
TARGET_ERROR_REDUCTION = 0.1


def measure_pcam_auc(context: Context, model: Path, refine: str) -> float:
    """Return the AUC of each tile's central patch, which is what its label describes."""
    rows = context.read_index("pcam")
    probabilities = [
        pathseg.predict(
            row["image"],
            model=model,
            mpp=float(row["mpp"]),
            refine=refine,
            tissue={"detect": False},
            workers=context.workers,
        ).probabilities[*PCAM_CENTRE, TUMOUR_INDEX]
        for row in rows
    ]
    return roc_auc_score([row["label"] == "tumour" for row in rows], probabilities)


def measure_scores(context: Context, model: Path, refine: str) -> tuple[float, float, float]:
    """Return the AUC on PatchCamelyon, and the patch accuracy and FROC on the CAMELYON fields."""
    _, stage = context.evaluate_stages("camelyon", model=model, refine=refine)
    return (
        measure_pcam_auc(context, model, refine),
        1 - stage["wrong_patch_share"],
        stage["classes"][TUMOUR_INDEX]["camelyon16_froc"],
    )


def measure_rows(context: Context) -> Iterator[Row]:
    data_directory = context.data_directory
    plain_model = train_once(
        context, "ncrf-baseline", data_directory, PRESET, crf_layers=[], learn_crf=[]
    )
    baseline = measure_scores(context, plain_model, "none")
    _, smoothed = context.evaluate_stages("camelyon", model=plain_model, refine="grid")
    yield Row(
        paper="Manivannan 2014",
        command=f"`train --config {PRESET}`, with `crf_layers = []`",
        metric="`camelyon`: patch accuracy",
        without_field=baseline[1],
        with_field=1 - smoothed["wrong_patch_share"],
    )
    scores = measure_scores(context, train_once(context, "ncrf", data_directory, PRESET), "grid")
    target_accuracy = 1 - (1 - TARGET_ERROR_REDUCTION) * (1 - baseline[1])
    descriptions = (
        ("`pcam`: patch AUC", TARGET_AUC, ""),
        ("`camelyon`: patch accuracy", target_accuracy, ""),
        ("`camelyon`: FROC, per field", None, "0.783 to 0.810, per slide"),
    )
    for (metric, target, published), without_field, with_field in zip(
        descriptions, baseline, scores, strict=True
    ):
        yield Row(
            paper="Li and Ping 2018",
            command=f"`train --config {PRESET}`",
            metric=metric,
            without_field=without_field,
            with_field=with_field,
            published=published,
            target=target,
        )
