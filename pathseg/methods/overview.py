"""The methods of `qc` and `dearray`, which work on a slide's overview and label no blocks."""

from collections.abc import Set
from dataclasses import dataclass, replace
from pathlib import Path

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.slide_plan import SlidePlan
from pathseg.errors import Parameter, SlideError, UsageError
from pathseg.inputs.core_map import CoreMap, read_core_map
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.base import SelfPlanningMethod
from pathseg.results.summary import ModelInfo
from pathseg.settings.schema import Settings
from pathseg.slides.slide import Slide


@dataclass(frozen=True, slots=True, kw_only=True)
class CorePlan(SlidePlan):
    """A plan for the cores of a microarray. Without `diameter_um`, their size is estimated."""

    diameter_um: float | None
    core_map: CoreMap | None


class QcMethod(SelfPlanningMethod):
    """Maps the usable tissue and the artefacts of a whole slide, and measures its stain."""

    accepts_any_channels = False

    def __init__(self, settings: Settings) -> None:
        if settings.roi is not None:
            raise UsageError(
                t"{Parameter('roi')} has no meaning for {self.display_name}, which describes the "
                t"whole slide. Remove that setting."
            )
        self.settings = settings

    @property
    def accepted_settings(self) -> Set[str]:
        return frozenset()

    @property
    def display_name(self) -> str:
        return "quality control"

    @property
    def description(self) -> str:
        return "Quality control of brightfield slides."

    def plan(self, slide: Slide, slide_input: SlideInput) -> SlidePlan:
        return SlidePlan(
            grid=_build_grid(slide, slide_input, self.settings),
            model_info=_describe_method("qc", "brightfield slides"),
            classes=(),
            recorded_settings={},
            halo=0,
        )


class DearrayMethod(SelfPlanningMethod):
    """Finds the cores of tissue microarrays. Raises `UsageError` if the core map is invalid."""

    accepts_any_channels = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._map_paths = [Path(settings.core_map)] if settings.core_map else []
        self._core_map = read_core_map(self._map_paths[0]) if self._map_paths else None

    @property
    def accepted_settings(self) -> Set[str]:
        return {"core_diameter_um", "core_map"}

    @property
    def display_name(self) -> str:
        return "dearraying"

    @property
    def description(self) -> str:
        return "Dearraying of tissue microarrays."

    def plan(self, slide: Slide, slide_input: SlideInput) -> CorePlan:
        grid = _build_grid(slide, slide_input, self.settings)
        diameter_um = self.settings.core_diameter_um
        if diameter_um and grid.scale is None:
            raise SlideError(
                t"{slide_input.name}: the file states no pixel size. Pass {Parameter('mpp')}, "
                t"which {Parameter('core_diameter_um')} needs."
            )
        return CorePlan(
            grid=grid,
            model_info=_describe_method("dearray", "tissue microarrays"),
            classes=(),
            recorded_settings={"core_diameter_um": diameter_um},
            halo=0,
            other_inputs=self._map_paths,
            diameter_um=diameter_um,
            core_map=self._core_map,
        )


def _build_grid(slide: Slide, slide_input: SlideInput, settings: Settings) -> AnalysisGrid:
    """Return a grid that needs no pixel size, and on which glass and pen are always detected."""
    grid = AnalysisGrid.from_any_stain(slide, slide_input, settings)
    return grid if slide.channels else replace(grid, tissue_settings=settings.tissue)


def _describe_method(name: str, domain: str) -> ModelInfo:
    return {"name": name, "domain": domain, "sha256": name}
