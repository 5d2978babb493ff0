"""Which samples `tune` uses, given the split and the images that the model was trained on."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathseg.data.manifest import Sample, read_manifest
from pathseg.data.manifest_checks import normalise_split_name
from pathseg.data.split_record import read_split_record
from pathseg.data.splits import select_split
from pathseg.errors import PathsegError, UsageError
from pathseg.evaluation.sample_selection import describe_exclusion
from pathseg.settings.schema import DatasetSettings
from pathseg.training.model_card import read_model_card

_LOGGER = logging.getLogger(__name__)

_CARD_COUNTS = re.compile(r"^\| images \| ([\d,]+) for training, ([\d,]+) for validation", re.M)
_CARD_PARTIAL_COUNT = re.compile(r"^\| images \| ([\d,]+)\. No patient can be spared", re.M)


@dataclass(frozen=True, slots=True, kw_only=True)
class TuningSamples:
    """Images to use whole or, if there are none, images of which the held-out part is used."""

    whole: Sequence[Sample] = ()
    partial: dict[Sample, int] = field(default_factory=dict)  # first column; 0 for the default


def read_tuning_split(
    dataset_path: Path, split: str | None, datasets: Mapping[str, DatasetSettings]
) -> tuple[list[Sample], list[PathsegError], bool]:
    """Read the samples of `split`: by default "val", or else those in "train" or in no split.

    Returns the samples, the validation errors of the manifest, and whether the samples are an
    explicit train split, of which only the part that `train` holds out may be used. Raises
    `UsageError` rather than return samples of the test split.
    """
    samples, validation_errors = read_manifest(dataset_path, split, datasets)
    split_names = {sample.split for sample in samples}
    split_name = None
    if split:
        split_name = normalise_split_name(split)
    elif "val" in split_names:
        split_name = "val"

    if split_name:
        includes_test = split_name == "test" or (split_name == "all" and "test" in split_names)
        if not includes_test:
            return select_split(samples, split_name, dataset_path), validation_errors, False
    elif training_samples := [sample for sample in samples if sample.split in {"", "train"}]:
        return training_samples, validation_errors, split_names != {""}
    raise UsageError(
        f"{dataset_path}: tuning on the test split would invalidate its scores. Use a val split.",
        parameter="split",
    )


def choose_tuning_samples(
    samples: Sequence[Sample],
    model_directory: Path,
    *,
    held_out: Sequence[Sample],
    is_train_split: bool,
) -> TuningSamples:
    """Return the `samples` that the bundle in `model_directory` was not trained on.

    `held_out` is the part of them that `train` would validate on. If they are an explicit train
    split that the bundle has never seen, as `is_train_split` says, only that part is used.
    """
    record = read_split_record(model_directory)
    if record is None:
        card = read_model_card(model_directory)
        if reconstructed := _reconstruct_split(samples, held_out, card):
            _LOGGER.info(
                "The model has no record of its split, but its card's image counts match this "
                "data set. Only what `train` holds out of it is used."
            )
            return reconstructed
        if not is_train_split and any(sample.split != "val" for sample in samples):
            _LOGGER.warning(
                "The model has no record of its split. Its scores are too high if it was trained "
                "on any of these images."
            )
    elif trained_samples := record.find_trained_samples(samples):
        if whole := [sample for sample in samples if sample not in trained_samples]:
            _LOGGER.info("%s", describe_exclusion(len(trained_samples)))
            return TuningSamples(whole=whole)
        if partial := record.find_partial_samples(samples):
            _LOGGER.info("Only the parts of the images that `train` held out are used.")
            return TuningSamples(partial=partial)
        raise UsageError(
            f"{samples[0].image.parent}: {model_directory.name} was trained on the patients of "
            f"all {len(samples):,} images. Tune it on images of other patients."
        )
    return TuningSamples(whole=held_out if is_train_split and held_out else samples)


def _reconstruct_split(
    samples: Sequence[Sample], held_out: Sequence[Sample], card: str
) -> TuningSamples | None:
    """Return the validation data of a bundle of 0.3, if the counts in its `card` fit `samples`."""
    if held_out:
        match = _CARD_COUNTS.search(card)
        expected_counts = [len(samples) - len(held_out), len(held_out)]
        split = TuningSamples(whole=held_out)
    else:
        match = _CARD_PARTIAL_COUNT.search(card)
        expected_counts = [len(samples)]
        split = TuningSamples(partial={sample: 0 for sample in samples if sample.mask})
    if match and list(match.groups()) == [f"{count:,}" for count in expected_counts]:
        return split
    return None
