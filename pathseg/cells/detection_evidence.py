"""What a network's maps say about whether each outlined object is one real nucleus."""

import numpy as np

from pathseg.typing import Float32Array, Float64Array

# Bundles store a weight for each column, so the columns' definitions must not change.
EVIDENCE_COUNT = 6
_SAMPLED_VERTEX_STEP = 3
_MAX_LOGIT = 8  # beyond this, the foreground is certain
_TYPICAL_AREA_UM2 = 30


def list_inner_points(outlines: Float64Array) -> Float64Array:
    """Return (N, P, 2) points: the centre of each outline, then some halfway to its vertices."""
    centres = outlines.mean(axis=1, keepdims=True)
    return np.concatenate([centres, (centres + outlines[:, ::_SAMPLED_VERTEX_STEP]) / 2], axis=1)


def measure_detection_evidence(
    outlines: Float64Array, nucleus_logits: Float32Array, height_map: Float32Array, *, mpp: float
) -> Float32Array:
    """Return (N, EVIDENCE_COUNT) features of (N, vertices, 2) `outlines`, in pixels of the maps.

    The columns are: the mean and the least foreground logit inside the outline; the height at its
    centre, and the mean height along it, which is large where a nucleus was cut; and the log of its
    area, and the square of that.
    """

    def sample_map(values: Float32Array, points: Float64Array) -> Float32Array:
        rows = points[..., 1].astype(int).clip(0, values.shape[0] - 1)
        columns = points[..., 0].astype(int).clip(0, values.shape[1] - 1)
        return values[rows, columns]

    inner_points = list_inner_points(outlines)
    logits = sample_map(nucleus_logits, inner_points).clip(-_MAX_LOGIT, _MAX_LOGIT)
    x, y = outlines[..., 0], outlines[..., 1]
    areas = np.abs((x * np.roll(y, 1, axis=1) - y * np.roll(x, 1, axis=1)).sum(axis=1)) / 2
    log_areas = np.log((areas + 1) * mpp**2 / _TYPICAL_AREA_UM2)
    columns = [
        logits.mean(axis=1),
        logits.min(axis=1),
        sample_map(height_map, inner_points[:, 0]),
        sample_map(height_map, outlines[:, ::_SAMPLED_VERTEX_STEP]).mean(axis=1),
        log_areas,
        log_areas**2,
    ]
    return np.stack(columns, axis=1).astype(np.float32)
