"""Aliases for the array types that several packages share."""

import numpy as np
from numpy.typing import NDArray

Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
UInt8Array = NDArray[np.uint8]
RgbImage = NDArray[np.uint8]  # (height, width, 3)
Mask = NDArray[np.bool_]
InstanceLabels = NDArray[np.int32]  # (height, width); objects are numbered from 1, background is 0
