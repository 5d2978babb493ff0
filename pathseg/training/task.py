"""The sequence of every training, and the steps of it that each kind of model supplies."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from pathseg.data.samplers.base import VALIDATION_PIXEL_COUNT, CropSampler, draw_crops
from pathseg.errors import Parameter, UsageError
from pathseg.inference.bundle import Bundle
from pathseg.inference.metadata import ModelMetadata
from pathseg.inference.ood import PATCH_SIZE
from pathseg.networks.torch_compat import preserve_denormal_mode
from pathseg.networks.weights import save_weights
from pathseg.progress import ProgressListener
from pathseg.settings.schema import Settings
from pathseg.training.learner import Learner
from pathseg.training.learning_curves import write_learning_curves
from pathseg.training.model_card import Table, write_model_card
from pathseg.training.onnx.export import export_graphs
from pathseg.training.ood.fitting import OOD_PHASE, OodImages, fit_ood_detector
from pathseg.training.ood.images import list_outliers
from pathseg.training.plan import TrainingPlan
from pathseg.training.staging import Staging
from pathseg.training.time_budget import (
    TimeBudget,
    compute_calibration_pixel_count,
    compute_ood_patch_count,
)
from pathseg.training.trainer import Trainer
from pathseg.training.tuning.tuner import Tuner, check_int8

_LOGGER = logging.getLogger(__name__)

_MIN_USEFUL_STEPS = 100


class TrainingTask(Protocol):
    """What differs between training a tissue model and a cell model."""

    @property
    def plan(self) -> TrainingPlan[Any, Any]:
        """The validated data set and its split."""

    @property
    def settings(self) -> Settings:
        """The whole configuration, as the user gave it."""

    @property
    def learner(self) -> Learner:
        """The network with its initial weights, and its loss."""

    @property
    def tuning_phase(self) -> str:
        """What the tuning fits, for the progress display."""

    def load_samplers(self) -> tuple[CropSampler, CropSampler]:
        """Read the images, and return the samplers of training crops and of validation crops."""

    def build_metadata(self, *, has_int8: bool) -> ModelMetadata:
        """Return the contents of `model.toml` for the trained network, before tuning."""

    def create_tuners(self, bundle: Bundle, *, seconds: float) -> Mapping[str, Tuner]:
        """Run each graph of `bundle` on the validation data, and return a tuner per precision.

        `seconds` is the time reserved for tuning, which may limit the amount of data.
        """


def train_model(
    task: TrainingTask,
    staging: Staging,
    listener: ProgressListener,
    *,
    start_time: float,
    device_name: str,
    worker_count: int,
) -> Table:
    """Train, export and tune the network of `task`, and write a complete bundle into `staging`.

    The time budget counts from `start_time`, a value of `time.monotonic`. The steps run on the
    torch device `device_name`; `worker_count` processes feed a GPU. Returns the table of validation
    scores.
    """
    directory = staging.directory
    settings = task.learner.settings
    listener.on_phase_progress("reading", 0)
    ood_images = OodImages(
        training=[item.sample for item in task.plan.training_samples],
        validation=[item.sample for item in task.plan.validation_samples],
        outliers=list_outliers(task.plan.dataset.source, task.settings),
    )
    training_sampler, validation_sampler = task.load_samplers()
    rng = np.random.default_rng(settings.seed)
    calibration_pixel_count = compute_calibration_pixel_count(settings)
    calibration_crops, _ = draw_crops(training_sampler, rng, calibration_pixel_count, settings)
    validation_crops = draw_crops(
        validation_sampler, rng, VALIDATION_PIXEL_COUNT, settings, augment=False
    )
    checkpoint_path = staging.get_checkpoint_path(task.plan.compute_checkpoint_key())

    with preserve_denormal_mode():  # the trainer flushes denormal numbers to zero
        trainer = Trainer(
            task.learner,
            training_sampler,
            validation_crops,
            checkpoint_path,
            device=torch.device(device_name),
            worker_count=worker_count,
        )
        if trainer.history:
            _LOGGER.info("Resuming after %.0f s of training.", trainer.elapsed_seconds)
        budget = TimeBudget.allocate(
            settings,
            start_time=start_time,
            resumed_seconds=trainer.elapsed_seconds,
            calibration_crop_count=len(calibration_crops),
        )
        trainer.fit(budget, listener)
        if trainer.step_count < _MIN_USEFUL_STEPS and not settings.steps:
            notice = (
                t"There was time for only {trainer.step_count} steps, too few to learn much. "
                t"Increase {Parameter('train.minutes')}."
            )
            _LOGGER.warning(UsageError(notice))  # so that the CLI can spell the parameter

        listener.on_phase_progress("exporting", 0)
        trainer.finalise_weights()
        save_weights(task.learner.network, directory)
        write_learning_curves(trainer.history, directory)
        has_int8 = export_graphs(
            task.learner.network, directory, calibration_crops=calibration_crops
        )
        bundle = Bundle(directory, task.build_metadata(has_int8=has_int8))

        listener.on_phase_progress(OOD_PHASE, 0)
        _fit_detector(task, bundle, ood_images, training_sampler)
        listener.on_phase_progress(task.tuning_phase, 0)
        bundle, tuner, int8_summary = check_int8(
            bundle, task.create_tuners(bundle, seconds=budget.tuning_seconds)
        )
        _write_card(task, bundle, staging.output_directory, trainer.step_count, int8_summary)
        task.plan.split_record.write(directory)
        return tuner.tune(bundle, seconds=budget.compute_remaining_seconds())


def _fit_detector(
    task: TrainingTask, bundle: Bundle, images: OodImages, sampler: CropSampler
) -> None:
    """Fit the out-of-distribution detector, which accepts all that `sampler` has augmented."""
    settings = task.learner.settings
    patch_count = compute_ood_patch_count(settings)
    crops, _ = sampler.draw_batch(
        np.random.default_rng(settings.seed), crop_count=patch_count // 2, crop_size=PATCH_SIZE
    )
    fit_ood_detector(
        bundle, images, task.settings, patch_count=patch_count, augmented_crops=list(crops)
    )


def _write_card(
    task: TrainingTask, bundle: Bundle, output_directory: Path, step_count: int, int8_summary: str
) -> None:
    settings = task.learner.settings
    training = f"{step_count:,} steps of {settings.batch_size} crops of {settings.crop_size} px"
    if task.plan.parent:
        training += f", starting from {task.plan.parent.name}"
    if task.plan.teacher:
        training += f", taught by {task.plan.teacher.name}"
    facts = {
        "encoder": f"`{settings.encoder}` (timm)",
        "training": training,
        "images": task.plan.image_summary,
        "int8": int8_summary,
    }
    write_model_card(
        bundle.directory,
        output_directory.resolve().name,
        bundle.metadata,
        facts,
        credit=settings.credit,
        limits=settings.limits,
    )
