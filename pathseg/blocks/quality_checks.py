"""Quality control: each block's metrics, and the summary's `trust` and warnings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from pathseg.blocks.ood_patches import sample_block_patches
from pathseg.blocks.slide_plan import BlockWindow, SlidePlan
from pathseg.inference.reliability import OodDetector
from pathseg.preprocessing import quality_features
from pathseg.preprocessing.overview import Overview
from pathseg.preprocessing.quality_mask import QualityClass
from pathseg.results.summary import OodCheck, OodStatus, QualityInfo, TrustInfo
from pathseg.results.trust import OOD_WARNING_FRACTION, classify_ood_fraction, get_expected_error
from pathseg.typing import Mask

# Means over a block's tissue, from 0 to 1. A metric that could not be measured is absent.
type QualityMetrics = dict[str, float]

# The fraction of tissue from which each metric causes a warning.
WARNING_THRESHOLDS = {
    "out_of_focus": 0.25,
    "ink": 0.1,
    "foreign_object": 0.25,
    "fold": 0.1,
}
_WARNINGS = {
    "out_of_focus": "{:.0%} of the tissue looks out of focus, where classes and cells are "
    "unreliable. Set tissue.drop_blur = true to leave it out, or exclude the slide.",
    "ink": "Pen covers {:.0%} of all that is not glass. Check that it hides none of the tissue "
    "that matters.",
    "foreign_object": "Bubbles, dust or the coverslip's edge cover {:.0%} of all that is not "
    "glass. Check that they hide none of the tissue that matters.",
    "fold": "Folds cover {:.0%} of all that is not glass, and are left out of analyses. Check that "
    "the remaining tissue is representative.",
}
_OOD_WARNINGS: dict[OodStatus, str] = {
    "out_of_distribution": "Out of distribution: {:.0%} of the tissue looks unlike the model's "
    "training data, so the result is unreliable. Check the organ, the stain, the pixel size and "
    "the model.",
    "colour_only": "Not checked for other organs: this model compares only colours with its "
    "training data, so no expected error is stated. `pathseg tune --only-ood` adds that check.",
    "not_checked": "Not checked for out-of-distribution tissue: this model has no record of its "
    "training data, so no expected error is stated. `pathseg tune --only-ood` adds the check.",
}
_MAX_PATCHES_PER_BLOCK = 24
_DECIMALS = 4


def compute_quality_metrics(window: BlockWindow, mask: Mask, plan: SlidePlan) -> QualityMetrics:
    """Estimate the fraction of tissue that is out of distribution.

    It comes from a sample of the patches in `mask`, which covers `window.write_region`.
    """
    detector = plan.ood_detector
    if detector is None or plan.grid.view.slide.channels:
        return {}

    metrics = {}
    if features := detector.features:
        patches = sample_block_patches(window, mask, plan.grid, zoom=features.zoom)
        if not patches:
            return {}
        is_accepted, is_rejected = features.test_patches(patches)
        metrics["unfamiliar"] = float(is_rejected.mean())
        metrics["unaccepted"] = float((~is_accepted).mean())
    if detector.colours:
        rgb = window.pixels[window.write_region.slices]
        small_patches = quality_features.sample_patches(rgb, mask, max_count=_MAX_PATCHES_PER_BLOCK)
        if len(small_patches):
            is_outlier = detector.colours.is_out_of_distribution(small_patches)
            metrics["colour_outliers"] = float(is_outlier.mean())
    return metrics


def summarise_quality(
    blocks: Sequence[tuple[int, QualityMetrics]],
    overview: Overview,
    quality: QualityInfo,
    plan: SlidePlan,
) -> tuple[TrustInfo, list[str]]:
    """Return the summary's `trust`, and a warning for each metric that reaches its threshold.

    `blocks` has the number of labelled pixels and the metrics of each block. `quality` summarises
    the mask of `overview`.
    """
    ink_fraction = overview.quality_mask.compute_fraction(QualityClass.PEN)
    if ink_fraction:
        covered_fraction = ink_fraction + float(overview.tissue.mean())
        ink_fraction = round(ink_fraction / covered_fraction, _DECIMALS)
    focus = overview.focus
    fractions = {
        "out_of_focus": round(focus.blurred_fraction, _DECIMALS) if focus else None,
        "ink": ink_fraction,
    }
    means = average_metrics(blocks)
    ood_fractions = [means[name] for name in ("unfamiliar", "colour_outliers") if name in means]
    ood_fraction = max(ood_fractions, default=None)
    uses_features = bool(plan.ood_detector and plan.ood_detector.features)
    ood_status = classify_ood_fraction(ood_fraction, uses_features=uses_features)
    unaccepted_fraction = means.get("unaccepted", 0)
    if ood_status == "in_distribution" and unaccepted_fraction >= OOD_WARNING_FRACTION:
        ood_status = "inconclusive"
    artefact_fractions = {
        name: quality["classes"][key]["fraction"]
        for name, key in (("ink", "pen"), ("foreign_object", "foreign_object"), ("fold", "fold"))
    }
    trust: TrustInfo = {
        "ood_status": ood_status,
        "ood_checks": [] if ood_fraction is None else _list_ood_checks(plan.ood_detector),
        "calibrated": plan.is_calibrated,
        "mean_uncertainty": means.get("uncertainty"),
        "unfamiliar_share": ood_fraction,
        "out_of_focus_share": fractions["out_of_focus"],
        "ink_share": fractions["ink"],
    }
    trust["mean_uncertainty"] = get_expected_error(trust)
    warnings = _list_warnings(fractions | artefact_fractions)
    if plan.is_trained and any(pixel_count for pixel_count, _ in blocks):
        warnings = _list_ood_warnings(ood_status, ood_fraction, plan) + warnings
    return trust, warnings


def list_artefact_warnings(quality: QualityInfo) -> list[str]:
    """Return a warning for each class of a quality mask that reaches its threshold."""
    fractions = {name: area["fraction"] for name, area in quality["classes"].items()}
    return _list_warnings(
        {
            "out_of_focus": _compute_ratio(fractions["out_of_focus"], fractions["tissue"]),
            "ink": fractions["pen"],
            "foreign_object": fractions["foreign_object"],
            "fold": fractions["fold"],
        }
    )


def _compute_ratio(part: float, remainder: float) -> float:
    """Return the fraction of the sum of `part` and `remainder` that is `part`."""
    return part / (part + remainder) if part else 0.0


def _list_warnings(fractions: Mapping[str, float | None]) -> list[str]:
    return [
        _WARNINGS[name].format(fraction)
        for name, fraction in fractions.items()
        if fraction is not None and fraction >= WARNING_THRESHOLDS[name]
    ]


def _list_ood_checks(detector: OodDetector | None) -> list[OodCheck]:
    checks: list[OodCheck] = ["colour"] if detector and detector.colours else []
    if detector and detector.features:
        checks += ["features", *detector.features.distribution.classifiers]
    return checks


def _list_ood_warnings(status: OodStatus, fraction: float | None, plan: SlidePlan) -> list[str]:
    if status == "not_checked" and plan.ood_detector:
        return [
            "Not checked for out-of-distribution tissue: too little of the tissue has any texture, "
            "so no expected error is stated."
        ]
    return [_OOD_WARNINGS[status].format(fraction)] if status in _OOD_WARNINGS else []


def average_metrics(blocks: Sequence[tuple[int, QualityMetrics]]) -> QualityMetrics:
    """Return the mean of each metric over the `blocks` that have it, weighted by pixel count."""
    samples_by_name = defaultdict(list)
    for pixel_count, metrics in blocks:
        for name, value in metrics.items() if pixel_count else ():
            samples_by_name[name].append((value, pixel_count))
    means = {}
    for name, samples in samples_by_name.items():
        values, weights = np.transpose(samples)
        means[name] = round(float(np.average(values, weights=weights)), _DECIMALS)
    return means
