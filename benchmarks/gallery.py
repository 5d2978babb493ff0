"""Measure the accuracy and time of every method of `pathseg.fields` on one synthetic smear.

It prints a table, and writes a figure with the labels of each method.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from measure import print_header, print_row, time_warm_calls

from pathseg import fields
from pathseg.typing import RgbImage, UInt8Array

SIDE = 512
NUCLEUS, CYTOPLASM, BACKGROUND = range(3)
CLASS_COLOURS = np.array([[95, 60, 140], [180, 140, 195], [228, 205, 215]], np.uint8)
PANEL_SIDE = 220
PANEL_GAP = 6
CAPTION_HEIGHT = 24
COLUMN_COUNT = 5


def draw_smear() -> tuple[UInt8Array, RgbImage]:
    """Return the labels and the blurred, noisy image of 36 cells with nuclei and thin processes."""
    rng = np.random.default_rng(3)
    labels = np.full((SIDE, SIDE), BACKGROUND, np.uint8)
    centres = np.argwhere(np.ones((6, 6))) * 85 + rng.integers(25, 60, (36, 2))
    for centre in centres:
        axes = rng.integers(20, 38, 2)
        angle = rng.uniform(0, 180)
        cv2.line(labels, centre, centre + rng.integers(-60, 60, 2), CYTOPLASM, 2)
        cv2.ellipse(labels, centre, axes, angle, 0, 360, CYTOPLASM, cv2.FILLED)
        for _ in range(rng.integers(1, 4)):
            lobe_centre = centre + rng.integers(-9, 9, 2)
            cv2.circle(labels, lobe_centre, int(rng.integers(3, 12)), NUCLEUS, cv2.FILLED)
    blurred = cv2.GaussianBlur(CLASS_COLOURS[labels], (0, 0), 0.7)
    image = blurred + rng.normal(0, 32, (SIDE, SIDE, 3))
    return labels, image.clip(0, 255).astype(np.uint8)


def build_methods(image: RgbImage) -> dict[str, Callable[[], np.ndarray]]:
    """Return functions that label `image`, by title. Those without a star share one mixture."""
    mixture = fields.fit_hmrf(image, classes=3, covariance="shared")
    costs = mixture.costs(image)
    probabilities = mixture.probabilities(image)
    smoothed = cv2.GaussianBlur(image, (0, 0), 1.5)

    def run_solver(solver: Any, **options: Any) -> np.ndarray:
        return fields.solve(mixture.field(image), solver=solver, **options)

    def refit_and_solve(covariance: Any) -> np.ndarray:
        refitted = fields.fit_hmrf(image, classes=3, covariance=covariance)
        return fields.solve(refitted.field(image), solver="icm")

    def solve_contrast_sensitive() -> np.ndarray:
        return fields.solve(mixture.field(image, guide=smoothed, colour_sigma=25))

    def solve_dense_crf() -> np.ndarray:
        return fields.dense_crf(probabilities, smoothed, smooth_weight=3).argmax(axis=2)

    def denoise_and_classify() -> np.ndarray:
        return mixture.costs(fields.gaussian_mrf(image, weight=1.0)).argmin(axis=2)

    def solve_on_superpixels() -> np.ndarray:
        regions = fields.superpixels(smoothed, size=4, colour_sigma=20)
        field = fields.region_field(costs, regions, weight=2 * mixture.coupling)
        return fields.solve(field)[regions]

    def inpaint_and_solve() -> np.ndarray:
        ink_mask = cv2.line(np.zeros((SIDE, SIDE), np.uint8), (0, 40), (SIDE, 300), 1, 7)
        return fields.solve(mixture.field(fields.inpaint(image, ink_mask)))

    return {
        "no field": lambda: costs.argmin(axis=2),
        "icm": partial(run_solver, "icm"),
        "weighted icm": partial(run_solver, "icm", class_weights=[1, 4, 1]),
        "mean-field": partial(run_solver, "mean-field"),
        "bp": partial(run_solver, "bp"),
        "graph-cut": partial(run_solver, "graph-cut"),
        "mpm": partial(run_solver, "mpm"),
        "annealing": partial(run_solver, "annealing"),
        "contrast-sensitive": solve_contrast_sensitive,
        "chains (columns)": lambda: fields.solve_chain(costs, transitions=3.0),
        "dense CRF": solve_dense_crf,
        "Gaussian MRF": denoise_and_classify,
        "hidden fields": lambda: fields.hidden_fields(probabilities, weight=1.0).argmax(axis=2),
        "superpixel MRF": solve_on_superpixels,
        "inpainting": inpaint_and_solve,
        "fuzzy MRF *": lambda: fields.fuzzy_c_means(image, classes=3).argmax(axis=2),
        "MRF clustering *": partial(refit_and_solve, "k-means"),
        "GMM-HMRF *": partial(refit_and_solve, "full"),
    }


def draw_panel(image: RgbImage, caption: str) -> np.ndarray:
    """Return the top left corner of `image` below `caption`."""
    panel = np.full((PANEL_SIDE + CAPTION_HEIGHT, PANEL_SIDE + PANEL_GAP, 3), 255, np.uint8)
    panel[CAPTION_HEIGHT:, :PANEL_SIDE] = image[:PANEL_SIDE, :PANEL_SIDE]
    text_origin = (0, CAPTION_HEIGHT - PANEL_GAP)
    return cv2.putText(panel, caption, text_origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="PNG to write")
    output_path = parser.parse_args().picture
    true_labels, image = draw_smear()
    panels = [draw_panel(image, "image"), draw_panel(CLASS_COLOURS[true_labels], "truth")]
    print_header("method", "right pixels", "time")
    for title, method in build_methods(image).items():
        labels, seconds = time_warm_calls(method, repeats=3)
        print_row(title, f"{np.mean(labels == true_labels):.2%}", f"{seconds * 1000:.0f} ms")
        panels.append(draw_panel(CLASS_COLOURS[labels], title))
    panel_rows = [
        np.hstack(panels[start : start + COLUMN_COUNT])
        for start in range(0, len(panels), COLUMN_COUNT)
    ]
    figure_bgr = np.vstack(panel_rows)[..., ::-1]
    cv2.imwrite(str(output_path), figure_bgr, [cv2.IMWRITE_PNG_COMPRESSION, 9])


if __name__ == "__main__":
    main()
