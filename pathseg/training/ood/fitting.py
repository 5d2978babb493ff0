"""From images to a bundle's `ood-encoder.onnx`, and to the distribution in its `trust.json`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
from numpy.random import Generator

from pathseg.data.augmentation.fundus import augment_fundus_photo
from pathseg.data.augmentation.mosaics import paste_random_blob
from pathseg.data.augmentation.stains import augment_intensity, augment_stains, is_grey
from pathseg.data.manifest import Sample
from pathseg.data.splits import select_validation_samples
from pathseg.inference.bundle import Bundle
from pathseg.inference.metadata import ModelKind
from pathseg.inference.onnx_runtime import NetworkFunction, load_graph
from pathseg.inference.ood import (
    OOD_ENCODER_FILE,
    FeatureDistribution,
    GaussianDensity,
    OutlierClassifier,
    OutlierKind,
    PatchFeatures,
    encode_patches,
    has_texture,
)
from pathseg.inference.reliability import ReliabilityMetadata, load_ood_detector
from pathseg.results.trust import OOD_WARNING_FRACTION
from pathseg.settings.schema import Settings
from pathseg.training.model_card import Table
from pathseg.training.ood.colours import fit_colour_detector
from pathseg.training.ood.encoder import build_ood_encoder
from pathseg.training.ood.estimators import fit_classifier, fit_density
from pathseg.training.ood.images import ImagePatches, PatchReader, ZoomRange
from pathseg.typing import RgbImage
from pathseg.utils.sampling import sample_stratified

_LOGGER = logging.getLogger(__name__)

OOD_PHASE = "fitting the out-of-distribution detector"
MAX_PATCH_COUNT = 3000
# Magnifications, relative to the model's.
CORRECT_ZOOMS = (0.7, 1.4)
_WRONG_ZOOMS = [(0.2, 0.4), (2.5, 5.0)]
EXACT_ZOOM = (1.0, 1.0)
_MIN_PATCH_COUNT = 16
_MAX_COLOUR_PATCH_COUNT = 400
_WRONG_ZOOM_FRACTION = 0.25  # of the number of training patches, for each of `_WRONG_ZOOMS`
_VALIDATION_FRACTION = 0.25
_UNAUGMENTED_FRACTION = 0.25
_RESTAIN_PROBABILITY = 0.3
_GLASS_PROBABILITY = 0.7
_GLASS_COLOUR = (243, 241, 243)
_ACCEPTED_IMAGE_FRACTION = 0.95
_MAX_IMAGE_WEIGHT = 4  # patch areas; a smaller tile is no sample of what a slide would score
# Another laboratory's slides differ from the training data by more than validation images do.
_DISTANCE_MARGIN = 1.15
# The classifiers are fitted with equal priors, but most slides suit the model they are run with.
_MIN_LOG_ODDS: dict[OutlierKind, float] = {"pixel_size": 0.8, "outliers": 0.5}
_MAX_DARK_FIELD_MEDIAN = 25  # grey level
_MIN_DARK_FIELD_FRACTION = 0.02  # of the patches


@dataclass(frozen=True, slots=True, kw_only=True)
class OodImages:
    """The images that a model is for, split in two, and `outliers` that it is not for."""

    training: Sequence[Sample]
    validation: Sequence[Sample]
    outliers: Sequence[Sample] = ()

    @classmethod
    def split_by_patient(cls, samples: Sequence[Sample], outliers: Sequence[Sample]) -> OodImages:
        """Validate on the val split of `samples`, or else on a fifth of their patients.

        If that leaves either part empty, it has all of `samples`.
        """
        validation = select_validation_samples(samples, {sample: {0} for sample in samples})
        held_out = set(validation)
        training = [sample for sample in samples if sample not in held_out]
        return cls(
            training=training or samples, validation=validation or samples, outliers=outliers
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class OodPatches:
    """The patches that a detector is fitted on.

    Attributes
    ----------
    training, outliers
        Unaugmented, as `list_patch_counts` asks for. Outliers need only `CORRECT_ZOOMS`.
    validation
        Unaugmented, at `EXACT_ZOOM`.
    augmented
        Further crops, as the network saw them in training.
    """

    training: Sequence[ImagePatches]
    validation: Sequence[ImagePatches]
    outliers: Sequence[ImagePatches] = ()
    augmented: Sequence[RgbImage] = ()
    is_fundus: bool = False

    def augment_patch(self, patch: RgbImage, rng: Generator) -> RgbImage:
        """Give `patch` another laboratory's colours and sharpness, and possibly some glass."""
        if self.is_fundus:
            return augment_fundus_photo(patch, rng)
        if is_grey(patch):  # it may be fluorescence, which no synthetic stain resembles
            return augment_intensity(patch, rng)
        # Only some data sets show the edge of a section, which must not tell them apart.
        if rng.random() < _GLASS_PROBABILITY:
            mask = np.zeros(patch.shape[:2], np.uint8)
            patch, _ = paste_random_blob(
                (patch, mask), (np.full_like(patch, _GLASS_COLOUR), mask), rng
            )
        return augment_stains(patch, rng, restain_probability=_RESTAIN_PROBABILITY)


def fit_ood_detector(
    bundle: Bundle,
    images: OodImages,
    settings: Settings,
    *,
    patch_count: int | None = None,
    augmented_crops: Sequence[RgbImage] = (),
) -> Table | None:
    """Fit a detector on about `patch_count` patches of `images`, and write it into `bundle`.

    By default that is `MAX_PATCH_COUNT`. `augmented_crops` are training crops of `PATCH_SIZE`.
    Returns the table of the tests' limits. If the images have too little tissue, this logs a
    warning, writes nothing and returns None.
    """
    reader = PatchReader(bundle.metadata, settings)
    patches = read_ood_patches(reader, images, patch_count or MAX_PATCH_COUNT)
    encoder = build_ood_encoder(bundle)
    distribution = fit_distribution(
        load_graph(encoder), replace(patches, augmented=augmented_crops)
    )
    if distribution is None:
        _LOGGER.warning(
            "The images have too little tissue to fit an out-of-distribution detector. Add images."
        )
        return None
    if bundle.metadata.kind is ModelKind.CELL_DETECTOR:  # `cells` inverts a fluorescence image
        distribution = distribution.model_copy(update={"accepts_dark_field": True})
    elif not ReliabilityMetadata.read(bundle.directory).familiar:
        _add_colour_detector(bundle.directory, patches, augmented_crops)
    write_ood_detector(bundle.directory, encoder, distribution)
    table = [["test", "limit"], ["Mahalanobis distance", f"{distribution.density.limit:.2f}"]]
    for kind, classifier in distribution.classifiers.items():
        table.append([f"log odds: {kind.replace('_', ' ')}", f"{classifier.limit:.2f}"])
    return table


def _add_colour_detector(
    directory: Path, patches: OodPatches, augmented_crops: Sequence[RgbImage]
) -> None:
    """Record the colours of a tissue model's training data. Cell models suit too many stains."""
    rng = np.random.default_rng(0)
    originals = sample_stratified(
        _join_patches(patches.training, [CORRECT_ZOOMS]), _MAX_COLOUR_PATCH_COUNT
    )
    crops = [*(patches.augment_patch(patch, rng) for patch in originals), *augmented_crops]
    ReliabilityMetadata.update(directory, familiar=fit_colour_detector(crops))


def extend_ood_limits(bundle: Bundle, samples: Sequence[Sample], settings: Settings) -> None:
    """Raise the limits of the feature detector of `bundle` until it accepts `samples`."""
    reliability = ReliabilityMetadata.read(bundle.directory)
    detector = load_ood_detector(bundle, reliability)
    assert detector is not None and detector.features is not None
    features = detector.features
    validation = _read_validation(PatchReader(bundle.metadata, settings), samples, MAX_PATCH_COUNT)
    distribution = _raise_limits(features.distribution, features.run_encoder, validation)
    ReliabilityMetadata.update(bundle.directory, distribution=distribution)


def write_ood_detector(directory: Path, encoder: bytes, distribution: FeatureDistribution) -> None:
    """Write a detector into the staged bundle in `directory`, in place of any other of features."""
    (directory / OOD_ENCODER_FILE).write_bytes(encoder)
    ReliabilityMetadata.update(directory, distribution=distribution)


def read_ood_patches(reader: PatchReader, images: OodImages, patch_count: int) -> OodPatches:
    """Read about `patch_count` patches of the training images, and proportionally of the others."""
    outlier_paths = {sample.image for sample in images.outliers}
    training, validation = (
        [sample for sample in samples if sample.image not in outlier_paths]
        for samples in (images.training, images.validation)
    )
    settings = reader.settings
    is_fundus = reader.metadata.is_fundus
    counts = list_patch_counts(patch_count, is_fundus=is_fundus)
    return OodPatches(
        training=reader.read_patches(training, counts, settings.datasets),
        validation=_read_validation(reader, validation, patch_count),
        outliers=reader.read_patches(
            images.outliers, {CORRECT_ZOOMS: patch_count}, settings.outliers
        ),
        is_fundus=is_fundus,
    )


def list_patch_counts(patch_count: int, *, is_fundus: bool) -> dict[ZoomRange, int]:
    """Return the numbers of patches to read of the training images, `patch_count` being correct."""
    wrong_count = (
        0 if is_fundus else int(patch_count * _WRONG_ZOOM_FRACTION)
    )  # it has no pixel size
    return {CORRECT_ZOOMS: patch_count} | dict.fromkeys(_WRONG_ZOOMS, wrong_count)


def _read_validation(
    reader: PatchReader, samples: Sequence[Sample], training_patch_count: int
) -> list[ImagePatches]:
    counts = {EXACT_ZOOM: int(training_patch_count * _VALIDATION_FRACTION)}
    return reader.read_patches(samples, counts, reader.settings.datasets)


def _join_patches(images: Sequence[ImagePatches], zooms: Sequence[ZoomRange]) -> list[RgbImage]:
    return [patch for image in images for zoom in zooms for patch in image.by_zoom[zoom]]


def fit_distribution(
    run_encoder: NetworkFunction, patches: OodPatches
) -> FeatureDistribution | None:
    """Fit the tests and their limits. Return None if too few training patches have texture."""
    rng = np.random.default_rng(0)

    def augment_most(originals: Sequence[RgbImage]) -> list[RgbImage]:
        augmented = (
            patch if rng.random() < _UNAUGMENTED_FRACTION else patches.augment_patch(patch, rng)
            for patch in originals
        )
        return list(filter(has_texture, augmented))

    training_patches = _join_patches(patches.training, [CORRECT_ZOOMS])
    outliers_by_kind: dict[OutlierKind, list[RgbImage]] = {
        "pixel_size": _join_patches(patches.training, _WRONG_ZOOMS),
        "outliers": _join_patches(patches.outliers, [CORRECT_ZOOMS]),
    }
    inliers = augment_most(training_patches)
    if len(inliers) < _MIN_PATCH_COUNT:
        return None
    seen_patches = [*inliers, *filter(has_texture, patches.augmented)]
    seen_features = encode_patches(run_encoder, seen_patches, ignores_stain=True)
    classifiers = {}
    for kind, originals in outliers_by_kind.items():
        if len(outliers := augment_most(originals)) >= _MIN_PATCH_COUNT:
            outlier_features = encode_patches(run_encoder, outliers, ignores_stain=True)
            classifiers[kind] = fit_classifier(
                seen_features, outlier_features, limit=_MIN_LOG_ODDS[kind]
            )
    is_dark = [np.median(patch[::4, ::4]) <= _MAX_DARK_FIELD_MEDIAN for patch in training_patches]
    distribution = FeatureDistribution(
        density=fit_density(encode_patches(run_encoder, seen_patches)),
        classifiers=classifiers,
        accepts_dark_field=bool(np.mean(is_dark) >= _MIN_DARK_FIELD_FRACTION),
    )

    def augment_image(image: ImagePatches, seed: int) -> ImagePatches:
        """Give all patches the same augmentation, as a slide has one stain."""
        augmented = [
            patches.augment_patch(patch, np.random.default_rng(seed))
            for patch in image.by_zoom[EXACT_ZOOM]
        ]
        return replace(image, by_zoom={EXACT_ZOOM: augmented})

    augmented_images = map(augment_image, patches.validation, count())
    return _raise_limits(distribution, run_encoder, [*patches.validation, *augmented_images])


def _raise_limits(
    distribution: FeatureDistribution, run_encoder: NetworkFunction, images: Sequence[ImagePatches]
) -> FeatureDistribution:
    """Return `distribution` with limits at which few of `images` would be flagged."""
    weights, colour_features, structure_features = [], [], []
    for image in images:
        if patches := list(filter(has_texture, image.by_zoom[EXACT_ZOOM])):
            weights.append(min(image.area, _MAX_IMAGE_WEIGHT))
            colour_features.append(encode_patches(run_encoder, patches))
            structure_features.append(encode_patches(run_encoder, patches, ignores_stain=True))
    if not weights:
        return distribution

    def raise_limit[Test: (GaussianDensity, OutlierClassifier)](
        test: Test, features_by_image: Sequence[PatchFeatures], margin: float = 1
    ) -> Test:
        # An image is flagged exactly if the limit is below this quantile of its patches' scores.
        image_scores = [
            np.quantile(test.compute_scores(features), 1 - OOD_WARNING_FRACTION, method="higher")
            for features in features_by_image
        ]
        score = np.quantile(
            image_scores, _ACCEPTED_IMAGE_FRACTION, weights=weights, method="inverted_cdf"
        )
        return test.model_copy(update={"limit": max(test.limit, round(float(score) * margin, 3))})

    classifiers = {
        kind: raise_limit(classifier, structure_features)
        for kind, classifier in distribution.classifiers.items()
    }
    density = raise_limit(distribution.density, colour_features, _DISTANCE_MARGIN)
    return distribution.model_copy(update={"density": density, "classifiers": classifiers})
