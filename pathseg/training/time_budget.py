"""The division of `train.minutes` between training steps, export and tuning."""

import time
from dataclasses import dataclass
from typing import Self

import numpy as np

from pathseg.settings.schema import TrainSettings
from pathseg.training.ood.fitting import MAX_PATCH_COUNT

_MIN_TRAINING_FRACTION = 0.25
_TUNING_FRACTION = 0.05
_RESERVED_TUNING_SECONDS_RANGE = (3, 60)
_MAX_TUNING_SECONDS = 120  # if the export was faster than expected
_PUBLICATION_SECONDS = 1
_CALIBRATION_COST_RATIO = 12  # the time to calibrate int8 on a crop, over that to train on it
_FIXED_EXPORT_SECONDS = 6
_CALIBRATION_PIXELS_PER_SECOND = 3000  # of the whole budget
_CALIBRATION_PIXEL_RANGE = (300_000, 2_400_000)
_OOD_PATCHES_PER_SECOND = 4  # of the whole budget
_OOD_SECONDS_PER_PATCH = 0.015
_OOD_PATCH_COUNT_RANGE = (64, MAX_PATCH_COUNT)


def compute_ood_patch_count(settings: TrainSettings) -> int:
    """Return the number of training patches to fit the out-of-distribution detector on."""
    return int(np.clip(settings.minutes * 60 * _OOD_PATCHES_PER_SECOND, *_OOD_PATCH_COUNT_RANGE))


def compute_calibration_pixel_count(settings: TrainSettings) -> float:
    """Return the number of pixels to calibrate int8 on. It grows with `settings.minutes`."""
    pixel_count = settings.minutes * 60 * _CALIBRATION_PIXELS_PER_SECOND
    return float(np.clip(pixel_count, *_CALIBRATION_PIXEL_RANGE))


@dataclass(frozen=True, slots=True, kw_only=True)
class TimeBudget:
    """The time that a training has left once its data is loaded."""

    total_seconds: float
    tuning_seconds: float  # reserved for tuning
    unreserved_seconds: float  # for training steps and int8 calibration
    calibration_step_count: float  # the cost of int8 calibration, in training steps
    deadline: float  # of the whole training, as a value of `time.monotonic`

    @classmethod
    def allocate(
        cls,
        settings: TrainSettings,
        *,
        start_time: float,
        resumed_seconds: float,
        calibration_crop_count: int,
    ) -> Self:
        """Divide the time of a run that began at `start_time`, a value of `time.monotonic`.

        `resumed_seconds` is the training time that the checkpoint of an earlier run has used.
        """
        total_seconds = settings.minutes * 60
        tuning_seconds = float(
            np.clip(total_seconds * _TUNING_FRACTION, *_RESERVED_TUNING_SECONDS_RANGE)
        )
        remaining_seconds = total_seconds - (time.monotonic() - start_time)
        ood_seconds = compute_ood_patch_count(settings) * _OOD_SECONDS_PER_PATCH
        export_seconds = _FIXED_EXPORT_SECONDS + ood_seconds
        calibration_batch_count = calibration_crop_count / settings.batch_size
        return cls(
            total_seconds=total_seconds,
            tuning_seconds=tuning_seconds,
            unreserved_seconds=remaining_seconds - tuning_seconds - export_seconds,
            calibration_step_count=_CALIBRATION_COST_RATIO * calibration_batch_count,
            deadline=start_time + total_seconds - resumed_seconds,
        )

    def compute_training_seconds(self, seconds_per_step: float) -> float:
        """Return the time for all training steps, including those of an earlier run."""
        calibration_seconds = self.calibration_step_count * seconds_per_step
        return max(
            self.unreserved_seconds - calibration_seconds,
            self.total_seconds * _MIN_TRAINING_FRACTION,
        )

    def compute_remaining_seconds(self) -> float:
        """Return the time for tuning: at least a third of its reservation, even if it is late."""
        remaining_seconds = self.deadline - time.monotonic() - _PUBLICATION_SECONDS
        return max(min(remaining_seconds, _MAX_TUNING_SECONDS), self.tuning_seconds / 3)
