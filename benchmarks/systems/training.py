"""Training a system's model once, in the work directory."""

from pathlib import Path
from typing import Any

import pathseg
from pathseg.inference.bundle import METADATA_FILE
from systems import Context


def train_once(context: Context, name: str, dataset: Path, preset: str, **train: Any) -> Path:
    """Return the bundle `name`, training it if it is missing. `train` overrides `preset`."""
    directory = context.work_directory / name
    if not (directory / METADATA_FILE).exists():
        pathseg.train(dataset, directory, config=preset, train=train, workers=context.workers)
    return directory
