"""The schema of a network's `model.toml`, and the model kind and resolution derived from it.

Field names are the keys of stored files and are hashed into a result's `model.sha256`, so none of
them may be renamed.
"""

import hashlib
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from pathseg.inference.classes import ClassList, LabelClass
from pathseg.settings.schema import CellSettings, DenseSettings, GridSettings, Positive, Section

FORMAT_VERSION = 2  # version 1 lacks only settings that have defaults
SIZE_MULTIPLE = 32  # the sides of a network's input are multiples of this
MIN_HALO = 192  # label pixels; enough for the CRFs of a patch classifier
PATCH_STRIDE = 32  # label pixels along one patch of a patch classifier
UNSTATED_DOMAIN = "not stated"
_MIN_DEFAULT_GRID_SIGMA = 12  # label pixels


class ModelKind(Enum):
    """What a network predicts."""

    SEGMENTER = auto()  # a map of class scores for an image
    PATCH_CLASSIFIER = auto()  # one vector of class scores for each patch of a fixed size
    CELL_DETECTOR = auto()  # the maps from which nuclei are separated and classified


@dataclass(frozen=True, slots=True)
class MppResolution:
    """Images are resampled to `network_mpp` µm per pixel before the network sees them."""

    length_unit: ClassVar[str] = "µm"
    network_mpp: float

    def describe(self) -> str:
        """Return a phrase for model cards, such as "1.4 µm/px"."""
        return f"{self.network_mpp:.4g} µm/px"


@dataclass(frozen=True, slots=True)
class FieldOfViewResolution:
    """Fundus photographs are resampled until their field of view is `diameter` pixels across.

    Such a model has no physical scale: lengths that settings state in µm are pixels.
    """

    length_unit: ClassVar[str] = "px"
    diameter: int

    def describe(self) -> str:
        """Return a phrase for model cards."""
        return f"a field of view of {self.diameter} px across"


type ModelResolution = MppResolution | FieldOfViewResolution


class InputNormalisation(Section):
    """What pathseg's ONNX graphs do to their uint8 input: (value - offset) / scale."""

    offset: int = 150
    scale: float = 64.0


class ExternalModelSpec(Section):
    """The calling convention of a network that pathseg did not train.

    Attributes
    ----------
    channels_last : bool
        Whether the input is (N, H, W, 3) rather than (N, 3, H, W).
    mean, std : tuple of float
        The normalisation of each input channel, for values from 0 to 1.
    output : "logits" or "probabilities"
    class_axis : 1 or -1
        The axis of a four-dimensional output that holds the classes.
    margin : int
        Input pixels on each side for which the network gives no scores.
    """

    channels_last: bool = False
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[Positive, Positive, Positive] = (1, 1, 1)
    output: Literal["logits", "probabilities"]
    class_axis: Literal[1, -1]
    margin: int = Field(default=0, ge=0)


class ModelMetadata(Section):
    """The contents of a network's `model.toml`. Strides and the halo are in label pixels.

    Test `kind` and `resolution` rather than the optional fields from which they are derived.

    Attributes
    ----------
    classes : list of LabelClass
        Tissue classes or, for a cell detector, cell classes.
    glass_class : str, optional
        The class that stands for the slide's background.
    unlabelled_class : str, optional
        A class, such as air, whose pixels get label 0. Results do not list it.
    mpp : float, optional
        µm per label pixel. A fundus model has `field_diameter` instead.
    field_diameter : int, optional
        Pixels across a fundus photograph's field of view.
    stride, guide_stride : int
        Of the score and feature maps, and of the guide and detail maps.
    dense_stride : int
        Of the dense CRF's sites. At 2 it takes a quarter of the time, and its result is upsampled.
    halo : int
        The context that is read around each block.
    patch_size : int, optional
        The side of a patch classifier's input, in network pixels.
    tile_size : int, optional
        The side of a segmenter's input, if the network accepts no other.
    normalises_colours : bool
        Whether the network was trained on pixels relative to the slide's own background.
    stain_density : float, optional
        With `normalises_colours`, the optical density to which each slide's nuclei are scaled.
    foreign : ExternalModelSpec, optional
        Present if the network was imported or wraps a function.
    grid, dense, cells
        The fitted settings of the two CRFs, or of a cell detector's post-processing.
    """

    format_version: int
    domain: str
    encoder: str
    classes: ClassList
    glass_class: str | None = None
    unlabelled_class: str | None = None
    mpp: Annotated[float, Field(gt=0, le=10_000)] | None = None
    field_diameter: int | None = Field(default=None, ge=128, le=4096)
    colour_space: Literal["srgb"] = "srgb"
    stride: Literal[4, 8, 16, 32]
    guide_stride: Literal[1, 2, 4]
    dense_stride: Literal[1, 2] = 1
    halo: int = Field(ge=0, le=1024)
    patch_size: int | None = Field(default=None, ge=8, le=4096)
    tile_size: int | None = Field(default=None, ge=32, le=4096)
    size_multiple: Literal[32, 64, 128] = 32
    has_int8: bool = True
    normalises_colours: bool = False
    stain_density: Positive | None = None
    foreign: ExternalModelSpec | None = None
    normalisation: InputNormalisation = Field(default_factory=InputNormalisation)
    grid: GridSettings = Field(default_factory=GridSettings)
    dense: DenseSettings = Field(default_factory=DenseSettings)
    cells: CellSettings | None = None

    @property
    def kind(self) -> ModelKind:
        if self.cells is not None:
            return ModelKind.CELL_DETECTOR
        if self.patch_size is not None:
            return ModelKind.PATCH_CLASSIFIER
        return ModelKind.SEGMENTER

    @property
    def resolution(self) -> ModelResolution:
        """How an image is resampled for this network."""
        if self.field_diameter is not None:
            return FieldOfViewResolution(self.field_diameter)
        return MppResolution(self.network_mpp)

    @property
    def is_fundus(self) -> bool:
        return isinstance(self.resolution, FieldOfViewResolution)

    @property
    def class_names(self) -> list[str]:
        return [label_class.name for label_class in self.classes]

    @property
    def result_classes(self) -> list[LabelClass]:
        """The classes of the labels 1, 2, ... of a result: all but `unlabelled_class`."""
        return [entry for entry in self.classes if entry.name != self.unlabelled_class]

    @property
    def label_pixel_size(self) -> float:
        """The divisor that converts lengths in settings to label pixels: `mpp`, or 1."""
        return self.mpp or 1.0

    @property
    def network_mpp(self) -> float:
        """The size of the network's input pixels. A patch classifier's labels are coarser."""
        return self.label_pixel_size * self.stride / (self.patch_size or self.stride)

    @property
    def patch_zoom(self) -> float:
        """The number of the network's input pixels along one label pixel."""
        return self.label_pixel_size / self.network_mpp

    def compute_digest(self, weights: bytes) -> str:
        """Return the SHA-256, in hex, of `weights` and of the fields that determine the labels."""
        unhashed_fields = {"domain", "encoder", "normalises_colours"}
        serialised = self.model_dump_json(exclude=unhashed_fields, exclude_unset=True)
        return hashlib.sha256(weights + serialised.encode()).hexdigest()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.mpp is None) == (self.field_diameter is None):
            raise ValueError("Set exactly one of mpp and field_diameter")
        if len(self.classes) < 2 and self.kind is not ModelKind.CELL_DETECTOR:
            raise ValueError("List at least 2 classes")
        if self.dense_stride > self.guide_stride:
            raise ValueError("dense_stride must not exceed guide_stride")
        if self.foreign and self.tile_size:
            scored_side = self.tile_size - 2 * self.foreign.margin
            if scored_side < SIZE_MULTIPLE:
                raise ValueError(f"foreign.margin leaves under {SIZE_MULTIPLE} px of tile_size")
        for field_name in ("glass_class", "unlabelled_class"):
            class_name = getattr(self, field_name)
            if class_name not in {None, *self.class_names}:
                raise ValueError(f"{field_name} {class_name!r} is none of the classes")
        return self


def build_default_crf_settings(metadata: ModelMetadata) -> dict[str, Any]:
    """Return `grid` and `dense` settings for a network that was not trained with its CRFs.

    They are mild and use colour alone. The result suits `metadata.model_copy(update=...)`.
    """
    pixel_size = metadata.label_pixel_size
    sigma_in_patches = max(1, _MIN_DEFAULT_GRID_SIGMA / metadata.stride)
    grid = GridSettings(
        weight=1,
        sigma_um=round(sigma_in_patches * metadata.stride * pixel_size, 3),
        feature_sigma=2,
    )
    dense = DenseSettings(
        edge_weight=4,
        edge_sigma_um=round(5 * pixel_size, 3),
        colour_sigma=30,
        smooth_sigma_um=pixel_size,
    )
    return {"grid": grid, "dense": dense}
