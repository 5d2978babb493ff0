"""The training images of a data set, for the examples that fit a classifier."""

from pathlib import Path

from pathseg.data.manifest import Sample, read_manifest


def list_training_samples(index_path: Path) -> list[Sample]:
    """Return the train split of a data set, or all of it if it has no splits."""
    samples, errors = read_manifest(index_path)
    if errors:
        raise errors[0]
    return [sample for sample in samples if sample.split in {"train", ""}]
