"""What the `trust` of a summary, of any release, says about the reliability of its result."""

from pathseg.results.csv_columns import format_value
from pathseg.results.summary import OodStatus, Summary, TrustInfo

# The fraction of tissue from which a whole result is out of distribution.
OOD_WARNING_FRACTION = 0.4
OOD_STATUS_TITLES: dict[OodStatus, str] = {
    "in_distribution": "in distribution",
    "inconclusive": "inconclusive",
    "out_of_distribution": "out of distribution",
    "colour_only": "checked by colour only",
    "not_checked": "not checked",
}
TRUST_COLUMNS = ("ood_status", "expected_error", "cell_ood_status")  # of summary.csv


def classify_ood_fraction(fraction: float | None, *, uses_features: bool) -> OodStatus:
    """Return the status of a result of whose tissue `fraction` is out of distribution.

    `uses_features` is false for a detector that compares only colours and their texture.

    >>> classify_ood_fraction(0.1, uses_features=False)
    'colour_only'
    """
    if fraction is None:
        return "not_checked"
    if fraction >= OOD_WARNING_FRACTION:
        return "out_of_distribution"
    return "in_distribution" if uses_features else "colour_only"


def get_ood_status(trust: TrustInfo | None) -> OodStatus:
    """Return `ood_status`, or what it would be for a summary that was stored without one."""
    if trust is None:
        return "not_checked"
    derived_status = classify_ood_fraction(trust["unfamiliar_share"], uses_features=False)
    return trust.get("ood_status", derived_status)


def get_expected_error(trust: TrustInfo | None) -> float | None:
    """Return the expected fraction of wrong pixels, or None where no calibration supports one."""
    if trust and trust["calibrated"] and get_ood_status(trust) == "in_distribution":
        return trust["mean_uncertainty"]
    return None


def list_component_trusts(summary: Summary) -> dict[str, TrustInfo | None]:
    """Return the `trust` of the "labels" and of the "cells" of `summary`, if it has those."""
    trusts = {"labels": summary.get("trust")} if summary["classes"] else {}
    if "cells" in summary:
        trusts["cells"] = summary["cells"].get("trust")
    return trusts


def format_trust_columns(summary: Summary) -> dict[str, str]:
    """Format those of `TRUST_COLUMNS` that apply to `summary`, by column name."""
    trusts = list_component_trusts(summary)
    columns: dict[str, str] = {}
    if "labels" in trusts:
        columns["ood_status"] = get_ood_status(trusts["labels"])
        columns["expected_error"] = format_value(get_expected_error(trusts["labels"]))
    if "cells" in trusts:
        columns["cell_ood_status"] = get_ood_status(trusts["cells"])
    return columns
