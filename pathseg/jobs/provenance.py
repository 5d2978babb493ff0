"""The part of a summary that is known before a run: its input, its model and its settings."""

from pathlib import Path
from typing import Any

import shapely

from pathseg.blocks.slide_plan import SlidePlan
from pathseg.inputs.fingerprint import compute_fingerprint
from pathseg.inputs.slide_input import SlideInput
from pathseg.preprocessing.quality_mask import UserMask
from pathseg.results.run_identity import OPTIONAL_TISSUE_SETTINGS
from pathseg.results.summary import InputInfo, Provenance
from pathseg.settings.schema import TissueSettings
from pathseg.slides.roi import compute_roi_digest


def build_provenance(
    slide_input: SlideInput,
    plan: SlidePlan,
    roi: shapely.Geometry | None,
    user_mask: UserMask | None,
) -> Provenance:
    """Return the summary's `input`, `model` and `settings`: all that the result depends on."""
    grid = plan.grid
    has_analysis_mpp = grid.scale is not None and grid.fundus is None
    common_settings = {
        "analysis_mpp": grid.mpp if has_analysis_mpp else None,
        "tissue": _describe_tissue_settings(grid.tissue_settings, user_mask),
        "block_size": grid.block_size,
        "roi": compute_roi_digest(roi),
    }
    return {
        "input": _describe_input(slide_input, plan),
        "model": plan.model_info,
        "settings": plan.recorded_settings | common_settings,
    }


def _describe_tissue_settings(
    settings: TissueSettings, user_mask: UserMask | None
) -> dict[str, Any]:
    """Return the summary's `settings.tissue`, in which `mask` is a hash and not a path."""
    values = settings.model_dump(exclude=set(OPTIONAL_TISSUE_SETTINGS))
    values |= settings.model_dump(exclude={"mask"}, exclude_defaults=True)
    return values | {"mask": user_mask.compute_digest()} if user_mask else values


def _describe_input(slide_input: SlideInput, plan: SlidePlan) -> InputInfo:
    """Return the summary's `input`. It names a scene or a focal plane only if there are several."""
    slide = plan.grid.view.slide
    scale = plan.grid.scale
    input_info: InputInfo = {
        "name": Path(slide_input.slide_name).name,
        "key": slide_input.key,
        "path": slide_input.recorded_path,
        "fingerprint": compute_fingerprint(slide_input.source),
        "format": slide.format,
        "width": slide.box.width,
        "height": slide.box.height,
        "origin": list(slide.origin),
        "mpp": [scale.mpp.x, scale.mpp.y] if scale else None,
        "mpp_from": scale.source if scale else None,
    }
    if slide.scene_count > 1:
        input_info["scene"] = {
            "name": slide.scene_name,
            "index": slide.scene_index,
            "count": slide.scene_count,
        }
    if slide.plane_count > 1:
        input_info["focal_plane"] = {"index": slide.plane_index, "count": slide.plane_count}
    return input_info
