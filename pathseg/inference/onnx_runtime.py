"""Running a bundle's network on ONNX Runtime, and adapting external networks to one interface."""

import os
from collections.abc import Callable
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.errors import UsageError
from pathseg.inference.bundle import METADATA_FILE, WEIGHTS_FILES, Bundle
from pathseg.inference.metadata import ExternalModelSpec, ModelKind
from pathseg.typing import Float32Array, RgbImage

INPUT_NAME = "rgb"  # the input of pathseg's own graphs
LOGITS_OUTPUT = "logits"  # the only output of an adapted external network
_MIN_PROBABILITY = 1e-6
_LOG_SEVERITY_FATAL = 4
_INPUT_DTYPES = {
    "tensor(uint8)": np.uint8,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
}

# From (N, H, W, 3) pixels to (N, h, w, channels) maps by output name. Any thread may call it.
type NetworkFunction = Callable[[RgbImage], dict[str, Float32Array]]
# From (N, H, W, 3) pixels to an external network's scores, in that network's own layout.
type ExternalFunction = Callable[[RgbImage], NDArray[Any]]


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with its telemetry off. The two switches cover different platforms."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_LOG_SEVERITY_FATAL)  # errors are also raised
    return onnxruntime


def open_session(weights: bytes) -> Any:
    """Return an inference session for the serialised ONNX model `weights`, on one core per call."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # this would keep a buffer for every block shape
    return onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])


def load_network(bundle: Bundle, precision: str) -> NetworkFunction:
    """Load the network of `bundle` at `precision`, "int8" or "float32". The result can be pickled.

    Raises `UsageError` if the weights are no network, or have another number of classes.
    """
    metadata = bundle.metadata
    weights = bundle.read_weights(precision)
    try:
        session = open_session(weights)
        output_shapes = {output.name: output.shape for output in session.get_outputs()}
        if metadata.foreign:
            class_count = len(metadata.classes)  # `Model` checks it against each output
        elif metadata.kind is ModelKind.CELL_DETECTOR and "scores" not in output_shapes:
            class_count = 1
        else:
            class_count = output_shapes["scores"][3]
    except Exception as error:  # ONNX Runtime's errors have no common base class
        raise UsageError(
            f"{bundle.directory / WEIGHTS_FILES[precision]}: not a pathseg network ({error}). "
            "Copy the whole bundle again."
        ) from error
    if class_count != len(metadata.classes):
        raise UsageError(
            f"{bundle.directory}: the network has {class_count} classes, but {METADATA_FILE} lists "
            f"{len(metadata.classes)}. List each class once."
        )
    return _OnnxNetwork(session, weights, metadata.foreign)


def load_graph(weights: bytes) -> NetworkFunction:
    """Load the serialised ONNX model `weights`, which takes pathseg's own uint8 input."""
    return _OnnxNetwork(open_session(weights), weights, None)


class _OnnxNetwork:
    """A `NetworkFunction` that is pickled as its weights, since a session cannot be."""

    def __init__(self, session: Any, weights: bytes, spec: ExternalModelSpec | None) -> None:
        self._session = session
        self._weights = weights
        self._spec = spec
        self._output_names = [output.name for output in session.get_outputs()]

    def __call__(self, batch: RgbImage) -> dict[str, Float32Array]:
        if self._spec:
            score_batch = wrap_external_session(self._session, self._spec)
            return adapt_external_model(score_batch, self._spec)(batch)
        outputs = self._session.run(None, {INPUT_NAME: batch})
        return dict(zip(self._output_names, outputs, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_network, (self._weights, self._spec)


@lru_cache(maxsize=2)  # a model and the encoder of its out-of-distribution detector
def _restore_network(weights: bytes, spec: ExternalModelSpec | None) -> _OnnxNetwork:
    """Unpickle a network. A worker that receives the same one again reuses its session."""
    return _OnnxNetwork(open_session(weights), weights, spec)


def wrap_external_session(session: Any, spec: ExternalModelSpec) -> ExternalFunction:
    """Return a function that gives an external graph's first output for a batch of any length.

    It converts uint8 pixels to the graph's own dtype, normalisation, layout and batch size.
    """
    graph_input = session.get_inputs()[0]
    output_name = session.get_outputs()[0].name
    dtype = _INPUT_DTYPES.get(graph_input.type, np.float32)
    fixed_batch_size = graph_input.shape[0] if isinstance(graph_input.shape[0], int) else None

    def score_batch(batch: RgbImage) -> NDArray[Any]:
        values = batch if dtype is np.uint8 else _normalise_input(batch, spec)
        if not spec.channels_last:
            values = values.transpose(0, 3, 1, 2)
        batch_size = fixed_batch_size or len(batch)
        padded_length = len(batch) + -len(batch) % batch_size
        values = values.take(np.arange(padded_length), axis=0, mode="clip")  # repeats the last
        chunks = np.split(np.ascontiguousarray(values, dtype), padded_length // batch_size)
        outputs = [session.run([output_name], {graph_input.name: chunk})[0] for chunk in chunks]
        return np.concatenate(outputs)[: len(batch)]

    return score_batch


def _normalise_input(batch: RgbImage, spec: ExternalModelSpec) -> Float32Array:
    mean, std = np.array([spec.mean, spec.std], np.float32) * 255
    return (batch - mean) / std


def adapt_external_model(score_batch: ExternalFunction, spec: ExternalModelSpec) -> NetworkFunction:
    """Return a function that converts the scores of `score_batch` to (N, h, w, K) logits.

    A single output channel is the score of the second of two classes.
    """

    def run_network(batch: RgbImage) -> dict[str, Float32Array]:
        scores = to_channels_last(score_batch(batch), spec.class_axis)
        if not np.isfinite(scores).all():
            raise UsageError("the model gave NaN or infinite scores. Check what input it expects.")
        is_logits = spec.output == "logits"
        if scores.shape[3] == 1:
            first_class_scores = np.zeros_like(scores) if is_logits else 1 - scores
            scores = np.concatenate([first_class_scores, scores], axis=3)
        if not is_logits:
            scores = np.log(np.maximum(scores, _MIN_PROBABILITY))
        return {LOGITS_OUTPUT: scores}

    return run_network


def to_channels_last(scores: NDArray[Any], class_axis: int) -> Float32Array:
    """Convert (N,), (N, K), (N, h, w) or four-dimensional `scores` to (N, h, w, K).

    `class_axis` applies only to four-dimensional scores.
    """
    scores = np.asarray(scores, np.float32)
    if scores.ndim <= 2:
        return scores.reshape(len(scores), 1, 1, -1)
    if scores.ndim == 3:
        return scores[..., None]
    return np.moveaxis(scores, class_axis, 3)
