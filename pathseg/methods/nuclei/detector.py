"""The interface of a nucleus detector, and the analysis grid that detectors for sections share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from dataclasses import replace

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_reader import BlockReader
from pathseg.errors import SlideError
from pathseg.inference.classes import LabelClass, build_classes
from pathseg.inference.model import Model
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.nuclei.plan import DetectFunction
from pathseg.settings.schema import CellSettings, Settings
from pathseg.slides.pixel_size import PixelSize
from pathseg.slides.slide import Slide
from pathseg.typing import Float64Array
from pathseg.utils.threads import MapFunction

_MAX_MPP = 1.2  # at this pixel size, a lymphocyte is four pixels wide


class NucleusDetector(ABC):
    """An algorithm that outlines nuclei. The defaults are those of one without a network."""

    name: str  # the value of `Settings.model`
    domain: str  # the images that it is valid for
    default_settings: CellSettings  # which the user's `[cells]` section overrides
    model: Model | None = None
    classes: Sequence[LabelClass] = tuple(build_classes(["nucleus"]))
    # As `Method.accepted_settings`, in addition to those that `CellMethod` accepts for all.
    accepted_settings: Set[str] = frozenset({"analysis_mpp"})
    extra_area_names: Sequence[str] = ()  # the keys of `DetectedNuclei.extra_areas`

    @abstractmethod
    def build_grid(self, slide: Slide, slide_input: SlideInput, settings: Settings) -> AnalysisGrid:
        """Return the grid to detect on. Raise `SlideError` if `slide` is too coarse."""

    @abstractmethod
    def compute_halo(self, mpp: float) -> int:
        """Return the context that a block needs, in pixels of `mpp` µm."""

    @abstractmethod
    def prepare(
        self,
        settings: CellSettings,
        mpp: float,
        reader: BlockReader,
        white: Float64Array,
        parallel_map: MapFunction,
    ) -> DetectFunction:
        """Fit to the slide of `reader` if necessary, and return the function to run on its blocks.

        Their pixels are `mpp` µm wide, and `white` is the RGB value of their illumination.
        """


def find_pixel_size(slide: Slide, slide_input: SlideInput, settings: Settings) -> PixelSize | None:
    """Return the pixel size of `slide` if it is known, after `check_resolution`."""
    pixel_size = slide_input.resolve_pixel_size(slide, settings.mpp)
    if pixel_size:
        check_resolution(pixel_size, slide_input.name)
    return pixel_size


def check_resolution(pixel_size: PixelSize, input_name: str) -> None:
    """Raise `SlideError` if `pixel_size` is too coarse to resolve nuclei."""
    if pixel_size.mpp.mean > _MAX_MPP:
        raise SlideError(
            f"{input_name}: at {pixel_size.mpp.mean:.3g} µm/px the image is too coarse for nuclei, "
            f"which need {_MAX_MPP} or finer. Check the pixel size, or scan at 20x or 40x.",
            parameter="mpp",
        )


def build_section_grid(
    slide: Slide,
    input_name: str,
    pixel_size: PixelSize,
    settings: Settings,
    *,
    mpp: float,
    normalises_colours: bool,
) -> AnalysisGrid:
    """Return a grid of `mpp` µm per pixel over a tissue section, whose own is `pixel_size`.

    The background is skipped in any file format, so that densities are per area of tissue.
    """
    grid = AnalysisGrid.from_resolution(slide, input_name, pixel_size, mpp, settings)
    return replace(
        grid, corrects_white_balance=normalises_colours, isolates_nuclear_channel=normalises_colours
    )
