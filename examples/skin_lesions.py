"""Outline a skin lesion by fusing several networks in one fully connected CRF.

    python -m examples.skin_lesions PHOTOGRAPH MODEL [MODEL ...] -o lesion.png

After Qiu et al. 2020. The unary potentials are the mean of the networks' log-probabilities. Train
the models with the preset `skin-lesions`, as datasets/isic2017.md shows. The output is a mask of
the photograph's size, with 255 in the lesion.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.special import softmax

import pathseg
from examples.command_line import check_output_path, create_parser, report_errors
from pathseg import fields

WIDTH = 320  # of the training images
CLASS_NAMES = ["skin", "lesion"]
MIN_PROBABILITY = 1e-3  # bounds the cost that one network can give a class
CRF_PARAMETERS = {"edge_weight": 4.0, "edge_sigma": 40.0, "colour_sigma": 10.0}

type Probabilities = NDArray[np.float32]


def predict_probabilities(
    rgb: NDArray[np.uint8], model: Path, workers: int | None = None
) -> Probabilities:
    """Return the (H, W, 2) output of the network of `model`, without its own CRFs."""
    prediction = pathseg.predict(
        rgb, config="skin-lesions", model=model, refine="none", workers=workers
    )
    if prediction.class_names != CLASS_NAMES:
        raise pathseg.UsageError(
            f"{model} has the classes {prediction.class_names}, not {CLASS_NAMES}. Train it with "
            "--config skin-lesions."
        )
    return prediction.probabilities


def average_probabilities(maps: Sequence[Probabilities]) -> Probabilities:
    """Return the normalised geometric mean of `maps`."""
    return softmax(np.log(np.maximum(maps, MIN_PROBABILITY)).mean(axis=0), axis=2)


def fuse_probabilities(rgb: NDArray[np.uint8], maps: Sequence[Probabilities]) -> Probabilities:
    """Return the marginals of the field that has `maps` as its unary potentials."""
    return fields.dense_crf(average_probabilities(maps), rgb, **CRF_PARAMETERS)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True, help="the mask, as a PNG")
    arguments = parser.parse_args()
    check_output_path(parser, arguments.photograph, arguments.out)
    with report_errors(parser):
        with pathseg.open_slide(arguments.photograph) as slide:
            width, height = slide.size
            rgb = slide.read_region(0, 0, width, height)
        size = (WIDTH, max(1, round(height * WIDTH / width)))
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        maps = [predict_probabilities(rgb, model) for model in arguments.models]
        is_lesion = cv2.resize(fuse_probabilities(rgb, maps)[..., 1], (width, height)) > 0.5
        Image.fromarray(is_lesion).convert("L").save(arguments.out, "PNG")


if __name__ == "__main__":
    main()
