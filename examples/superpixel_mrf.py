"""Outline the nucleus in an image of one cell, by an MRF on superpixels. Nothing is trained.

    python -m examples.superpixel_mrf IMAGE -o nucleus.png

After Zhao et al., Computers in Biology and Medicine 71, 2016. The darker central pixels are a first
estimate of the nucleus. Each iteration fits a linear discriminant of its colour against that of the
cytoplasm around it, and a graph cut labels the superpixels. Of several starts, that with the
sharpest outline is kept. The lengths suit 0.2 µm/px. The output is a mask with 255 in the nucleus.
"""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import binary_erosion, binary_fill_holes

from examples.command_line import check_output_path, create_parser, report_errors
from pathseg import fields
from pathseg.cells.splitting import split_by_watershed
from pathseg.preprocessing.colour_spaces import compute_colour_features
from pathseg.typing import Float32Array, Float64Array, Mask, RgbImage
from pathseg.utils.morphology import compute_depths

CENTRE_SIGMA = 0.25  # of the prior on the nucleus's position, relative to the image's sides
INITIAL_QUANTILES = (0.3, 0.45, 0.55, 0.7)  # of the lightness, weighted by that prior
ITERATION_COUNT = 3
BAND_WIDTH = 10  # pixels of cytoplasm around the nucleus
COVARIANCE_RIDGE = 30.0  # in squared Lab units
MIN_NECK_PROMINENCE = 2.0  # pixels; a deeper neck separates two nuclei
# On the discriminant's scale, where the cytoplasm is 0 and the nucleus 1.
THRESHOLD = 0.43
DISTANCE_COST = 0.01  # per pixel outside the previous estimate
EDGE_SIGMA = 0.06
EDGE_WEIGHT = 3.0
IMAGE_BORDER_COST = 0.9  # without it, a boundary along the image's border would be free


def segment_nucleus(rgb: RgbImage, *, use_field: bool = True) -> Mask:
    """Return the mask of the central nucleus. Without the field, each pixel is thresholded."""
    lab = cv2.GaussianBlur(compute_colour_features(rgb, "lab"), (0, 0), 1)
    y, x = (np.linspace(-0.5, 0.5, side) / CENTRE_SIGMA for side in lab.shape[:2])
    prior = np.exp(-np.add.outer(y**2, x**2) / 2)
    regions = fields.superpixels(lab, size=3, colour_sigma=2) if use_field else None
    thresholds = np.quantile(lab[..., 0], INITIAL_QUANTILES, weights=prior, method="inverted_cdf")
    candidates = [
        refine_nucleus(lab, lab[..., 0] < threshold, prior, regions) for threshold in thresholds
    ]
    return max(candidates, key=lambda nucleus: compute_outline_contrast(lab, nucleus))


def refine_nucleus(
    lab: Float32Array, initial: Mask, prior: Float64Array, regions: NDArray[np.integer] | None
) -> Mask:
    """Fit the colours and relabel in turn, starting from the central object of `initial`."""
    nucleus = select_central_object(initial, prior)
    for _ in range(ITERATION_COUNT):
        distances = compute_depths(~nucleus)
        cytoplasm = (distances > 1) & (distances <= 1 + BAND_WIDTH)
        if min(nucleus.sum(), cytoplasm.sum()) < 2:
            break
        scores = compute_discriminant(lab, nucleus, cytoplasm)
        evidence = (scores - THRESHOLD).clip(-0.5, 0.5) - DISTANCE_COST * distances
        mask = evidence > 0 if regions is None else label_superpixels(evidence, scores, regions)
        nucleus = select_central_object(mask, prior)
    return nucleus


def compute_discriminant(lab: Float32Array, nucleus: Mask, cytoplasm: Mask) -> Float64Array:
    """Project `lab` on Fisher's axis, with the medians of `cytoplasm` at 0 and `nucleus` at 1."""
    origin = np.median(lab[cytoplasm], axis=0)
    difference = np.median(lab[nucleus], axis=0) - origin
    covariance = (np.cov(lab[nucleus].T) + np.cov(lab[cytoplasm].T)) / 2
    axis = np.linalg.solve(covariance + COVARIANCE_RIDGE * np.eye(3), difference)
    return (lab - origin) @ axis / max(difference @ axis, 1e-9)


def label_superpixels(
    evidence: Float64Array, scores: Float64Array, regions: NDArray[np.integer]
) -> Mask:
    """Solve the field whose unary costs are ±`evidence`, and whose edges follow `scores`."""
    is_border = np.pad(np.zeros_like(evidence[1:-1, 1:-1]), 1, constant_values=1)
    costs = np.multiply.outer(evidence - IMAGE_BORDER_COST * is_border, [1, -1])
    field = fields.region_field(
        costs, regions, weight=EDGE_WEIGHT, guide=scores, colour_sigma=EDGE_SIGMA
    )
    return fields.solve(field, solver="graph-cut")[regions] == 1


def select_central_object(mask: Mask, prior: Float64Array) -> Mask:
    """Fill the holes of `mask`, cut it at necks, and return the part with the most `prior`."""
    mask = binary_fill_holes(mask)
    side = max(mask.shape)
    depths = compute_depths(mask).clip(max=side)
    object_ids = split_by_watershed(
        depths, mask, min_prominence=MIN_NECK_PROMINENCE, max_height=side, min_area=0
    )
    prior_sums = np.bincount(object_ids.ravel(), prior.ravel(), minlength=2)
    return object_ids == prior_sums[1:].argmax() + 1


def compute_outline_contrast(lab: Float32Array, nucleus: Mask) -> float:
    """Return the mean root of the gradient along the outline, as 0 on the image's border."""
    smooth = cv2.GaussianBlur(lab, (0, 0), 1.1)
    gradients = np.linalg.norm(np.gradient(smooth, axis=(0, 1)), axis=(0, 3))
    outline = nucleus & ~binary_erosion(nucleus, np.ones((3, 3)))
    return np.sqrt(gradients[1:-1, 1:-1][outline[1:-1, 1:-1]]).sum() / max(1, outline.sum())


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True)
    arguments = parser.parse_args()
    check_output_path(parser, arguments.image, arguments.out)
    with report_errors(parser):
        nucleus = segment_nucleus(np.asarray(Image.open(arguments.image).convert("RGB")))
        Image.fromarray(nucleus * np.uint8(255)).save(arguments.out)


if __name__ == "__main__":
    main()
