"""`pathseg info`."""

from argparse import Namespace

from pathseg.inputs.discovery import find_scenes
from pathseg.slides.pixel_size import is_plausible_mpp
from pathseg.slides.slide import Slide


def run_command(options: Namespace) -> int:
    """Print what the file of a slide declares, for each of its scenes."""
    for index, scene_input in enumerate(find_scenes(options.slide, None)):
        with scene_input.open_slide(any_channels=True) as slide:
            if index:
                print()
            for label, value in _list_properties(scene_input.slide_name, slide):
                print(f"{label:<11} {value}")
    return 0


def _list_properties(name: str, slide: Slide) -> list[tuple[str, str]]:
    """List the label and value of each line about `slide`, whose file is called `name`."""
    properties = [("file", name), ("format", slide.format)]
    if slide.scene_count > 1:
        properties.append(("scene", f"{slide.scene_index + 1} of {slide.scene_count}"))
    if slide.plane_count > 1:
        plane = f"{slide.plane_index + 1} of {slide.plane_count}, the sharpest"
        properties.append(("focal plane", plane))
    properties.append(("size", f"{slide.box.width} x {slide.box.height} px"))
    properties.append(("pixel size", _describe_pixel_size(slide)))
    profile_note = ", with an ICC profile" if slide.icc_profile else ""
    properties.append(("pixels", slide.pixel_format + profile_note))
    for index, level in enumerate(slide.levels):
        size = f"{level.box.width} x {level.box.height} px"
        properties.append((f"level {index}", f"{size}, downsample {level.downsample.mean:.4g}"))
    return properties + [("warning", warning) for warning in slide.warnings]


def _describe_pixel_size(slide: Slide) -> str:
    mpp = slide.stated_mpp
    if mpp is None:
        return "not stated; segment needs --mpp"
    if not is_plausible_mpp(mpp):
        return f"implausible ({mpp.mean:.4g} µm/px); segment needs --mpp"
    width_mm = slide.box.width * mpp.x / 1000
    height_mm = slide.box.height * mpp.y / 1000
    return f"{mpp.x:.4g} x {mpp.y:.4g} µm/px ({width_mm:.3g} x {height_mm:.3g} mm)"
