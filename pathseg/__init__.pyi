from . import cells, fields
from .batch.api import (
    check_quality,
    dearray,
    export,
    find_cells,
    find_cells_batch,
    refine,
    segment,
    segment_batch,
)
from .errors import PathsegError, ResultError, SlideError, UsageError
from .evaluation.api import evaluate
from .inference.function_model import wrap_model
from .measurement.api import measure
from .prediction.api import predict
from .prediction.prediction import Prediction
from .results.result import Result, open_result
from .slides.slide_reader import SlideReader, open_slide
from .training.api import import_model, train, tune

__all__ = [
    "PathsegError",
    "Prediction",
    "Result",
    "ResultError",
    "SlideError",
    "SlideReader",
    "UsageError",
    "cells",
    "check_quality",
    "dearray",
    "evaluate",
    "export",
    "fields",
    "find_cells",
    "find_cells_batch",
    "import_model",
    "measure",
    "open_result",
    "open_slide",
    "predict",
    "refine",
    "segment",
    "segment_batch",
    "train",
    "tune",
    "wrap_model",
]
