"""Argument validation for the public functions. The compiled kernels check nothing themselves.

Each function raises `ValueError`, with a message that names the argument as `name`.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathseg.typing import Float32Array, Mask
from pathseg.utils.jit import kernel

MAX_SEED = 2**62
_SUM_TOLERANCE = 0.02  # accepts probabilities that were stored as uint8 or float16
_MIN_CHANNELS_FIRST_SIDE = 16


def validate_real_array(values: ArrayLike, name: str) -> NDArray[Any]:
    """Return `values` as an array of booleans, integers or floats."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of real numbers; got dtype {array.dtype}.")
    return array


def validate_finite_array(
    values: ArrayLike, name: str, *, shape: tuple[int, ...] | None = None
) -> Float32Array:
    """Return `values` as a finite, contiguous float32 array, which must have `shape` if given."""
    requirements: Any = ["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY", "ALIGNED"]
    with np.errstate(over="ignore"):
        array = np.require(validate_real_array(values, name), np.float32, requirements)
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}.")
    if not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        raise ValueError(f"{name} contains NaN or infinite values. Replace them (np.nan_to_num).")
    return array


def validate_image(values: ArrayLike, name: str, *, allow_greyscale: bool = False) -> Float32Array:
    """Return `values` as a finite, contiguous (H, W, C) float32 array.

    With `allow_greyscale`, an (H, W) array becomes (H, W, 1).
    """
    image = validate_finite_array(values, name)
    if image.ndim == 2 and allow_greyscale:
        image = image[..., None]
    if image.ndim != 3 or image.size == 0:
        raise ValueError(f"{name} must have shape (H, W, channels); got {image.shape}.")
    return image


def validate_features(values: ArrayLike, name: str, grid_shape: tuple[int, ...]) -> Float32Array:
    """Return `values` as a finite float32 array of shape (*grid_shape, C), adding C if absent."""
    features = validate_finite_array(values, name)
    if features.shape == grid_shape:
        return features[..., None]
    if features.shape[:-1] != grid_shape or features.size == 0:
        raise ValueError(
            f"{name} has shape {features.shape}, but the grid has shape {grid_shape}. Both must "
            "start with (H, W); if channels come first, use np.moveaxis(array, 0, -1)."
        )
    return features


def validate_mask(values: ArrayLike, shape: tuple[int, ...]) -> Mask:
    """Return a boolean array of `shape` that is true where `values` is nonzero."""
    mask = validate_real_array(values, "mask")
    if mask.shape != shape:
        raise ValueError(f"mask must have shape {shape}; got {mask.shape}.")
    return mask != 0


def check_channels_last(shape: tuple[int, ...], name: str, axis_name: str) -> None:
    """Reject a probable (K, H, W) array, which would be read as a narrow strip with a large K."""
    if len(shape) != 3:
        return
    min_side = min(shape[1:])
    if min_side >= _MIN_CHANNELS_FIRST_SIDE and 1 < shape[0] <= min_side / 2:
        raise ValueError(
            f"{name} has shape {shape}: the {axis_name} appear to be on the first axis. "
            f"Use np.moveaxis({name}, 0, -1)."
        )


def check_probabilities(probabilities: Float32Array) -> None:
    """Reject a contiguous array unless its last axis holds probability distributions."""
    if not _is_row_stochastic(probabilities.reshape(-1, probabilities.shape[-1])):
        raise ValueError(
            "probabilities must be at least 0 and sum to 1 along the last axis. "
            "Apply a softmax to logits, and put the classes last."
        )


def check_range(minimum: float, maximum: float, /, **arguments: float) -> None:
    """Reject any of the keyword `arguments` that is NaN or outside [`minimum`, `maximum`]."""
    for name, value in arguments.items():
        if not minimum <= value <= maximum:
            raise ValueError(f"{name} must be between {minimum:g} and {maximum:g}; got {value}.")


@kernel
def _is_row_stochastic(probabilities: Float32Array) -> bool:
    is_valid = True
    for site in range(probabilities.shape[0]):
        total = np.float32(0)
        for label in range(probabilities.shape[1]):
            total += probabilities[site, label]
            is_valid &= probabilities[site, label] >= 0
        is_valid &= bool(abs(total - 1) <= _SUM_TOLERANCE)
    return is_valid
