"""Outline nuclei in an H&E field without a network, by a ring MRF on radial profiles.

    python -m examples.radial_mrf IMAGE -o nuclei.png --mpp 0.25 --train INDEX.csv

After Paramanandam et al., PLoS ONE 11(9), 2016. Boosted trees on a filter bank take the place of
its tensor voting, and learn from the train split of a data set with nucleus masks. A watershed
separates their nuclei, and the ring field moves each outline onto the image's edges. The output
numbers the nuclei. `pathseg cells --model hmrf` runs the same ring field without any training.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from sklearn.ensemble import HistGradientBoostingClassifier

import pathseg
from examples.command_line import check_output_path, create_parser, report_errors
from examples.training_data import list_training_samples
from pathseg.cells import refine_objects
from pathseg.cells.splitting import split_by_watershed
from pathseg.data.manifest import Sample
from pathseg.typing import Float32Array, InstanceLabels, RgbImage
from pathseg.utils.morphology import compute_depths, fill_holes

ANALYSIS_MPP = 0.5  # all lengths below are in pixels of this size
BACKGROUND_WINDOW = (61, 61)
TRAINING_PIXEL_COUNT = 150_000
THRESHOLD = 0.3
MIN_MEAN_PROBABILITY = 0.45  # of a nucleus
PROBABILITY_WEIGHT = 4  # in the watershed's height map, against the depth in pixels
MIN_AREA = 24
MAX_HOLE_AREA = 120


def read_field(path: Path, mpp: float | None) -> tuple[RgbImage, tuple[int, int]]:
    """Return the image at `ANALYSIS_MPP`, and its original width and height."""
    with pathseg.open_slide(path, mpp=mpp) as slide:
        return slide.read_region(0, 0, *slide.size, mpp=ANALYSIS_MPP), slide.size


def blur_image(image: Float32Array, sigma: float) -> Float32Array:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def compute_features(rgb: RgbImage) -> Float32Array:
    """Return (H * W, F) features of colour, contrast, curvature, texture and morphology."""
    red, green, blue = cv2.split(-np.log((rgb + np.float32(1)) / 256))
    background = cv2.blur(red, BACKGROUND_WINDOW)
    spread = np.sqrt(cv2.blur((red - background) ** 2, BACKGROUND_WINDOW)) + 0.02
    contrast = (red - background) / spread
    features = [background, spread]
    for channel in (red, green - red, blue - red):
        fine, medium, coarse, wide = (blur_image(channel, sigma) for sigma in (1, 2, 4, 8))
        local_mean = cv2.blur(channel, BACKGROUND_WINDOW)
        features += [fine, medium, coarse, fine - coarse, medium - wide, coarse - local_mean]
    for sigma in (1, 2, 4):
        smooth = blur_image(contrast, sigma)
        orders = ((1, 0), (0, 1), (2, 0), (0, 2), (1, 1))
        x, y, xx, yy, xy = (cv2.Sobel(smooth, -1, *order) for order in orders)
        anisotropy = np.hypot(xx - yy, 2 * xy)
        features += [smooth, np.hypot(x, y), xx + yy + anisotropy, xx + yy - anisotropy]
    texture = np.abs(contrast - blur_image(contrast, 1.5))
    features += [blur_image(texture, 2), blur_image(texture, 5)]
    smooth = blur_image(contrast, 0.8)
    for diameter in (7, 13, 23):
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
        eroded, dilated = cv2.erode(smooth, disc), cv2.dilate(smooth, disc)
        closed, opened = cv2.erode(dilated, disc), cv2.dilate(eroded, disc)
        features += [closed, smooth - opened, smooth - eroded, dilated - smooth]
    return np.stack(features, axis=-1).reshape(-1, len(features))


def fit_pixel_classifier(samples: Sequence[Sample]) -> HistGradientBoostingClassifier:
    """Learn to tell the pixels of nuclei, which are positive in the masks, from the others."""
    generator = np.random.default_rng(0)
    features, targets = [], []
    for sample in samples:
        rgb, _ = read_field(sample.image, sample.mpp)
        mask = Image.open(sample.mask).resize(rgb.shape[1::-1], Image.Resampling.NEAREST)
        is_nucleus = np.ravel(mask) > 0
        indices = generator.choice(len(is_nucleus), TRAINING_PIXEL_COUNT // len(samples))
        features.append(compute_features(rgb)[indices])
        targets.append(is_nucleus[indices])
    classifier = HistGradientBoostingClassifier(
        max_iter=60, learning_rate=0.15, early_stopping=False, random_state=0
    )
    return classifier.fit(np.vstack(features), np.concatenate(targets))


def detect_nuclei(rgb: RgbImage, classifier: HistGradientBoostingClassifier) -> InstanceLabels:
    """Return the nuclei before the ring field."""
    probabilities = classifier.predict_proba(compute_features(rgb))[:, 1].astype(np.float32)
    probabilities = blur_image(probabilities.reshape(rgb.shape[:2]), 1)
    mask = fill_holes(probabilities > THRESHOLD, MAX_HOLE_AREA)
    heights = blur_image(compute_depths(mask), 1) + PROBABILITY_WEIGHT * probabilities
    nuclei = split_by_watershed(heights, mask, min_prominence=0.6, max_height=40, min_area=MIN_AREA)
    margins = np.bincount(nuclei.ravel(), probabilities.ravel() - MIN_MEAN_PROBABILITY)
    return nuclei * (margins > 0)[nuclei]


def refine_nuclei(rgb: RgbImage, nuclei: InstanceLabels) -> InstanceLabels:
    """Run the ring field on the red channel, in which eosin hardly absorbs."""
    return refine_objects(nuclei, rgb[..., 0], rays=24, stiffness=15, anchor=2)


def resize_nuclei(nuclei: InstanceLabels, size: tuple[int, int]) -> InstanceLabels:
    """Resize to the width and height `size`."""
    return cv2.resize(nuclei, size, interpolation=cv2.INTER_NEAREST_EXACT)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True, help="a 16-bit PNG")
    parser.add_argument("--mpp", type=float, help="µm/px of the image, if it states none")
    parser.add_argument("--train", type=Path, required=True, help="a data set's index.csv")
    arguments = parser.parse_args()
    check_output_path(parser, arguments.image, arguments.out)
    with report_errors(parser):
        rgb, size = read_field(arguments.image, arguments.mpp)
        classifier = fit_pixel_classifier(list_training_samples(arguments.train))
        nuclei = resize_nuclei(refine_nuclei(rgb, detect_nuclei(rgb, classifier)), size)
        Image.fromarray(nuclei.astype(np.uint16, casting="same_value")).save(arguments.out)


if __name__ == "__main__":
    main()
