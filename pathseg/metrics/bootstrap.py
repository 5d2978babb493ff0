"""Confidence intervals of scores, from bootstrap resamples of the patients."""

from collections.abc import Sequence

import numpy as np

from pathseg.metrics.overlap import Counts
from pathseg.typing import Float64Array

type MetricCounts = dict[str, Counts]  # named counts that can be summed over images

_RESAMPLE_COUNT = 1000


def add_counts(first: MetricCounts, second: MetricCounts) -> MetricCounts:
    """Add `first` and `second` by name. A name that one of them lacks counts as 0 there."""
    return first | {name: first.get(name, 0) + counts for name, counts in second.items()}


def bootstrap_counts(patient_counts: Sequence[MetricCounts]) -> MetricCounts:
    """Sum `patient_counts`, adding a leading axis: all patients once, then each resample.

    The resamples depend only on the number of patients, so two stages' scores can be paired. A
    single patient has no resamples.
    """
    patient_count = len(patient_counts)
    resample_count = _RESAMPLE_COUNT if patient_count > 1 else 0
    resamples = np.random.default_rng(0).multinomial(
        patient_count, [1 / patient_count] * patient_count, resample_count
    )
    weights = np.vstack([np.ones(patient_count), resamples])
    return {
        name: np.tensordot(
            weights, np.array([counts[name] for counts in patient_counts], float), axes=1
        )
        for name in patient_counts[0]
    }


def compute_confidence_interval(scores: Float64Array) -> list[float] | None:
    """Return the 95% interval of the `scores` of `bootstrap_counts`; None if it is undefined."""
    resampled_scores = scores[1:]
    defined_scores = resampled_scores[~np.isnan(resampled_scores)]
    if defined_scores.size == 0:
        return None
    return [float(bound) for bound in np.percentile(defined_scores, [2.5, 97.5])]
