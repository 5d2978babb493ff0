"""Inferring an external network's kind and geometry from its scores for synthetic images."""

import hashlib
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from pathseg.errors import Parameter, UsageError
from pathseg.inference.classes import build_classes, build_numbered_classes
from pathseg.inference.metadata import (
    FORMAT_VERSION,
    MIN_HALO,
    PATCH_STRIDE,
    ExternalModelSpec,
    ModelMetadata,
    build_default_crf_settings,
)
from pathseg.inference.onnx_runtime import ExternalFunction, to_channels_last
from pathseg.settings.error_messages import validate_values
from pathseg.typing import Float32Array, RgbImage

DEFAULT_PROBE_SIDE = 256
_SEGMENTER_HALO = 128
_CANDIDATE_STRIDES = (1, 2, 4, 8, 16, 32)
_PROBE_SHIFT = 32  # pixels; a multiple of every candidate stride
_MAX_EXACT_ERROR_RATIO = 0.3  # of the error at the right shift to that one score further
_OTHER_INPUT_SHAPE = (160, 288)
_PROBE_MEAN_COLOUR = (170, 120, 160)
_PROBE_NOISE_SIDES = (3, 12, 64)
_PROBE_NOISE_STD = 45
_MAX_PROBABILITY = 1.001  # allows for rounding
_MAX_QUOTED_CHARACTERS = 300


def generate_probe_images(height: int, width: int) -> RgbImage:
    """Return (2, height, width, 3) images of colour noise at three scales; always the same two."""
    rng = np.random.default_rng(0)

    def generate_noise(side: int) -> Any:
        return cv2.resize(rng.normal(0, _PROBE_NOISE_STD, (side, side, 3)), (width, height))

    octaves = [[generate_noise(side) for side in _PROBE_NOISE_SIDES] for _ in range(2)]
    images = np.sum(octaves, axis=1) + np.array(_PROBE_MEAN_COLOUR)
    return images.clip(0, 255).astype(np.uint8)


def probe_model(
    score_batch: ExternalFunction,
    known_spec: dict[str, Any],
    *,
    name: str,
    size: int | None,
    mpp: float,
    class_names: Sequence[str],
    domain: str,
) -> tuple[ModelMetadata, str]:
    """Return the metadata of an external network, and the SHA-256 of its scores for the probes.

    Parameters
    ----------
    score_batch : callable
        Takes (N, H, W, 3) uint8 images, and returns scores in any layout of `to_channels_last`.
    known_spec : dict
        The fields of `ExternalModelSpec` that are known already.
    name : str
        Names the network in error messages.
    size : int, optional
        The side of its input, if it accepts only one. A patch classifier needs this.
    mpp : float
        µm per pixel of its input.
    class_names : list of str
        May be empty.

    Raises
    ------
    UsageError
        If the network fails, or its scores cannot be interpreted.
    """
    side = size or DEFAULT_PROBE_SIDE
    raw_scores = _run_probe(score_batch, generate_probe_images(side, side), name)
    class_axis = _infer_class_axis(raw_scores.shape)
    scores = to_channels_last(raw_scores, class_axis)
    class_count = max(2, scores.shape[3])
    if class_names and len(class_names) != class_count:
        raise UsageError(
            t"{name}: the network scores {class_count} classes, but {len(class_names)} are named. "
            t"List all in {Parameter('class_names')}, in order; a single output is the second of "
            t"two."
        )
    output = _resolve_output_type(scores, known_spec.get("output"), name)
    spec_values = known_spec | {"class_axis": class_axis, "output": output}

    if scores.shape[1:3] == (1, 1):
        geometry = _build_patch_geometry(size, mpp, name)
    else:
        stride, margin = _infer_stride_and_margin(score_batch, scores, side, class_axis, name)
        spec_values["margin"] = margin
        has_fixed_size = size or margin or not _supports_any_size(score_batch, stride, class_axis)
        geometry = {
            "stride": max(stride, 8),
            "guide_stride": min(stride, 4),
            "mpp": mpp,
            "tile_size": side if has_fixed_size else None,
            "halo": _SEGMENTER_HALO,
        }

    classes = build_classes(class_names) if class_names else build_numbered_classes(class_count)
    values = geometry | {
        "format_version": FORMAT_VERSION,
        "domain": domain,
        "encoder": "imported",
        "classes": classes,
        "has_int8": False,
        "foreign": validate_values(ExternalModelSpec, spec_values, name),
    }
    metadata = validate_values(ModelMetadata, values, name)
    metadata = metadata.model_copy(update=build_default_crf_settings(metadata))
    return metadata, hashlib.sha256(scores.tobytes()).hexdigest()


def _run_probe(score_batch: ExternalFunction, images: RgbImage, name: str) -> Float32Array:
    """Return the raw scores of `images`. Raises `UsageError` unless they can be class scores."""
    try:
        scores = np.asarray(score_batch(images), np.float32)
    except Exception as error:  # third-party code may raise anything
        cause = f"{type(error).__name__}: {str(error).strip()[-_MAX_QUOTED_CHARACTERS:]}"
        raise UsageError(
            t"{name}: the network fails on {images.shape[1]} px of RGB ({cause}). If it takes one "
            t"size of image, pass that as {Parameter('size')}."
        ) from error
    if not 1 <= scores.ndim <= 4 or len(scores) != len(images) or not np.isfinite(scores).all():
        raise UsageError(
            f"{name}: the network gave shape {scores.shape} for {len(images)} images, or NaN. "
            "The output must be finite scores for each class."
        )
    is_single_map = scores.ndim > 2 and scores[0].squeeze().ndim == 2
    if is_single_map and len(np.unique(scores)) < 256 and (scores == np.rint(scores)).all():
        raise UsageError(
            f"{name}: the network gives labels. Export it without its argmax, to give scores."
        )
    return scores


def _infer_class_axis(shape: tuple[int, ...]) -> int:
    """Return 1 if scores of `shape`, for square images, are (N, K, h, w), and otherwise -1."""
    is_channels_first = len(shape) == 4 and shape[2] == shape[3] >= 1
    return 1 if is_channels_first else -1


def _resolve_output_type(scores: Float32Array, stated_type: str | None, name: str) -> str:
    """Check `stated_type` against (N, h, w, K) `scores`, or infer "logits" or "probabilities"."""
    if stated_type == "probabilities" and (scores.min() < 0 or scores.max() > _MAX_PROBABILITY):
        raise UsageError(
            t"{name}: the scores are not between 0 and 1. Leave out {Parameter('output')}."
        )
    if stated_type:
        return stated_type
    # The logits of such varied images hardly ever all lie between 0 and 1.
    if scores.min() < 0 or scores.max() > 1:
        return "logits"
    if scores.shape[3] > 1 and not np.allclose(scores.sum(axis=3), 1, atol=0.01):
        raise UsageError(
            t"{name}: the scores lie between 0 and 1, but do not add up to 1. Pass "
            t"{Parameter('output', 'probabilities')} or {Parameter('output', 'logits')}."
        )
    return "probabilities"


def _build_patch_geometry(size: int | None, mpp: float, name: str) -> dict[str, Any]:
    """Return the geometry fields of `ModelMetadata` for a classifier of `size` px patches."""
    if size is None:
        raise UsageError(
            t"{name}: the network classifies patches. Pass their side in pixels as "
            t"{Parameter('size')}."
        )
    return {
        "patch_size": size,
        "stride": PATCH_STRIDE,
        "guide_stride": 2,
        "mpp": mpp * size / PATCH_STRIDE,
        "halo": MIN_HALO,
    }


def _infer_stride_and_margin(
    score_batch: ExternalFunction, scores: Float32Array, side: int, class_axis: int, name: str
) -> tuple[int, int]:
    """Return the stride of (N, h, w, K) `scores`, and the input margin that they leave out.

    An output that is smaller than its `side` px input may be coarser, or cover only the centre.
    How far the scores move when the input is shifted tells which.
    """
    score_side = scores.shape[2]
    candidates = [
        stride
        for stride in _CANDIDATE_STRIDES
        if side / 4 < score_side * stride <= side
        and (side - score_side * stride) % 2 == 0
        and _PROBE_SHIFT // stride < score_side
    ]
    no_stride_error = UsageError(
        f"{name}: for {side} px the network gives {score_side} x {scores.shape[1]} scores, which "
        "fit no stride of 1, 2, 4 ... 32. Export it with its scores enlarged to its input's size."
    )
    if scores.shape[1] != score_side or not candidates:
        raise no_stride_error
    shifted_images = np.roll(generate_probe_images(side, side), _PROBE_SHIFT, axis=2)
    shifted_scores = to_channels_last(score_batch(shifted_images), class_axis)

    def measure_error(shift: int) -> float:
        """Return the mean absolute error if the scores are assumed to have moved by `shift`."""
        return float(np.mean(np.abs(shifted_scores[:, :, shift:] - scores[:, :, :-shift])))

    stride = min(reversed(candidates), key=lambda stride: measure_error(_PROBE_SHIFT // stride))
    margin = (side - score_side * stride) // 2
    if margin:
        # A centre crop moves with its input almost exactly; a map at an irregular stride does not.
        shift = _PROBE_SHIFT // stride
        error = measure_error(shift)
        is_exact = error < _MAX_EXACT_ERROR_RATIO * measure_error(shift + 1)
        uncropped_shift = max(1, round(_PROBE_SHIFT * score_side / side))
        if not is_exact or measure_error(uncropped_shift) < error:
            raise no_stride_error
    return stride, margin


def _supports_any_size(score_batch: ExternalFunction, stride: int, class_axis: int) -> bool:
    height, width = _OTHER_INPUT_SHAPE
    try:
        scores = to_channels_last(score_batch(generate_probe_images(height, width)[:1]), class_axis)
    except Exception:  # third-party code may raise anything
        return False
    return scores.shape[1:3] == (height // stride, width // stride)
