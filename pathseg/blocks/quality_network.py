"""Classifying the pixels of a slide's overview with the shipped `qc` network and a dense CRF.

Its unary potentials are the network's logits, plus terms for each pixel's absorbance and colour.
It decides between glass, tissue and an artefact of any kind, because the network is far surer
that a mark is an artefact than of its kind. Each artefact then gets the kind of its neighbourhood.
"""

from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from pathseg.inference.bundle import load_bundle
from pathseg.inference.metadata import SIZE_MULTIPLE
from pathseg.inference.model import Model
from pathseg.preprocessing.colour_evidence import (
    compute_absorbance_logits,
    compute_grey_logits,
    find_content,
    is_eosin_stained,
    select_brown_pixels,
    select_coloured_pixels,
    select_purple_pixels,
)
from pathseg.preprocessing.component_filters import apply_hysteresis, keep_unknown_stain
from pathseg.preprocessing.quality_mask import QualityClass
from pathseg.typing import Float32Array, Mask, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction

QUALITY_MODEL = "qc"
_TILE_SIZE = 640
_HALO = 32

# The unary potentials, in logits relative to glass.
_TISSUE_OFFSET = -0.3
_ARTEFACT_OFFSETS = (0.7, 0.3, -1.0)  # of pen, foreign objects and folds
_MIN_CONTRAST_MPP = 6.0  # in finer pixels, a smudge has the size of that window

_CRF_WEIGHT = 3.0
_CRF_SIGMA = 2.0  # pixels
_CRF_COLOUR_SIGMA = 12.0  # grey levels
_CRF_ITERATIONS = 2
_CERTAIN_MARGIN = 3.0
_KIND_WINDOW = 15  # pixels of the network's output

# Hysteresis: a fragment of tissue, or an artefact, needs pixels at which its logit leads by this.
_TISSUE_SEED_MARGIN = 1.5
_ARTEFACT_SEED_MARGIN = 1.8

_MAX_NUCLEAR_MPP = 4.0
_MIN_DENSE_FIELD_FRACTION = 0.4  # of the image; more purple artefact than this is dense H&E


class _TileLabels(NamedTuple):
    """The (H, W) `labels` of `box`, and the pixels at which the network is sure of them."""

    box: PixelBox
    labels: UInt8Array
    is_seed: Mask
    is_coloured: Mask


@cache
def load_quality_model() -> Model:
    """Load the network of the quality mask, once per process."""
    return Model.from_bundle(load_bundle(QUALITY_MODEL), "int8")


def classify_overview(
    rgb: RgbImage, glass_level: float, mpp: float, parallel_map: MapFunction = map
) -> UInt8Array:
    """Return the (H, W) `QualityClass` of each pixel of `rgb`, a white-balanced overview.

    `glass_level` is the grey level of its glass, and its pixels are `mpp` µm wide. None is
    `OUT_OF_FOCUS`, since an overview is too coarse to show blur.
    """
    labels = np.full(rgb.shape[:2], QualityClass.GLASS, np.uint8)
    is_seed, is_coloured = np.zeros((2, *rgb.shape[:2]), np.bool_)
    has_eosin = is_eosin_stained(rgb, glass_level)
    uses_contrast = mpp >= _MIN_CONTRAST_MPP and not has_eosin
    classify_tile = partial(_classify_tile, load_quality_model(), rgb, glass_level, uses_contrast)
    boxes = PixelBox.from_shape(rgb.shape).split(_TILE_SIZE)
    for tile in filter(None, parallel_map(classify_tile, boxes)):
        labels[tile.box.slices] = tile.labels
        is_seed[tile.box.slices] = tile.is_seed
        is_coloured[tile.box.slices] = tile.is_coloured
    apply_hysteresis(labels, is_seed, is_coloured, mpp)
    is_artefact = labels > int(QualityClass.TISSUE)
    if not has_eosin and mpp < _MAX_NUCLEAR_MPP:  # a row of positive nuclei resembles a stroke
        labels[is_artefact & select_brown_pixels(rgb)] = QualityClass.TISSUE
        is_artefact = labels > int(QualityClass.TISSUE)
    if not has_eosin:
        keep_unknown_stain(labels, is_artefact, rgb, mpp)
    elif np.count_nonzero(is_artefact) > _MIN_DENSE_FIELD_FRACTION * labels.size:
        keep_unknown_stain(labels, is_artefact & select_purple_pixels(rgb), rgb, mpp)
    return labels


def _classify_tile(
    model: Model, rgb: RgbImage, glass_level: float, uses_contrast: bool, tile: PixelBox
) -> _TileLabels | None:
    """Classify the part of `tile` that is not blank; return None if there is none."""
    content = find_content(rgb[tile.slices], glass_level)
    if not content.area:
        return None
    write_box = content.translate_by(tile.left, tile.top).expand_by(_HALO) & tile
    read_box = write_box.expand_by(_HALO).align_to(SIZE_MULTIPLE) & PixelBox.from_shape(rgb.shape)
    pixels = rgb[read_box.slices]
    tissue_logits, artefact_logits, kinds = _run_network(model, pixels)
    absorbance_logits = compute_absorbance_logits(pixels, glass_level, uses_contrast=uses_contrast)
    tissue_logits += absorbance_logits
    artefact_logits += absorbance_logits
    artefact_logits += compute_grey_logits(pixels, glass_level)
    groups = _solve_dense_crf([tissue_logits, artefact_logits], pixels)
    is_artefact = groups > int(QualityClass.TISSUE)
    is_coloured = select_coloured_pixels(pixels, glass_level)
    is_seed = np.where(
        is_artefact,
        artefact_logits > np.maximum(tissue_logits, 0) + _ARTEFACT_SEED_MARGIN,
        (tissue_logits > np.maximum(artefact_logits, 0) + _TISSUE_SEED_MARGIN)
        | (is_coloured & (tissue_logits > artefact_logits + _TISSUE_SEED_MARGIN)),
    )
    slices = write_box.get_slices_in(read_box)
    return _TileLabels(
        write_box,
        np.where(is_artefact, kinds, groups)[slices],
        is_seed[slices],
        is_coloured[slices],
    )


def _run_network(model: Model, rgb: RgbImage) -> tuple[Float32Array, Float32Array, UInt8Array]:
    """Return (H, W) maps: the logits of tissue and of any artefact, and the likeliest artefact."""
    prediction = model.predict(rgb)
    assert prediction.detail is not None
    subtract_glass = np.c_[-np.ones(4), np.eye(4)]
    logits = cv2.transform(prediction.detail, subtract_glass)
    logits += cv2.resize(cv2.transform(prediction.scores, subtract_glass), logits.shape[1::-1])
    tissue, pen, foreign_object, fold = cv2.split(logits)
    odds = np.exp(np.clip([pen, foreign_object, fold], -30, 30))
    odds *= np.exp(_ARTEFACT_OFFSETS, dtype=np.float32)[:, None, None]
    artefact_odds = odds.sum(axis=0)
    probabilities = odds / (1 + artefact_odds + np.exp(np.minimum(tissue, 30)))
    votes = [cv2.blur(plane, (_KIND_WINDOW, _KIND_WINDOW)) for plane in probabilities]
    kinds = np.argmax(votes, axis=0).astype(np.uint8) + np.uint8(QualityClass.PEN)

    stride = model.metadata.guide_stride
    upsample = partial(cv2.resize, dsize=None, fx=stride, fy=stride)
    slices = PixelBox.from_shape(rgb.shape).slices
    return (
        upsample(tissue + _TISSUE_OFFSET)[slices],
        upsample(np.log(artefact_odds))[slices],
        upsample(kinds, interpolation=cv2.INTER_NEAREST)[slices],
    )


def _solve_dense_crf(relative_logits: list[Float32Array], rgb: RgbImage) -> UInt8Array:
    """Return the (H, W) classes of `relative_logits`, with boundaries on the edges in `rgb`."""
    from pathseg.fields.dense.softmax import select_best_class
    from pathseg.fields.dense.window_crf import WindowField

    field = WindowField(rgb.shape[:2], classes=len(relative_logits) + 1, channels=rgb.shape[2])
    field.unary[:] = relative_logits
    np.multiply(np.moveaxis(rgb, 2, 0), np.float32(1 / _CRF_COLOUR_SIGMA), out=field.features)
    return select_best_class(
        field.solve(
            weight=_CRF_WEIGHT,
            sigma=_CRF_SIGMA,
            iterations=_CRF_ITERATIONS,
            certain_margin=_CERTAIN_MARGIN,
        )
    )
