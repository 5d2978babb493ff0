"""The tissue class around each nucleus, which is the region term of the cell-graph CRF."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.slide_plan import BlockWindow
from pathseg.cells.classification import compute_softmax
from pathseg.errors import UsageError
from pathseg.inference.metadata import ModelKind
from pathseg.inference.model import Model
from pathseg.methods.devices import load_model, select_gpu
from pathseg.methods.nuclei.plan import DetectedNuclei, DetectFunction
from pathseg.settings.schema import Settings
from pathseg.typing import Float32Array, Float64Array, RgbImage
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction

_PARAMETER = "cells.tissue_model"


def load_tissue_model(name: str, settings: Settings) -> Model:
    """Load the bundle `name`. Raises `UsageError` unless it segments tissue sections."""
    gpu = select_gpu(settings)
    try:
        model = load_model(name, settings, gpu)
    except UsageError as error:
        raise UsageError(t"{_PARAMETER}: {error}", parameter=_PARAMETER) from error
    if model.metadata.kind is not ModelKind.SEGMENTER or model.metadata.is_fundus:
        raise UsageError(
            f"Model {model.name!r} does not segment tissue sections. Set {_PARAMETER} to one that "
            "does, or to an empty string.",
            parameter=_PARAMETER,
        )
    return model


def add_tissue_context(
    prepare_detector: Callable[[BlockReader, Float64Array, MapFunction], DetectFunction],
    model: Model,
    mpp: float,
    reader: BlockReader,
    white: Float64Array,
    parallel_map: MapFunction,
) -> DetectFunction:
    """Call `prepare_detector`, and return a function that also runs the tissue `model`.

    The blocks of `reader` have `mpp` µm per pixel.
    """
    return partial(_detect_with_context, prepare_detector(reader, white, parallel_map), model, mpp)


def _detect_with_context(
    detect_nuclei: DetectFunction, model: Model, mpp: float, window: BlockWindow
) -> DetectedNuclei:
    nuclei = detect_nuclei(window)
    if not len(nuclei.outlines):
        return nuclei
    with window.timer.measure("tissue"):
        centres = nuclei.outlines.mean(axis=1)
        probabilities = predict_tissue_at(model, window.pixels, centres, mpp=mpp)
    return replace(nuclei, tissue_probabilities=probabilities)


def predict_tissue_at(
    model: Model, rgb: RgbImage, points: Float64Array, *, mpp: float
) -> Float32Array:
    """Return the (N, T) class probabilities of the tissue `model` at (N, 2) `points` of `rgb`.

    The points are x and y, in pixels of `mpp` µm. Only the network runs, without its CRFs.
    """
    model_box = PixelBox.from_shape(rgb.shape).resize_by(mpp / model.metadata.network_mpp)
    model_size = (model_box.width, model_box.height)
    scores = model.predict(cv2.resize(rgb, model_size, interpolation=cv2.INTER_AREA)).scores
    scale = np.divide(model_size, rgb.shape[1::-1]) / model.metadata.stride
    map_points = (points * scale - 0.5).astype(np.float32)
    return compute_softmax(_interpolate_bilinear(scores, map_points))


def _interpolate_bilinear(values: Float32Array, points: Float32Array) -> Float32Array:
    """Sample (h, w, T) `values` at the x and y of (N, 2) `points`, clamped to its extent."""
    last_indices = np.subtract(values.shape[1::-1], 1)
    clamped = points.clip(0, last_indices)
    left, top = clamped.astype(np.intp).T
    right, bottom = np.ceil(clamped).astype(np.intp).T
    x_weights, y_weights = (clamped % 1).T[..., None]
    upper = values[top, left] * (1 - x_weights) + values[top, right] * x_weights
    lower = values[bottom, left] * (1 - x_weights) + values[bottom, right] * x_weights
    return np.asarray(upper * (1 - y_weights) + lower * y_weights, np.float32)
