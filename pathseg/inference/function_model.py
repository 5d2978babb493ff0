"""Wrapping a Python function as a model."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathseg.inference.metadata import UNSTATED_DOMAIN
from pathseg.inference.model import Model
from pathseg.inference.onnx_runtime import adapt_external_model
from pathseg.inference.probing import probe_model
from pathseg.inference.reliability import ReliabilityMetadata
from pathseg.settings.schema import split_at_commas
from pathseg.typing import RgbImage

_function_lock = threading.RLock()  # a wrapped function need not be thread-safe


def wrap_model(
    function: Callable[[RgbImage], ArrayLike],
    *,
    mpp: float,
    class_names: Sequence[str] = (),
    size: int | None = None,
    output: str | None = None,
    domain: str = UNSTATED_DOMAIN,
) -> Model:
    """Make a function usable as ``model=``.

    The function is called on a few synthetic images to find its kind, stride and number of classes.

    Parameters
    ----------
    function : callable
        Takes one (H, W, 3) uint8 RGB image. A segmenter returns (h, w, K) or (K, h, w) scores, or
        (h, w) for the second of two classes; a patch classifier returns (K,), or one number. One
        thread calls it at a time.
    mpp : float
        The µm per pixel of the images that `function` expects.
    class_names : list of str, optional
        One name for each class, in the order of the scores. By default "class 1", "class 2", ...
    size : int, optional
        The side of the input in pixels, if `function` accepts only one. Required for a patch
        classifier.
    output : "logits" or "probabilities", optional
        What the scores are. By default this is inferred from their range.
    domain : str, optional
        The tissue and stain that the model is for. It is recorded in each result's summary.

    Returns
    -------
    Model
        To pass as ``model=`` to `segment`, `segment_batch` or `evaluate`. A result identifies it by
        a hash of its scores for the synthetic images.

    Raises
    ------
    UsageError
        If `function` raises, or its scores have none of these shapes.

    Examples
    --------
    >>> def score_darkness(rgb):
    ...     return 1 - rgb.mean(axis=2) / 255
    >>> model = wrap_model(score_darkness, mpp=2.0, class_names=["pale", "dark"])
    >>> model.name
    'score_darkness'
    """
    name = getattr(function, "__name__", type(function).__name__)
    score_batch = partial(_score_batch, function)
    metadata, scores_digest = probe_model(
        score_batch,
        {"output": output} if output else {},
        name=name,
        size=size,
        mpp=mpp,
        class_names=split_at_commas(class_names),
        domain=domain,
    )
    assert metadata.foreign
    return Model(
        name=name,
        metadata=metadata,
        digest=metadata.compute_digest(scores_digest.encode()),
        precision="float32",
        run_network=adapt_external_model(score_batch, metadata.foreign),
        reliability=ReliabilityMetadata(),
    )


def _score_batch(function: Callable[[RgbImage], Any], batch: RgbImage) -> NDArray[Any]:
    """Call `function` on a copy of each image of an (N, H, W, 3) `batch`, and stack the scores."""
    with _function_lock:
        return np.stack([np.asarray(function(image.copy())) for image in batch])
