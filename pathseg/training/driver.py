"""`pathseg train`: from labelled images to a published bundle, within a time budget."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from pathseg.errors import build_missing_extra_error
from pathseg.inference.bundle import METADATA_FILE, Bundle, load_bundle
from pathseg.inference.metadata import ModelKind
from pathseg.methods.devices import select_gpu
from pathseg.progress import ProgressListener
from pathseg.settings.schema import Settings
from pathseg.training.cells.plan import CellTrainingPlan
from pathseg.training.model_card import Table
from pathseg.training.staging import stage_bundle
from pathseg.training.tissue.plan import TissueTrainingPlan
from pathseg.utils.resource_limits import get_default_worker_count

if TYPE_CHECKING:
    from pathseg.training.task import TrainingTask


def train_bundle(
    dataset_path: Path, output_directory: Path, settings: Settings, listener: ProgressListener
) -> tuple[Bundle, Table]:
    """Train a tissue or cell model on `dataset_path`, and publish it in `output_directory`.

    An interrupted or cancelled training resumes from its checkpoint in `output_directory`.
    `listener` receives the progress of each phase, and may cancel after any training step.

    Returns the published bundle and the table of its validation scores.
    """
    start_time = time.monotonic()
    parent = load_bundle(settings.train.start_from) if settings.train.start_from else None
    teacher = load_bundle(settings.train.teacher) if settings.train.teacher else None
    inputs = [dataset_path]
    inputs += [bundle.directory / METADATA_FILE for bundle in (parent, teacher) if bundle]
    device_name = "cuda" if select_gpu(settings) else "cpu"
    with stage_bundle(output_directory, overwrite=settings.overwrite, inputs=inputs) as staging:
        listener.on_phase_progress("checking the data", 0)
        try:
            task = _create_task(dataset_path, settings, parent)
            from pathseg.training.task import train_model

            table = train_model(
                task,
                staging,
                listener,
                start_time=start_time,
                device_name=device_name,
                worker_count=settings.workers or get_default_worker_count(),
            )
        except ModuleNotFoundError as error:
            raise build_missing_extra_error("training", "train") from error
        bundle = staging.publish()
        staging.delete_checkpoints()
    return bundle, table


def _create_task(dataset_path: Path, settings: Settings, parent: Bundle | None) -> TrainingTask:
    """Validate the data set first: importing a task imports torch, which takes seconds."""
    if settings.labels.cells or (parent and parent.metadata.kind is ModelKind.CELL_DETECTOR):
        cell_plan = CellTrainingPlan.read(dataset_path, settings)
        cell_plan.log_summary()
        from pathseg.training.cells.task import CellTask

        return CellTask(cell_plan, settings)

    tissue_plan = TissueTrainingPlan.read(dataset_path, settings)
    tissue_plan.log_summary()
    from pathseg.training.tissue.task import TissueTask

    return TissueTask(tissue_plan, settings)
