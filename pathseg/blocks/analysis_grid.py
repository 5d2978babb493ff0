"""The pixel grid on which a slide is analysed, and how its pixels are preprocessed."""

import math
from dataclasses import dataclass, replace

from pathseg.errors import Parameter, SlideError
from pathseg.inputs.slide_input import SlideInput
from pathseg.preprocessing.fundus import FundusImage
from pathseg.settings.loading import apply_overrides
from pathseg.settings.schema import Settings, TissueSettings
from pathseg.slides.pixel_size import PixelSize
from pathseg.slides.slide import Slide
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import Spacing

MAX_SIDE_MM = 250
DEFAULT_SLIDE_MPP = 1.4
MAX_FIELD_PIXELS = 25_000_000  # a larger image is a whole slide, not one microscope field
_MAX_BLOCK_BYTES = 400_000_000
_MIN_REDUCED_BLOCK_SIZE = 256
_BLOCK_SIZE_MULTIPLE = 32
_MAX_FULL_UNCERTAINTY_PIXELS = 2_000_000
_COARSE_UNCERTAINTY_STEP = 4
_MIN_WHITE_BALANCE_MM2 = 0.03  # a smaller tile may hold one tissue, whose colour is its class


@dataclass(frozen=True, slots=True, kw_only=True)
class AnalysisGrid:
    """A slide at the resolution of its labels.

    Attributes
    ----------
    view
        The slide, resampled to the grid.
    scale
        The size of the slide's level-0 pixels, if it is known.
    mpp
        The nominal µm per pixel of the grid, by which lengths in settings are divided. It is 1 if
        those lengths are in pixels.
    block_size
        The side of a block, in pixels of the grid.
    fundus
        For a retinal photograph: its preprocessed pixels, which replace those of `view`.
    corrects_white_balance
        Whether colours are made relative to the slide's own background.
    stain_density
        The optical density to which the slide's stain is scaled, if its white balance is corrected.
    isolates_nuclear_channel
        Whether only the nuclear stain of a fluorescence image is read.
    requires_brightfield
        Whether a fluorescence image is refused.
    """

    view: SlideView
    scale: PixelSize | None
    mpp: float
    tissue_settings: TissueSettings
    block_size: int
    fundus: FundusImage | None = None
    corrects_white_balance: bool = False
    stain_density: float | None = None
    isolates_nuclear_channel: bool = False
    requires_brightfield: bool = False

    @classmethod
    def from_resolution(
        cls, slide: Slide, input_name: str, scale: PixelSize, mpp: float, settings: Settings
    ) -> AnalysisGrid:
        """Return the grid of `mpp` µm per pixel for `slide`, whose level-0 pixels have `scale`.

        Raises `SlideError` if the slide would be implausibly large at that scale.
        """
        side_mm = max(slide.box.width * scale.mpp.x, slide.box.height * scale.mpp.y) / 1000
        if side_mm > MAX_SIDE_MM:
            raise SlideError(
                f"{input_name}: at {scale.mpp.mean:.4g} µm/px the slide would be {side_mm:.0f} mm "
                f"long, and the limit is {MAX_SIDE_MM} mm. Check the pixel size.",
                parameter="mpp",
            )
        area_mm2 = slide.box.area * scale.mpp.x * scale.mpp.y / 1e6
        return cls(
            view=SlideView.from_mpp(slide, slide_mpp=scale.mpp, mpp=mpp),
            scale=scale,
            mpp=mpp,
            tissue_settings=settings.tissue,
            block_size=settings.block_size,
            corrects_white_balance=area_mm2 >= _MIN_WHITE_BALANCE_MM2,
        )

    @classmethod
    def from_fundus(
        cls, slide: Slide, slide_input: SlideInput, diameter: int, settings: Settings
    ) -> AnalysisGrid:
        """Return the grid on which a retinal photograph's field of view is `diameter` pixels wide.

        Lengths are in pixels. A pixel size counts only if the user gives it, and only for areas.
        """
        fundus = FundusImage.from_slide(slide, diameter)
        return cls(
            view=fundus.view,
            scale=_resolve_scale(replace(slide, stated_mpp=None), slide_input, settings),
            mpp=1.0,
            tissue_settings=TissueSettings(detect=False, drop_ink=False),
            block_size=settings.block_size,
            fundus=fundus,
        )

    @classmethod
    def from_any_stain(
        cls,
        slide: Slide,
        slide_input: SlideInput,
        settings: Settings,
        *,
        max_downsample: float = math.inf,
    ) -> AnalysisGrid:
        """Return the grid for a method that assumes no stain and needs no pixel size.

        A microscope field keeps its resolution. A whole slide defaults to `DEFAULT_SLIDE_MPP`, but
        is reduced by at most `max_downsample`. Background is skipped, except in a small plain image
        with no pixel size. Colours are left as they are stored.
        """
        is_field = slide.box.area <= MAX_FIELD_PIXELS
        scale = _resolve_scale(slide, slide_input, settings)
        if slide.channels:
            tissue_settings = TissueSettings(detect=False)
        else:
            has_background = scale is not None or not (is_field and slide.is_plain_image)
            # An unknown stain may have the colour of pen ink.
            defaults = TissueSettings(detect=has_background, drop_ink=False)
            tissue_settings = apply_overrides(defaults, settings.tissue)
        if scale is None:
            if settings.analysis_mpp:
                raise SlideError(
                    t"{slide_input.name}: the file states no pixel size. Pass {Parameter('mpp')}, "
                    t"which {Parameter('analysis_mpp')} needs."
                )
            return cls(
                view=SlideView(slide, slide.box),
                scale=None,
                mpp=1.0,
                tissue_settings=tissue_settings,
                block_size=settings.block_size,
            )
        native_mpp = min(scale.mpp.x, scale.mpp.y)
        default_mpp = (
            native_mpp if is_field else min(DEFAULT_SLIDE_MPP, max_downsample * native_mpp)
        )
        mpp = max(native_mpp, settings.analysis_mpp or default_mpp)
        grid = cls.from_resolution(slide, slide_input.name, scale, mpp, settings)
        return replace(grid, tissue_settings=tissue_settings, corrects_white_balance=False)

    def limit_block_memory(self, bytes_per_pixel: int, settings: Settings) -> AnalysisGrid:
        """Return this grid with blocks that fit a memory budget, unless `block_size` is set."""
        if "block_size" in settings.model_fields_set:
            return self
        max_size = int((_MAX_BLOCK_BYTES / bytes_per_pixel) ** 0.5)
        max_size = max(_MIN_REDUCED_BLOCK_SIZE, max_size - max_size % _BLOCK_SIZE_MULTIPLE)
        return replace(self, block_size=min(self.block_size, max_size))

    @property
    def uncertainty_step(self) -> int:
        """The stride at which uncertainty is stored, since it compresses far worse than labels."""
        if self.view.box.area <= _MAX_FULL_UNCERTAINTY_PIXELS:
            return 1
        return _COARSE_UNCERTAINTY_STEP

    def compute_area_mm2(self, pixel_count: float) -> float | None:
        """Return the area of `pixel_count` pixels of the grid, or None if their size is unknown."""
        mpp = self.exact_mpp
        return pixel_count * mpp.x * mpp.y / 1e6 if mpp else None

    @property
    def exact_mpp(self) -> Spacing | None:
        """The true µm per pixel, which differ from `mpp` because whole pixels span the slide."""
        if self.scale is None:
            return None
        downsample = self.view.downsample
        return Spacing(self.scale.mpp.x * downsample.x, self.scale.mpp.y * downsample.y)


def _resolve_scale(slide: Slide, slide_input: SlideInput, settings: Settings) -> PixelSize | None:
    """Return the pixel size from the settings, the slide list or the file, if there is one."""
    return slide_input.resolve_pixel_size(slide, settings.mpp)
