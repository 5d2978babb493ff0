"""The specimen of a scene: its outline, its fat and its folds."""

import cv2
import numpy as np
from numpy.random import Generator
from scene import (
    COLUMNS,
    FOLD,
    GLASS,
    ROWS,
    SHAPE,
    SIDE,
    TISSUE,
    UNLABELLED,
    Scene,
    apply_ramp,
    blend_layers,
    blur_image,
    distort_image,
    fill_outlines,
    sample_band,
    sample_curve,
    sample_fractal_noise,
    sample_key,
    sample_log_uniform,
    sample_noise,
    sample_outline,
)
from stains import restain_tissue
from textures import TextureSource, sample_drawing, sample_fat, sample_tissue

_MIN_VISIBLE_DENSITY = 0.008


def draw_specimen(rng: Generator, source: TextureSource, mpp: float) -> Scene:
    """Return a scene of stained tissue on clear glass."""
    is_fine = mpp < 2.5
    draw_coverage = sample_key(
        rng,
        {
            _draw_resection: 4,
            _draw_whole_field: 5 if is_fine else 1,
            _draw_needle_cores: 0.2 if is_fine else 1,
            _draw_fragments: 1.3,
            _draw_microarray: 0 if is_fine else 1.8,
            _draw_geometric_shapes: 0.7,
            _draw_smear: 0.5,
            _draw_empty_field: 0.9,
        },
    )
    coverage = draw_coverage(rng)
    is_tissue = coverage > 0.5
    is_drawing = rng.random() < (0.4 if draw_coverage is _draw_geometric_shapes else 0.03)
    if is_drawing:
        texture = sample_drawing(rng)
    else:
        texture = sample_tissue(rng, source, mpp)
        has_fat = rng.random() < 0.3 and draw_coverage not in {_draw_smear, _draw_microarray}
        if has_fat:
            texture = _add_fat(rng, texture, is_tissue, mpp)
        if rng.random() < 0.2:  # epidermis, a capsule, cautery, or ink on the surgical margin
            rim = np.maximum(1 - 2 * blur_image(1 - coverage, sample_log_uniform(rng, 1, 5)), 0)
            texture *= 1 + ((1 - rim) * rng.uniform(0.3, 1.2))[..., None]
        texture = restain_tissue(rng, texture, has_fat=has_fat)
    if draw_coverage in {_draw_microarray, _draw_fragments}:
        texture *= _sample_fragment_strengths(rng, is_tissue)[..., None]

    scene = Scene(
        texture * coverage[..., None], np.where(is_tissue, TISSUE, GLASS).astype(np.uint8), mpp
    )
    _remove_labels_of_blank_tissue(scene)
    if not is_drawing and draw_coverage is not _draw_smear and rng.random() < 0.3:
        _add_folds(rng, scene, texture, coverage)
    if rng.random() < 0.12:  # out of focus, which is still tissue
        blurred = blur_image(scene.density, min(4, sample_log_uniform(rng, 3, 15) / mpp + 0.5))
        opacity = apply_ramp(sample_noise(rng, 200) + 0.5, 0.5)
        scene.density = blend_layers(scene.density, blurred, opacity)
    return scene


def _draw_whole_field(rng: Generator) -> np.ndarray:
    return np.ones(SHAPE, np.float32)


def _draw_empty_field(rng: Generator) -> np.ndarray:
    return np.zeros(SHAPE, np.float32)


def _draw_resection(rng: Generator) -> np.ndarray:
    level = sample_fractal_noise(rng, sample_log_uniform(rng, 70, 300), rng.uniform(0.15, 0.5))
    level -= np.quantile(level[::8, ::8], rng.uniform(0.15, 0.75))
    return _add_tears(rng, blur_image((level > 0).astype(np.float32), 0.6))


def _draw_needle_cores(rng: Generator) -> np.ndarray:
    width = sample_log_uniform(rng, 8, 70)
    outlines = [
        sample_band(rng, sample_curve(rng, rng.uniform(100, 500), 0.3), width, taper=0.2)
        for _ in range(rng.integers(1, 5))
    ]
    return _add_tears(rng, distort_image(rng, fill_outlines(outlines), 7, rng.uniform(0.5, 2)))


def _draw_fragments(rng: Generator) -> np.ndarray:
    outlines = [
        sample_outline(rng, rng.uniform(0, SIDE, 2), sample_log_uniform(rng, 2.5, 40), 0.3)
        for _ in range(round(sample_log_uniform(rng, 2, 40)))
    ]
    return _add_tears(rng, distort_image(rng, fill_outlines(outlines), 6, rng.uniform(0.5, 2.5)))


def _draw_microarray(rng: Generator) -> np.ndarray:
    radius = sample_log_uniform(rng, 7, 60)
    pitch = radius * rng.uniform(2.15, 4)
    centres = np.mgrid[: SIDE + pitch : pitch, : SIDE + pitch : pitch].reshape(2, -1).T
    centres += rng.normal(0, 0.1 * radius, centres.shape) - rng.uniform(0, pitch, 2)
    centres = centres[rng.random(len(centres)) < rng.uniform(0.6, 1)]
    coverage = fill_outlines([sample_outline(rng, centre, radius, 0.04) for centre in centres])
    loss = sample_fractal_noise(rng, 1.5 * radius, 0.5) - rng.uniform(0.7, 2.5)
    return coverage * apply_ramp(-loss, 0.1)


def _draw_geometric_shapes(rng: Generator) -> np.ndarray:
    """Draw rectangles and ellipses, as when a field is pasted on a canvas."""
    canvas = np.zeros(SHAPE, np.uint8)
    for _ in range(rng.integers(1, 4)):
        centre = rng.integers(0, SIDE, 2)
        axes = (sample_log_uniform(rng, 15, 150) * rng.uniform(0.5, 1.3, 2)).astype(int)
        if rng.random() < 0.6:
            cv2.rectangle(canvas, (centre - axes).tolist(), (centre + axes).tolist(), 1, cv2.FILLED)
        else:
            cv2.ellipse(canvas, centre.tolist(), axes.tolist(), 0, 0, 360, 1, cv2.FILLED)
    return canvas.astype(np.float32)


def _draw_smear(rng: Generator) -> np.ndarray:
    """Draw separate cells and small clusters."""
    radius = sample_log_uniform(rng, 1.5, 20)
    count = min(500, int(sample_log_uniform(rng, 0.03, 0.5) * SIDE**2 / (3 * radius**2)) + 1)
    return fill_outlines(
        [
            sample_outline(rng, centre, radius * rng.uniform(0.7, 1.3), 0.06)
            for centre in rng.uniform(0, SIDE, (count, 2))
        ]
    )


def _add_tears(rng: Generator, coverage: np.ndarray) -> np.ndarray:
    if rng.random() < 0.6:
        return coverage
    outlines = [
        sample_band(rng, sample_curve(rng, rng.uniform(20, 200), 0.6), rng.uniform(3, 14), taper=1)
        for _ in range(rng.integers(1, 6))
    ]
    return coverage * (1 - distort_image(rng, fill_outlines(outlines), 6, 1.5))


def _sample_fragment_strengths(rng: Generator, is_tissue: np.ndarray) -> np.ndarray:
    """Draw an (H, W) factor on the density that is constant within each fragment."""
    count, fragments = cv2.connectedComponents(cv2.dilate(is_tissue.view(np.uint8), None))
    return np.exp(rng.normal(0, 0.35, count)).astype(np.float32)[fragments]


def _add_fat(rng: Generator, texture: np.ndarray, is_tissue: np.ndarray, mpp: float) -> np.ndarray:
    """Replace a part of `texture` by fat, preferably at the edge of the section."""
    depth = blur_image(is_tissue.astype(np.float32), 25)
    level = sample_fractal_noise(rng, sample_log_uniform(rng, 40, 250), rng.uniform(0.3, 0.65))
    level += rng.uniform(0, 4) * (1 - depth) - rng.uniform(-1.2, 1.2)
    level += rng.uniform(0, 0.6) * sample_noise(rng, max(2, 70 / mpp))  # single fat cells
    return blend_layers(texture, sample_fat(rng, mpp), apply_ramp(level, 0.15))


def _remove_labels_of_blank_tissue(scene: Scene) -> None:
    """Leave wide lumens and invisible tissue unlabelled: they are identical to glass."""
    is_stained = blur_image(scene.density[..., 1], 1) > _MIN_VISIBLE_DENSITY * 2
    distances = cv2.distanceTransform((~is_stained).view(np.uint8), cv2.DIST_L2, 3)
    scene.labels[(distances > max(4, 60 / scene.mpp)) & (scene.labels == TISSUE)] = UNLABELLED


def _add_folds(rng: Generator, scene: Scene, texture: np.ndarray, coverage: np.ndarray) -> None:
    """Add narrow bands in which the section lies in three or more layers."""
    rows, columns = np.nonzero(scene.labels[::4, ::4] == TISSUE)
    if not len(rows):
        return
    for _ in range(rng.integers(1, 4)):
        width = float(np.clip(sample_log_uniform(rng, 30, 220) / scene.mpp, 2.5, 60))
        points = sample_curve(
            rng, np.clip(width * rng.uniform(8, 40), 40, 600), rng.uniform(0.05, 0.4)
        )
        index = rng.integers(len(rows))
        points += 4 * np.array([columns[index], rows[index]]) - points[len(points) // 2]
        band = fill_outlines([sample_band(rng, points, width, taper=rng.uniform(0.3, 1))])
        band = distort_image(rng, band, max(5, width), 0.06 * width) * coverage
        layers = distort_image(rng, texture, 80, 8) + distort_image(rng, texture, 40, 8)
        extra = blur_image(layers, rng.uniform(0.4, 1.5)) * rng.uniform(0.6, 1.5)
        direction = points[-1] - points[0]
        normal = direction[::-1] * (1, -1) / np.hypot(*direction)
        phase = (COLUMNS * normal[0] + ROWS * normal[1]) * rng.uniform(8, 20) / width
        pleats = 1 + rng.uniform(0, 0.4) * np.sin(phase.astype(np.float32) + sample_noise(rng, 40))
        scene.density += extra * (band * pleats)[..., None]
        is_visible = blur_image(extra[..., 1], 3) > 0.15
        scene.labels[(band > 0.5) & (scene.labels == TISSUE) & ~is_visible] = UNLABELLED
        scene.labels[(band > 0.5) & is_visible] = FOLD
