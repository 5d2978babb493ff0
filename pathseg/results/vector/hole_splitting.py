"""Splitting regions into pieces without holes, for formats whose polygons cannot have any."""

import numpy as np
from numpy.typing import NDArray

from pathseg.typing import UInt8Array
from pathseg.utils.jit import inline_kernel, kernel

# The columns of a table of runs, which are horizontal spans of pixels with one label.
_ROW = 0
_LEFT = 1
_RIGHT = 2  # just outside the run


def split_at_holes(labels: UInt8Array) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Split the regions of the (H, W) image `labels` into simply connected pieces.

    Runs of pixels are joined to those above them, unless that would close a cycle. So each hole has
    a cut to its left and one to its right, and no cut ends up as a slit inside one piece.

    Returns
    -------
    piece_ids : (H, W) array
        The piece of each pixel, or 0 where the label is 0. The ids are not consecutive.
    piece_labels : array
        The label of each id, so that ``piece_labels[piece_ids] == labels``.
    """
    labels = np.ascontiguousarray(labels)
    run_count = int(np.count_nonzero(labels[:, 1:] != labels[:, :-1])) + len(labels)
    return _join_runs(labels, run_count)


@inline_kernel
def _find_root(parents: NDArray[np.int32], run: int) -> int:
    """Return the root of `run` in the union-find forest `parents`, halving the path to it."""
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def _join_runs(labels: UInt8Array, run_count: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Compute `split_at_holes`. Runs count from 1, and a piece's id is one of its runs."""
    height, width = labels.shape
    # Two union-find forests: regions take every join, and pieces only those that close no cycle.
    regions = np.arange(run_count + 1, dtype=np.int32)
    pieces = np.arange(run_count + 1, dtype=np.int32)
    run_labels = np.zeros(run_count + 1, np.int64)
    runs = np.empty((run_count + 1, 3), np.int32)
    run = 0
    above_start = 1  # the runs from above_start to above_stop touch `run` from the row above
    for y in range(height):
        left = 0
        first_run_of_row = run + 1
        for right in range(1, width + 1):
            if right < width and labels[y, right] == labels[y, left]:
                continue
            run += 1
            run_labels[run] = labels[y, left]
            runs[run, _ROW] = y
            runs[run, _LEFT] = left
            runs[run, _RIGHT] = right
            above_stop = above_start
            while above_stop < first_run_of_row and runs[above_stop, _LEFT] < right:
                above_stop += 1
            if run_labels[run] != 0:
                closes_cycle = False
                for above in range(above_start, above_stop):
                    if run_labels[above] == run_labels[run]:
                        closes_cycle |= _find_root(regions, above) == _find_root(regions, run)
                        regions[_find_root(regions, run)] = _find_root(regions, above)
                if not closes_cycle:
                    for above in range(above_start, above_stop):
                        if run_labels[above] == run_labels[run]:
                            pieces[_find_root(pieces, run)] = _find_root(pieces, above)
            above_start = above_stop
            if y > 0 and runs[above_stop - 1, _RIGHT] > right:  # it also touches the next run
                above_start -= 1
            left = right
        above_start = first_run_of_row
    piece_ids = np.zeros(labels.shape, np.int32)
    for run in range(1, run_count + 1):
        if run_labels[run] != 0:
            piece_id = _find_root(pieces, run)
            piece_ids[runs[run, _ROW], runs[run, _LEFT] : runs[run, _RIGHT]] = piece_id
    return piece_ids, run_labels
