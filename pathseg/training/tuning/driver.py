"""`pathseg tune`: fit the post-processing of an existing bundle on validation data."""

import shutil
from pathlib import Path
from typing import Any, Protocol

from pathseg.data.dataset import LabelledDataset
from pathseg.data.manifest import Sample
from pathseg.errors import Parameter, UsageError
from pathseg.inference.bundle import Bundle, list_shipped_bundles, load_bundle
from pathseg.inference.metadata import ModelKind
from pathseg.inference.reliability import ReliabilityMetadata
from pathseg.progress import ProgressListener
from pathseg.settings.schema import CYTOLOGY, HMRF, Settings
from pathseg.training.model_card import Table
from pathseg.training.ood.fitting import OOD_PHASE, OodImages, extend_ood_limits, fit_ood_detector
from pathseg.training.ood.images import list_images, list_outliers
from pathseg.training.plan import read_samples_except_test
from pathseg.training.staging import list_bundle_files, stage_bundle
from pathseg.training.tuning.cells import CellTuningTask
from pathseg.training.tuning.sample_selection import (
    TuningSamples,
    choose_tuning_samples,
    read_tuning_split,
)
from pathseg.training.tuning.tissue import TissueTuningTask
from pathseg.training.tuning.tuner import Tuner

_TUNING_SECONDS = 120


class TuningTask(Protocol):
    """What differs between preparing the tuning of a tissue model and of a cell model."""

    @property
    def dataset(self) -> LabelledDataset[Any]:
        """The validated samples of the split."""

    def select_held_out_samples(self) -> list[Sample]:
        """Return the samples that a training on this data set would validate on."""

    def create_tuner(
        self, selection: TuningSamples, listener: ProgressListener, *, seconds: float
    ) -> Tuner:
        """Run the network on as much of `selection` as `seconds` of tuning can use."""


def tune_bundle(
    dataset_path: Path,
    settings: Settings,
    listener: ProgressListener,
    *,
    output_directory: Path | None,
    split: str | None,
    only_ood: bool = False,
) -> tuple[Bundle, Table]:
    """Tune the bundle `settings.model` in place or, given `output_directory`, as a copy there.

    `split` names the part of the data set at `dataset_path` to use; by default, its validation
    data. With `only_ood`, only the out-of-distribution detector is fitted. Returns the published
    bundle and the table of its validation scores.
    """
    if settings.model in {HMRF, CYTOLOGY}:
        raise UsageError(
            t"{settings.model} has no network to tune. Pass a trained {Parameter('model')}."
        )
    source = load_bundle(settings.model)
    is_in_place = output_directory is None or output_directory.resolve() == source.directory
    shipped_directories = [path.resolve() for path in list_shipped_bundles().values()]
    if is_in_place and source.directory in shipped_directories:
        raise UsageError(
            t"{source.name} is a shipped model. Pass {Parameter('out')} with a directory for a "
            t"tuned copy."
        )
    with stage_bundle(
        output_directory or source.directory,
        overwrite=settings.overwrite or is_in_place,
        inputs=[dataset_path],
    ) as staging:
        for name in list_bundle_files(source.directory):
            shutil.copyfile(source.directory / name, staging.directory / name)
        staged_bundle = load_bundle(staging.directory.resolve())
        outliers = list_outliers(dataset_path, settings)
        if only_ood:
            listener.on_phase_progress(OOD_PHASE, 0)
            images = OodImages.split_by_patient(
                list_images(dataset_path, settings.datasets), outliers
            )
            table = fit_ood_detector(staged_bundle, images, settings)
            if table is None:
                raise UsageError(f"{dataset_path}: no detector was fitted; the model is unchanged.")
            return staging.publish(), table

        tuner, selection = _create_tuner(dataset_path, split, source, settings, listener)
        listener.on_phase_progress(OOD_PHASE, 0)
        validation = [*selection.whole, *selection.partial]
        if ReliabilityMetadata.read(staging.directory).distribution and not outliers:
            extend_ood_limits(staged_bundle, validation, settings)
        else:
            samples, _ = read_samples_except_test(dataset_path, settings)
            fit_ood_detector(staged_bundle, OodImages.split_by_patient(samples, outliers), settings)
        listener.raise_if_cancelled()
        listener.on_phase_progress("fitting the CRFs", 0)
        table = tuner.tune(staged_bundle, seconds=_TUNING_SECONDS)
        return staging.publish(), table


def _create_tuner(
    dataset_path: Path,
    split: str | None,
    bundle: Bundle,
    settings: Settings,
    listener: ProgressListener,
) -> tuple[Tuner, TuningSamples]:
    """Select the samples that `bundle` was not trained on, and run its network on them."""
    samples, validation_errors, is_train_split = read_tuning_split(
        dataset_path, split, settings.datasets
    )
    task: TuningTask
    if bundle.metadata.kind is ModelKind.CELL_DETECTOR:
        task = CellTuningTask(dataset_path, samples, validation_errors, settings, bundle)
    else:
        task = TissueTuningTask(dataset_path, samples, validation_errors, settings)
    task.dataset.log_notices()
    selection = choose_tuning_samples(
        samples,
        bundle.directory,
        held_out=task.select_held_out_samples(),
        is_train_split=is_train_split,
    )
    return task.create_tuner(selection, listener, seconds=_TUNING_SECONDS), selection
