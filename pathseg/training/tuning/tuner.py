"""The interface of tissue and cell tuners, and the int8 accuracy check that works on either."""

from collections.abc import Mapping
from typing import Protocol

from pathseg.inference.bundle import WEIGHTS_FILES, Bundle
from pathseg.training.model_card import Table

_MAX_INT8_SCORE_LOSS = 0.005


class Tuner(Protocol):
    """Holds a network's predictions on validation data, and fits post-processing to them."""

    metric_name: str

    def score_network(self, bundle: Bundle) -> float | None:
        """Return the metric, from 0 to 1, before tuning; None if the labels cannot measure it."""

    def tune(self, bundle: Bundle, *, seconds: float) -> Table:
        """Fit the settings of `bundle` in about `seconds`, write them, and return their scores."""


def list_precisions(bundle: Bundle) -> list[str]:
    """List the precisions of the graphs that `bundle` has."""
    return ["float32", "int8"] if bundle.metadata.has_int8 else ["float32"]


def check_int8(bundle: Bundle, tuners: Mapping[str, Tuner]) -> tuple[Bundle, Tuner, str]:
    """Delete the int8 graph of the staged `bundle` if it scores clearly worse than float32.

    `tuners` has one tuner for each precision of `bundle`. Returns the resulting bundle, the tuner
    of the precision that it runs in by default, and the outcome in words for the model card.
    """
    float_tuner = tuners["float32"]
    if not bundle.metadata.has_int8:
        return bundle, float_tuner, "none: the encoder is not convolutional"
    int8_tuner = tuners["int8"]
    float_score = float_tuner.score_network(bundle)
    int8_score = int8_tuner.score_network(bundle)
    if float_score is None or int8_score is None:
        summary = "not checked, since no validation image has all its nuclei marked"
        return bundle, int8_tuner, summary
    summary = (
        f"validation {int8_tuner.metric_name} {int8_score:.4f}, "
        f"against {float_score:.4f} in float32"
    )
    if float_score - int8_score > _MAX_INT8_SCORE_LOSS:
        (bundle.directory / WEIGHTS_FILES["int8"]).unlink()
        metadata = bundle.metadata.model_copy(update={"has_int8": False})
        return Bundle(bundle.directory, metadata), float_tuner, f"left out: {summary}"
    return bundle, int8_tuner, summary
