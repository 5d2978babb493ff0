import time

import pytest

from pathseg.settings.schema import TrainSettings
from pathseg.training.time_budget import TimeBudget


def allocate_ten_minutes(*, elapsed_seconds):
    return TimeBudget.allocate(
        TrainSettings(minutes=10, batch_size=24),
        start_time=time.monotonic() - elapsed_seconds,
        resumed_seconds=0,
        calibration_crop_count=48,
    )


def test_training_leaves_time_for_export_and_tuning():
    budget = allocate_ten_minutes(elapsed_seconds=100)
    assert budget.tuning_seconds == 30
    export_seconds = 6 + 24 * 0.5 + 2400 * 0.015  # fixed, int8, and the detector's patches
    expected = 600 - 100 - budget.tuning_seconds - export_seconds
    assert budget.compute_training_seconds(0.5) == pytest.approx(expected, abs=1)


def test_overdue_run_still_trains_and_tunes():
    budget = allocate_ten_minutes(elapsed_seconds=700)
    assert budget.compute_training_seconds(0.5) == 150
    assert budget.compute_remaining_seconds() == 10
