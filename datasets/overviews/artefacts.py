"""What lies on a slide besides its specimen: pen, coverslip edges, bubbles and dust."""

import cv2
import numpy as np
from numpy.random import Generator
from scene import (
    FOREIGN_OBJECT,
    GLASS,
    PEN,
    SHAPE,
    SIDE,
    TISSUE,
    UNLABELLED,
    Scene,
    apply_dye,
    apply_ramp,
    blend_layers,
    blur_image,
    distort_image,
    draw_curves,
    fill_outlines,
    offset_curve,
    sample_band,
    sample_curve,
    sample_fractal_noise,
    sample_key,
    sample_log_uniform,
    sample_noise,
    sample_outline,
)

# The densities of each ink in red, green and blue, and its sampling weight.
_INKS = {
    (1, 0.27, 0.4): 2,  # teal
    (1, 0.35, 0.75): 1.2,  # green
    (1, 0.45, 0.1): 2,  # blue
    (1, 0.8, 0.25): 1,  # dark blue
    (0.07, 1, 0.8): 3.5,  # red
    (0.05, 1, 0.55): 0.5,  # crimson
    (0.04, 0.55, 1): 0.4,  # orange
    (1, 1, 1): 2,  # black
    (0.85, 1, 0.88): 1.5,  # purplish black
    (0.85, 0.93, 1): 0.6,  # brownish black
}
_MIN_INK_DENSITY_ON_GLASS = 0.1
_MIN_INK_DENSITY_ON_TISSUE = 0.35


def add_pen(rng: Generator, scene: Scene) -> None:
    """Add the marks of one pen. They lie on the coverslip, and so are out of focus."""
    width = float(np.clip(sample_log_uniform(rng, 200, 1300) / scene.mpp, 4, rng.uniform(50, 220)))
    amount = np.zeros(SHAPE, np.float32)
    for _ in range(rng.integers(1, 3 if width > 40 else 6)):
        amount += _draw_pen_mark(rng, scene, width) * sample_log_uniform(rng, 0.6, 1.4)
    if rng.random() < 0.35:  # a dry stroke, or one that was wiped in one direction
        grain = sample_fractal_noise(rng, max(3, width * rng.uniform(0.1, 0.8)), 0.7)
        if rng.random() < 0.5:
            stretch = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), rng.uniform(0, 180), 1)
            stretch[0] /= rng.uniform(4, 20)
            grain = cv2.warpAffine(
                grain,
                stretch,
                SHAPE,
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REFLECT,
            )
        amount *= apply_ramp(grain + rng.uniform(0, 1.3), rng.uniform(0.2, 1.5))
    amount *= np.exp(rng.uniform(0.05, 0.4) * sample_fractal_noise(rng, 2 * width))
    amount = distort_image(rng, amount, max(4, width / 2), width * rng.uniform(0, 0.06))
    amount *= sample_log_uniform(rng, 0.6, 3.5)
    absorbance = np.array(sample_key(rng, _INKS), np.float64)
    absorbance *= np.exp(rng.normal(0, 0.15 * np.ptp(absorbance) + 0.02, 3))
    sigma = float(np.clip(sample_log_uniform(rng, 6, 35) / scene.mpp, 0.4, width / 7))
    transmission = blur_image(np.exp(-apply_dye(amount, absorbance)), sigma)
    ink = -np.log(transmission + 1e-4)
    if rng.random() < 0.5:  # the pigment scatters light, which blurs what lies below
        opacity = np.minimum(blur_image(amount, sigma) * rng.uniform(0.1, 0.5), 1)
        scene.density = blend_layers(scene.density, blur_image(scene.density, 3), opacity)
    if rng.random() < 0.12:  # a digital annotation is opaque
        scene.density *= (amount < 0.3)[..., None]
    scene.density += ink
    strength = ink[..., int(absorbance.argmax())]
    is_glass = scene.labels == GLASS
    scene.labels[(strength > _MIN_INK_DENSITY_ON_GLASS * 2) & (scene.labels == TISSUE)] = UNLABELLED
    scene.labels[(strength > _MIN_INK_DENSITY_ON_GLASS) & is_glass] = PEN
    scene.labels[strength > _MIN_INK_DENSITY_ON_TISSUE] = PEN


def _draw_pen_mark(rng: Generator, scene: Scene, width: float) -> np.ndarray:
    kind = sample_key(rng, {"stroke": 5, "loop": 2, "dots": 1.5, "margin": 2, "text": 0.6})
    centre = rng.uniform(0, SIDE, 2)
    points = sample_curve(rng, width * sample_log_uniform(rng, 3, 40), rng.uniform(0.05, 1))
    if kind == "dots":
        centres = points[:: rng.integers(6, 24)]
        return fill_outlines([sample_outline(rng, dot, 0.7 * width, 0.15) for dot in centres])
    if kind == "text":
        canvas = np.zeros(SHAPE, np.uint8)
        text = "".join(rng.choice(list("0123456789ABCHKTX+-"), rng.integers(1, 6)))
        origin = (centre * (0.5, 1)).astype(int).tolist()
        cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, width / 4, 1, round(width / 2))
        return distort_image(rng, canvas.astype(np.float32), 3 * width, 0.3 * width)
    if kind == "loop":
        points = sample_outline(rng, centre, width * sample_log_uniform(rng, 1, 8), 0.2)
    elif kind == "margin":
        points = max(_trace_section_margins(rng, scene), key=len, default=points)
    amount = draw_curves([points], width)
    style = rng.random()
    if style < 0.35:  # the fibres of the tip leave streaks
        amount *= rng.uniform(0, 0.6)
        for _ in range(rng.integers(3, 9)):
            streak = offset_curve(points, rng.uniform(-0.45, 0.45) * width)
            start = rng.integers(len(points) // 3 + 1)
            amount += 0.5 * draw_curves([streak[start:]], width * rng.uniform(0.06, 0.3))
    elif style < 0.6:  # ink collects at the edges as it dries
        amount *= 1 + rng.uniform(0.5, 3) * (1 - blur_image(amount, width / 6))
    if rng.random() < 0.4:  # and where the pen rests
        amount += fill_outlines([sample_outline(rng, points[-1], width / 2, 0.1)])
    return amount


def _trace_section_margins(rng: Generator, scene: Scene) -> list[np.ndarray]:
    """Return curves that follow parts of the edge of the tissue."""
    level = blur_image((scene.labels == TISSUE).astype(np.float32), 8)
    is_inside = (level > rng.uniform(0.05, 0.8)).view(np.uint8)
    contours, _ = cv2.findContours(is_inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    curves = [contour[: int(len(contour) * rng.uniform(0.3, 1)) : 6, 0] for contour in contours]
    return [curve.astype(float) for curve in curves if len(curve) > 5]


def add_coverslip_edge(rng: Generator, scene: Scene) -> None:
    """Add a long dark edge, with parallel lines, cracks, and dried mounting medium on one side."""
    points = sample_curve(rng, 3 * SIDE, rng.choice((0, 0.03, 0.15)), count=96)
    if rng.random() < 0.5:  # a coverslip is nearly parallel to the slide
        direction = np.array([1, rng.normal(0, 0.03)])[:: rng.choice((-1, 1))]
        points = rng.uniform(0, SIDE, 2) + np.linspace(-SIDE, SIDE, 96)[:, None] * direction
    width = float(np.clip(sample_log_uniform(rng, 15, 400) / scene.mpp, 1, 30))
    amount = fill_outlines([sample_band(rng, points, width, taper=0)]) * sample_log_uniform(
        rng, 0.3, 3
    )
    for _ in range(rng.integers(4)):
        drift = np.linspace(*rng.normal(0, width + 5, 2), len(points))
        line = draw_curves([offset_curve(points, drift)], rng.uniform(0.6, 1 + width / 3))
        amount += distort_image(rng, line, 50, rng.uniform(0, 4)) * sample_log_uniform(
            rng, 0.15, 1.2
        )
    if rng.random() < 0.4:  # the meniscus of the mounting medium casts a shadow
        shadow = draw_curves([offset_curve(points, width * rng.uniform(0.5, 1.5))], 1.5 * width)
        amount += blur_image(shadow, width / 2 + 1) * sample_log_uniform(rng, 0.1, 0.8)
    if rng.random() < 0.4:
        cracks = []
        for _ in range(rng.integers(3, 20)):
            crack = sample_curve(rng, sample_log_uniform(rng, 10, 120), 0.4, count=6)
            cracks.append(crack - crack[0] + points[rng.integers(24, 72)])
        amount += draw_curves(cracks, rng.uniform(0.6, 1.5)) * sample_log_uniform(rng, 0.2, 0.9)
    amount *= np.exp(rng.uniform(0, 0.5) * sample_fractal_noise(rng, 60, 0.6))
    if rng.random() < 0.6:
        side = fill_outlines([np.r_[points, offset_curve(points, rng.uniform(15, 400))[::-1]]])
        haze = np.exp(rng.uniform(0, 0.5) * sample_fractal_noise(rng, 50))
        scene.add_layer(side * haze * sample_log_uniform(rng, 0.01, 0.12), _sample_grey(rng))
    _add_foreign_object(rng, scene, blur_image(amount, rng.uniform(0.3, 0.6 + width / 6)))


def add_bubbles(rng: Generator, scene: Scene) -> None:
    """Add air under the coverslip: a dark rim, around a slightly grey interior."""
    max_radius = sample_log_uniform(rng, 6, 300)
    irregularity = rng.choice((0, 0.03, 0.2))
    outlines = []
    for _ in range(rng.integers(1, 3 if max_radius > 50 else 12)):
        radius = max_radius * rng.uniform(0.3, 1)
        centre = rng.uniform(-0.5 * radius, SIDE + 0.5 * radius, 2)
        outlines.append(sample_outline(rng, centre, radius, irregularity))
    interior = fill_outlines(outlines)
    if irregularity > 0.1:  # the retreating front of dried mounting medium
        interior = distort_image(rng, interior, 15, rng.uniform(0, 5))
    width = max(1, round(min(sample_log_uniform(rng, 1, 12), max_radius / 5)))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width + 1, width + 1))
    rim = cv2.morphologyEx(interior, cv2.MORPH_GRADIENT, disc) * sample_log_uniform(rng, 0.25, 2.5)
    rim *= np.exp(rng.uniform(0, 0.4) * sample_noise(rng, 40))
    if rng.random() < 0.5:
        scene.density = blend_layers(scene.density, blur_image(scene.density, 1.5), interior)
    if rng.random() < 0.75:
        scene.add_layer(interior * sample_log_uniform(rng, 0.01, 0.16), _sample_grey(rng))
    _add_foreign_object(rng, scene, blur_image(rim, rng.uniform(0.3, 0.6 + width / 3)))


def add_dust(rng: Generator, scene: Scene) -> None:
    """Add dark particles, fibres and scratches."""
    max_radius = float(np.clip(sample_log_uniform(rng, 15, 200) / scene.mpp, 1.2, 25))
    outlines = [
        sample_outline(rng, rng.uniform(0, SIDE, 2), max_radius * rng.uniform(0.3, 1), 0.3)
        for _ in range(round(sample_log_uniform(rng, 1, 25 / max_radius**0.7)))
    ]
    amount = fill_outlines(outlines) * np.exp(0.4 * sample_noise(rng, max(2, max_radius / 2)))
    if max_radius < 5:  # on tissue, such a particle could be pigment
        amount *= scene.labels == GLASS
    if rng.random() < 0.4:
        fibre = sample_curve(rng, sample_log_uniform(rng, 20, 300), rng.uniform(0.05, 1.5))
        amount += draw_curves([fibre], np.clip(rng.uniform(8, 40) / scene.mpp, 0.7, 12))
    amount *= sample_log_uniform(rng, 0.35, 3)
    _add_foreign_object(rng, scene, blur_image(amount, rng.uniform(0.3, 0.6 + max_radius / 4)))


def add_faint_dirt(rng: Generator, scene: Scene) -> None:
    """Add what still counts as glass: specks, smudges and a haze of stain."""
    specks = apply_ramp(sample_noise(rng, rng.uniform(1, 4)) - rng.uniform(2.5, 3.6), 0.5)
    specks *= apply_ramp(sample_noise(rng, 60) + rng.uniform(-1, 2), 1)
    scene.add_layer(specks * sample_log_uniform(rng, 0.03, 0.35), _sample_grey(rng))
    if rng.random() < 0.4:
        smudges = apply_ramp(sample_noise(rng, sample_log_uniform(rng, 20, 150)) - 1.5, 2)
        scene.add_layer(smudges * sample_log_uniform(rng, 0.01, 0.15), _sample_grey(rng))
    if rng.random() < 0.2:  # scratches and lint
        curves = [
            sample_curve(rng, sample_log_uniform(rng, 5, 400), sample_log_uniform(rng, 0.02, 1))
            for _ in range(rng.integers(1, 10))
        ]
        amount = draw_curves(curves, rng.uniform(0.5, 1.5)) * apply_ramp(sample_noise(rng, 15), 3)
        scene.add_layer(amount * sample_log_uniform(rng, 0.03, 0.15), _sample_grey(rng))
    if rng.random() < 0.15:  # droplets of mounting medium
        droplets = [
            sample_outline(rng, centre, sample_log_uniform(rng, 2, 15), 0.1)
            for centre in rng.uniform(0, SIDE, (rng.integers(1, 12), 2))
        ]
        amount = blur_image(fill_outlines(droplets), rng.uniform(0.7, 3))
        scene.add_layer(amount * sample_log_uniform(rng, 0.015, 0.08), _sample_grey(rng))
    if rng.random() < 0.25 and scene.density[..., 1].mean() > 0.2:  # residue beside a strong stain
        flakes = apply_ramp(
            sample_fractal_noise(rng, rng.uniform(4, 25), 0.9) - rng.uniform(1, 2), 1
        )
        scene.add_layer(flakes * sample_log_uniform(rng, 0.02, 0.1), np.array([1, 1, 0.7]))
    if rng.random() < 0.2:
        haze = blur_image(scene.density, rng.uniform(3, 20))
        scene.density += haze * rng.uniform(0.01, 0.05)


def _sample_grey(rng: Generator) -> np.ndarray:
    return np.exp(rng.normal(0, 0.04, 3) + rng.normal(0.03, 0.06) * np.array([-1, 0, 1]))


def _add_foreign_object(rng: Generator, scene: Scene, amount: np.ndarray) -> None:
    scene.add_layer(amount, _sample_grey(rng))
    scene.labels[(amount > 0.1) & (scene.labels == GLASS)] = FOREIGN_OBJECT
    scene.labels[(amount > 0.25) & (scene.labels != PEN)] = FOREIGN_OBJECT
