"""The data, classes and resolution of a cell training, all validated before it starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self, override

from pathseg.data.cell_dataset import SINGLE_CLASS_NAME, CellDataset, CellSample
from pathseg.errors import Parameter, UsageError
from pathseg.inference.bundle import Bundle, load_bundle
from pathseg.inference.classes import CELL_PALETTE, LabelClass
from pathseg.inference.metadata import ModelKind
from pathseg.methods.nuclei.tissue_context import load_tissue_model
from pathseg.settings.loading import apply_overrides
from pathseg.settings.schema import NUCLEI, Settings, TrainSettings
from pathseg.training.cells.splits import select_validation_images, split_at_column
from pathseg.training.class_colours import choose_class_colours
from pathseg.training.plan import (
    TrainingPlan,
    format_missing_classes,
    read_parent_record,
    read_samples_except_test,
)

_DEFAULT_SETTINGS = TrainSettings(
    coarsest_stride=16,
    crop_size=96,
    batch_size=16,
    learning_rate=3e-3,
    weight_decay=0.02,
    scale_range=1.3,
    balanced_share=0.3,
)
_DEFAULT_MPP = 0.5
_TISSUE_ONLY_SETTINGS = (
    "patch_size",
    "detail_stride",
    "wide_context",
    "fundus",
    "learn_crf",
    "crf_start",
    "blank_classes",
    "logit_offsets",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class CellTrainingPlan(TrainingPlan[CellDataset, CellSample]):
    """The plan of a training on instance masks, outlines or points."""

    mpp: float  # of the network's input

    @classmethod
    def read(cls, dataset_path: Path, settings: Settings) -> Self:
        """Validate and split the data set at `dataset_path`. The test split is never opened."""
        _reject_tissue_settings(settings.train)
        train_settings = apply_overrides(_DEFAULT_SETTINGS, settings.train)
        parent = _load_parent(train_settings)
        teacher = _load_teacher(train_settings)
        if settings.cells.tissue_model:  # the tuning would reject it only after the training
            load_tissue_model(settings.cells.tissue_model, Settings())
        samples, validation_errors = read_samples_except_test(dataset_path, settings)
        dataset = CellDataset(dataset_path, samples, validation_errors, settings)
        parent_record = read_parent_record(parent, teacher)
        trained_samples = parent_record.find_trained_samples(samples)
        held_out = set(select_validation_images(dataset, trained_samples))
        validation = dataset.select_items(held_out)
        training = [
            item
            for item in dataset.items
            if item.sample not in held_out and item.sample.split != "val"
        ]
        if not training:
            raise UsageError(f"{dataset_path}: the data set has no images to train on. Add some.")
        if not validation:
            parts = [split_at_column(item) for item in training]
            training = [left for left, _ in parts]
            validation = [right for _, right in parts]
        _check_labels(dataset_path, dataset, training, has_labeller=bool(parent or teacher))
        parent_mpp = parent.metadata.mpp if parent else None
        mpp = train_settings.mpp or parent_mpp or _DEFAULT_MPP
        return cls(
            dataset=dataset,
            training_samples=training,
            validation_samples=validation,
            mpp=mpp,
            parent=parent,
            teacher=teacher,
            split_record=parent_record.extend(
                [item.sample for item in training],
                [item.sample for item in validation],
                {item.sample: item.region.left for item in validation if item.region != item.box},
            ),
            train_settings=train_settings.model_copy(update={"mpp": mpp}),
            label_settings=settings.labels,
        )

    @property
    def has_outlines(self) -> bool:
        """Whether any nucleus that is trained on is outlined."""
        return _has_outlines(self.training_samples)

    @property
    @override
    def class_names(self) -> list[str]:
        return self.dataset.class_names or [SINGLE_CLASS_NAME]

    @property
    @override
    def coloured_classes(self) -> list[LabelClass]:
        labels = [
            (annotation.class_name, annotation.colour)
            for item in self.dataset.items
            for annotation in item.class_annotations
        ]
        return choose_class_colours(
            self.class_names, self.dataset.class_mapping, labels, self.parent, palette=CELL_PALETTE
        )

    @property
    @override
    def held_out_part(self) -> str | None:
        first_item = self.validation_samples[0]
        return "a strip of each" if first_item.region != first_item.box else None

    @override
    def compute_checkpoint_key(self) -> str:
        paths = [
            path
            for item in self.training_samples
            for path in (item.sample.image, item.sample.mask, item.sample.classes)
        ]
        return self._hash_inputs(paths, [item.mpp for item in self.training_samples])


def _reject_tissue_settings(settings: TrainSettings) -> None:
    defaults = TrainSettings()
    for name in _TISSUE_ONLY_SETTINGS:
        if getattr(settings, name) != getattr(defaults, name):
            raise UsageError(
                f"train.{name} does not apply to a cell model. Omit it.", parameter=f"train.{name}"
            )


def _load_parent(settings: TrainSettings) -> Bundle | None:
    """Load the bundle to fine-tune: the shipped `nuclei`, unless `settings` say otherwise."""
    has_new_encoder = "encoder" in settings.model_fields_set or not settings.pretrained
    if has_new_encoder and not settings.start_from:
        return None
    parent_name = settings.start_from or NUCLEI
    parent = load_bundle(parent_name)
    if parent.metadata.kind is not ModelKind.CELL_DETECTOR:
        raise UsageError(
            t"{parent_name} is not a cell model. Omit {Parameter('train.start_from')}, or set it "
            t"to {NUCLEI}."
        )
    return parent


def _load_teacher(settings: TrainSettings) -> Bundle | None:
    if not settings.teacher:
        return None
    teacher = load_bundle(settings.teacher)
    if teacher.metadata.kind is not ModelKind.CELL_DETECTOR:
        raise UsageError(
            t"{settings.teacher} is not a cell model. Choose another {Parameter('train.teacher')}."
        )
    return teacher


def _check_labels(
    dataset_path: Path, dataset: CellDataset, training: list[CellSample], *, has_labeller: bool
) -> None:
    if missing_classes := format_missing_classes(dataset, training):
        raise UsageError(
            f"{dataset_path}: no training cell is of class {missing_classes}. Mark examples, or "
            "omit the class."
        )
    if not has_labeller and not all(item.is_exhaustive for item in dataset.items):
        raise UsageError(
            t"{dataset_path}: a new encoder needs a mark on every nucleus. If all are "
            t"marked, pass {Parameter('labels.outside', 'background')}; if not, pass "
            t"{Parameter('train.teacher', NUCLEI)}, or omit {Parameter('train.encoder')}."
        )
    teaches_detection = _has_outlines(training) or any(item.is_exhaustive for item in training)
    if len(dataset.class_names) < 2 and not teaches_detection:
        raise UsageError(
            t"{dataset_path}: sparse points need at least two classes. Give each point a class or, "
            t"if every nucleus is marked, pass {Parameter('labels.outside', 'background')}."
        )


def _has_outlines(items: list[CellSample]) -> bool:
    # An exhaustive annotation file with no marks is complete too, but outlines nothing.
    return any(item.outlines is None or item.outlines for item in items)
