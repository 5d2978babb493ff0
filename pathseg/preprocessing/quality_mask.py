"""The quality mask of a slide: where its usable tissue and its artefacts are."""

import hashlib
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import ClassVar

import numpy as np

from pathseg.typing import Mask, UInt8Array

MAX_MASK_PIXELS = 5_000_000
_DIGEST_LENGTH = 16


class QualityClass(IntEnum):
    """The pixel values of `qc-mask.png`."""

    GLASS = 0  # or unscanned
    TISSUE = 1
    PEN = 2
    FOREIGN_OBJECT = 3  # a coverslip edge, a bubble or dust
    FOLD = 4
    OUT_OF_FOCUS = 5  # tissue, which is still analysed

    @property
    def key(self) -> str:
        """The name of the class in summaries and tables, such as "foreign_object"."""
        return self.name.lower()


TISSUE_CLASSES = (QualityClass.TISSUE, QualityClass.OUT_OF_FOCUS)
ARTEFACT_CLASSES = (QualityClass.PEN, QualityClass.FOREIGN_OBJECT, QualityClass.FOLD)


@dataclass(frozen=True, slots=True, kw_only=True)
class QualityMask:
    """A slide's quality mask, and its focus.

    Attributes
    ----------
    labels : (H, W) array
        The `QualityClass` of each pixel. The array spans the whole slide, at its own resolution.
    sharpness
        The median sharpness of the sampled tissue, or None if focus was not measured.
    is_from_network
        Whether the quality network has classified any pixel.
    """

    labels: UInt8Array
    sharpness: float | None = None
    is_from_network: bool = False

    def select_classes(self, *classes: QualityClass) -> Mask:
        """Return the (H, W) mask of the pixels that have one of `classes`."""
        is_selected = np.zeros(len(QualityClass), np.bool_)
        is_selected[list(classes)] = True
        return is_selected[self.labels]

    def compute_fraction(self, *classes: QualityClass) -> float:
        """Compute the fraction of the slide's area that has one of `classes`."""
        pixel_count = sum(np.count_nonzero(self.labels == int(value)) for value in classes)
        return float(pixel_count / self.labels.size)


@dataclass(frozen=True, slots=True, kw_only=True)
class UserMask:
    """The (H, W) `labels` of a whole slide, as read from the user's file at `path`.

    Each is a `QualityClass`, or `UNSPECIFIED` where the detected class is to be kept.
    """

    UNSPECIFIED: ClassVar[int] = 255

    path: Path
    labels: UInt8Array

    @property
    def is_complete(self) -> bool:
        """Whether every pixel has a class, so that nothing needs to be detected."""
        return bool(self.labels.max() != self.UNSPECIFIED)

    def compute_digest(self) -> str:
        """Hash `labels`, so that a result depends on the mask's content and not on its path."""
        content = repr(self.labels.shape).encode() + self.labels.tobytes()
        return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]
