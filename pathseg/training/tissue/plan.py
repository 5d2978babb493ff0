"""The data, classes and resolution of a tissue training, all validated before it starts."""

import math
import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, override

from pathseg.blocks.analysis_grid import MAX_FIELD_PIXELS
from pathseg.data.splits import select_validation_samples
from pathseg.data.tissue_dataset import TissueDataset, TissueSample
from pathseg.data.tissue_examples import Resolution
from pathseg.errors import Parameter, UsageError
from pathseg.inference.bundle import TRAINING_WEIGHTS_FILE, Bundle, load_bundle
from pathseg.inference.classes import LabelClass
from pathseg.inference.metadata import ModelKind
from pathseg.settings.schema import Settings, TrainSettings
from pathseg.training.class_colours import choose_class_colours
from pathseg.training.plan import (
    TrainingPlan,
    format_missing_classes,
    read_parent_record,
    read_samples_except_test,
)

_MIN_SLIDE_MPP = 1.0  # at a finer resolution, a crop would show too little of a region
_MAX_TEACHER_MPP_ERROR = 0.3  # within the range of the scale augmentation
_MIN_FIELD_DIAMETER = 128
_MAX_DEFAULT_FIELD_DIAMETER = 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class TissueTrainingPlan(TrainingPlan[TissueDataset, TissueSample]):
    """The plan of a training on masks, polygons or labelled tiles."""

    resolution: Resolution

    @classmethod
    def read(cls, dataset_path: Path, settings: Settings) -> Self:
        """Validate and split the data set at `dataset_path`. The test split is never opened."""
        train_settings = settings.train
        if train_settings.stain_density and train_settings.keep_colours:
            raise UsageError(
                t"{Parameter('train.stain_density')} changes the colours that "
                t"{Parameter('train.keep_colours')} keeps. Remove one of them."
            )
        parent = load_bundle(train_settings.start_from) if train_settings.start_from else None
        teacher = _load_teacher(train_settings)
        samples, validation_errors = read_samples_except_test(dataset_path, settings)
        is_fundus = train_settings.fundus or (parent is not None and parent.metadata.is_fundus)
        dataset = TissueDataset(
            dataset_path,
            samples,
            validation_errors,
            settings,
            is_fundus=is_fundus,
            default_value_names=parent.metadata.class_names if parent else [],
        )
        parent_record = read_parent_record(parent, teacher)
        trained_samples = parent_record.find_trained_samples(samples)
        held_out = set(
            select_validation_samples(samples, dataset.classes_by_sample, trained_samples)
        )
        training = dataset.select_items(
            [sample for sample in samples if sample not in held_out and sample.split != "val"]
        )
        validation = dataset.select_items(held_out)
        if not validation:
            training, validation = _hold_out_parts(training)
        if not training or not validation:
            raise UsageError(
                f"{dataset_path}: the data set has too few images to train and validate on. "
                "Add more."
            )
        _check_classes(dataset, training, train_settings)
        resolution = _choose_resolution(
            training, train_settings, parent or teacher, is_fundus=is_fundus
        )
        if teacher:
            _check_teacher_resolution(teacher, resolution)
        return cls(
            dataset=dataset,
            training_samples=training,
            validation_samples=validation,
            resolution=resolution,
            parent=parent,
            teacher=teacher,
            split_record=parent_record.extend(
                [item.sample for item in training],
                [item.sample for item in validation],
                {item.sample: 0 for item in validation if item.part == "fifth"},
            ),
            train_settings=train_settings,
            label_settings=settings.labels,
        )

    @property
    @override
    def class_names(self) -> list[str]:
        return self.dataset.class_names

    @property
    @override
    def coloured_classes(self) -> list[LabelClass]:
        items = [item for item in self.dataset.items if not item.sample.dataset]
        labels = [
            (annotation.class_name, annotation.colour)
            for item in items
            for annotation in item.annotations
        ]
        for item in items:
            if item.mask:
                labels += [(colour, colour) for colour in item.mask.colours]
        classes = choose_class_colours(
            self.class_names, self.dataset.class_mapping, labels, self.parent
        )
        non_tissue_names = self.train_settings.non_tissue_classes
        if self.parent and "non_tissue_classes" not in self.train_settings.model_fields_set:
            parent_classes = self.parent.metadata.classes
            non_tissue_names = [entry.name for entry in parent_classes if not entry.is_tissue]
        return [
            entry.model_copy(update={"is_tissue": entry.name not in non_tissue_names})
            for entry in classes
        ]

    @property
    def unlabelled_class(self) -> str | None:
        """The class whose pixels get label 0: that of the settings, or else that of the parent."""
        inherited = self.parent.metadata.unlabelled_class if self.parent else None
        class_name = self.train_settings.unlabelled_class or inherited
        return class_name if class_name in self.class_names else None

    @property
    @override
    def held_out_part(self) -> str | None:
        return "a fifth of their area" if self.validation_samples[0].part == "fifth" else None

    @override
    def compute_checkpoint_key(self) -> str:
        paths = [
            path
            for item in self.training_samples
            for path in (item.sample.image, item.sample.mask, item.sample.fov)
        ]
        sample_properties = [
            (item.sample.label, item.scale, item.part) for item in self.training_samples
        ]
        return self._hash_inputs(paths, sample_properties, self.class_names, self.resolution)


def _load_teacher(settings: TrainSettings) -> Bundle | None:
    if not settings.teacher:
        return None
    teacher = load_bundle(settings.teacher)
    metadata = teacher.metadata
    is_convolutional = metadata.kind is ModelKind.SEGMENTER and not metadata.tile_size
    if not (is_convolutional and (teacher.directory / TRAINING_WEIGHTS_FILE).is_file()):
        raise UsageError(
            t"{settings.teacher}: a teacher must be a convolutional tissue segmenter that pathseg "
            t"trained. Choose another {Parameter('train.teacher')}."
        )
    return teacher


def _check_teacher_resolution(teacher: Bundle, resolution: Resolution) -> None:
    metadata = teacher.metadata
    if resolution.field_diameter or metadata.is_fundus:
        is_equal = resolution.field_diameter == metadata.field_diameter
    else:
        is_equal = math.isclose(
            resolution.mpp, metadata.network_mpp, rel_tol=_MAX_TEACHER_MPP_ERROR
        )
    if not is_equal:
        raise UsageError(
            t"{teacher.name}: the teacher works at {metadata.resolution.describe()}, and the new "
            t"model must too. Set {Parameter('train.mpp')} to that, or choose another "
            t"{Parameter('train.teacher')}."
        )


def _hold_out_parts(items: list[TissueSample]) -> tuple[list[TissueSample], list[TissueSample]]:
    """Return training and validation items, where validation uses a fifth of each masked image."""
    training = [replace(item, part="rest") if item.sample.mask else item for item in items]
    validation = [replace(item, part="fifth") for item in items if item.sample.mask]
    return training, validation


def _check_classes(
    dataset: TissueDataset, training: list[TissueSample], settings: TrainSettings
) -> None:
    class_names = dataset.class_names
    if len(class_names) < 2:
        raise UsageError(
            t"{dataset.source}: a model needs two classes, and the data set has "
            t"{class_names or 'none'}. If the unannotated area is a class too, name it with "
            t"{Parameter('labels.outside')}. To name objects that have no class, pass "
            t"{Parameter('labels.rename', 'unclassified=CLASS')}."
        )
    if missing_classes := format_missing_classes(dataset, training):
        raise UsageError(
            t"{dataset.source}: no training image contains {missing_classes}. Label examples, or "
            t"omit the class. If it is the unannotated area, pass {Parameter('labels.outside')}."
        )
    if settings.unlabelled_class:
        dataset.get_class_indices([settings.unlabelled_class], "train.unlabelled_class")
    dataset.get_class_indices(settings.non_tissue_classes, "train.non_tissue_classes")
    dataset.get_class_indices(settings.logit_offsets, "train.logit_offsets")
    dataset.get_blank_classes(settings)


def _choose_resolution(
    training: list[TissueSample], settings: TrainSettings, parent: Bundle | None, *, is_fundus: bool
) -> Resolution:
    """Return the resolution of `settings`, or else that of `parent`, or else the data's median."""
    items = [item for item in training if item.sample.mask] or training
    if is_fundus:
        parent_diameter = parent.metadata.field_diameter if parent else None
        median_diameter = round(statistics.median(item.scale for item in items))
        diameter = (
            settings.field_diameter
            or parent_diameter
            or min(_MAX_DEFAULT_FIELD_DIAMETER, median_diameter)
        )
        return Resolution(
            field_diameter=max(_MIN_FIELD_DIAMETER, diameter), slack=settings.scale_range
        )
    parent_mpp = parent.metadata.network_mpp if parent else None
    median_mpp = statistics.median(
        max(item.scale, _MIN_SLIDE_MPP) if item.box.area > MAX_FIELD_PIXELS else item.scale
        for item in items
    )
    return Resolution(mpp=settings.mpp or parent_mpp or median_mpp, slack=settings.scale_range)
