"""What every training decides before it starts: its data, split and classes."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pathseg.data.dataset import LabelledDataset, ValidatedSample
from pathseg.data.manifest import Sample, read_manifest
from pathseg.data.split_record import SplitRecord, read_split_record
from pathseg.errors import PathsegError
from pathseg.inference.bundle import TRAINING_WEIGHTS_FILE, Bundle
from pathseg.inference.classes import LabelClass
from pathseg.settings.schema import LabelSettings, Settings, TrainSettings

_LOGGER = logging.getLogger(__name__)

ENCODER_CONFIG_FILE = "config.json"
ENCODER_WEIGHTS_FILE = "model.safetensors"
_SETTINGS_OUTSIDE_CHECKPOINT_KEY = {"minutes", "steps", "domain", "credit", "limits"}
_CHECKPOINT_KEY_LENGTH = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainingPlan[Dataset: LabelledDataset[Any], Item: ValidatedSample](ABC):
    """A validated data set, split into training and validation. Building it needs no torch."""

    dataset: Dataset
    training_samples: list[Item]
    validation_samples: list[Item]
    parent: Bundle | None  # the bundle to fine-tune
    teacher: Bundle | None = None  # the bundle that labels what the data set leaves open
    split_record: SplitRecord  # of this training and of the parent's
    train_settings: TrainSettings
    label_settings: LabelSettings

    @property
    @abstractmethod
    def class_names(self) -> list[str]:
        """The classes of the model, in the order of its outputs."""

    @property
    @abstractmethod
    def coloured_classes(self) -> list[LabelClass]:
        """The classes of the model, with their colours."""

    @property
    @abstractmethod
    def held_out_part(self) -> str | None:
        """The part of each image that is held out, in words; None if whole images are."""

    @property
    def image_summary(self) -> str:
        """The image counts for the model card. `tuning.sample_selection` parses this text."""
        training_count = len(self.training_samples)
        validation_count = len(self.validation_samples)
        if self.held_out_part:
            summary = (
                f"{training_count:,}. No patient can be spared, so validation is on "
                f"{self.held_out_part}, and its scores say nothing about other patients"
            )
        else:
            summary = f"{training_count:,} for training, {validation_count:,} for validation"
        validation = [item.sample for item in self.validation_samples]
        leaked_samples = self.split_record.find_trained_samples(validation)
        leaked_samples -= self.split_record.find_partial_samples(validation).keys()
        if leaked_samples:
            summary += (
                ". The model that it starts from was trained on the patients of "
                f"{len(leaked_samples):,} validation images, so the scores are too high"
            )
        return summary

    def log_summary(self) -> None:
        """Log the data set's notices, the classes and the image counts."""
        self.dataset.log_notices()
        _LOGGER.info("Classes: %s. Images: %s.", ", ".join(self.class_names), self.image_summary)

    @abstractmethod
    def compute_checkpoint_key(self) -> str:
        """Hash all that invalidates a checkpoint. More `minutes` or `steps` do not."""

    def _hash_inputs(self, data_paths: Iterable[Path | None], *data_values: object) -> str:
        """Hash `data_values`, the settings, and the modification times of all input files.

        The hash names checkpoint files, so each value's `repr` must stay the same between versions.
        """
        paths = [path for path in data_paths if path]
        for name in (ENCODER_CONFIG_FILE, ENCODER_WEIGHTS_FILE):
            encoder_path = Path(self.train_settings.encoder, name)
            if encoder_path.is_file():
                paths.append(encoder_path)
        paths += [
            bundle.directory / TRAINING_WEIGHTS_FILE
            for bundle in (self.parent, self.teacher)
            if bundle
        ]
        file_times = [(str(path.resolve()), path.stat().st_mtime_ns) for path in paths]
        train_values = self.train_settings.model_dump(exclude=_SETTINGS_OUTSIDE_CHECKPOINT_KEY)
        text = repr(
            (file_times, *data_values, train_values, self.label_settings, self.dataset.mixture)
        )
        return hashlib.sha256(text.encode()).hexdigest()[:_CHECKPOINT_KEY_LENGTH]


def read_samples_except_test(
    dataset_path: Path, settings: Settings
) -> tuple[list[Sample], list[PathsegError]]:
    """Return the samples outside the test split, and the validation errors of the manifest."""
    samples, validation_errors = read_manifest(dataset_path, datasets=settings.datasets)
    return [sample for sample in samples if sample.split != "test"], validation_errors


def read_parent_record(parent: Bundle | None, teacher: Bundle | None = None) -> SplitRecord:
    """Return the images that a training's `parent` and `teacher` have been trained on."""
    parent_record, teacher_record = (
        read_split_record(bundle.directory if bundle else None) or SplitRecord()
        for bundle in (parent, teacher)
    )
    return SplitRecord(
        training=sorted({*parent_record.training, *teacher_record.training}),
        partial=teacher_record.partial | parent_record.partial,
    )


def format_missing_classes(dataset: LabelledDataset[Any], items: Iterable[ValidatedSample]) -> str:
    """Quote the classes of `dataset` that occur in none of `items`; empty if all occur."""
    present_indices = set[int]().union(*(dataset.classes_by_sample[item.sample] for item in items))
    if label_sets := dataset.class_mapping.label_sets:
        present_indices = set[int]().union(*map(label_sets.get_classes, present_indices))
    return ", ".join(
        repr(name) for index, name in enumerate(dataset.class_names) if index not in present_indices
    )
