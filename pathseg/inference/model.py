"""A model that is ready to run, whether it came from a bundle or from a Python function."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from pathseg.errors import UsageError
from pathseg.inference.bundle import Bundle
from pathseg.inference.metadata import ModelMetadata
from pathseg.inference.onnx_runtime import LOGITS_OUTPUT, NetworkFunction, load_network
from pathseg.inference.reliability import OodDetector, ReliabilityMetadata, load_ood_detector
from pathseg.inference.tiling import run_in_tiles
from pathseg.typing import Float32Array, RgbImage

MIN_INPUT_SIDE = 128  # below this the network would see little but its own zero padding
_PATCH_COLOUR_SIGMA = 20.0  # the unit of patch colours where they replace learned features


@dataclass(frozen=True, slots=True, kw_only=True)
class Prediction:
    """A network's (h, w, channels) maps of an image that was padded at its right and bottom.

    Attributes
    ----------
    scores, features
        Class logits, and the features of the grid CRF's kernel, at the model's `stride`.
    guide, detail
        Features of the dense CRF's kernel, and residual logits to add to the upsampled `scores`, at
        the model's `guide_stride`. Either may be absent.
    """

    scores: Float32Array
    features: Float32Array
    guide: Float32Array | None = None
    detail: Float32Array | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Model:
    """A loaded network with its metadata. Any thread may call its methods."""

    name: str
    metadata: ModelMetadata
    digest: str  # identifies the model in a result's summary
    precision: str
    run_network: NetworkFunction
    reliability: ReliabilityMetadata
    ood_detector: OodDetector | None = None
    is_on_gpu: bool = False  # there the network runs in float32, whatever `precision` is
    directory: Path | None = None  # of the bundle, if there is one

    @classmethod
    def from_bundle(cls, bundle: Bundle, precision: str) -> Model:
        """Load `bundle` at `precision`, or at "float32" if it has no int8 weights."""
        if not bundle.metadata.has_int8:
            precision = "float32"
        reliability = ReliabilityMetadata.read(bundle.directory)
        return cls(
            name=bundle.name,
            metadata=bundle.metadata,
            digest=bundle.compute_digest(precision),
            precision=precision,
            run_network=load_network(bundle, precision),
            reliability=reliability,
            ood_detector=load_ood_detector(bundle, reliability),
            directory=bundle.directory,
        )

    def predict(self, rgb: RgbImage) -> Prediction:
        """Run a segmenter on an (H, W, 3) image of any size."""
        metadata = self.metadata
        if metadata.tile_size:
            rgb = pad_symmetric(rgb, multiple=metadata.size_multiple)
            maps = run_in_tiles(
                self.run_network,
                rgb,
                tile_size=metadata.tile_size,
                margin=metadata.foreign.margin if metadata.foreign else 0,
                max_stride=metadata.stride,
            )
        else:
            rgb = pad_symmetric(rgb, multiple=metadata.size_multiple, min_side=MIN_INPUT_SIDE)
            maps = {name: batch[0] for name, batch in self.run_network(rgb[None]).items()}
        if LOGITS_OUTPUT in maps:
            self._check_class_count(maps[LOGITS_OUTPUT])
            maps = _decompose_logits(maps[LOGITS_OUTPUT], rgb.shape, metadata.stride)
        if "features" not in maps:
            maps["features"] = compute_patch_colours(rgb, metadata.stride)
        return Prediction(**maps)

    def predict_patches(self, patches: RgbImage) -> Float32Array:
        """Run a patch classifier on (N, P, P, 3) `patches`.

        Returns (N, K + F) values: the logits of K classes, then the F features, if there are any.
        """
        maps = self.run_network(patches)
        scores = maps.pop(LOGITS_OUTPUT if LOGITS_OUTPUT in maps else "scores")
        self._check_class_count(scores)
        return np.concatenate([scores, *maps.values()], axis=3)[:, 0, 0]

    def _check_class_count(self, scores: Float32Array) -> None:
        if scores.shape[-1] != len(self.metadata.classes):
            raise UsageError(
                f"{self.name}: the network has {scores.shape[-1]} classes, but "
                f"{len(self.metadata.classes)} are listed. List each class once."
            )


def pad_symmetric(rgb: RgbImage, *, multiple: int, min_side: int = 0) -> RgbImage:
    """Mirror an (H, W, 3) image at its right and bottom until its sides are multiples.

    A side under `min_side`, which should itself be a multiple of `multiple`, is padded to that.
    """
    padding = [(0, max(min_side - side, -side % multiple)) for side in rgb.shape[:2]]
    if not np.any(padding):
        return rgb
    return np.pad(rgb, [*padding, (0, 0)], mode="symmetric")


def compute_patch_colours(rgb: RgbImage, stride: int) -> Float32Array:
    """Return the mean colour of each patch, scaled for use as `Prediction.features`.

    The sides of the (H, W, 3) image are multiples of `stride`, the side of a patch.
    """
    size = (rgb.shape[1] // stride, rgb.shape[0] // stride)
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA) / np.float32(_PATCH_COLOUR_SIGMA)


def _decompose_logits(
    logits: Float32Array, image_shape: tuple[int, ...], stride: int
) -> dict[str, Float32Array]:
    """Split fine `logits` into patch means and a residual, so that both CRFs apply to them."""
    patch_grid_size = (image_shape[1] // stride, image_shape[0] // stride)
    scores = _resize_channels(logits, patch_grid_size, cv2.INTER_AREA)
    if scores.shape == logits.shape:
        return {"scores": scores}
    upsampled = _resize_channels(scores, (logits.shape[1], logits.shape[0]), cv2.INTER_LINEAR)
    return {"scores": scores, "detail": logits - upsampled}


def _resize_channels(maps: Float32Array, size: tuple[int, int], interpolation: int) -> Float32Array:
    """Resize (H, W, C) `maps` to `size`, (width, height), for any number of channels."""
    channels = cv2.split(maps)
    return np.dstack([cv2.resize(plane, size, interpolation=interpolation) for plane in channels])
