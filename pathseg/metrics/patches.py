"""The errors of a patch classifier, counted in patches."""

import numpy as np

from pathseg.metrics.overlap import Counts, IntegerArray, count_overlap


def count_patches(
    predicted: IntegerArray, truth: IntegerArray, patch_shape: tuple[float, float], class_count: int
) -> Counts:
    """Compare the class `predicted` at each patch's centre with the patch's majority in `truth`.

    `patch_shape` is a patch's height and width, in pixels of the two (H, W) arrays. A patch is
    scored if at least half of it is labelled. Returns (class_count, 4) `count_overlap` counts.
    """
    tops, bottoms = _split_axis(truth.shape[0], patch_shape[0])
    lefts, rights = _split_axis(truth.shape[1], patch_shape[1])
    covered_truth = truth[: bottoms[-1], : rights[-1]]

    def count_class_pixels(class_index: int) -> Counts:
        row_sums = np.add.reduceat(covered_truth == class_index, tops, axis=0, dtype=np.int32)
        return np.add.reduceat(row_sums, lefts, axis=1)

    pixel_counts = np.array([count_class_pixels(index) for index in range(class_count)])
    is_scored = 2 * pixel_counts.sum(axis=0) >= np.outer(bottoms - tops, rights - lefts)
    majority_classes = np.where(is_scored, pixel_counts.argmax(axis=0), class_count)
    centres = np.ix_((tops + bottoms) // 2, (lefts + rights) // 2)
    return count_overlap(predicted[centres], majority_classes, class_count)


def _split_axis(length: int, patch_side: float) -> tuple[IntegerArray, IntegerArray]:
    """Return the starts and ends of the patches, without a last one that is mostly outside."""
    step = min(patch_side, length)
    starts = np.unique(np.rint(np.arange(0, length - step / 2, step)).astype(int))
    ends = np.minimum(np.rint(starts + patch_side).astype(int), length)
    return starts, ends
