"""The choice of a slide's pixel size among its file, the `mpp` setting and a CSV list of inputs."""

from dataclasses import dataclass
from typing import Literal

from pathseg.errors import Parameter, SlideError
from pathseg.slides.slide import Slide
from pathseg.utils.geometry import Spacing

type MppSource = Literal["file", "option", "list"]

_MIN_STATED_MPP = 0.05
_MAX_STATED_MPP = 20.0  # coarser values in a file are print defaults, such as 72 or 1200 dpi
_MAX_RELATIVE_DIFFERENCE = 0.1


@dataclass(frozen=True, slots=True)
class PixelSize:
    """The size of a level-0 pixel in µm, and its `source`, which is stored as `mpp_from`."""

    mpp: Spacing
    source: MppSource


def is_plausible_mpp(mpp: Spacing) -> bool:
    """Whether `mpp`, a pixel size in µm that a file states, can be that of a microscope."""
    return all(_MIN_STATED_MPP <= side <= _MAX_STATED_MPP for side in (mpp.x, mpp.y))


def resolve_pixel_size(
    slide: Slide, name: str, *, option_mpp: float | None, listed_mpp: float | None
) -> PixelSize | None:
    """Choose the pixel size of `slide`, or return None if no source has one.

    Parameters
    ----------
    slide : Slide
        Its stated pixel size counts if it is plausible.
    name : str
        The input's name in messages.
    option_mpp : float or None
        The `mpp` setting, in µm. It applies if the file has no pixel size.
    listed_mpp : float or None
        The value in the input's CSV row, in µm. It overrides both other sources.

    Raises
    ------
    SlideError
        If `option_mpp` differs from the file's pixel size by more than 10%.
    """
    if listed_mpp is not None:
        return PixelSize(Spacing(listed_mpp, listed_mpp), "list")
    stated_mpp = slide.stated_mpp
    if stated_mpp and is_plausible_mpp(stated_mpp):
        if (
            option_mpp is not None
            and abs(option_mpp / stated_mpp.mean - 1) > _MAX_RELATIVE_DIFFERENCE
        ):
            raise SlideError(
                t"{name}: the file states {stated_mpp.mean:.4g} µm/px, which contradicts "
                t"{Parameter('mpp', option_mpp)}. Omit {Parameter('mpp')} or, if the file is "
                t"wrong, give its mpp in a CSV list of inputs."
            )
        return PixelSize(stated_mpp, "file")
    if option_mpp is None:
        return None
    return PixelSize(Spacing(option_mpp, option_mpp), "option")


def require_pixel_size(
    slide: Slide, name: str, *, option_mpp: float | None, listed_mpp: float | None
) -> PixelSize:
    """Return `resolve_pixel_size` of the same arguments; raise `SlideError` if there is none."""
    pixel_size = resolve_pixel_size(slide, name, option_mpp=option_mpp, listed_mpp=listed_mpp)
    if pixel_size:
        return pixel_size
    raise build_missing_size_error(slide, name)


def build_missing_size_error(slide: Slide, name: str) -> SlideError:
    """Build the error for `slide`, called `name`, if no source gives its pixel size."""
    problem = "no pixel size"
    if slide.stated_mpp:
        problem = f"an implausible pixel size ({slide.stated_mpp.mean:.4g} µm)"
    return SlideError(
        t"{name}: the image states {problem}, and the model needs one. Pass {Parameter('mpp')} "
        t"with the scanner's µm per pixel (often 0.25 at 40x, 0.5 at 20x)."
    )
