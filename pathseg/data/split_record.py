"""`split.json`: the images that a bundle was trained on, so that no score includes them unnoticed.

An image is recorded as a hash of its contents. No file name or patient name is stored: patients
are those of the data set that the record is compared with.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from pathseg.data.manifest import Sample
from pathseg.errors import UsageError
from pathseg.settings.error_messages import validate_values
from pathseg.settings.schema import Section
from pathseg.utils.atomic_files import write_text_atomic
from pathseg.utils.json_files import read_model_json

SPLIT_FILE = "split.json"
_CHUNK_COUNT = 16
_CHUNK_BYTES = 1 << 16
_DIGEST_BYTES = 6
_MAX_MEGABYTES = 16  # a million images


class SplitRecord(Section):
    """Hashes of the images of a training, and of the trainings that it started from."""

    format_version: Literal[1] = 1
    training: list[str] = Field(default_factory=list, fail_fast=True)
    # Images of which a part was held out, with the first pixel column of that part. It is 0 for a
    # tissue model, whose held-out squares lie all over the image.
    partial: dict[str, int] = Field(default_factory=dict)

    def write(self, directory: Path) -> None:
        """Write the record into the bundle in `directory`."""
        write_text_atomic(directory / SPLIT_FILE, self.model_dump_json() + "\n")

    def find_trained_samples(self, samples: Sequence[Sample]) -> set[Sample]:
        """Return the `samples` of every patient with an image that was trained on, even in part."""
        digests = {*self.training, *self.partial}
        if not digests:
            return set()
        patients = {sample.patient for sample in samples if hash_image(sample.image) in digests}
        return {sample for sample in samples if sample.patient in patients}

    def find_partial_samples(self, samples: Iterable[Sample]) -> dict[Sample, int]:
        """Return the `samples` of which a part was held out, with that part's first column."""
        if not self.partial:
            return {}
        return {
            sample: self.partial[digest]
            for sample in samples
            if (digest := hash_image(sample.image)) in self.partial
        }

    def extend(
        self,
        training: Collection[Sample],
        validation: Collection[Sample],
        partial: Mapping[Sample, int],
    ) -> SplitRecord:
        """Return the record after one more run with these `training` and `validation` sets.

        `partial` maps the samples that are in both to the first column of their held-out part.
        """
        # A copy of a validation image among the training images must not disqualify its patient.
        digests = {hash_image(sample.image) for sample in training if sample not in partial}
        digests -= {hash_image(sample.image) for sample in validation}
        digests.update(self.training)
        first_columns = dict(self.partial)
        for sample, column in partial.items():
            digest = hash_image(sample.image)
            first_columns[digest] = max(column, first_columns.get(digest, 0))
        return SplitRecord(
            training=sorted(digests),
            partial={
                digest: first_columns[digest] for digest in sorted(first_columns.keys() - digests)
            },
        )


def read_split_record(directory: Path | None) -> SplitRecord | None:
    """Read the record of the bundle in `directory`. Imported bundles and those of 0.3 have none."""
    if directory is None or not (directory / SPLIT_FILE).exists():
        return None
    path = directory / SPLIT_FILE
    try:
        values = read_model_json(path, max_megabytes=_MAX_MEGABYTES)
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        raise UsageError(t"{path}: {error}. Copy the whole bundle again.") from error
    return validate_values(SplitRecord, values, str(path))


def hash_image(path: Path) -> str:
    """Hash the size and 1 MiB of the file, so that a copy under any name has the same hash."""
    try:
        byte_count = path.stat().st_size
        digest = hashlib.blake2b(str(byte_count).encode(), digest_size=_DIGEST_BYTES)
        with path.open("rb") as file:
            for offset in range(0, byte_count, max(_CHUNK_BYTES, byte_count // _CHUNK_COUNT)):
                file.seek(offset)
                digest.update(file.read(_CHUNK_BYTES))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Check its permissions.") from error
    return digest.hexdigest()
