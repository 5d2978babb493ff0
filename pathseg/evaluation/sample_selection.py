"""Selecting the samples to score, given the images that the model was trained on."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pathseg.data.manifest import Sample, read_manifest
from pathseg.data.manifest_checks import normalise_split_name
from pathseg.data.split_record import read_split_record
from pathseg.data.splits import select_split
from pathseg.errors import Parameter, PathsegError, UsageError
from pathseg.settings.schema import DatasetSettings

_LOGGER = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class EvaluationSplit:
    """The samples to score, and the errors of their manifest."""

    name: str
    samples: list[Sample]
    validation_errors: list[PathsegError]
    training_image_count: int | None  # among `samples`; None if the model has no split record


def select_evaluation_split(
    source: Path,
    split: str | None,
    model_directory: Path | None,
    datasets: Mapping[str, DatasetSettings],
) -> EvaluationSplit:
    """Select the samples of `split` of the data set `source` on which to score a model.

    Patients that the bundle in `model_directory` was trained on are left out, unless `split` is
    "all" or "train", or no others remain.
    """
    samples, validation_errors = read_manifest(source, split, datasets)
    if split:
        name = normalise_split_name(split)
    else:
        name = "test" if any(sample.split for sample in samples) else "all"
    selected_samples, training_image_count = _exclude_training_samples(
        select_split(samples, name, source),
        model_directory,
        keep_all=split is not None and name in {"all", "train"},
    )
    return EvaluationSplit(
        name=name,
        samples=selected_samples,
        validation_errors=validation_errors,
        training_image_count=training_image_count,
    )


def _exclude_training_samples(
    samples: Sequence[Sample], model_directory: Path | None, *, keep_all: bool
) -> tuple[list[Sample], int | None]:
    """Return the `samples` to score, and how many of those the model was trained on, if known."""
    record = read_split_record(model_directory)
    if record is None:
        if any(sample.split in {"", "train"} for sample in samples):
            _LOGGER.warning(
                "All images are scored. If the model was trained on any, the scores are too high."
            )
        return list(samples), None
    trained_samples = record.find_trained_samples(samples)
    unseen_samples = [sample for sample in samples if sample not in trained_samples]
    if trained_samples and unseen_samples and not keep_all:
        exclusion = describe_exclusion(len(trained_samples))
        _LOGGER.info(UsageError(t"{exclusion} {Parameter('split', 'all')} includes them."))
        return unseen_samples, 0
    trained_count = len(samples) - len(unseen_samples)
    if trained_count:
        _LOGGER.warning(
            f"{trained_count:,} of {len(samples):,} images are of patients that the model was "
            "trained on, so the scores are too high."
        )
    return list(samples), trained_count


def describe_exclusion(image_count: int) -> str:
    """Return the notice that `image_count` training images are not used."""
    return f"Left out {image_count:,} images of patients that the model was trained on."
