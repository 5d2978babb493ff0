"""Restaining an H&E density as another laboratory's H&E, as IHC, or as a special stain."""

import cv2
import numpy as np
from numpy.random import Generator
from scene import (
    apply_dye,
    apply_ramp,
    sample_fractal_noise,
    sample_key,
    sample_log_uniform,
    sample_noise,
)

# The densities in red, green and blue of the dyes of nuclei, cytoplasm and matrix.
_HE_STAINS = {
    "pink": ((0.7, 1, 0.45), (0.15, 1, 0.45), (0.1, 1, 0.55)),
    "red": ((0.65, 1, 0.55), (0.17, 1, 0.7), (0.12, 1, 0.7)),
    "magenta": ((0.45, 1, 0.5), (0.17, 1, 0.45), (0.15, 1, 0.5)),
}
_SPECIAL_STAINS = {
    "H&E with saffron": ((0.8, 1, 0.5), (0.15, 1, 0.5), (0.1, 0.6, 0.9)),
    "Masson's trichrome": ((0.7, 1, 0.8), (0.3, 1, 0.7), (1, 0.6, 0.25)),
    "green trichrome": ((0.7, 1, 0.8), (0.3, 1, 0.7), (0.8, 0.4, 0.45)),
    "PAS": ((1, 0.9, 0.4), (0.25, 0.6, 0.25), (0.3, 1.2, 0.4)),
    "Alcian blue": ((0.3, 1, 0.6), (0.1, 0.4, 0.25), (0.9, 0.35, 0.15)),
    "Giemsa": ((1.2, 1, 0.3), (0.8, 0.7, 0.25), (0.3, 0.6, 0.3)),
    "toluidine blue": ((1.3, 1, 0.3), (0.8, 0.55, 0.2), (0.5, 0.35, 0.1)),
    "van Gieson": ((0.9, 1, 1), (0.15, 0.35, 0.9), (0.2, 1, 0.6)),
    "reticulin": ((1, 1, 0.95), (0.3, 0.4, 0.35), (0.6, 0.7, 0.65)),
    "Grocott": ((0.9, 0.7, 0.7), (0.6, 0.25, 0.35), (0.5, 0.2, 0.25)),
    "Papanicolaou": ((1, 1, 0.5), (0.7, 0.35, 0.3), (0.1, 0.6, 0.6)),
    "monochrome camera": ((1, 1, 1), (0.7, 0.7, 0.7), (0.6, 0.6, 0.6)),
}


def restain_tissue(rng: Generator, density: np.ndarray, *, has_fat: bool) -> np.ndarray:
    """Return the (H, W, 3) H&E `density` in a random stain. Fat stays visible if `has_fat`."""
    stain = sample_key(
        rng, {"original": 3.5, "he": 2.5, "ihc": 1 if has_fat else 3, "special": 1.3}
    )
    if stain == "original":
        mixing = np.eye(3) + rng.normal(0, 0.04, (3, 3))
        saturation = sample_log_uniform(rng, 0.7, 1.35)
        mixing = saturation * mixing + (1 - saturation) / 3
        strength = sample_log_uniform(rng, 0.5 if has_fat else 0.35, 1.5)
        return np.maximum(cv2.transform(density, mixing * strength), 0)
    red, green, _ = cv2.split(density)
    nuclei = np.maximum(1.3 * red - 0.3 * green, 0)
    cytoplasm = np.maximum(green - nuclei, 0)
    if stain == "ihc":
        return _stain_with_dab(rng, nuclei, cytoplasm, min_strength=0.3 if has_fat else 0.05)
    palettes = list((_HE_STAINS if stain == "he" else _SPECIAL_STAINS).values())
    dyes = np.array(palettes[rng.integers(len(palettes))])
    dyes = dyes * np.exp(rng.normal(0, 0.08, 3)) * sample_log_uniform(rng, 0.45, 1.8)
    converted = nuclei * rng.uniform(0, 0.6)  # most sources are rich in haematoxylin
    nuclei, cytoplasm = nuclei - converted, cytoplasm + converted
    ratio = cytoplasm / (green + 0.05)
    level = (ratio - ratio.mean()) / (ratio.std() + 0.01) + 0.7 * sample_fractal_noise(rng, 40, 0.7)
    matrix = cytoplasm * apply_ramp(level - rng.uniform(-0.7, 0.7), 1.5)
    return cv2.transform(cv2.merge([nuclei, cytoplasm - matrix, matrix]), dyes.T)


def _stain_with_dab(
    rng: Generator, nuclei: np.ndarray, cytoplasm: np.ndarray, *, min_strength: float
) -> np.ndarray:
    """Return a pale counterstain, the grey of unstained tissue, and DAB in some regions."""
    strength = sample_log_uniform(rng, min_strength, 0.8)
    counterstain = np.array([rng.uniform(0.95, 1.35), 1, rng.uniform(0.35, 0.85)])
    density = apply_dye(nuclei * strength, counterstain)
    grey = np.array([1, 1, rng.uniform(0.75, 1.15)])
    density += apply_dye((nuclei + cytoplasm) * sample_log_uniform(rng, 0.03, 0.14), grey)
    if rng.random() < 0.65:
        level = sample_fractal_noise(rng, sample_log_uniform(rng, 10, 150), 0.6)
        level += rng.uniform(0, 1) * sample_noise(rng, 2) - rng.uniform(-1.5, 1.5)
        target = nuclei if rng.random() < 0.6 else (nuclei + cytoplasm) / 2
        amount = (
            target * apply_ramp(level, rng.uniform(0.3, 2)) * sample_log_uniform(rng, 0.15, 2.5)
        )
        density += apply_dye(amount, np.array([rng.uniform(0.5, 0.8), 1, rng.uniform(1.2, 1.55)]))
    return density
