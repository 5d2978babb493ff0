"""Measure how many wrong pixels five simulated corrective strokes fix in each `glas` test image."""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
from measure import print_table
from problems import load_labelled_images
from skimage import graph, morphology

import pathseg
from pathseg.review.session import ReviewSession
from pathseg.typing import Float32Array, Float64Array, UInt8Array

STROKE_COUNT = 5
STROKE_RADIUS = 1.5  # label pixels
MAX_STROKE_LENGTH = 80  # label pixels


def find_largest_error(
    labels: UInt8Array, true_labels: UInt8Array
) -> tuple[Float32Array, int] | None:
    """Find the largest connected error that is wider than a stroke, if there is one.

    Returns its distance transform, which is 0 elsewhere, and its true label.
    """
    largest_error = None
    largest_area = 0
    for label in np.unique(true_labels):
        is_wrong = np.pad((labels != true_labels) & (true_labels == label), 1)
        distance = cv2.distanceTransform(is_wrong.view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
        is_interior = (distance > STROKE_RADIUS).view(np.uint8)
        component_count, components, statistics, _ = cv2.connectedComponentsWithStats(is_interior)
        for component in range(1, component_count):
            area = statistics[component, cv2.CC_STAT_AREA]
            if area > largest_area:
                largest_area = area
                largest_error = (distance * (components == component), int(label))
    return largest_error


def trace_medial_path(distance: Float32Array) -> Float64Array:
    """Return (N, 2) x, y points along the medial axis of the region with positive `distance`."""
    skeleton_points = np.argwhere(morphology.skeletonize(distance > 0))
    end_point = np.unravel_index(distance.argmax(), distance.shape)
    for _ in range(2):  # to one end of the skeleton, then to the other
        path_finder = graph.MCP_Geometric(np.where(distance > 0, 1 / (distance + 1e-3), np.inf))
        path_costs, _ = path_finder.find_costs([end_point])
        end_point = tuple(skeleton_points[path_costs[tuple(skeleton_points.T)].argmax()])
    path = np.array(path_finder.traceback(end_point))
    widest_index = distance[tuple(path.T)].argmax()
    start = np.clip(widest_index - MAX_STROKE_LENGTH // 2, 0, max(0, len(path) - MAX_STROKE_LENGTH))
    return path[start : start + MAX_STROKE_LENGTH, ::-1] + 0.5


def simulate_corrections(image_path: Path, true_instances: np.ndarray) -> tuple[int, int, int]:
    """Return the counts of initially wrong pixels, net fixed pixels, and pixels under strokes."""
    with tempfile.TemporaryDirectory() as output_directory:
        result = pathseg.segment(image_path, output_directory, model="epithelium", mpp=0.62)
        session = ReviewSession(result.folder)
        editable_labels = session.require_labels()
        box = editable_labels.box
        true_labels = cv2.resize(
            (true_instances > 0).astype(np.uint8) + 1,
            (box.width, box.height),
            interpolation=cv2.INTER_NEAREST_EXACT,
        )
        downsample = np.array([session.box.width / box.width, session.box.height / box.height])

        def read_labels() -> UInt8Array:
            return np.maximum(editable_labels.read(box), 1)  # background counts as "other"

        wrong_count = np.count_nonzero(read_labels() != true_labels)
        for _ in range(STROKE_COUNT):
            error = find_largest_error(read_labels(), true_labels)
            if error is None:
                break
            distance, label = error
            points = trace_medial_path(distance) * downsample
            session.apply_stroke(points, radius=STROKE_RADIUS * downsample[0], label=label)
        fixed_count = wrong_count - np.count_nonzero(read_labels() != true_labels)
        stroke_masks = [stroke.rasterise(box) for stroke in editable_labels.strokes]
        return int(wrong_count), int(fixed_count), int(np.any(stroke_masks, axis=0).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains glas/")
    images = load_labelled_images(parser.parse_args().data / "glas", "test")
    counts = [simulate_corrections(path, true_instances) for path, true_instances in images]
    wrong_counts, fixed_counts, covered_counts = np.transpose(counts)
    pooled_fraction = fixed_counts.sum() / wrong_counts.sum()
    mean_fraction = np.mean(fixed_counts / wrong_counts)
    gain = fixed_counts.sum() / covered_counts.sum()
    print_table(
        [
            (
                "wrong pixels that are gone",
                f"{pooled_fraction:.1%}; by image {mean_fraction:.1%}",
                "50%",
            ),
            ("against those that the strokes cover", f"{gain:.1f}×", "3×"),
            ("images that got worse", f"{np.sum(fixed_counts < 0)} of {len(images)}", ""),
        ]
    )


if __name__ == "__main__":
    main()
