"""Encoding polygons as GeoJSON that QuPath imports. `json` would take longer than tracing them."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pathseg.inference.classes import LabelClass
from pathseg.results.vector.contours import Contours
from pathseg.typing import UInt8Array
from pathseg.utils.jit import inline_kernel, kernel

_OPEN_BRACKET = ord("[")
_CLOSE_BRACKET = ord("]")
_CLOSE_BRACE = ord("}")
_COMMA = ord(",")
_DECIMAL_POINT = ord(".")
_DIGIT_ZERO = ord("0")
_MAX_POINT_BYTES = 44  # "[x,y]," with two 64-bit numbers
_MAX_RING_DELIMITER_BYTES = 8


class GeoJsonEncoder:
    """Encodes contours as QuPath annotations.

    Parameters
    ----------
    classes
        The classes of the labels 1, 2, ...
    decimals
        A coordinate, which must not be negative, is written divided by ``10**decimals``.
    """

    def __init__(self, classes: Sequence[LabelClass], *, decimals: int) -> None:
        prefixes = [
            _encode_feature_prefix(label, label_class)
            for label, label_class in enumerate(classes, 1)
        ]
        self._prefixes = np.frombuffer(b"".join(prefixes), np.uint8)
        self._prefix_offsets = np.cumsum([0, *map(len, prefixes)])
        self._decimals = decimals

    def encode(self, contours: Contours) -> UInt8Array:
        """Return the ASCII text of a feature for each region, each preceded by a comma."""
        ring_order = np.argsort(contours.shells, kind="stable")
        return _encode_features(
            contours, ring_order, self._prefixes, self._prefix_offsets, self._decimals
        )


@contextmanager
def open_feature_collection(path: Path) -> Iterator[Callable[[UInt8Array], None]]:
    """Create the file `path`, and yield a function that appends encoded features."""
    with path.open("wb") as file:
        header_length = file.write(b'{"type":"FeatureCollection","features":[')

        def append_features(text: UInt8Array) -> None:
            is_first = file.tell() == header_length
            file.write(text.data[1:] if is_first else text.data)  # no comma precedes the first

        yield append_features
        file.write(b"\n]}\n")


def encode_properties(object_type: str, label: int, label_class: LabelClass) -> str:
    """Return the JSON object of a feature's properties. `object_type` is one of QuPath's."""
    classification = {"name": label_class.name, "color": label_class.rgb}
    properties = {"objectType": object_type, "classification": classification, "label": label}
    return json.dumps(properties, separators=(",", ":"))


def _encode_feature_prefix(label: int, label_class: LabelClass) -> bytes:
    """Return the text of a feature up to its first ring."""
    return (
        f',\n{{"type":"Feature","properties":{encode_properties("annotation", label, label_class)},'
        '"geometry":{"type":"Polygon","coordinates":['
    ).encode()


@inline_kernel
def write_number(text: UInt8Array, offset: int, number: int, decimals: int) -> int:
    """Write `number / 10**decimals` into `text` at `offset`, and return the offset after it."""
    digit_count = 1
    limit = 10
    while number >= limit or digit_count <= decimals:
        digit_count += 1
        limit *= 10
    end_offset = offset + digit_count
    if decimals > 0:
        end_offset += 1
    offset = end_offset
    remainder = np.uint64(number)
    for digit_index in range(digit_count):  # from the least significant digit
        if decimals > 0 and digit_index == decimals:
            offset -= 1
            text[offset] = _DECIMAL_POINT
        offset -= 1
        text[offset] = np.uint64(_DIGIT_ZERO) + remainder % np.uint64(10)
        remainder //= np.uint64(10)
    return end_offset


@kernel
def _encode_features(
    contours: Contours,
    ring_order: NDArray[np.int64],
    prefixes: UInt8Array,
    prefix_offsets: NDArray[np.int64],
    decimals: int,
) -> UInt8Array:
    """Return GeoJSON text. `ring_order` lists each shell, then its holes.

    The feature of label k starts with ``prefixes[prefix_offsets[k - 1] : prefix_offsets[k]]``.
    """
    points, starts, labels, shells = contours
    ring_count = len(ring_order)
    # Loading a kernel that uses an array's `max` makes Numba import scipy.linalg, for 0.2 s.
    max_prefix_bytes = 0
    for index in range(1, len(prefix_offsets)):
        max_prefix_bytes = max(max_prefix_bytes, prefix_offsets[index] - prefix_offsets[index - 1])
    max_ring_bytes = max_prefix_bytes + _MAX_RING_DELIMITER_BYTES + _MAX_POINT_BYTES
    text = np.empty(_MAX_POINT_BYTES * len(points) + max_ring_bytes * ring_count, np.uint8)
    offset = 0
    for order_index, ring in enumerate(ring_order):
        if shells[ring] == ring:
            label = labels[ring]
            for character in prefixes[prefix_offsets[label - 1] : prefix_offsets[label]]:
                text[offset] = character
                offset += 1
        text[offset] = _OPEN_BRACKET
        offset += 1
        for index in range(starts[ring], starts[ring + 1] + 1):  # the first point closes the ring
            point = index if index < starts[ring + 1] else starts[ring]
            text[offset] = _OPEN_BRACKET
            offset = write_number(text, offset + 1, points[point, 0], decimals)
            text[offset] = _COMMA
            offset = write_number(text, offset + 1, points[point, 1], decimals)
            text[offset] = _CLOSE_BRACKET
            text[offset + 1] = _COMMA
            offset += 2
        # Each closing bracket replaces the comma after the last element.
        text[offset - 1] = _CLOSE_BRACKET
        text[offset] = _COMMA
        offset += 1
        if order_index + 1 == ring_count or shells[ring_order[order_index + 1]] != shells[ring]:
            text[offset - 1] = _CLOSE_BRACKET
            text[offset] = _CLOSE_BRACE
            text[offset + 1] = _CLOSE_BRACE
            offset += 2
    return text[:offset]
