"""Encoding cells as the GeoJSON features that QuPath imports, with outlines and measurements.

All features have the same structure, so their text is a template that is filled with numbers.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.inference.classes import LabelClass
from pathseg.results.vector.geojson import encode_properties, write_number
from pathseg.typing import UInt8Array
from pathseg.utils.jit import kernel

# QuPath keeps a feature's id only if it is a UUID. The cell's id forms the last 12 digits of one.
_UUID_PREFIX = "00000000-0000-8000-8000-"
_UUID_OFFSET = 10**11
_MISSING = np.iinfo(np.int64).min
_MAX_NUMBER_BYTES = 22
_MINUS_SIGN = ord("-")


class _Template:
    """The fields of N features. Each is a text, and then a fixed-point number."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.decimals: list[int] = []
        self.numbers: list[NDArray[np.integer]] = []

    def add_field(self, text: str, numbers: NDArray[np.integer], decimals: int = 0) -> None:
        self.texts.append(text)
        self.decimals.append(decimals)
        self.numbers.append(numbers[:, None])

    def add_polygon(self, text: str, outlines: NDArray[np.int32], decimals: int) -> None:
        """Add (N, vertices, 2) `outlines` after `text`. The next text must close the geometry."""
        count, vertex_count, _ = outlines.shape
        self.texts += [text + '{"type":"Polygon","coordinates":[[[', ","]
        self.texts += ["],[", ","] * vertex_count
        self.decimals += [decimals] * 2 * (vertex_count + 1)
        self.numbers += [outlines.reshape(count, 2 * vertex_count), outlines[:, 0]]


def encode_cell_features(
    *,
    ids: NDArray[np.int64],
    measurements: Mapping[str, NDArray[Any]],
    measurement_decimals: int,
    nucleus_outlines: NDArray[np.int32],
    cell_outlines: NDArray[np.int32] | None,
    outline_decimals: int,
    classes: Sequence[LabelClass],
    class_indices: NDArray[np.int64],
) -> UInt8Array:
    """Return the ASCII text of a feature for each of N cells, each preceded by a comma.

    Parameters
    ----------
    measurements
        N values for each name, written with `measurement_decimals`. NaN is omitted.
    nucleus_outlines, cell_outlines : (N, vertices, 2) arrays
        In level-0 pixels times ``10**outline_decimals``. Without `cell_outlines`, the features are
        QuPath's detections, and not its cells.
    """
    template = _Template()
    template.add_field(',"measurements":{"id":', ids)
    for name, values in measurements.items():
        numbers = np.full(len(ids), _MISSING)
        scaled_values = np.rint(values * 10**measurement_decimals)
        np.copyto(numbers, scaled_values, "unsafe", where=np.isfinite(values))
        template.add_field(f",{json.dumps(name)}:", numbers, measurement_decimals)
    template.add_field('}},"id":"' + _UUID_PREFIX, ids + _UUID_OFFSET)
    if cell_outlines is None:
        template.add_polygon('","geometry":', nucleus_outlines, outline_decimals)
    else:
        template.add_polygon('","geometry":', cell_outlines, outline_decimals)
        template.add_polygon(']]]},"nucleusGeometry":', nucleus_outlines, outline_decimals)

    object_type = "detection" if cell_outlines is None else "cell"
    prefixes = [
        ',\n{"type":"Feature","properties":'
        + encode_properties(object_type, label, label_class).removesuffix("}")
        for label, label_class in enumerate(classes, 1)
    ]
    texts = [*template.texts, "]]]}}", *prefixes]
    max_text_bytes = sum(map(len, texts[: -len(prefixes)])) + max(map(len, prefixes))
    text = np.empty(len(ids) * (max_text_bytes + _MAX_NUMBER_BYTES * len(template.texts)), np.uint8)
    length = _fill_template(
        np.frombuffer("".join(texts).encode("ascii"), np.uint8),
        np.cumsum([0, *map(len, texts)]),
        class_indices + len(template.texts) + 1,
        np.concatenate(template.numbers, axis=1, dtype=np.int64),
        np.array(template.decimals),
        text,
    )
    return text[:length]


@kernel
def _fill_template(
    characters: UInt8Array,
    starts: NDArray[np.int64],
    prefix_indices: NDArray[np.int64],
    numbers: NDArray[np.int64],
    decimals: NDArray[np.int64],
    output: UInt8Array,
) -> int:
    """Write a feature for each row of `numbers` to `output`, and return the length of the text.

    Text i is ``characters[starts[i] : starts[i + 1]]``. It precedes column i of `numbers`, and the
    next text ends the feature, which starts with its text in `prefix_indices`.
    """
    field_count = numbers.shape[1]
    offset = 0
    for row in range(len(numbers)):
        for field in range(-1, field_count + 1):
            has_number = 0 <= field < field_count
            number = numbers[row, field] if has_number else 0
            if number == _MISSING:
                continue
            text_index = prefix_indices[row] if field < 0 else field
            # Unsigned indices need no check for wraparound.
            for index in range(starts[text_index], starts[text_index + 1]):
                output[np.uint64(offset)] = characters[np.uint64(index)]
                offset += 1
            if number < 0:
                output[offset] = _MINUS_SIGN
                offset += 1
            if has_number:
                offset = write_number(output, offset, abs(number), decimals[field])
    return offset
