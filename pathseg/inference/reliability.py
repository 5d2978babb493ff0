"""`trust.json`: a model's probability calibration and its out-of-distribution detector.

Neither ever changes a label. Field names are the keys of that file, so none may be renamed.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from pathseg.cells.detection_evidence import EVIDENCE_COUNT
from pathseg.errors import UsageError
from pathseg.fields.dense.softmax import compute_relative_softmax
from pathseg.inference.bundle import Bundle
from pathseg.inference.onnx_runtime import load_graph
from pathseg.inference.ood import (
    OOD_ENCODER_FILE,
    FeatureDetector,
    FeatureDistribution,
    count_features,
)
from pathseg.preprocessing.quality_features import (
    FEATURE_COUNT,
    compute_appearance_features,
    is_dark_field_appearance,
)
from pathseg.settings.error_messages import validate_values
from pathseg.settings.schema import Positive, Section
from pathseg.typing import Float32Array, Mask, RgbImage, UInt8Array
from pathseg.utils.atomic_files import write_text_atomic
from pathseg.utils.json_files import read_model_json

RELIABILITY_FILE = "trust.json"

_FeatureVector = Annotated[list[float], Field(min_length=FEATURE_COUNT, max_length=FEATURE_COUNT)]


class Calibration(Section):
    """Temperature scaling. `bias` adds log odds for a label that the dense CRF has confirmed."""

    temperature: Positive = 1.0
    bias: float = 0.0

    def compute_probabilities(self, relative_logits: Float32Array) -> Float32Array:
        """Return (K, ...) probabilities for (K - 1, ...) logits that are relative to class 0."""
        return compute_relative_softmax(relative_logits / np.float32(self.temperature))

    def compute_confidence(
        self, relative_logits: Float32Array, class_indices: UInt8Array
    ) -> Float32Array:
        """Return the probability that each of `class_indices` is correct, in the same shape.

        `relative_logits` are (K - 1, ...), relative to class 0.
        """
        probabilities = self.compute_probabilities(relative_logits)
        selected = np.take_along_axis(probabilities, class_indices[None], axis=0)[0]
        return selected / (selected + (1 - selected) * np.float32(np.exp(-self.bias)))


class DetectionCalibration(Section):
    """A logistic regression from `measure_detection_evidence` to the probability of a match.

    By default, it gives the network's own foreground probability.
    """

    weights: list[float] = Field(
        default=[1.0] + [0.0] * (EVIDENCE_COUNT - 1),
        min_length=EVIDENCE_COUNT,
        max_length=EVIDENCE_COUNT,
    )
    bias: float = 0.0

    def compute_confidence(self, evidence: Float32Array) -> Float32Array:
        """Return the (N,) probabilities for (N, EVIDENCE_COUNT) `evidence`."""
        logits = (evidence * np.array(self.weights, np.float32)).sum(axis=1) + np.float32(self.bias)
        return (1 + np.tanh(logits / 2)) / 2  # the sigmoid, without overflow


class ColourDetector(Section):
    """Detects patches of another stain, to which a network's features may be invariant.

    Attributes
    ----------
    scale : list of float
        The divisor of each appearance feature of `preprocessing.quality_features`.
    prototypes : list of list of float
        Typical scaled feature vectors of the training data.
    limit : float
        The distance to the nearest prototype beyond which a patch is out of distribution.
    """

    scale: list[Positive] = Field(min_length=FEATURE_COUNT, max_length=FEATURE_COUNT)
    prototypes: list[_FeatureVector] = Field(min_length=1, fail_fast=True)
    limit: Positive

    @property
    def accepts_dark_field(self) -> bool:
        """Whether the training data had fluorescence images."""
        return bool(is_dark_field_appearance(np.multiply(self.prototypes, self.scale)).any())

    def compute_distances(self, features: Float32Array) -> Float32Array:
        """Return the distance from each of (N, F) unscaled `features` to its nearest prototype."""
        offsets = features[:, None] / np.array(self.scale) - np.array(self.prototypes)
        return np.sqrt(np.square(offsets).sum(axis=2).min(axis=1))

    def is_out_of_distribution(self, patches: RgbImage) -> Mask:
        """Return an (N,) mask of the `quality_features.sample_patches` that lie beyond `limit`."""
        return self.compute_distances(compute_appearance_features(patches)) > self.limit


@dataclass(frozen=True, slots=True)
class OodDetector:
    """The detectors of a bundle, which has at least one. Version 0.3 had only `colours`."""

    features: FeatureDetector | None
    colours: ColourDetector | None

    @property
    def accepts_dark_field(self) -> bool:
        detector = self.features or self.colours
        return detector is not None and detector.accepts_dark_field


class ReliabilityMetadata(Section):
    """The contents of `trust.json`.

    Attributes
    ----------
    calibrations
        Of a tissue model, by `CrfRefinement.name`.
    detection
        The calibration of a cell model.
    distribution, familiar
        The training data's features, and its colours.
    """

    calibrations: dict[str, Calibration] = Field(default_factory=dict)
    detection: DetectionCalibration | None = None
    distribution: FeatureDistribution | None = None
    familiar: ColourDetector | None = None

    @classmethod
    def read(cls, directory: Path) -> ReliabilityMetadata:
        """Read the file of the bundle in `directory`. Without one, all fields are empty."""
        path = directory / RELIABILITY_FILE
        try:
            values = read_model_json(path, max_megabytes=1) if path.exists() else {}
        except UsageError:  # a ValueError that has its own message
            raise
        except (OSError, ValueError) as error:
            raise UsageError(f"{path}: {error}. Copy the whole bundle again.") from error
        return validate_values(cls, values, str(path))

    @classmethod
    def update(cls, directory: Path, **fields: Any) -> None:
        """Replace `fields` in the file of the bundle in `directory`, and keep the others."""
        text = cls.read(directory).model_copy(update=fields).model_dump_json(exclude_none=True)
        write_text_atomic(directory / RELIABILITY_FILE, text + "\n")


def load_ood_detector(bundle: Bundle, reliability: ReliabilityMetadata) -> OodDetector | None:
    """Load the detector of `bundle`, whose `trust.json` is `reliability`; None if it has none."""
    distribution = reliability.distribution
    if distribution is None:
        return OodDetector(None, reliability.familiar) if reliability.familiar else None
    path = bundle.directory / OOD_ENCODER_FILE
    try:
        run_encoder = load_graph(path.read_bytes())
        feature_count = count_features(run_encoder)
    except Exception as error:  # ONNX Runtime's errors have no common base class
        raise UsageError(
            f"{path}: the file is missing or corrupt ({error}). Copy the whole bundle again."
        ) from error
    if distribution.input_counts != {feature_count}:
        raise UsageError(
            f"{path}: the encoder does not match {RELIABILITY_FILE}. Copy the whole bundle again."
        )
    features = FeatureDetector(
        run_encoder=run_encoder, distribution=distribution, zoom=bundle.metadata.patch_zoom
    )
    return OodDetector(features, reliability.familiar)
