"""The settings as typed keyword arguments of the public functions.

A function takes them as ``**settings: Unpack[SettingsKeywords]``. A value of None is the same as
omitting the keyword. `schema.Settings` validates the values, and a test keeps both lists equal.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict

from pathseg.settings.schema import GridSolver

type SectionValues = Mapping[str, Any] | None


class Geometry(Protocol):
    """A shapely geometry. Naming its class would import shapely with the settings."""

    @property
    def wkt(self) -> str: ...


class SettingsKeywordsWithoutModel(TypedDict, total=False):
    """Every setting but `model`, for functions that declare that parameter themselves."""

    refine: str | Sequence[str] | None
    solver: GridSolver | None
    classes: int | Literal["auto"] | None
    analysis_mpp: float | None
    export: str | Sequence[str] | None
    mpp: float | None
    roi: str | Path | Sequence[float] | Geometry | None
    core_diameter_um: float | None
    core_map: str | Path | None
    overwrite: bool | None
    discard_edits: bool | None
    workers: int | None
    device: Literal["auto", "cpu", "cuda"] | None
    scheduler: str | None
    decode_timeout: float | None
    settle_time: float | None
    precision: Literal["int8", "float32"] | None
    block_size: int | None
    stain: str | None
    tissue: SectionValues
    grid: SectionValues
    dense: SectionValues
    hmrf: SectionValues
    maps: SectionValues
    cells: SectionValues
    ihc: SectionValues
    measurement: SectionValues
    dicom: SectionValues
    labels: SectionValues
    datasets: SectionValues
    outliers: SectionValues | str | Path | Sequence[str | Path]
    train: SectionValues


class SettingsKeywords(SettingsKeywordsWithoutModel, total=False):
    """Every setting. `model` is a name, a path, a function or the result of `wrap_model`."""

    model: Any
