"""Fitting a hidden MRF, and its bundle: a `model.toml` with all parameters, and a model card."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from pathseg.fields.mixtures.fuzzy_c_means import fit_fuzzy_mixture
from pathseg.fields.mixtures.gaussian_mixture import Mixture
from pathseg.fields.mixtures.hmrf_em import estimate_class_count, fit_mixture_to_patches
from pathseg.fields.mixtures.patch_sample import PatchSample
from pathseg.inference.bundle import CARD_FILE, write_metadata
from pathseg.inference.classes import MultiClassList, build_numbered_classes
from pathseg.inference.metadata import FORMAT_VERSION
from pathseg.preprocessing.colour_spaces import compute_lightness
from pathseg.preprocessing.stain_normalisation import StainReference
from pathseg.settings.schema import GridSolver, HmrfSettings, Mpp, Section, Settings

# The keys of `[hmrf]` that shape a fit, and so cannot be changed for a saved one.
FITTING_SETTINGS = {"colour_space", "mixture", "connectivity", "iterations"}
_DEFAULT_FUZZY_COUPLING = 2.0


class MixtureMetadata(Section):
    """The contents of a hidden MRF's `model.toml`. Field names are its keys, and are hashed.

    Attributes
    ----------
    pixels : str
        The pixel format of the images that were fitted, such as "8-bit RGB".
    default_solver : str
        The rule that applies if `solver` is None. A fit from pathseg 0.3 lacks the key, and keeps
        that version's rule.
    means, covariances, biases
        (K, C), (K, C, C) and (K,) parameters of the Gaussian mixture, from dark to light.
    hmrf : HmrfSettings
        Its `coupling` is the one that was fitted or requested.
    stain : StainReference, optional
        The stain to which each input is normalised.
    """

    format_version: int
    kind: Literal["mixture"]
    domain: str
    pixels: str
    analysis_mpp: Mpp | None = None
    solver: GridSolver | None = None
    default_solver: Literal["by-size", "smoothed-icm"] = "by-size"
    means: list[list[float]] = Field(min_length=2)
    covariances: list[list[list[float]]]
    biases: list[float]
    classes: MultiClassList
    hmrf: HmrfSettings
    stain: StainReference | None = None

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        mixture = self.build_mixture(self.hmrf)
        if len(mixture.means) != len(self.classes):
            raise ValueError("means must have one row for each class")
        np.linalg.cholesky(mixture.covariances)  # raises a ValueError unless positive definite
        return self

    def build_mixture(self, settings: HmrfSettings) -> Mixture:
        """Return the fitted mixture, with the coupling and the connectivity of `settings`."""
        return Mixture(
            means=np.array(self.means),
            covariances=np.array(self.covariances),
            biases=np.array(self.biases),
            coupling=settings.coupling or 0.0,
            connectivity=settings.connectivity,
        )

    @property
    def digest(self) -> str:
        """The SHA-256, in hex, of the fitted parameters and the classes."""
        hashed_fields = {"means", "covariances", "biases", "classes"}
        if self.stain:
            hashed_fields.add("stain")
        return hashlib.sha256(self.model_dump_json(include=hashed_fields).encode()).hexdigest()


def fit_mixture(
    sample: PatchSample,
    settings: Settings,
    *,
    pixel_format: str,
    domain: str,
    stain: StainReference | None,
) -> MixtureMetadata:
    """Fit a hidden MRF to `sample`, whose values are features in `settings.hmrf.colour_space`.

    `pixel_format`, `domain` and `stain` are recorded unchanged. Raises `ValueError` if the sample
    has too few distinct colours.
    """
    hmrf = settings.hmrf
    channel_scales = np.ones(sample.values.shape[3])
    if hmrf.colour_space == "channels":  # unscaled, the brightest channel would dominate k-means
        deviations = sample.pixels.std(axis=0, dtype=float)
        channel_scales = np.where(deviations > 0, deviations, 1)
        sample = PatchSample((sample.values / channel_scales).astype(np.float32), sample.mask)
    class_count = settings.classes
    if not isinstance(class_count, int):
        class_count = estimate_class_count(sample)
    mixture = _fit_parameters(sample, class_count, hmrf)
    mixture = replace(
        mixture,
        means=mixture.means * channel_scales,
        covariances=mixture.covariances * np.outer(channel_scales, channel_scales),
    )
    mixture = mixture.sorted_by(compute_lightness(mixture.means, hmrf.colour_space))
    return MixtureMetadata(
        format_version=FORMAT_VERSION,
        kind="mixture",
        domain=domain,
        pixels=pixel_format,
        analysis_mpp=settings.analysis_mpp,
        solver=settings.solver,
        default_solver="smoothed-icm",
        stain=stain,
        means=mixture.means.tolist(),
        covariances=mixture.covariances.tolist(),
        biases=mixture.biases.tolist(),
        classes=build_numbered_classes(class_count),
        hmrf=hmrf.model_copy(update={"coupling": mixture.coupling}),
    )


def _fit_parameters(sample: PatchSample, class_count: int, hmrf: HmrfSettings) -> Mixture:
    """Run fuzzy c-means or HMRF-EM, as `hmrf.mixture` selects."""
    if hmrf.mixture == "fuzzy":
        return fit_fuzzy_mixture(
            sample,
            classes=class_count,
            weight=_DEFAULT_FUZZY_COUPLING if hmrf.coupling is None else hmrf.coupling,
            connectivity=hmrf.connectivity,
            seed=hmrf.seed,
        )
    return fit_mixture_to_patches(
        sample,
        classes=class_count,
        coupling=hmrf.coupling,
        covariance=hmrf.mixture,
        iterations=hmrf.iterations,
        connectivity=hmrf.connectivity,
        seed=hmrf.seed,
    )


def save_mixture_bundle(metadata: MixtureMetadata, directory: Path) -> None:
    """Write the model card and `model.toml` to `directory`, which is created if necessary."""
    directory.mkdir(parents=True, exist_ok=True)
    card = (
        f"# {directory.name}\n\nFor research use; not a medical device.\n\n"
        f"A hidden MRF with {len(metadata.classes)} classes, dark to light, for "
        f"{metadata.domain}. It was fitted without labels, so it has no scores. Its classes are "
        "colours, and hold only for the same kind of stain. Name them in `model.toml`.\n"
    )
    (directory / CARD_FILE).write_text(card, "utf-8")
    write_metadata(metadata, directory)
