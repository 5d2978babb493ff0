"""The contract between a method and the block pipeline: a plan, a block's pixels, a prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.stage_timer import StageTimer
from pathseg.inference.classes import LabelClass
from pathseg.inference.metadata import SIZE_MULTIPLE
from pathseg.inference.reliability import OodDetector
from pathseg.results.summary import ModelInfo
from pathseg.typing import Float32Array, Mask, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox

NO_CLASS = 255  # in `BlockPrediction.class_indices`: a pixel that stays unlabelled


@dataclass(frozen=True, slots=True, kw_only=True)
class BlockWindow:
    """The pixels of a block's tissue and of its halo, as a method receives them.

    Attributes
    ----------
    pixels : (H, W, C) array
        With normalised colours.
    read_box
        The box of the analysis grid that `pixels` covers.
    write_region
        The box of `pixels` to label, relative to their top left corner.
    uncertainty_step
        The stride, along both axes, at which confidence is required.
    get_tissue_mask
        Returns the tissue mask of any box of the analysis grid.
    timer
        Receives the time of the method's stages.
    normalise_colours
        Normalises any further pixels that the method reads from the slide.
    slide_block_count
        The number of the slide's blocks that hold tissue to analyse.
    """

    pixels: NDArray[Any]
    read_box: PixelBox
    write_region: PixelBox
    uncertainty_step: int
    get_tissue_mask: Callable[[PixelBox], Mask]
    timer: StageTimer
    normalise_colours: Callable[[RgbImage], RgbImage] = lambda rgb: rgb
    slide_block_count: int = 1

    @property
    def uncertainty_slices(self) -> tuple[slice, slice]:
        """The rows and columns of `pixels` at which confidence is required."""
        region = self.write_region
        rows = slice(region.top, region.bottom, self.uncertainty_step)
        columns = slice(region.left, region.right, self.uncertainty_step)
        return rows, columns


@dataclass(frozen=True, slots=True, kw_only=True)
class BlockPrediction:
    """A method's output for the `write_region` of a `BlockWindow`, whose shape is (H, W).

    Attributes
    ----------
    class_indices : (H, W) array
        Counted from 0, or `NO_CLASS`.
    compute_confidence
        Returns the probability that the class is right, at the window's `uncertainty_slices`.
    patch_probabilities : (h, w, K) array, optional
        Those of a patch classifier.
    unreadable : (H, W) array, optional
        Damage in pixels that the method has read by itself.
    compute_probabilities : callable, optional
        Returns the (K, H, W) probabilities of the classes. Only `pathseg.predict` needs them.
    """

    class_indices: UInt8Array
    compute_confidence: Callable[[], Float32Array]
    patch_probabilities: Float32Array | None = None
    unreadable: Mask | None = None
    compute_probabilities: Callable[[], Float32Array] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SlidePlan:
    """How one slide is read, for labels or for cells, and what its summary says of the method.

    Attributes
    ----------
    model_info
        The summary's `model`: `name`, `domain` and `sha256`.
    recorded_settings
        The method's settings on which the result depends. They decide whether a rerun is skipped.
    halo
        The context that the method needs around a block, in pixels of `grid`.
    alignment
        The edges of what is read are multiples of this, so that all blocks' patch grids agree.
    patch_stride
        That of a patch classifier, in pixels of `grid`.
    glass_halo
        If set, the narrower context that suffices on a side of a block that has only glass.
    splits_blocks
        Whether a block with little tissue may be labelled in several parts.
    is_trained
        Whether the method has training data, which tissue can be out of the distribution of.
    is_calibrated
        Whether the confidence has been calibrated on validation data.
    ood_detector
        Recognises tissue that is unlike the model's training data.
    other_inputs
        Further files that the method reads, which no output may replace.
    """

    grid: AnalysisGrid
    model_info: ModelInfo
    classes: Sequence[LabelClass]
    recorded_settings: dict[str, Any]
    halo: int
    alignment: int = SIZE_MULTIPLE
    patch_stride: int | None = None
    glass_halo: int | None = None
    splits_blocks: bool = True
    uses_gpu: bool = False
    is_trained: bool = False
    is_calibrated: bool = False
    ood_detector: OodDetector | None = None
    other_inputs: Sequence[Path] = ()
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelPlan(SlidePlan):
    """A plan for tissue labels. `classify` runs on any thread, and is pickled for Dask."""

    classify: Callable[[BlockWindow], BlockPrediction]
