"""Selecting a named split of a data set, and holding out patients for validation."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from pathseg.data.manifest import Sample
from pathseg.errors import Parameter, UsageError
from pathseg.settings.error_messages import suggest_choice

_VALIDATION_FRACTION = 0.2  # of the patients


def select_split(samples: Sequence[Sample], split: str, source: Path) -> list[Sample]:
    """Return the `samples` of `split`, which may be "all". Errors name the data set `source`."""
    selected = [sample for sample in samples if split in {"all", sample.split}]
    if not selected:
        available_splits = sorted({sample.split for sample in samples} - {""})
        raise UsageError(
            t"{source}: the data set has no {split!r} split; name one with {Parameter('split')}. "
            t"{suggest_choice(split, [*available_splits, 'all'])}"
        )
    return selected


def select_validation_samples(
    samples: Sequence[Sample],
    classes_by_sample: Mapping[Sample, set[int]],
    trained_samples: Collection[Sample] = (),
) -> list[Sample]:
    """Return the val split of `samples` or, if there is none, a fixed fifth of the patients.

    The last training patient who shows a class, by `classes_by_sample`, is never held out, so the
    result may be empty. `trained_samples`, on which the model has already been trained, are held
    out only if no others can be.
    """
    validation = [sample for sample in samples if sample.split == "val"]
    if validation:
        return [sample for sample in validation if sample not in trained_samples] or validation

    trained_patients = {sample.patient for sample in trained_samples}
    classes_by_patient: dict[str, set[int]] = defaultdict(set)
    for sample in samples:
        classes_by_patient[sample.patient] |= classes_by_sample[sample]
    patient_counts = Counter(index for classes in classes_by_patient.values() for index in classes)
    target_count = max(1, round(len(classes_by_patient) * _VALIDATION_FRACTION))
    held_out_patients: set[str] = set()
    for patient in np.random.default_rng(0).permutation(sorted(classes_by_patient)).tolist():
        if len(held_out_patients) == target_count:
            break
        if patient in trained_patients:
            continue
        classes = classes_by_patient[patient]
        if classes and all(patient_counts[index] > 1 for index in classes):
            held_out_patients.add(patient)
            patient_counts.subtract(classes)
    if trained_samples and not held_out_patients:
        return select_validation_samples(samples, classes_by_sample)
    return [sample for sample in samples if sample.patient in held_out_patients]
