"""Outline the optic disc with no disc labels, by MRF inpainting and a graph cut.

    python -m examples.optic_disc PHOTOGRAPH -o disc.png

After Salazar-Gonzalez et al., IEEE JBHI 18(6), 2014. A Gaussian MRF paints out the vessels that the
model `vessels` finds, so that they do not cut the disc. The disc lies where bright retina and
vertical vessels meet, and a contrast-sensitive graph cut outlines it. The output is a mask of the
photograph's size, with 255 in the disc. It assumes that the photograph shows the disc.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import pathseg
from examples.command_line import check_output_path, create_parser, report_errors
from pathseg import fields
from pathseg.typing import Mask

DISC_DEGREES = 7.0  # a typical disc's diameter, as an angle of the camera's field
RADIUS = 28  # of a typical disc, in pixels of the resized photograph
CANDIDATE_RADII = np.arange(0.8, 1.3, 0.05) * RADIUS
WINDOW_RADIUS = 2 * RADIUS
INNER_SEED_RADIUS = 0.8  # relative to the fitted circle
OUTER_SEED_RADII = (1.15, 1.5)
AXIS_SCALES = (1.06, 1.14)  # x, y: a disc is taller than wide, and ends beyond its steepest edge
SHAPE_WEIGHT = 20.0  # the unary log-odds per radius of distance from that ellipse
MAX_COLOUR_LOG_ODDS = 2.0
EDGE_WEIGHT = 8.0
EDGE_SIGMA = 1.0  # relative to the mean colour difference of neighbours

type FloatArray = NDArray[np.floating]


@dataclass(frozen=True)
class Retina:
    """A photograph, resized so that a typical disc has a radius of `RADIUS`."""

    colours: FloatArray  # (H, W, 3), with the vessels inpainted
    is_vessel: Mask
    is_in_field: Mask
    original_shape: tuple[int, ...]


def read_retina(path: Path, field_degrees: float = 50, workers: int | None = None) -> Retina:
    """Read a photograph whose field of view spans `field_degrees`, and inpaint its vessels."""
    labels = pathseg.predict(path, model="vessels", workers=workers).labels
    with pathseg.open_slide(path) as slide:
        rgb = slide.read_region(0, 0, *slide.size)
    field_diameter = max(cv2.boundingRect((labels > 0).astype(np.uint8))[2:])
    zoom = 2 * RADIUS * field_degrees / (DISC_DEGREES * field_diameter)

    def resize_image(image: NDArray[np.generic]) -> FloatArray:
        return cv2.resize(np.float32(image), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)

    is_vessel = resize_image(labels == 2) > 0.3
    is_in_field = blur_image(resize_image(labels > 0), 1) > 0.99
    is_missing = (blur_image(is_vessel, 0.8) > 0.1) & is_in_field
    return Retina(
        fields.inpaint(resize_image(rgb), is_missing), is_vessel, is_in_field, labels.shape
    )


def blur_image(image: NDArray[np.generic], sigma_x: float, sigma_y: float = 0) -> FloatArray:
    """Apply a Gaussian filter, which is isotropic unless `sigma_y` is given."""
    return cv2.GaussianBlur(np.float32(image), (0, 0), sigma_x, sigmaY=sigma_y)


def compute_brightness(retina: Retina) -> FloatArray:
    """Return the logarithm of red plus green, in which the disc's edge is clearest."""
    return np.log(retina.colours[..., :2].sum(axis=2) + 20)


def locate_disc(retina: Retina) -> FloatArray:
    """Return the x and y of a pixel in the disc. Exudates are as bright, but lack thick vessels."""

    def average_in_field(image: FloatArray, sigma: float) -> FloatArray:
        return blur_image(image * retina.is_in_field, sigma) / (
            blur_image(retina.is_in_field, sigma) + 1e-6
        )

    brightness = compute_brightness(retina)
    contrast = average_in_field(brightness, 0.5 * RADIUS) - average_in_field(
        brightness, 1.5 * RADIUS
    )
    is_vertical = cv2.morphologyEx(np.uint8(retina.is_vessel), cv2.MORPH_OPEN, np.ones((7, 2)))
    vessel_density = blur_image(is_vertical, 0.5 * RADIUS, 1.2 * RADIUS)
    scores = np.sqrt(contrast.clip(0)) * vessel_density * retina.is_in_field
    return np.array(cv2.minMaxLoc(scores)[3], float)


def fit_circle(retina: Retina, position: FloatArray) -> tuple[FloatArray, float]:
    """Return the centre and radius of the circle near `position` on which brightness falls most."""
    gradients = np.dstack(np.gradient(blur_image(compute_brightness(retina), 1.5))[::-1])
    gradients *= blur_image(retina.is_in_field, 1.5)[..., None] > 0.99
    gradients = cv2.merge([crop_window(plane, position, 2.5) for plane in cv2.split(gradients)])
    magnitudes = np.linalg.norm(gradients, axis=2, keepdims=True)
    gradients /= magnitudes + 2 * magnitudes.mean() + 1e-9  # or the bright cup would dominate
    offsets = list_offsets(round(1.4 * RADIUS))
    distances = np.linalg.norm(offsets, axis=2, keepdims=True)
    circles = []
    for radius in CANDIDATE_RADII:
        ring = np.exp(-((distances - radius) ** 2) / 8)
        template = np.float32(-offsets / radius * ring / ring.sum())
        scores = cv2.matchTemplate(gradients, template, cv2.TM_CCORR)
        _, score, _, corner = cv2.minMaxLoc(scores)
        circles.append((score, position + corner - len(scores) // 2, radius))
    return max(circles, key=lambda circle: circle[0])[1:]


def list_offsets(radius: int) -> FloatArray:
    """Return the x and y of each pixel of a square, relative to its centre."""
    return np.dstack(np.mgrid[-radius : radius + 1, -radius : radius + 1][::-1]).astype(float)


def crop_window(image: NDArray[np.generic], centre: FloatArray, radii: float = 2) -> FloatArray:
    """Return the square of a 1- or 3-channel `image` within `radii` times `RADIUS` of `centre`."""
    side = 2 * round(radii * RADIUS) + 1
    return cv2.getRectSubPix(np.float32(image), (side, side), tuple(centre))


def compute_log_odds(colours: FloatArray, is_in_field: Mask, radius: float) -> FloatArray:
    """Return the log-odds of the disc in a window, from colour and the circle at its centre."""
    distances = np.linalg.norm(list_offsets(WINDOW_RADIUS) / AXIS_SCALES, axis=2) / radius
    is_outer_seed = (distances > OUTER_SEED_RADII[0]) & (distances < OUTER_SEED_RADII[1])
    seeds = [colours[is_outer_seed & is_in_field], colours[distances < INNER_SEED_RADIUS]]
    mixture = fields.Mixture(
        means=np.array([pixels.mean(axis=0) for pixels in seeds], float),
        covariances=np.array([np.cov(pixels.T) + np.eye(3) for pixels in seeds]),
        biases=np.zeros(2),
        coupling=0,
        connectivity=8,
    )
    colour_log_odds = mixture.costs(colours) @ [1, -1]
    log_odds = colour_log_odds.clip(-MAX_COLOUR_LOG_ODDS, MAX_COLOUR_LOG_ODDS)
    return np.where(is_in_field, log_odds, 0) + SHAPE_WEIGHT * (1 - distances)


def segment_disc(retina: Retina, edge_weight: float = EDGE_WEIGHT) -> Mask:
    """Return the disc at the photograph's size. An `edge_weight` of 0 leaves out the graph cut."""
    centre, radius = fit_circle(retina, locate_disc(retina))
    colours = crop_window(retina.colours, centre)
    is_in_field = crop_window(retina.is_in_field, centre) > 0.5
    log_odds = compute_log_odds(colours, is_in_field, radius)
    guide = blur_image(colours, 1)
    differences = np.linalg.norm(np.gradient(guide, axis=(0, 1)), axis=(0, 3))[is_in_field]
    field = fields.grid_field(
        np.dstack([log_odds, np.zeros_like(log_odds)]),
        weight=edge_weight,
        connectivity=8,
        guide=guide,
        colour_sigma=max(EDGE_SIGMA * differences.mean(), 1e-3),
    )
    is_disc = fields.solve(field, solver="graph-cut")

    # Map the window's pixel centres back to the photograph's.
    height, width = retina.original_shape
    scale = width / retina.colours.shape[1]
    transform = np.c_[scale * np.eye(2), scale * (centre - WINDOW_RADIUS + 0.5) - 0.5]
    return cv2.warpAffine(np.float32(is_disc), transform, (width, height)) > 0.5


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True, help="the mask, as a PNG")
    parser.add_argument(
        "--field-degrees", type=float, default=50, help="of the camera, from 20 to 60 (default: 50)"
    )
    arguments = parser.parse_args()
    if not 20 <= arguments.field_degrees <= 60:
        parser.error(f"--field-degrees must be between 20 and 60; got {arguments.field_degrees}")
    check_output_path(parser, arguments.photograph, arguments.out)
    with report_errors(parser):
        retina = read_retina(arguments.photograph, arguments.field_degrees)
        Image.fromarray(segment_disc(retina)).convert("L").save(arguments.out, "PNG")


if __name__ == "__main__":
    main()
