"""Synthetic nuclei and smears with known positions, sizes and stain densities."""

import cv2
import numpy as np

HAEMATOXYLIN, EOSIN, DAB = np.array([[0.65, 0.7, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
WHITE = np.array([240, 243, 236])
_FRACTION_BITS = 4  # of OpenCV's fixed-point coordinates


def generate_centres(shape, *, gap=26, seed=0):
    """Return (N, 2) x and y on a jittered grid with a spacing of `gap`, so that no nuclei touch."""
    y, x = np.mgrid[gap : shape[0] - gap // 2 : gap, gap : shape[1] - gap // 2 : gap]
    return np.c_[x.ravel(), y.ravel()] + np.random.default_rng(seed).uniform(-3, 3, (x.size, 2))


def draw_discs(shape, centres, radii=7):
    """Return instance labels, from 1, of discs at `centres`, with one radius or one for each."""
    labels = np.zeros(shape, np.uint16)
    scale = 1 << _FRACTION_BITS
    for index, radius in np.broadcast(range(len(centres)), radii):
        centre = np.rint((centres[index] - 0.5) * scale).astype(int).tolist()
        cv2.circle(labels, centre, round(radius * scale), int(index) + 1, -1, shift=_FRACTION_BITS)
    return labels


def render_nuclei(labels, *, dab=None, around=0.0):
    """Render instance `labels` as H&E or, given each nucleus's `dab` density, as IHC.

    `around` is the DAB density of the cytoplasm.
    """
    is_nucleus = labels > 0
    noise = np.random.default_rng(0).normal(0, 0.03, labels.shape)
    density = (is_nucleus * (0.75 + 2 * noise) + 0.04)[..., None] * HAEMATOXYLIN
    if dab is None:
        density += (0.2 + noise)[..., None] * EOSIN
    else:
        is_cytoplasm = (cv2.dilate(labels, np.ones((9, 9))) > 0) & ~is_nucleus
        density += (np.r_[0, dab][labels] + around * is_cytoplasm)[..., None] * DAB
        density -= 0.04 * HAEMATOXYLIN + is_nucleus[..., None] * 0.25 * HAEMATOXYLIN
    return cv2.GaussianBlur(WHITE * 10**-density, (0, 0), 0.6).clip(0, 255).astype(np.uint8)


def render_smear():
    """Return an image of two leukocytes, one with three lobes, among red cells; and its classes."""
    rgb = np.full((300, 400, 3), (235, 222, 210), np.uint8)
    truth = np.zeros((300, 400), np.uint8)
    for centre in [(40, 40), (200, 40), (360, 60), (40, 250), (200, 260), (350, 260), (169, 150)]:
        cv2.circle(rgb, centre, 26, (200, 145, 155), -1)
    for label, colour, circles in [
        (1, (185, 170, 215), [(100, 150, 44), (290, 150, 40)]),
        (2, (80, 30, 130), [(100, 150, 25), (274, 141, 12), (302, 137, 12), (294, 165, 12)]),
    ]:
        for x, y, radius in circles:
            cv2.circle(rgb, (x, y), radius, colour, -1)
            cv2.circle(truth, (x, y), radius, label, -1)
    noise = np.random.default_rng(0).normal(0, 3, rgb.shape)
    return (cv2.GaussianBlur(rgb, (0, 0), 0.8) + noise).astype(np.uint8), truth


def build_circles(centres, radius):
    """Return the (N, 24, 2) outlines of circles of `radius` around `centres`."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    return np.asarray(centres, float)[:, None] + radius * np.c_[np.cos(angles), np.sin(angles)]


def render_cells(shape, centres, *, nucleus=0, cytoplasm=0, membrane=0, completeness=1):
    """Render IHC cells with a nucleus of radius 7, and a membrane between the radii 11 and 14.

    Each DAB density, and the membrane's stained fraction, is one value or one for each cell.
    """
    y, x = np.mgrid[: shape[0], : shape[1]] + 0.5
    density = np.zeros((*shape, 3))
    cells = np.broadcast(*np.transpose(centres), nucleus, cytoplasm, membrane, completeness)
    for centre_x, centre_y, nucleus_dab, cytoplasm_dab, membrane_dab, fraction in cells:
        radius = np.hypot(x - centre_x, y - centre_y)
        turn = np.arctan2(y - centre_y, x - centre_x) / (2 * np.pi) + 0.5
        density[radius < 7] += 0.5 * HAEMATOXYLIN + nucleus_dab * DAB
        density[(radius >= 7) & (radius < 18)] += cytoplasm_dab * DAB
        density[(radius >= 11) & (radius < 14) & (turn <= fraction)] += membrane_dab * DAB
    return np.rint(WHITE * 10**-density).astype(np.uint8)
